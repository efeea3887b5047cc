"""The one model behind every forecast. docs/forecasts.md says the same in words."""

from dataclasses import dataclass

import numpy as np

from gdfm.pipelines.forecasting.nowcasting.pooling import Factors, pooled_factors
from gdfm.pipelines.forecasting.nowcasting.triangle import (
    TINY,
    Booleans,
    Floats,
    Integers,
    Triangle,
    total,
)

_ROUNDS = 4
_SEGMENT_HALF_LIFE = 21
_WEEKDAY_HALF_LIFE = 42
_DRIFT_HALF_LIFE = 5
_RATE_SD = 0.7
_SPEED_SD = 0.6
_SHAPE_SD = 0.2
_WEEKDAY_SD = 0.05
_DRIFT_SD = 0.07
_NEIGHBOURS = 0.75
"""The correlation of two stages that follow each other."""
_LEVEL_PRIOR, _WEEKDAY_PRIOR = 3.0, 20.0
_KAPPA_OF_ALL, _KAPPA = 0.08, 0.2
_SURPRISE = 4.0
"""A slot that is further from its level, in standard deviations, has really moved."""
_FEWEST_WATCHED = 0.02
"""A lag that a smaller share of the exposure has reached counts as never seen."""
_FADING, _TREND_DOUBT = 0.8, 1.1


@dataclass(frozen=True)
class Volatility:
    """How much the totals move from slot to slot. The replays choose among a few of these."""

    tau: float
    """The relative standard deviation of a slot around the level."""
    memory: float
    """The weight that the level gives a slot, over that of the next nearer one."""


@dataclass(frozen=True)
class Fit:
    """The count n of segment s, slot t and lag d, which is in stage k, has the mean

        μ[s,t,d] = e[s,t] · θ[s,t] · f[d] · w[weekday of t + d, k] · a[s,k] · g[s,k]

    e   The exposure: clicks, the sum of a model's p, cost, or else a constant.
    f   The delay curve of all segments, which is free at each lag. Past the lags that have been
        seen, each doubling of the lag adds a fading share of what the last one did.
    w   The effect of the weekday on which a count is reported.
    a   The segment's own rate and delays. log a[s,·] is normal around 0: a rate (the same in all
        stages), plus a speed (more early, less late, the same in all), plus a smooth shape.
    g   Drift: how the last few reports depart from all that, in all segments and then in each.
    θ   The slot's effect, in all segments and then in each. It is a level, which moves slowly and
        follows the weekday of t, times a gamma variable of mean 1 and variance τ².

    Given those, n is Poisson. The share F of a slot that has been seen also varies by chance, by
    a relative variance of κ²(1 − F)/F. So a slot with x seen, where its level gives m, has

        θ = level · (x + c) / (m + c),  with  c = (1 + m κ² (1 − F)/F) / τ².

    With c = 0 that is the chain ladder, and with c = ∞ Bornhuetter and Ferguson's method. Later
    lags say more about what is still to come, so in x and m the lag d weighs as (d + 3)³.

    Each factor is fitted in turn, given the others. Older reports count less for a, w and g, by
    half-lives of 21, 42 and 5 slots. The spreads of a, w and g are learned too: see `Factors`.
    """

    triangle: Triangle
    theta: Floats
    theta_variance: Floats
    """The relative variance of θ, as [segments, slots]."""
    fw: Floats
    """f · w, as [slots, lags]."""
    ag: Floats
    """a · g, as [segments, stages]."""
    covariance: Floats
    """The covariance of each segment's log a."""
    last_seen_lag: int

    def by_stage(self, segment: Integers, slot: Integers, after: Integers) -> Floats:
        """Return μ / e of these cells, summed over the lags after those given, by stage."""
        stages = self.triangle.in_stage.T
        later = np.stack([(self.fw * lags)[:, ::-1].cumsum(axis=1)[:, ::-1] for lags in stages], 2)
        later = np.pad(later, ((0, 0), (0, 1), (0, 0)))[slot, after + 1]
        return np.asarray(self.theta[segment, slot, None] * self.ag[segment] * later)

    def mean(self, is_counted: Booleans) -> Floats:
        """Return μ of every cell, summed over the marked [slots, lags]."""
        by_stage = (self.fw * is_counted) @ self.triangle.in_stage
        return np.asarray(self.triangle.exposure * self.theta * (self.ag @ by_stage.T))


