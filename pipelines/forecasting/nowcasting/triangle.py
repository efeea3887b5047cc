"""The delay triangle: what has been counted for each segment and slot of time, by its lag."""

from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[Any]
Booleans = NDArray[np.bool_]

TINY = 1e-12
_STAGE_STARTS = (0, 1, 2, 3, 4, 6, 9, 15, 24, 41, 70, 120, 200)


@dataclass(frozen=True)
class Counts:
    """Events with one entry each. That of slot t and lag d was counted in slot t + d."""

    segment: Integers
    slot: Integers
    lag: Integers
    size: Floats

    def where(self, is_kept: Booleans) -> "Counts":
        return Counts(*(values[is_kept] for values in vars(self).values()))


@dataclass(frozen=True)
class Triangle:
    """Time is cut into slots, which are days unless the log is very short."""

    counts: Counts
    exposure: Floats
    """What the counts are proportional to, such as clicks or the sum of p, as [segments, slots]."""
    watched: Integers
    """The last lag of each cell that has been reported, or -1."""
    lags: int
    reports: Integers
    """The slots at whose end a report was made, in order. The last is the present."""
    early: Floats | float = 1.0
    """How much more than usual a cell shows at lag 0, since its clicks came early in the slot."""
    is_daily: bool = True
    period: int = 1
    """The slots from one period to the next. It is 7 where the totals are by week."""

    @property
    def now(self) -> int:
        return int(self.reports[-1])

    @cached_property
    def stage(self) -> Integers:
        """The stage of each lag. The first few have one each, and later ones grow longer."""
        return np.searchsorted(_STAGE_STARTS, np.arange(self.lags), "right") - 1

    @cached_property
    def reported_in(self) -> Integers:
        """The slot in which each [slot, lag] is reported."""
        return np.add.outer(np.arange(self.exposure.shape[1]), np.arange(self.lags))

    @cached_property
    def in_stage(self) -> Floats:
        """The matrix that sums lags into stages."""
        return np.asarray(np.eye(self.stage[-1] + 1)[self.stage])

    @cached_property
    def last_lag(self) -> Integers:
        """The last lag of each slot that has been reported for any segment, or -1."""
        return np.asarray(self.watched.max(axis=0))

    @cached_property
    def reached(self) -> Floats:
        """The exposure that has shown each lag."""
        return np.asarray(self.exposure.sum(axis=0) @ self.lags_between(-1, self.last_lag))

    def by_cell(self, counts: Counts, weight: Floats | Booleans) -> Floats:
        """Sum the counts of each cell, with these weights on the [slots, lags]."""
        sizes = counts.size * weight[counts.slot, counts.lag]
        return total((counts.segment, counts.slot), sizes, self.exposure.shape)

    def by_lag(self, counts: Counts) -> Floats:
        return total((counts.slot, counts.lag), counts.size, self.reported_in.shape)

    def lags_between(self, after: Integers | int, until: Integers | int) -> Booleans:
        """Mark, as [slots, lags], the lags of each slot after the first and up to the second."""
        lag = np.arange(self.lags)
        is_inside = (lag > np.asarray(after)[..., None]) & (lag <= np.asarray(until)[..., None])
        return np.broadcast_to(is_inside, self.reported_in.shape)

    def as_of(self, report: int) -> "Triangle":
        """Return the triangle as it stood at the end of this slot."""
        ages = (report - np.arange(self.exposure.shape[1])).clip(min=-1)
        return replace(
            self,
            counts=self.counts.where(self.counts.slot + self.counts.lag <= report),
            watched=np.minimum(self.watched, ages),
            reports=self.reports[self.reports <= report],
        )

    def of(self, segments: Integers) -> "Triangle":
        """Return the triangle of only these segments, with one count for each cell and lag."""
        number = np.full(len(self.exposure), -1)
        number[segments] = np.arange(len(segments))
        kept = self.counts.where(number[self.counts.segment] >= 0)
        shape = (len(segments), *self.reported_in.shape)
        sizes = total((number[kept.segment], kept.slot, kept.lag), kept.size, shape)
        segment, slot, lag = sizes.nonzero()
        return replace(
            self,
            counts=Counts(segment, slot, lag, sizes[segment, slot, lag]),
            exposure=self.exposure[segments],
            watched=self.watched[segments],
            early=np.broadcast_to(self.early, self.exposure.shape)[segments],
        )


def total(places: tuple[Integers, ...], sizes: Floats | None, shape: tuple[int, ...]) -> Floats:
    """Return an array of this shape with the sum of the sizes, or the count, at each place."""
    flat = places[0]
    for place, length in zip(places[1:], shape[1:], strict=True):
        flat = flat * np.int64(length) + place
    sums = np.bincount(flat.ravel(), None if sizes is None else sizes.ravel(), prod(shape))
    return sums.astype(np.float64, copy=False).reshape(shape)
