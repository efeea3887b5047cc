"""How far each segment and slot departs from the whole, with small ones drawn toward it.

How much to borrow and how fast to forget differ between logs. So the ends of past slots are
replayed, and the settings are kept that best foretold the late conversions. What those missed by
sets the width of the intervals.
"""

from dataclasses import dataclass, replace

import numpy as np

from gdfm.pipelines.forecasting.recent import Floats, Whole
from gdfm.pipelines.forecasting.triangle import Triangle

_CHOICES = {
    "mood_power": (0.0, 0.3, 0.6, 1.0),
    "mood_prior": (3.0, 12.0, 50.0, 200.0),
    "mood_memory": (0.0, 0.5, 0.8),
    "memory": (0.7, 0.85, 0.93, 1.0),
    "shape_prior": (5.0, 20.0, 80.0, 400.0),
    "rate_prior": (1.0, 4.0, 16.0, 64.0),
}
_CLEAR_GAIN = 2.0
"""In deviance. A smaller one may be chance."""
_MOST_REPLAYS, _MOST_REPLAYED_SEGMENTS = 28, 300
_CLUMPINGS = np.geomspace(0.5, 8, 25)[:, None, None]
_SWINGS = np.append(0, np.geomspace(0.02, 1, 19))[None, :, None]
_USUAL_SWING, _CAUTION = 0.1, 0.15
Z_90 = 1.645


@dataclass(frozen=True)
class Borrowing:
    """A prior is as strong as so many conversions. A memory is the weight left after a slot.

    A slot's mood is how its early conversions, and those just before it, compare with the usual.
    """

    mood_power: float = 0.6
    """How much of a mood carries over to the late conversions."""
    mood_prior: float = 50.0
    mood_memory: float = 0.5
    memory: float = 0.93
    shape_prior: float = 20.0
    """That a segment's delays are everybody's."""
    rate_prior: float = 4.0
    """That its rate is everybody's, or the model's."""


@dataclass(frozen=True)
class Noise:
    """A count of mean m varies by clumping · m + (swing · m)²."""

    clumping: float
    swing: float

    def variance(self, mean: Floats) -> Floats:
        return self.clumping * mean + (self.swing * mean) ** 2


@dataclass(frozen=True)
class Factors:
    """On the curve of all segments."""

    early: Floats
    """[segments, slots]"""
    mood: Floats
    """[segments, slots], on the late conversions."""
    stages: Floats
    """[stages, segments, origins]"""
    doubt: Floats
    """The relative variance of each of those."""

    def error(self, by_stage: Floats) -> Floats:
        """The variance that their doubt gives a sum over the stages."""
        return np.asarray((by_stage**2 * self.doubt).sum(axis=0))


def factors_at(origins: Whole, its: Triangle, pooled: Triangle, how: Borrowing) -> Factors:
    """As they would have been at the end of each of these slots."""
    slots = np.arange(its.early.shape[1])
    lately, long_run = _fading(slots, slots, how.mood_memory), _fading(slots, origins, how.memory)

    def ratio(seen: Floats, usual: Floats, prior: float | Floats) -> Floats:
        return (seen + prior) / (usual + prior)

    overall = ratio(pooled.early.sum(), pooled.usual_early.sum(), 1)
    shared = ratio(pooled.early @ lately, overall * pooled.usual_early @ lately, how.mood_prior)
    usual = its.usual_early * overall * shared
    base = ratio(its.early.sum(axis=1), usual.sum(axis=1), how.rate_prior)[:, None]
    mood = shared * ratio(its.early @ lately, base * usual @ lately, how.mood_prior)

    def sums(triangle: Triangle, its_mood: Floats) -> tuple[Floats, Floats]:
        """Seen and usual, with the early conversions as a first stage."""
        weight = its_mood**how.mood_power
        late = triangle.exposure * weight @ triangle.arrivals
        return (
            np.concatenate([triangle.early[None], triangle.late]) @ long_run,
            np.concatenate([(triangle.usual_early * weight)[None], late]) @ long_run,
        )

    (seen, expected), (all_seen, all_expected) = sums(its, mood), sums(pooled, shared)
    of_all = _by_stage(all_seen, all_expected, Borrowing.shape_prior, 1)[0]
    stages, doubt = _by_stage(seen, expected * of_all, how.shape_prior, how.rate_prior, all_seen)
    doubt += (1 - seen / (seen + how.shape_prior / len(seen))) ** 2 / (all_seen + 1)
    return Factors(overall * base * mood, mood**how.mood_power, (stages * of_all)[1:], doubt[1:])


