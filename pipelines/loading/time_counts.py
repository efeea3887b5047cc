"""Counts times by the hour, and tells the bulk of a log from the strays of a broken clock."""

from collections.abc import Callable
from dataclasses import dataclass, field

import polars as pl

from gdfm.data_contracts.support.times import DAY_S, EARLIEST_DATE_S, HOUR_S

_HOURS = pl.Schema(dict.fromkeys(("hour", "rows", "first_s", "last_s"), pl.Int64()))


@dataclass
class TimeCounts:
    """How many times fall in each hour, and the first and last of them."""

    hours: pl.DataFrame = field(default_factory=_HOURS.to_frame)

    @staticmethod
    def of(times_s: pl.Series) -> "TimeCounts":
        time_s = pl.col("time_s")
        hours = times_s.drop_nulls().to_frame("time_s").group_by(hour=time_s // HOUR_S)
        counts = hours.agg(rows=pl.len(), first_s=time_s.min(), last_s=time_s.max())
        return TimeCounts(counts.cast(pl.Int64).sort("hour"))

    def add(self, other: "TimeCounts") -> None:
        if other.hours.is_empty():
            return
        merged = pl.concat([self.hours, other.hours]).group_by("hour")
        totals = merged.agg(pl.sum("rows"), pl.min("first_s"), pl.max("last_s"))
        self.hours = totals.sort("hour")

    @property
    def span_s(self) -> tuple[int, int]:
        return self.hours["first_s"][0], self.hours["last_s"][-1]

    @property
    def rows(self) -> int:
        return int(self.hours["rows"].sum())

    def between(self, after_s: int, until_s: int) -> "TimeCounts":
        """Keep the hours whose last time lies after `after_s`, and up to `until_s`."""
        return TimeCounts(self.hours.filter(pl.col("last_s").is_between(after_s + 1, until_s)))

    def last_before_strays(self, from_s: int, are_strays: Callable[[int, int], bool]) -> int:
        """Walk on from `from_s`, hour by hour, and return the last time before the strays.

        At each gap, `are_strays` gets the number of times beyond it and its length in seconds.
        """
        reached_s, beyond = from_s, self.rows
        for _, rows, first_s, last_s in self.hours.iter_rows():
            if are_strays(beyond, first_s - reached_s):
                break
            reached_s, beyond = last_s, beyond - rows
        return reached_s

    def bulk_s(self) -> tuple[int, int]:
        """Return the span without strays: under 1% of the times, past a long gap or undated."""
        dated = TimeCounts(self.hours.filter(pl.col("first_s") >= EARLIEST_DATE_S))
        times = dated if dated.rows * 2 > self.rows else self
        rows, few = pl.col("rows"), times.rows // 100
        is_core = (rows.cum_sum() > few) & (rows.cum_sum(reverse=True) > few)
        first_s, last_s = TimeCounts(times.hours.filter(is_core)).span_s
        longest_gap_s = max(DAY_S, (last_s - first_s) // 10)

        def extended(counts: TimeCounts, end_s: int) -> int:
            later = counts.between(end_s, counts.span_s[1])
            return later.last_before_strays(end_s, lambda _, gap_s: gap_s > longest_gap_s)

        return -extended(times._mirrored(), -first_s), extended(times, last_s)

    def _mirrored(self) -> "TimeCounts":
        """Negate every time, so that walking on goes back in time."""
        mirrored = self.hours.with_columns(first_s=-pl.col("last_s"), last_s=-pl.col("first_s"))
        return TimeCounts(mirrored.reverse())
