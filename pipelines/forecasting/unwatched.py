"""What the clicks past the watermark will bring, of which no conversion can be counted on yet.

A segment's factor is the ratio of its recent conversions to the usual ones, shrunk towards that of
all segments. Past slots are replayed from as far back, to choose the memory and to learn the noise.
"""

from dataclasses import astuple, dataclass
from itertools import product

import numpy as np

from gdfm.pipelines.forecasting.recent import Floats, Integers
from gdfm.pipelines.forecasting.shrinkage import fading, noise_of, replayed_segments, replayed_slots
from gdfm.pipelines.forecasting.triangle import Triangle

_MEMORIES, _PRIORS = (0.93, 1.0, 0.85, 0.7, 0.5), (4.0, 1.0, 16.0, 64.0)
_CLEAR_GAIN = 4.0
_SHAPE = 50.0
"""Of the negative binomial that judges the replays, so that no wild day decides."""
_FARTHEST_SLOTS = 14


@dataclass(frozen=True)
class Unwatched:
    factor: Floats
    """What the curve of all segments is multiplied by, for each segment."""
    error: Floats
    """The relative standard error of the factor."""
    _came: Floats
    _usual: Floats
    """The conversions so far of each slot's clicks, as [replayed segments, slots]."""
    _past_factor: Floats
    _past_variance: Floats
    """The factor and its relative variance at the end of each slot, likewise."""

    def noise(self, slots_ahead: Integers) -> tuple[Floats, Floats]:
        """Return the dispersion and the day's sd of each click, as [one segment or all, clicks]."""
        slots = self._came.shape[1]
        slots_ahead = slots_ahead.clip(1, max(1, min(_FARTHEST_SLOTS, slots // 4)))
        noises = np.zeros((slots_ahead.max() + 1, 2, 2))
        for ahead in range(slots_ahead.min(), len(noises)):
            replayed = replayed_slots(slots - ahead)
            mean = self._usual[:, replayed] * self._past_factor[:, replayed + ahead]
            error = mean**2 * self._past_variance[:, replayed + ahead]
            by_segment = self._came[:, replayed], mean, error
            of_all = (values.sum(axis=0) for values in by_segment)
            noises[ahead] = astuple(noise_of(*by_segment)), astuple(noise_of(*of_all))
        dispersion, day_sd = noises[slots_ahead].T
        return dispersion, day_sd


def fit_unwatched(triangle: Triangle) -> Unwatched:
    slots, segments = np.arange(triangle.early.shape[1]), replayed_segments(triangle)
    arrivals = triangle.arrivals.sum(axis=0)
    seen = triangle.early + triangle.late.sum(axis=0)
    usually_seen = triangle.usual_early + triangle.exposure @ arrivals
    came = (triangle.early + triangle.late_of_clicks)[segments]
    usual = (triangle.usual_early + triangle.exposure * arrivals.sum(axis=1))[segments]

    def factors(
        rows: Integers | slice, origins: Integers, memory: float, prior: float
    ) -> tuple[Floats, Floats]:
        """Return each factor at the end of these slots, and its relative variance."""
        weights = fading(slots, origins, memory)
        all_seen = seen.sum(axis=0) @ weights + 1
        overall = all_seen / (usually_seen.sum(axis=0) @ weights + 1)
        known, expected = (
            seen[rows] @ weights + prior,
            overall * (usually_seen[rows] @ weights) + prior,
        )
        variance = (seen[rows] @ weights**2 + prior) / known**2 + (prior / expected) ** 2 / all_seen
        return overall * known / expected, variance

    def deviance(memory: float, prior: float) -> float:
        replayed = replayed_slots(len(slots) - 1)
        mean = usual[:, replayed] * factors(segments, replayed + 1, memory, prior)[0] + 1e-9
        truth = came[:, replayed]
        return float(2 * ((truth + _SHAPE) * np.log(mean + _SHAPE) - truth * np.log(mean)).sum())

    choices = list(product(_MEMORIES, _PRIORS))
    deviances = np.array([deviance(*choice) for choice in choices])
    best = choices[deviances.argmin() if deviances.min() < deviances[0] - _CLEAR_GAIN else 0]
    factor, variance = factors(slice(None), slots[:1], *best)
    return Unwatched(
        factor[:, 0], np.sqrt(variance[:, 0]), came, usual, *factors(segments, slots, *best)
    )