def fit_model(triangle: Triangle, volatility: Volatility | None, is_usual: Booleans) -> Fit:
    """Fit the model to the [slots, lags] that have been reported, on days that were usual.

    Without a volatility the counts are a steady share of the exposure, so θ and g are 1.
    """
    e, in_stage, stage = triangle.exposure, triangle.in_stage, triangle.stage
    (segments, slots), stages = e.shape, len(in_stage.T)
    used = triangle.lags_between(-1, triangle.last_lag) * is_usual * 1.0
    # A segment that has left the reports would look as if nothing more had come.
    is_current = triangle.watched == triangle.last_lag
    counts = triangle.counts.where(is_current[triangle.counts.segment, triangle.counts.slot])
    n, e_current = triangle.by_lag(counts), e * is_current
    weekday = (triangle.reported_in % 7, np.broadcast_to(stage, n.shape))

    def fading(half_life: float) -> Floats:
        """Weigh each [slot, lag] by its report's age. The first report says nothing of when."""
        back = (triangle.now - np.arange(slots + triangle.lags)).clip(min=0)
        weight = 0.5 ** (back / half_life) * (back < triangle.now - triangle.reports[0])
        return np.asarray(used * weight[triangle.reported_in])

    def seen_by_stage(weight: Floats) -> Floats:
        sizes = counts.size * weight[counts.slot, counts.lag]
        return total((counts.segment, stage[counts.lag]), sizes, (segments, stages))

    def expected_by_stage(size: Floats, fw: Floats) -> Floats:
        expected = size @ (fw @ in_stage)
        expected[:, 0] = (size * triangle.early) @ fw[:, 0]
        return np.asarray(expected)

    def expected_by_cell(a: Floats, fw: Floats) -> Floats:
        return np.asarray(a @ (fw @ in_stage).T + a[:, :1] * fw[:, 0] * (triangle.early - 1))

    for_a, for_w, for_g = map(fading, (_SEGMENT_HALF_LIFE, _WEEKDAY_HALF_LIFE, _DRIFT_HALF_LIFE))
    seen_a = seen_by_stage(for_a)
    seen_w = total(weekday, n * for_w, (7, stages))

    reached = triangle.reached
    last_seen_lag = max(0, int((reached > _FEWEST_WATCHED * reached[0]).sum()) - 1)
    # With no event so far, more are unlikely but not impossible.
    seen_f = (n * used).sum(axis=0) + 0.5 / triangle.lags * (e.sum(axis=0) @ used > 0)
    f = _with_tail(seen_f / (e_current.sum(axis=0) @ used + TINY), last_seen_lag)
    for_theta = used * (np.arange(triangle.lags) + 3.0) ** 3
    for_theta *= ((for_theta @ f) / (for_theta**2 @ f + TINY))[:, None]  # x varies as a count does
    x = triangle.by_cell(counts, for_theta)
    rate, speed, shape, first = _patterns(f, in_stage)
    w, a, theta = np.ones(n.shape), np.ones((segments, stages)), np.ones(e.shape)
    of_segments = Factors.start(
        seen_a,
        expected_by_stage(e_current, f * for_a),
        *((_RATE_SD, rate), (_SPEED_SD, speed), (_SHAPE_SD, shape), (_SHAPE_SD, first)),
    )
    of_weekdays = Factors.start(
        seen_w,
        total(weekday, e_current.sum(axis=0)[:, None] * f * for_w, (7, stages)),
        *((_WEEKDAY_SD, pattern) for pattern in (rate, shape, first)),
    )
    effects = _SlotEffects(triangle, volatility) if volatility else None
    theta_variance, g = np.zeros(e.shape), np.ones(a.shape)

    for round_number in range(_ROUNDS):
        if round_number:
            by_lag = ((e_current * theta).T @ a)[:, stage]
            by_lag[:, 0] = (e_current * theta * triangle.early).T @ a[:, 0]
            f = _with_tail(seen_f / ((by_lag * w * used).sum(axis=0) + TINY), last_seen_lag)
            if triangle.is_daily:
                expected = total(weekday, by_lag * f * for_w, (7, stages))
                of_weekdays = of_weekdays.updated(seen_w, expected)
                w = of_weekdays.mean[weekday]
        expected = expected_by_stage(e_current * theta, f * w * for_a)
        of_segments = of_segments.updated(seen_a, expected)
        a = of_segments.mean
        if effects is None:
            continue
        share_seen = expected_by_cell(a, f * w * used) / (a @ ((f * w) @ in_stage).T + TINY)
        m = e_current * expected_by_cell(a, f * w * for_theta)
        theta, theta_variance = effects.update(x, m, share_seen.clip(1e-6, 1))

    seen, expected = seen_by_stage(for_g), a * expected_by_stage(e_current * theta, f * w * for_g)
    if effects:
        parts = (_DRIFT_SD, rate), (_DRIFT_SD, shape)
        g = pooled_factors(seen.sum(axis=0)[None], expected.sum(axis=0)[None], *parts)
        g = g * pooled_factors(seen, expected * g, *parts) if segments > 1 else g
    covariance = of_segments.covariance + _doubt_of_tail(a, expected > 0)
    return Fit(triangle, theta, theta_variance, f * w, a * g, covariance, last_seen_lag)


