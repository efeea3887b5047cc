"""Reads the sample by the draft so far, as preprocessing would, to learn its clicks and delays."""

from dataclasses import dataclass

import polars as pl

from gdfm.data_contracts.manifest import UNKNOWN_INPUT
from gdfm.data_contracts.spec.model import CONVERSION, REFUNDED, Spec
from gdfm.data_contracts.support.errors import GdfmError
from gdfm.pipelines.draft_spec.draft import Draft
from gdfm.pipelines.draft_spec.roles import Roles
from gdfm.pipelines.draft_spec.sample import Sample
from gdfm.pipelines.engine.local import Engine
from gdfm.pipelines.ingest.reports import to_reports
from gdfm.pipelines.ingest.row_validation import with_actions_after_clicks
from gdfm.pipelines.ingest.rows import sources_of, type_texts
from gdfm.pipelines.ingest.table import printable
from gdfm.pipelines.transform.attribution import attribute_in_memory


@dataclass(frozen=True)
class Trial:
    spec: Spec
    clicks: pl.DataFrame
    """`input_row` in the sample, `click_time_s`, and `delay_s` of the conversion."""
    refund_delays_s: pl.Series
    """From the click."""


def try_draft(engine: Engine, roles: Roles, samples: list[Sample], draft: Draft) -> Trial:
    clock = roles.times[0][1]
    spec = draft.spec(features={clock: "text"}, label_window="365d", pretraining="1d")
    found = []
    for place, sample in enumerate(samples):
        columns = spec.action_columns if place else spec.raw_columns
        texts = {name: sample[name] for name in sources_of(columns)}
        parsed = type_texts(texts, spec, columns, sample.table.dialect, str(sample.table.path))
        if parsed.rows.is_empty():
            cause = (
                printable(parsed.faults["detail"][0]) if len(parsed.faults) else "none was drawn"
            )
            raise GdfmError(
                f"No row of {sample.table.path} fits the spec that was guessed: {cause}."
            )
        rows = with_actions_after_clicks(spec, parsed.rows).rename({"line": "input_row"})
        rows = rows.with_columns(_input=UNKNOWN_INPUT, _is_kept=True)
        found.append(to_reports(spec, rows, holds_actions=bool(place)))
    clicks, actions = attribute_in_memory(engine, spec, found[0][0], found[-1][1])
    delays = actions.filter(pl.col("fate").is_in(["counted", "late"])).select(
        "action", input_row="click_row", delay_s=pl.col("reveal_time_s") - pl.col("filed_s")
    )
    first = delays.filter(action=CONVERSION).group_by("input_row").agg(pl.min("delay_s"))
    timed = clicks.join(first, "input_row", "left", maintain_order="left")
    return Trial(spec, timed, delays.filter(action=REFUNDED)["delay_s"])
