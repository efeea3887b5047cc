"""How far each segment and slot departs from the whole, with small ones shrunk towards it.

How much to shrink and how fast to forget differ between logs. So the ends of past slots are
replayed, and the settings are kept that best foretold the late conversions. What those missed by
sets the width of the intervals.
"""

from dataclasses import dataclass, replace

import numpy as np

from gdfm.pipelines.forecasting.recent import Floats, Integers
from gdfm.pipelines.forecasting.triangle import Triangle

_CHOICES = {
    "day_effect_power": (0.0, 0.3, 0.6, 1.0),
    "day_effect_prior": (3.0, 12.0, 50.0, 200.0),
    "day_effect_memory": (0.0, 0.5, 0.8),
    "memory": (0.7, 0.85, 0.93, 1.0),
    "shape_prior": (5.0, 20.0, 80.0, 400.0),
    "rate_prior": (1.0, 4.0, 16.0, 64.0),
}
_CLEAR_GAIN = 2.0
"""A setting must lower the deviance by this much, since a smaller gain may be chance."""
_MOST_REPLAYS, _MOST_REPLAYED_SEGMENTS = 28, 300
_DISPERSIONS = np.geomspace(0.5, 8, 25)[:, None, None]
_DAY_SDS = np.append(0, np.geomspace(0.02, 1, 19))[None, :, None]
_USUAL_DAY_SD, _PENALTY = 0.1, 0.15
Z_90 = 1.645


@dataclass(frozen=True)
class Shrinkage:
    """The strengths of the priors, in conversions, and the weights that are left after a slot.

    A slot's day effect is the ratio of its early conversions, and those just before, to the usual.
    """

    day_effect_power: float = 0.6
    """How much of a day effect carries over to the late conversions."""
    day_effect_prior: float = 50.0
    day_effect_memory: float = 0.5
    memory: float = 0.93
    shape_prior: float = 20.0
    """The prior that a segment's delays are those of all segments."""
    rate_prior: float = 4.0
    """The prior that a segment's rate is that of all segments, or the model's."""


@dataclass(frozen=True)
class Noise:
    """A count of mean m has the variance dispersion · m + (day_sd · m)²."""

    dispersion: float
    day_sd: float


@dataclass(frozen=True)
class Factors:
    """What the curve of all segments is multiplied by, for each segment."""

    early: Floats
    """The factor on the early conversions, as [segments, slots]."""
    day_effect: Floats
    """The day effect on the late conversions, as [segments, slots]."""
    stages: Floats
    """The factor on each stage of the late conversions, as [stages, segments, origins]."""
    relative_variance: Floats
    """The relative variance of `stages`."""

    def error(self, by_stage: Floats) -> Floats:
        """Return the variance that the errors of the factors give a sum over the stages."""
        return np.asarray((by_stage**2 * self.relative_variance).sum(axis=0))


def factors_at(origins: Integers, own: Triangle, pooled: Triangle, settings: Shrinkage) -> Factors:
    """Estimate the factors as they would have been at the end of each of these slots."""
    slots = np.arange(own.early.shape[1])
    lately = fading(slots, slots, settings.day_effect_memory)
    long_run = fading(slots, origins, settings.memory)

    def ratio(seen: Floats, usual: Floats, prior: float | Floats) -> Floats:
        return (seen + prior) / (usual + prior)

    overall = ratio(pooled.early.sum(), pooled.usual_early.sum(), 1)
    shared = ratio(
        pooled.early @ lately, overall * pooled.usual_early @ lately, settings.day_effect_prior
    )
    usual = own.usual_early * overall * shared
    base = ratio(own.early.sum(axis=1), usual.sum(axis=1), settings.rate_prior)[:, None]
    day_effect = shared * ratio(
        own.early @ lately, base * usual @ lately, settings.day_effect_prior
    )

    def sums(triangle: Triangle, effect: Floats) -> tuple[Floats, Floats]:
        """Return the seen and the usual conversions, with the early ones as a first stage."""
        weight = effect**settings.day_effect_power
        late = triangle.exposure * weight @ triangle.arrivals
        return (
            np.concatenate([triangle.early[None], triangle.late]) @ long_run,
            np.concatenate([(triangle.usual_early * weight)[None], late]) @ long_run,
        )

    (seen, expected), (all_seen, all_expected) = sums(own, day_effect), sums(pooled, shared)
    of_all = _by_stage(all_seen, all_expected, Shrinkage.shape_prior, 1)[0]
    stages, variance = _by_stage(
        seen, expected * of_all, settings.shape_prior, settings.rate_prior, all_seen
    )
    variance += (1 - seen / (seen + settings.shape_prior / len(seen))) ** 2 / (all_seen + 1)
    return Factors(
        overall * base * day_effect,
        day_effect**settings.day_effect_power,
        (stages * of_all)[1:],
        variance[1:],
    )