class _SlotEffects:
    """Estimates θ. It keeps the levels, since each round starts from those of the last."""

    def __init__(self, triangle: Triangle, volatility: Volatility) -> None:
        slot = np.arange(triangle.exposure.shape[1])
        self._tau = volatility.tau
        self._kernel = (volatility.memory ** (slot / triangle.period))[np.abs(slot[:, None] - slot)]
        self._same_weekday = (slot[:, None] % 7 == slot % 7) * float(triangle.is_daily)
        self._weekday, self._common = np.ones(len(slot)), np.ones(len(slot))
        self._own = np.ones(triangle.exposure.shape)

    def update(self, x: Floats, m: Floats, share_seen: Floats) -> tuple[Floats, Floats]:
        """Return θ and its relative variance, given m at θ = 1."""
        x_all, m_all = x.sum(axis=0), (m * self._own).sum(axis=0)
        share_all = (m_all + TINY) / ((m * self._own / share_seen).sum(axis=0) + TINY / 1e-6)
        noise = _KAPPA_OF_ALL**2 * (1 - share_all) / share_all
        self._common, weight = self._level(x_all, m_all * self._weekday, noise, self._common)
        self._weekday = ((weight * x_all) @ self._same_weekday + _WEEKDAY_PRIOR) / (
            (weight * m_all * self._common) @ self._same_weekday + _WEEKDAY_PRIOR
        )
        theta = self._common * self._weekday
        own, variance = self._around_level(x_all, m_all * theta, noise)
        theta = theta * own
        if len(x) == 1:
            return theta[None], variance[None]
        noise = _KAPPA**2 * (1 - share_seen) / share_seen
        self._own, _ = self._level(x, m * theta, noise, self._own)
        own, variance = self._around_level(x, m * theta * self._own, noise)
        return theta * self._own * own, variance

    def _level(self, x: Floats, m: Floats, noise: Floats, last: Floats) -> tuple[Floats, Floats]:
        """Return the ratio of x to m among nearby slots, and the weight of each slot in it."""
        weight = 1 / (1 + m * last * (self._tau**2 + noise))
        seen, expected = ((weight * sums) @ self._kernel + _LEVEL_PRIOR for sums in (x, m))
        return seen / expected, weight

    def _around_level(self, x: Floats, m: Floats, noise: Floats) -> tuple[Floats, Floats]:
        """Return each slot's own factor, and its relative variance."""
        usual = self._tau**2 + noise + 1 / (np.maximum(x, m) + TINY)
        beyond_chance = (np.log((x + 1) / (m + 1)) ** 2 - _SURPRISE**2 * usual).clip(min=0)
        c = (1 + m * noise) / (self._tau**2 + beyond_chance)
        return (x + c) / (m + c), self._tau**2 * c / (m + c)


def _patterns(f: Floats, in_stage: Floats) -> tuple[Floats, Floats, Floats, Floats]:
    """Return how stages vary together by a rate, a speed, a smooth shape, and the first alone."""
    share, stage = f / (f.sum() + TINY), np.arange(len(in_stage.T))
    # Where the hazard is 1 + ε times as high, log f grows by ε (1 + log(1 − F)).
    score = 1 + np.log(1 - share.cumsum() + share / 2 + 1e-4)
    speed = (share * score) @ in_stage / (share @ in_stage + TINY)
    distance = np.abs(stage[:, None] - stage)
    return distance * 0 + 1.0, np.outer(speed, speed), _NEIGHBOURS**distance, np.diag(stage == 0)


def _doubt_of_tail(a: Floats, is_seen: Booleans) -> Floats:
    """Return the covariance to add where a young segment's trend is carried into unseen stages.

    The more its delays depart from the others', the less those tell about its tail.
    """
    seen_stages = (is_seen * np.arange(a.shape[1])).max(axis=1, keepdims=True)
    trend = np.log(a / np.take_along_axis(a, seen_stages, 1)) * (
        np.arange(a.shape[1]) > seen_stages
    )
    trend = _TREND_DOUBT * trend.clip(-1.5, 1.5)
    return np.asarray(trend[:, :, None] * trend[:, None])


def _with_tail(f: Floats, last_seen_lag: int) -> Floats:
    """Continue the curve, so that each doubling of the lag adds a share of what the last did."""
    if last_seen_lag == len(f) - 1:
        return f
    seen, ages = f[: last_seen_lag + 1], np.arange(len(f)) + 0.5
    age = ages[last_seen_lag]
    reached = np.interp([age / 4, age / 2, age], [0, *ages[: len(seen)]], [0, *seen.cumsum()])
    before, last = np.diff(reached)
    ratio = _FADING * min(1, (last + TINY) / (before + TINY))
    added = last * ratio * (1 - ratio ** np.log2(ages[last_seen_lag:] / age)) / (1 - ratio)
    return np.append(seen, np.diff(added))
