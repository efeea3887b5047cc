"""What a forecast starts from, be it a log of clicks or a report of totals."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.times import DAY_S
from gdfm.pipelines.forecasting.nowcasting.gaps import spread_over_gaps
from gdfm.pipelines.forecasting.nowcasting.triangle import (
    TINY,
    Counts,
    Floats,
    Integers,
    Triangle,
    total,
)
from gdfm.pipelines.forecasting.periods import Calendar

MEMORY_SLOTS = 56
"""The model learns from the open slots, and from this many before them."""
_LONGEST_MEMORY_SLOTS = 500
MOST_SEGMENTS, MOST_CELLS = 250_000, 50_000_000
STANDING = ("seen", "seen_value", "blanks", "net_seen", "net_seen_value", "net_blanks")


@dataclass(frozen=True)
class Cohorts:
    """A cohort is the clicks of one segment that lie in one slot and in one period.

    Slots count back from the watermark: 0 is the newest that has been watched, -1 the one before,
    and later ones have not been watched at all.
    """

    segments: pl.DataFrame
    table: pl.DataFrame
    """A row for each cohort, in the order of `series` and `time_s`. It has these columns:

    segment         Its row in `segments`.
    series          What the model takes for its segment: in a report, the report's own finer one.
    slot, watched   Its slot, and the last lag that it has shown.
    clicks, cost    Where the log has them.
    exposure, early As in `Triangle`.
    room            Its open clicks, or infinity if that is unknown.
    open_exposure   Their exposure, each weighted by how much it has to come for its slot.
    p               The exposure of a typical click, or 0 without clicks.
    """
    events: dict[str, pl.DataFrame]
    """The `cohort`, `lag`, `count` and `value` of each kind that the log has: `conversions`,
    `further_orders`, `withdrawals`, `refunds` and `losses`. Each came after the lag `after`."""
    standing: pl.DataFrame
    """The conversions that stand now: `cohort`, `time_s`, and those of `STANDING` that apply."""
    calendar: Calendar
    watermark_s: int
    now_s: int
    slot_s: int
    lags: int
    reports: Integers
    """The slots at whose end a report was made."""
    pace: Callable[[Integers], Floats] = np.asarray
    """A rising function of time, which is steeper where more of a slot's conversions come."""

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, column: str) -> NDArray[Any]:
        return self.table[column].to_numpy()

    @property
    def segment_count(self) -> int:
        return max(1, len(self.segments))

    @property
    def series_count(self) -> int:
        return int(self["series"][-1]) + 1

    @cached_property
    def seen(self) -> dict[str, Floats]:
        """The sums of the standing conversions of each cohort."""
        return {
            name: self.sum_of(self.standing, name) for name in STANDING if name in self.standing
        }

    def sum_of(self, events: pl.DataFrame, column: str) -> Floats:
        sizes = events[column].fill_null(0).to_numpy()
        return total((events["cohort"].to_numpy(),), sizes, (len(self),))

    def is_watched(self, events: pl.DataFrame) -> pl.Series:
        return events["lag"] <= self.table["watched"].gather(events["cohort"])

    def first_slot(self, lags: int) -> int:
        """Return the oldest slot that a triangle with so many lags learns from."""
        slots = np.unique(self["slot"][self["exposure"] > 0])
        # Slots without clicks do not count, so that a pause does not wipe the memory.
        most = -(-(lags + MEMORY_SLOTS) // self.calendar.shortest_days)
        first = slots[max(0, (slots <= 0).sum() - most)]
        return int(max(first, min(0, slots[-1]) - lags - _LONGEST_MEMORY_SLOTS))

    def slots_in(self, lags: int) -> Integers:
        """Return each cohort's slot in a triangle with so many lags. Older ones are negative."""
        return np.asarray(self["slot"] - self.first_slot(lags))

    def triangle(self, events: pl.DataFrame, size: Floats, exposure: Floats, lags: int) -> Triangle:
        """Return the triangle of events of these sizes. Its slot 0 is `first_slot`."""
        first = self.first_slot(lags)
        is_inside, slot = self["slot"] >= first, self["slot"] - first
        shape = self.series_count, int(slot.max()) + 1
        check_cell_count(shape[0] * shape[1])
        cells = self["series"][is_inside], slot[is_inside]
        watched = np.full(shape, -1)
        watched[cells] = self["watched"][is_inside].clip(-1, lags - 1)
        is_there = total(cells, None, shape) > 0
        ages = (-first - np.arange(shape[1])).clip(-1, lags - 1)
        watched = np.where(is_there, watched, np.where(is_there.any(axis=0), watched.max(0), ages))

        cohort, after, lag = (events[name].to_numpy() for name in ("cohort", "after", "lag"))
        is_used = is_inside[cohort] & self.is_watched(events).to_numpy()
        is_used &= (after < lags - 1) & (size > 0)
        counts = Counts(self["series"][cohort], slot[cohort], lag.clip(max=lags - 1), size)
        sums = total(cells, exposure[is_inside], shape)
        triangle = Triangle(
            counts.where(is_used),
            sums,
            watched,
            lags,
            np.unique((self.reports - first).clip(-1, shape[1] + lags)),
            is_daily=self.slot_s == DAY_S and self.calendar.week_start is None,
            period=self.calendar.shortest_days,
        )
        return replace(triangle, counts=spread_over_gaps(triangle, after[is_used]))

    def with_half_trust(self) -> "Cohorts":
        """Move each cohort's mean p halfway, in logarithms, to that of its segment."""
        each = pl.col("exposure") / pl.col("clicks")
        factor = ((pl.sum("exposure") / pl.sum("clicks")).over("segment") / each).sqrt()
        table = self.table.with_columns(pl.col("exposure", "open_exposure", "p") * factor)
        return replace(self, table=table)

    def conversions_triangle(self) -> Triangle:
        events, exposure = self.events["conversions"], self["exposure"]
        triangle = self.triangle(events, events["count"].to_numpy(), exposure, self.lags)
        slot = self.slots_in(self.lags)
        cells = self["series"][slot >= 0], slot[slot >= 0]
        early = total(cells, (exposure * self["early"])[slot >= 0], triangle.exposure.shape)
        return replace(triangle, early=(early + TINY) / (triangle.exposure + TINY))


def check_segment_count(count: int, cause: str = "--by gives") -> None:
    if count > MOST_SEGMENTS:
        raise GdfmError(
            f"{cause} {count:,} segments, and the limit is {MOST_SEGMENTS:,}. Group by fewer "
            "columns, or by one with fewer values."
        )


def check_cell_count(count: int) -> None:
    if count > MOST_CELLS:
        raise GdfmError(
            f"The periods times the segments are {count:,}, and the limit is {MOST_CELLS:,}. "
            "Give a coarser --grain, a later --since, or fewer columns to --by."
        )