def _by_stage(
    seen: Floats, expected: Floats, shape_prior: float, rate_prior: float, mix: Floats | None = None
) -> tuple[Floats, Floats]:
    """Return each stage's ratio, shrunk towards that of all stages, and its relative variance."""
    mix = (seen if mix is None else mix) + 1
    prior = shape_prior * mix / mix.sum(axis=0)
    known = seen.sum(axis=0) + rate_prior
    rate = known / (expected.sum(axis=0) + rate_prior)
    weight = expected * rate + prior
    return rate * (seen + prior) / weight, 1 / (seen + prior) + (prior / weight) ** 2 / known


def fading(slots: Integers, origins: Integers, memory: float) -> Floats:
    back = slots[:, None] - origins
    return np.where(back >= 0, memory ** back.clip(min=0), 0)


def replayed_slots(slots: int) -> Integers:
    return np.arange(1, min(_MOST_REPLAYS + 1, slots - min(7, slots // 2)))


def replayed_segments(triangle: Triangle) -> Integers:
    """Choose the largest segments, and an even sample of the others."""
    by_size = np.argsort(-triangle.exposure.sum(axis=1), kind="stable")
    by_size = by_size[: np.count_nonzero(triangle.exposure.any(axis=1))]
    large, small = np.split(by_size, [_MOST_REPLAYED_SEGMENTS // 2])
    return np.append(large, small[:: 1 + 2 * len(small) // _MOST_REPLAYED_SEGMENTS])


def learn_from_replays(triangle: Triangle, pooled: Triangle) -> tuple[Shrinkage, Noise, Noise]:
    """Return the best settings, the noise of one segment's late conversions, and that of all."""
    slots = triangle.early.shape[1]
    origins, own = replayed_slots(slots), triangle.of(replayed_segments(triangle))
    came, watched = own.late_of_clicks[:, origins], own.arrivals.sum(axis=2)[:, None, origins]

    def replay(settings: Shrinkage) -> tuple[Floats, Floats]:
        factors = factors_at(origins, own, pooled, settings)
        by_stage = (own.exposure * factors.day_effect)[:, origins] * watched * factors.stages
        return by_stage.sum(axis=0), factors.error(by_stage)

    settings = Shrinkage()
    noise = noise_of(came, *replay(settings))

    def deviance(settings: Shrinkage) -> float:
        """Return a negative binomial's deviance, which no single wild day can dominate."""
        mean, shape = replay(settings)[0] + 1e-9, noise.dispersion / max(noise.day_sd, 0.05) ** 2
        return (
            float(2 * ((came + shape) * np.log(mean + shape) - came * np.log(mean)).sum())
            / noise.dispersion
        )

    least = deviance(settings)
    for name, choices in [*_CHOICES.items()] * 2:
        others = [replace(settings, **{name: c}) for c in choices if c != getattr(settings, name)]
        deviances = list(map(deviance, others))
        if min(deviances) < least - _CLEAR_GAIN:
            settings, least = others[np.argmin(deviances)], min(deviances)
    replayed = came, *replay(settings)
    return settings, noise_of(*replayed), noise_of(*(values.sum(axis=0) for values in replayed))


def noise_of(came: Floats, mean: Floats, error: Floats) -> Noise:
    """Return the noise at which 90% of the replays' intervals cover the truth."""
    is_telling = mean >= 1
    came, mean, error = (
        v[is_telling][:: 1 + is_telling.sum() // 1_000] for v in (came, mean, error)
    )
    root = np.sqrt(mean + 0.25)
    miss = np.abs(np.sqrt(came + 0.25) - root)
    reach = Z_90 * np.sqrt(_DISPERSIONS * (mean + error) + (_DAY_SDS * mean) ** 2) / (2 * root)
    loss = np.maximum(0.9 * (miss - reach), 0.1 * (reach - miss)).sum(axis=2)
    distance_from_usual = (
        np.log(_DISPERSIONS) ** 2 + np.log((_DAY_SDS + 0.05) / (_USUAL_DAY_SD + 0.05)) ** 2 / 2
    )
    dispersion, day_sd = np.unravel_index(
        (loss + _PENALTY * distance_from_usual[..., 0]).argmin(), loss.shape
    )
    return Noise(float(_DISPERSIONS[dispersion, 0, 0]), float(_DAY_SDS[0, day_sd, 0]))
