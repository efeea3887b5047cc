"""`gdfm init`: drafts the spec of a user's log, and says what it guessed."""

import re
from pathlib import Path
from tempfile import TemporaryDirectory

from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.options import takes
from gdfm.data_contracts.support.output import check_is_local
from gdfm.pipelines.draft_spec.clock import suggest_clock
from gdfm.pipelines.draft_spec.draft import Draft
from gdfm.pipelines.draft_spec.features import guess_features
from gdfm.pipelines.draft_spec.money import guess_money
from gdfm.pipelines.draft_spec.roles import guess_roles
from gdfm.pipelines.draft_spec.sample import Sample, read_heads, read_samples
from gdfm.pipelines.draft_spec.times import guess_time_formats
from gdfm.pipelines.draft_spec.totals import draft_totals, report_columns
from gdfm.pipelines.draft_spec.trial import try_draft
from gdfm.pipelines.engine.local import Engine, open_engine
from gdfm.pipelines.options import Init
from gdfm.pipelines.sources.finding import find_sources


@takes(Init)
def init(options: Init) -> Path:
    """Write a draft spec for the files, folders or globs `raw` to the new file `out`."""
    check_is_local(path := Path(options.out).expanduser())
    sources = find_sources(options.raw, subfolders=options.subfolders).sources
    if path.exists():
        raise GdfmError(f"{path} exists, so it is left alone. Give --out a new file's name.")
    draft = Draft()
    draft.set("name", re.sub(r"\s+", " ", path.stem)[:100] or "log")
    with TemporaryDirectory() as scratch, open_engine(Path(scratch)) as engine:
        kinds = read_heads(engine, sources)
        if columns := report_columns(kinds, options.time_format):
            draft_totals(engine, kinds[0], columns, options, draft)
        else:
            _draft_clicks(engine, kinds, options, draft)
    draft.spec()  # never hand over a draft that does not load
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("x", encoding="utf-8") as file:
        file.write(draft.text())
    return path


def _draft_clicks(engine: Engine, kinds: list[Sample], options: Init, draft: Draft) -> None:
    roles = guess_roles(kinds, draft, options.time_format)
    samples = read_samples(engine, roles.files, roles.keys)
    guess_time_formats(roles.times, samples, draft, options.time_format, options.time_zone)
    trial = try_draft(engine, roles, samples, draft)
    guess_money(samples, trial, draft)
    guess_features(roles, samples[0], trial, draft)
    suggest_clock(trial, samples[0].share, draft)
