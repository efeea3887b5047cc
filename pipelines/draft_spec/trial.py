"""Reads the sample by the draft so far, as preprocessing would, to learn its clicks and delays."""

from dataclasses import dataclass

import polars as pl

from gdfm.data_contracts.spec.model import REFUNDED, Spec
from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.times import END_OF_TIME_S
from gdfm.pipelines.draft_spec.draft import Draft
from gdfm.pipelines.draft_spec.roles import Roles
from gdfm.pipelines.draft_spec.sample import Sample
from gdfm.pipelines.engine.local import Engine
from gdfm.pipelines.ingest.rows import sources_of, type_texts
from gdfm.pipelines.ingest.table import printable
from gdfm.pipelines.prepare.matching import attach, distinct_clicks, match
from gdfm.pipelines.prepare.repeats import first_reports
from gdfm.pipelines.prepare.settling_times import after_first_clicks, with_actions_after_clicks
from gdfm.pipelines.prepare.splitting import join_key, split_rows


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
        found.append(split_rows(engine, spec, rows, holds_actions=bool(place)))
    (clicks, _), (_, actions) = found[0], found[-1]
    assert clicks is not None
    refunds = actions.filter(action=REFUNDED)
    if spec.click_key:
        clicks = distinct_clicks(spec, clicks)
        actions = actions.filter(pl.col("action") != REFUNDED).drop_nulls("join_key")
        once = first_reports(engine, spec, actions)
        once = after_first_clicks(once, clicks, END_OF_TIME_S)
        clicks = attach(spec, clicks, match(engine, spec, clicks, once))
    delay_s = pl.col("conversion_time_s") - pl.col("click_time_s")
    timed = clicks.select("input_row", "click_time_s", delay_s=delay_s)
    return Trial(spec, timed, _refund_delays(spec, clicks, refunds))


def _refund_delays(spec: Spec, clicks: pl.DataFrame, refunds: pl.DataFrame) -> pl.Series:
    if refunds.is_empty():
        return pl.Series(dtype=pl.Int64)
    sales = clicks.drop_nulls("conversion_time_s").with_columns(join_key=join_key(spec))
    has_ids = "conversion_id" in sales and refunds["sale_id"].count() > 0
    ours, theirs = ("conversion_id", "sale_id") if has_ids else ("join_key", "join_key")
    paired = refunds.sort("known_time_s").join_asof(
        sales.select(ours, "click_time_s").sort("click_time_s"),
        left_on="known_time_s",
        right_on="click_time_s",
        by_left=theirs,
        by_right=ours,
        check_sortedness=False,
    )
    return (paired["known_time_s"] - paired["click_time_s"]).drop_nulls()
