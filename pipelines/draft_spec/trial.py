"""Reads the sample by the draft so far, as preprocessing would, to learn its clicks and delays."""

from dataclasses import dataclass

import polars as pl

from gdfm.data_contracts.manifest import UNKNOWN_INPUT
from gdfm.data_contracts.spec.model import CONVERSION, ORDER_ID, REFUNDED, Spec
from gdfm.data_contracts.spec.naming import time_name
from gdfm.data_contracts.support.errors import GdfmError
from gdfm.pipelines.draft_spec.draft import Draft
from gdfm.pipelines.draft_spec.sample import Sample
from gdfm.pipelines.engine.local import Engine
from gdfm.pipelines.ingest.reports import to_reports
from gdfm.pipelines.ingest.row_validation import with_actions_after_clicks
from gdfm.pipelines.ingest.rows import are_conversions, sources_of, type_texts
from gdfm.pipelines.ingest.table import printable
from gdfm.pipelines.transform.attribution import attribute_in_memory


@dataclass(frozen=True)
class Trial:
    spec: Spec
    clicks: pl.DataFrame
    """`input_row` in the sample, `click_time_s`, and `delay_s` of the conversion."""
    refund_delays_s: pl.Series
    """From the click."""
    logged_s: pl.Series
    """The times of all click rows, repeats too, by which preprocessing finds the log's ends."""
    actions: dict[str, pl.Series]
    """For each action but the conversion, which of the clicks it followed."""
    conversion_rows: int
    """How many rows have a conversion, whether or not it follows a click."""


def trial_spec(draft: Draft, **stand_ins: str) -> Spec:
    """Return the spec so far, with the longest window and none of the user's features."""
    unread = ("features", "history", "time_features", "segments", "expectations")
    return draft.spec(**(dict.fromkeys(unread, "") | {"label_window": "365d"} | stand_ins))


def try_draft(engine: Engine, samples: list[Sample], draft: Draft, **stand_ins: str) -> Trial:
    spec = trial_spec(draft, **stand_ins)
    found, others = [], [name for name in spec.actions if name != CONVERSION]
    for place, sample in enumerate(samples):
        columns = spec.action_columns if place else spec.raw_columns
        blank = pl.repeat(None, len(sample), dtype=pl.String, eager=True)  # a lacking updated_time
        texts = {name: sample[name] if sample.find(name) else blank for name in sources_of(columns)}
        parsed = type_texts(texts, spec, columns, sample.table.dialect, str(sample.table.path))
        if parsed.rows.is_empty():
            cause = (
                printable(parsed.faults["detail"][0]) if len(parsed.faults) else "none was drawn"
            )
            raise GdfmError(
                f"No row of {sample.table.path} fits the spec that was guessed: {cause}."
            )
        conversion_rows = int(are_conversions(spec, parsed.rows).sum())
        rows = with_actions_after_clicks(spec, parsed.rows).rename({"line": "input_row"})
        if _are_lone_clicks(spec, rows):
            delay_s = pl.col(time_name(CONVERSION)) - pl.col("click_time_s")
            rows = _within_period(spec, rows)
            clicks = rows.select(
                "input_row", "click_time_s", delay_s=pl.when(delay_s >= 0).then(delay_s)
            )
            done = {a: rows[time_name(a)].is_not_null() for a in others if time_name(a) in rows}
            refunds_s = pl.Series(dtype=pl.Int64)
            return Trial(spec, clicks, refunds_s, clicks["click_time_s"], done, conversion_rows)
        rows = rows.with_columns(_input=UNKNOWN_INPUT, _is_kept=True)
        found.append(to_reports(spec, rows, holds_actions=bool(place)))
    clicks, actions = attribute_in_memory(engine, spec, found[0][0], found[-1][1])
    delays = actions.filter(pl.col("fate").is_in(["counted", "late"])).select(
        "action", input_row="click_row", delay_s=pl.col("reveal_time_s") - pl.col("filed_s")
    )
    first = delays.filter(action=CONVERSION).group_by("input_row").agg(pl.min("delay_s"))
    timed = clicks.join(first, "input_row", "left", maintain_order="left")
    logged_s = _within_period(spec, found[0][0])["click_time_s"]
    refunds_s = delays.filter(action=REFUNDED)["delay_s"]
    timed = _within_period(spec, timed)
    done = {
        action: timed["input_row"].is_in(delays.filter(action=action)["input_row"].implode())
        for action in others
    }
    return Trial(spec, timed, refunds_s, logged_s, done, conversion_rows)


def _are_lone_clicks(spec: Spec, rows: pl.DataFrame) -> bool:
    """Return whether each row is a click with its own order, so that no SQL model is needed."""
    if spec.shape != "clicks" or spec.has_refunds or spec.reads("reported_time_s"):
        return False
    ids = [*spec.click_key, ORDER_ID] if spec.reads(ORDER_ID) else spec.click_key
    return not any(rows[name].drop_nulls().is_duplicated().any() for name in ids)


def _within_period(spec: Spec, clicks: pl.DataFrame) -> pl.DataFrame:
    """Keep the clicks between a given `start` and `complete_until`."""
    until_s = spec.complete_until_s or spec.valid_until_s
    within = clicks.filter(pl.col("click_time_s").is_between(spec.valid_from_s, until_s))
    if within.is_empty():
        raise GdfmError("No click was found. Check any given `click`, `start` or `complete_until`.")
    return within