def _by_stage(
    seen: Floats, expected: Floats, shape_prior: float, rate_prior: float, mix: Floats | None = None
) -> tuple[Floats, Floats]:
    """Each stage's ratio, drawn toward that of all stages, and its relative variance."""
    mix = (seen if mix is None else mix) + 1
    prior = shape_prior * mix / mix.sum(axis=0)
    known = seen.sum(axis=0) + rate_prior
    rate = known / (expected.sum(axis=0) + rate_prior)
    weight = expected * rate + prior
    return rate * (seen + prior) / weight, 1 / (seen + prior) + (prior / weight) ** 2 / known


def _fading(slots: Whole, origins: Whole, memory: float) -> Floats:
    back = slots[:, None] - origins
    return np.where(back >= 0, memory ** back.clip(min=0), 0)


def learn_from_replays(triangle: Triangle, pooled: Triangle) -> tuple[Borrowing, Noise, Noise]:
    """Also returns the noise of a segment's late conversions, and of all segments' together."""
    slots = triangle.early.shape[1]
    origins = np.arange(1, min(_MOST_REPLAYS + 1, slots - min(7, slots // 2)))
    by_size = np.argsort(-triangle.exposure.sum(axis=1), kind="stable")
    by_size = by_size[: np.count_nonzero(triangle.exposure.any(axis=1))]
    large, small = np.split(by_size, [_MOST_REPLAYED_SEGMENTS // 2])
    its = triangle.of(np.append(large, small[:: 1 + 2 * len(small) // _MOST_REPLAYED_SEGMENTS]))
    came, watched = its.late_of_clicks[:, origins], its.arrivals.sum(axis=2)[:, None, origins]

    def replay(how: Borrowing) -> tuple[Floats, Floats]:
        factors = factors_at(origins, its, pooled, how)
        by_stage = (its.exposure * factors.mood)[:, origins] * watched * factors.stages
        return by_stage.sum(axis=0), factors.error(by_stage)

    how = Borrowing()
    noise = _noise(came, *replay(how))

    def deviance(how: Borrowing) -> float:
        """Of a negative binomial, so that one wild day of a large segment does not decide."""
        mean, shape = replay(how)[0] + 1e-9, noise.clumping / max(noise.swing, 0.05) ** 2
        return (
            float(2 * ((came + shape) * np.log(mean + shape) - came * np.log(mean)).sum())
            / noise.clumping
        )

    least = deviance(how)
    for name, choices in [*_CHOICES.items()] * 2:
        others = [replace(how, **{name: c}) for c in choices if c != getattr(how, name)]
        deviances = list(map(deviance, others))
        if min(deviances) < least - _CLEAR_GAIN:
            how, least = others[np.argmin(deviances)], min(deviances)
    replayed = came, *replay(how)
    return how, _noise(*replayed), _noise(*(values.sum(axis=0) for values in replayed))


def _noise(came: Floats, mean: Floats, error: Floats) -> Noise:
    """That under which nine in ten of the replays lie within their interval."""
    is_telling = mean >= 1
    came, mean, error = (
        v[is_telling][:: 1 + is_telling.sum() // 1_000] for v in (came, mean, error)
    )
    root = np.sqrt(mean + 0.25)
    miss = np.abs(np.sqrt(came + 0.25) - root)
    reach = Z_90 * np.sqrt(_CLUMPINGS * (mean + error) + (_SWINGS * mean) ** 2) / (2 * root)
    loss = np.maximum(0.9 * (miss - reach), 0.1 * (reach - miss)).sum(axis=2)
    oddness = np.log(_CLUMPINGS) ** 2 + np.log((_SWINGS + 0.05) / (_USUAL_SWING + 0.05)) ** 2 / 2
    clumping, swing = np.unravel_index((loss + _CAUTION * oddness[..., 0]).argmin(), loss.shape)
    return Noise(float(_CLUMPINGS[clumping, 0, 0]), float(_SWINGS[0, swing, 0]))
