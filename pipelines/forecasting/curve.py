"""How many delayed events have come by each age, for a unit of exposure.

The estimate is the life table of `sql/queries/life_table.sql`. This module puts it on a grid of
ages, and extrapolates it to those that hardly anything has reached.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from gdfm.pipelines.forecasting.recent import Floats, Integers, total
from gdfm.sql.life_table import life_table

GUESS_ERROR = 0.7
"""The relative standard error of the extrapolated part of a curve."""
_KNOTS = 120
_FEWEST_WATCHED = 0.02
"""An age that a smaller share of the exposure has reached counts as never seen."""
_UNSEEN_EVENTS = 0.5
_FADING = 0.8
_JUMP_SHARE = 0.005


@dataclass(frozen=True)
class Curve:
    ages_s: Integers
    reached: Floats
    watched_s: int
    """Past this age the curve is extrapolated from its last trend."""

    def __call__(self, ages_s: ArrayLike) -> Floats:
        return np.asarray(np.interp(np.asarray(ages_s), self.ages_s, self.reached))

    @property
    def end(self) -> float:
        return float(self.reached[-1])

    def to_come(self, ages_s: ArrayLike) -> Floats:
        return np.maximum(self.end - self(ages_s), 0)

    def guessed_share(self, ages_s: ArrayLike) -> Floats:
        """Return the share of what is to come after these ages that is extrapolated."""
        return np.minimum(1, self.to_come(self.watched_s) / (self.to_come(ages_s) + 1e-300))


def fit_curve(
    window_s: int,
    ages_s: Integers,
    exposure: Floats,
    events: tuple[Integers, Integers],
    sizes: Floats | None = None,
) -> Curve:
    """Fit the curve to units of these ages. Young ones count for as long as they were watched.

    `ages_s` must not rise. `events` has the index of each event's unit, and its delay. An event
    counts as 1, or as its entry in `sizes`.
    """
    places, delays_s = events
    knots = np.concatenate([[0], np.geomspace(1, window_s, _KNOTS).round(), _jumps(delays_s)])
    knots = np.unique(knots.clip(0, window_s).astype(np.int64))
    older = len(ages_s) - ages_s[::-1].searchsorted(knots)
    leaving = -np.diff(np.append(0, exposure.cumsum())[older], append=0)
    step = knots.searchsorted(delays_s)
    is_known = places < older[step]
    counts = total(step[is_known], None if sizes is None else sizes[is_known], len(knots))
    if not leaving.any():
        return Curve(knots, np.zeros(len(knots)), 0)
    # With no event so far, more are unlikely but not impossible.
    unseen = _UNSEEN_EVENTS * (1 if sizes is None else exposure.mean()) / len(knots)
    exits = pl.DataFrame({"delay_s": knots, "events": counts + unseen, "leaving": leaving})
    watched = life_table(exits).filter(pl.col("at_risk") > _FEWEST_WATCHED * leaving.sum())
    reached = watched["mean_events"].to_numpy()
    return Curve(knots, np.append(reached, _extrapolated(knots, reached)), watched["delay_s"][-1])


def fit_second_curve(
    horizon_s: int,
    watched_s: Integers,
    exposure: Floats,
    events: tuple[Integers, Integers],
    sizes: Floats | None = None,
) -> Curve:
    """Fit the curve of an event that follows a sale. Sales may come in any order of age."""
    (sale, after_s), order = events, np.argsort(-watched_s, kind="stable")
    in_order = np.argsort(order)[sale], after_s
    return fit_curve(horizon_s, watched_s[order], exposure[order], in_order, sizes)


def after_later_sales(second: Curve, delays: Curve, ages_s: Integers) -> Floats:
    """Return how far a second event's curve gets, if a click of each age still converts.

    A later sale has less of the label window left for it.
    """
    window_s = delays.ages_s[-1]
    steps = np.diff(delays.reached, append=delays.end)[::-1] + 1e-300
    middles_s = np.append((delays.ages_s[:-1] + delays.ages_s[1:]) / 2, window_s)[::-1]
    past_each_age = ((steps * second(window_s - middles_s)).cumsum() / steps.cumsum())[::-1]
    return np.asarray(np.interp(ages_s, delays.ages_s, past_each_age))


def _jumps(delays_s: Integers) -> Integers:
    """Return both sides of each delay that many events share, as where a log has only dates."""
    sample = delays_s[:: 1 + len(delays_s) // 20_000]
    shared, counts = np.unique(sample, return_counts=True)
    shared = shared[counts >= max(3, _JUMP_SHARE * len(sample))]
    return np.append(shared - 1, shared)


def _extrapolated(knots: Integers, reached: Floats) -> Floats:
    """Continue the curve, so that each doubling of the age adds a share of what the last did."""
    known, unknown = np.split(knots, [len(reached)])
    last_s = max(1, known[-1])
    before, last = np.diff(np.interp([last_s / 4, last_s / 2, last_s], known, reached))
    ratio = _FADING * min(1, last / before) if before else _FADING
    doublings = np.log2(unknown / last_s)
    return np.asarray(reached[-1] + last * ratio * (1 - ratio**doublings) / (1 - ratio))
