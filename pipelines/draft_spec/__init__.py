"""`gdfm init`: drafts the spec of a user's log, and says what it guessed."""

import re
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.options import takes
from gdfm.data_contracts.support.output import check_is_local
from gdfm.pipelines.draft_spec.clock import suggest_clock
from gdfm.pipelines.draft_spec.draft import Draft
from gdfm.pipelines.draft_spec.features import guess_features
from gdfm.pipelines.draft_spec.funnel_order import check_some_convert
from gdfm.pipelines.draft_spec.given import (
    check_columns,
    checked_fields,
    checked_won,
    possible_shapes,
)
from gdfm.pipelines.draft_spec.money import guess_money
from gdfm.pipelines.draft_spec.sample import Sample, is_outdated, merged, read_heads, read_samples
from gdfm.pipelines.draft_spec.shapes import guess_roles, tidy_rows
from gdfm.pipelines.draft_spec.steps import take_step_times
from gdfm.pipelines.draft_spec.time_formats import guess_time_formats, settle_zone
from gdfm.pipelines.draft_spec.totals import draft_totals, report_columns
from gdfm.pipelines.draft_spec.trial import try_draft
from gdfm.pipelines.engine.local import Engine, open_engine
from gdfm.pipelines.options import Init
from gdfm.pipelines.sources.finding import find_sources
from gdfm.pipelines.sources.source import Source


@takes(Init)
def init(options: Init) -> Path:
    """Write a draft spec for the files, folders or globs `raw` to the new file `out`."""
    check_is_local(path := Path(options.out).expanduser())
    sources = find_sources(options.raw, subfolders=options.subfolders).sources
    if path.exists():
        raise GdfmError(f"{path} exists, so it is left alone. Give --out a new file's name.")
    given = {"time_format": options.time_format, "time_zone": options.time_zone}
    draft = draft_spec(sources, given | dict(options.fields or {}), path.stem)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("x", encoding="utf-8") as file:
        file.write(draft.text())
    return path


def draft_spec(sources: list[Source], given: Mapping[str, Any], name: str) -> Draft:
    """Draft a log's spec around the `given` fields, which steer the guessing of the others.

    A field that is None counts as not given, and one that is '' is neither guessed nor set.
    `won` is no field of a spec: it says which values of a column mean that a deal is won.
    """
    fields = dict(given)
    won = checked_won(fields.pop("won", None))
    draft = Draft(checked_fields(fields), won)
    draft.set("name", re.sub(r"\s+", " ", name)[:100] or "log")
    draft.guesses.clear()
    with TemporaryDirectory() as scratch, open_engine(Path(scratch)) as engine:
        kinds = read_heads(engine, sources, draft)
        check_columns(kinds, draft)
        take_step_times(kinds, draft)
        shapes = possible_shapes(draft)
        if columns := report_columns(kinds, shapes, draft):
            draft_totals(engine, kinds[0], columns, draft)
        else:
            tidy_rows(kinds, shapes, draft)
            if is_outdated(kinds[0], draft):
                kinds = read_heads(engine, sources, draft)
            _draft_clicks(engine, kinds, shapes, draft)
    if won and not draft.uses_won:
        raise GdfmError("won is for a table of leads or deals. In this log, give `conversion`.")
    draft.spec()  # never hand over a draft that does not load
    return draft


def _draft_clicks(engine: Engine, kinds: list[Sample], shapes: list[str], draft: Draft) -> None:
    roles = guess_roles(kinds, shapes, draft)
    samples = read_samples(engine, roles.files, roles.keys, draft)
    if draft.values["shape"] == "events" and len(samples) > 1:
        samples = [merged(samples)]
    guess_time_formats(samples, draft)
    trial = settle_zone(engine, samples, try_draft(engine, samples, draft), draft)
    check_some_convert(samples, trial, draft)
    guess_money(roles, samples, trial, draft)
    guess_features(roles, samples[0], trial, draft)
    suggest_clock(trial, samples[0].share, draft)
