"""Settles when a user's log starts and up to when it is complete, where its spec does not say."""

from dataclasses import dataclass, field, replace

import polars as pl

from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.times import DAY_S, EARLIEST_DATE_S, HOUR_S, format_moment
from gdfm.pipelines.prepare.job import FOREVER_S, Job, parse_until

_FEW_ACTIONS = 10
_HOURS = pl.Schema(dict.fromkeys(("hour", "rows", "first_s", "last_s"), pl.Int64()))


@dataclass
class Tally:
    """Times, hour by hour."""

    hours: pl.DataFrame = field(default_factory=_HOURS.to_frame)

    @staticmethod
    def of(times_s: pl.Series) -> "Tally":
        time_s = pl.col("time_s")
        hours = times_s.drop_nulls().to_frame("time_s").group_by(hour=time_s // HOUR_S)
        tally = hours.agg(rows=pl.len(), first_s=time_s.min(), last_s=time_s.max())
        return Tally(tally.cast(pl.Int64).sort("hour"))

    def add(self, other: "Tally") -> None:
        if other.hours.is_empty():
            return
        merged = pl.concat([self.hours, other.hours]).group_by("hour")
        totals = merged.agg(pl.sum("rows"), pl.min("first_s"), pl.max("last_s"))
        self.hours = totals.sort("hour")

    @property
    def span_s(self) -> tuple[int, int]:
        return self.hours["first_s"][0], self.hours["last_s"][-1]

    def bulk_s(self) -> tuple[int, int]:
        """The span without strays: under 1% of the times, beyond a long gap, or without a date."""
        hours = self.hours
        dated = hours.filter(pl.col("first_s") >= EARLIEST_DATE_S)
        if dated["rows"].sum() * 2 > hours["rows"].sum():
            hours = dated
        rows, few = pl.col("rows"), pl.col("rows").sum() // 100
        is_core = (rows.cum_sum() > few) & (rows.cum_sum(reverse=True) > few)
        core_first_s, core_last_s = Tally(hours.filter(is_core)).span_s
        is_gap = pl.col("first_s") - pl.col("last_s").shift() > max(
            DAY_S, (core_last_s - core_first_s) // 10
        )
        marked = hours.with_columns(is_core=is_core, stretch=is_gap.fill_null(False).cum_sum())
        return Tally(marked.filter(pl.col("is_core").any().over("stretch"))).span_s


def start_before(first_click_s: int, stream_window_s: int) -> int:
    """A round time, so that stream windows line up with the clock."""
    unit_s = min(HOUR_S, stream_window_s // 60 * 60)
    return first_click_s // unit_s * unit_s


def settle_period(job: Job, until: int | str | None, clicks: Tally, actions: Tally) -> Job:
    """One broken clock must not move the start, or make open clicks look final."""
    spec = job.spec
    (first_s, last_s), (bulk_first_s, bulk_last_s) = clicks.span_s, clicks.bulk_s()

    def moment(time_s: int) -> str:
        return format_moment(time_s, spec.time_zone)

    if spec.starts_with_log:
        start_s = start_before(bulk_first_s, spec.stream_window_s)
        if first_s < bulk_first_s:
            raise GdfmError(
                f"A few clicks lie long before the rest, the first at {moment(first_s)}.\n"
                f"Say in the spec where the log begins, as in `start: {moment(start_s)}`."
            )
        spec = replace(spec, valid_from_s=start_s, starts_with_log=False)

    until_s = min(parse_until(until, spec), spec.complete_until_s or FOREVER_S)
    if until_s == FOREVER_S:
        if last_s > bulk_last_s:
            raise GdfmError(
                f"A few clicks lie long after the rest, the last at {moment(last_s)}.\nSay in the "
                f"spec where the log ends, as in `complete_until: {moment(bulk_last_s)}`."
            )
        until_s = _end_of_actions(actions, last_s, spec.label_window_s)
    return replace(job, spec=spec, until_s=until_s)


def _end_of_actions(actions: Tally, last_click_s: int, window_s: int) -> int:
    """The latest time up to W after the last click, but not that of a few beyond a long gap."""
    total = int(actions.hours["rows"].sum())
    few = max(1, total // 100) if total >= _FEW_ACTIONS else 0
    later = actions.hours.filter(
        pl.col("last_s").is_between(last_click_s + 1, last_click_s + window_s)
    )
    end_s, left = last_click_s, int(later["rows"].sum())
    for _, rows, first_s, last_s in later.iter_rows():
        if left <= few and first_s - end_s > window_s / 10:
            break
        end_s, left = last_s, left - rows
    return end_s
