"""Recognises survival analysis' layout: a duration on every row, and a flag for the event."""

import numpy as np
import polars as pl

from gdfm.data_contracts.support.times import DELAY_UNITS_S
from gdfm.pipelines.draft_spec import outcomes
from gdfm.pipelines.draft_spec.draft import Draft
from gdfm.pipelines.draft_spec.names import ranked
from gdfm.pipelines.draft_spec.sample import Sample

_EVENT_FLAG = r"^(is|has)?(e|event|observed|eventobserved|eventoccurred|status)$"
_PROBE, _ENOUGH_ROWS = 2_000, 20
_SPREAD = 0.02


def unit_until_end(durations: pl.Series, click_s: pl.Series) -> str | None:
    """Return the unit in which these durations all end at one moment, if there is one."""
    rows = pl.DataFrame({"duration": durations, "click_s": click_s})
    rows = rows.gather_every(1 + len(rows) // _PROBE).cast(pl.Float64, strict=False).drop_nulls()
    rows = rows.filter(pl.col("duration").is_finite())
    if len(rows) < _ENOUGH_ROWS:
        return None
    numbers, starts_s = rows.to_numpy().T
    span_s = np.ptp(np.quantile(starts_s, [0.05, 0.95]))
    for unit, size in DELAY_UNITS_S.items():
        spread_s = np.ptp(np.quantile(starts_s + numbers * float(size), [0.05, 0.95]))
        if span_s > 4 * size and spread_s <= max(_SPREAD * span_s, float(size)):
            return unit
    return None


def event_flags(log: Sample, draft: Draft) -> list[str]:
    """Return the given flag of the conversions, or else those that might be it."""
    if "converted" in draft.given:
        return [name] if (name := log.find(draft.given["converted"])) else []
    by_name = [name for name in ranked(log.names, _EVENT_FLAG) if outcomes.is_flag(log, name)]
    return [*outcomes.flag_columns(log), *by_name]


def censored_duration(log: Sample, click_s: pl.Series, draft: Draft) -> str | None:
    """Return the column that runs to the log's end, but not where a flag marks an event."""
    for flag in event_flags(log, draft):
        is_event = outcomes.is_yes(log, flag)
        for name in log.names:
            waiting, ended = (
                unit_until_end(log[name].filter(rows), click_s.filter(rows))
                for rows in (~is_event, is_event)
            )
            if waiting and not ended:
                return name
    return None
