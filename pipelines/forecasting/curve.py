"""How many delayed events have come by each age, for a unit of exposure."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from gdfm.pipelines.forecasting.recent import Floats, Whole, total

_KNOTS = 120
_FEWEST_WATCHED = 0.02
"""An age that a smaller share has reached counts as never seen."""
_UNSEEN_EVENTS = 0.5
_FADING = 0.8
_JUMP_SHARE = 0.005


@dataclass(frozen=True)
class Curve:
    ages_s: Whole
    reached: Floats
    watched_s: int
    """Past this age it carries on its last trend, which is a guess."""

    def __call__(self, ages_s: ArrayLike) -> Floats:
        return np.asarray(np.interp(np.asarray(ages_s), self.ages_s, self.reached))

    @property
    def end(self) -> float:
        return float(self.reached[-1])

    def to_come(self, ages_s: ArrayLike) -> Floats:
        return np.maximum(self.end - self(ages_s), 0)

    def guessed_share(self, ages_s: ArrayLike) -> Floats:
        """Of what is to come."""
        return np.minimum(1, self.to_come(self.watched_s) / (self.to_come(ages_s) + 1e-300))


def fit_curve(
    window_s: int,
    ages_s: Whole,
    exposure: Floats,
    events: tuple[Whole, Whole],
    sizes: Floats | None = None,
) -> Curve:
    """Each step is from all that have been watched for that long, so open ones count too.

    `ages_s` must not rise. `events` has each one's place among those, and its delay.
    """
    places, delays_s = events
    knots = np.concatenate([[0], np.geomspace(1, window_s, _KNOTS).round(), _jumps(delays_s)])
    knots = np.unique(knots.clip(0, window_s).astype(np.int64))
    older = len(ages_s) - ages_s[::-1].searchsorted(knots)
    at_risk = np.append(0, exposure.cumsum())[older]
    step = knots.searchsorted(delays_s)
    is_known = places < older[step]
    counts = total(step[is_known], None if sizes is None else sizes[is_known], len(knots))
    is_watched = at_risk > _FEWEST_WATCHED * at_risk[0]
    if not is_watched.any():
        return Curve(knots, np.zeros(len(knots)), 0)
    # With no event so far, more are unlikely but not impossible.
    unseen = _UNSEEN_EVENTS * (1 if sizes is None else exposure.mean()) / len(knots)
    reached = ((counts + unseen)[is_watched] / at_risk[is_watched]).cumsum()
    watched_s = int(knots[is_watched][-1])
    return Curve(knots, np.append(reached, _carried_on(knots, reached)), watched_s)


def _jumps(delays_s: Whole) -> Whole:
    """Both sides of each delay that many share, as where a log has only dates."""
    sample = delays_s[:: 1 + len(delays_s) // 20_000]
    shared, counts = np.unique(sample, return_counts=True)
    shared = shared[counts >= max(3, _JUMP_SHARE * len(sample))]
    return np.append(shared - 1, shared)


def _carried_on(knots: Whole, reached: Floats) -> Floats:
    """Each doubling of the age adds a share of what the one before did."""
    known, unknown = np.split(knots, [len(reached)])
    last_s = max(1, known[-1])
    before, last = np.diff(np.interp([last_s / 4, last_s / 2, last_s], known, reached))
    ratio = _FADING * min(1, last / before) if before else _FADING
    doublings = np.log2(unknown / last_s)
    return np.asarray(reached[-1] + last * ratio * (1 - ratio**doublings) / (1 - ratio))
