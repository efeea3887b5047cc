"""The one model behind every forecast. docs/forecasts.md has an outline in words."""

from dataclasses import dataclass

import numpy as np

from gdfm.pipelines.forecasting.nowcasting.pooling import Factors, pooled_factors
from gdfm.pipelines.forecasting.nowcasting.slot_effects import SlotEffects, Volatility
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
_FEWEST_WATCHED = 0.02
"""A lag that a smaller share of the exposure has reached counts as never seen."""
_FADING = 0.8
_TREND_DOUBT = 1.1
_YOUNG_DOUBT = 2.0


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


def fit_model(triangle: Triangle, volatility: Volatility | None, is_usual: Booleans) -> Fit:
    """Fit the model to the [slots, lags] that have been reported, on days that were usual.

    Without a volatility the counts are a steady share of the exposure, so θ and g are 1.
    """
    fitting = _Fitting(triangle, is_usual)
    effects = SlotEffects(triangle, volatility) if volatility else None
    for round_number in range(_ROUNDS):
        if round_number:
            fitting.update_f_and_w()
        fitting.update_a()
        if effects:
            fitting.update_theta(effects)
    return fitting.result(has_drift=bool(effects))


class _Fitting:
    """The factors so far. Each update sets what was seen against what the other factors expect."""

    def __init__(self, triangle: Triangle, is_usual: Booleans) -> None:
        self._triangle = triangle
        self._used = (triangle.lags_between(-1, triangle.last_lag) & is_usual).astype(np.float64)
        # A segment that has left the reports would look as if nothing more had come.
        is_current = triangle.watched == triangle.last_lag
        counts = triangle.counts.where(is_current[triangle.counts.segment, triangle.counts.slot])
        self._counts, self._e = counts, triangle.exposure * is_current
        n, stages, e_all = triangle.by_lag(counts), len(triangle.in_stage.T), self._e.sum(axis=0)
        self._w, self._a = np.ones(n.shape), np.ones((len(self._e), stages))
        self._theta, self._theta_variance = np.ones(self._e.shape), np.zeros(self._e.shape)

        is_reached = triangle.reached > _FEWEST_WATCHED * triangle.reached[0]
        self._last_seen_lag = max(0, int(is_reached.sum()) - 1)
        # With no event so far, more are unlikely but not impossible.
        unseen = 0.5 / triangle.lags * (triangle.exposure.sum(axis=0) @ self._used > 0)
        self._seen_f = (n * self._used).sum(axis=0) + unseen
        self._f = f = _with_tail(self._seen_f / (e_all @ self._used + TINY), self._last_seen_lag)
        self._rate, speed, self._shape, first = _patterns(f, triangle.in_stage)

        self._for_a = self._fading(_SEGMENT_HALF_LIFE)
        self._seen_a = self._seen_by_stage(self._for_a)
        self._of_segments = Factors.start(
            self._seen_a,
            self._expected_by_stage(self._for_a),
            (_RATE_SD, self._rate),
            (_SPEED_SD, speed),
            (_SHAPE_SD, self._shape),
            (_SHAPE_SD, first),
        )
        self._for_w = self._fading(_WEEKDAY_HALF_LIFE)
        self._weekday = triangle.reported_in % 7, np.broadcast_to(triangle.stage, n.shape)
        self._seen_w = self._by_weekday(n)
        parts = ((_WEEKDAY_SD, pattern) for pattern in (self._rate, self._shape, first))
        self._of_weekdays = Factors.start(
            self._seen_w, self._by_weekday(np.outer(e_all, f)), *parts
        )

        weight = self._used * (np.arange(triangle.lags) + 3.0) ** 3
        # Scaled so that x varies as much as a count does.
        self._for_theta = weight * ((weight @ f) / (weight**2 @ f + TINY))[:, None]
        self._x = triangle.by_cell(counts, self._for_theta)

    def update_f_and_w(self) -> None:
        size = self._e * self._theta
        others = (size.T @ self._a)[:, self._triangle.stage]
        others[:, 0] = (size * self._triangle.early).T @ self._a[:, 0]
        expected = (others * self._w * self._used).sum(axis=0)
        self._f = _with_tail(self._seen_f / (expected + TINY), self._last_seen_lag)
        if self._triangle.is_daily:
            expected = self._by_weekday(others * self._f)
            self._of_weekdays = self._of_weekdays.updated(self._seen_w, expected)
            self._w = self._of_weekdays.mean[self._weekday]

    def update_a(self) -> None:
        expected = self._expected_by_stage(self._for_a)
        self._of_segments = self._of_segments.updated(self._seen_a, expected)
        self._a = self._of_segments.mean

    def update_theta(self, effects: SlotEffects) -> None:
        whole = self._a @ ((self._f * self._w) @ self._triangle.in_stage).T
        share_seen = (self._rate_by_cell(self._used) / (whole + TINY)).clip(1e-6, 1)
        m = self._e * self._rate_by_cell(self._for_theta)
        self._theta, self._theta_variance = effects.update(self._x, m, share_seen)

    def result(self, *, has_drift: bool) -> Fit:
        """Fit g to what the other factors leave, and return them all."""
        weight, a, g = self._fading(_DRIFT_HALF_LIFE), self._a, np.ones(self._a.shape)
        seen, expected = self._seen_by_stage(weight), a * self._expected_by_stage(weight)
        parts = (_DRIFT_SD, self._rate), (_DRIFT_SD, self._shape)
        if has_drift:
            g = pooled_factors(seen.sum(axis=0)[None], expected.sum(axis=0)[None], *parts)
        if has_drift and len(a) > 1:
            g = g * pooled_factors(seen, expected * g, *parts)
        return Fit(
            self._triangle,
            self._theta,
            self._theta_variance,
            self._f * self._w,
            a * g,
            _with_doubt_of_tail(self._of_segments.covariance, a, expected > 0),
            self._last_seen_lag,
        )

    def _fading(self, half_life: float) -> Floats:
        """Weigh each [slot, lag] by its report's age. The first report says nothing of when."""
        triangle = self._triangle
        back = (triangle.now - np.arange(sum(self._used.shape))).clip(min=0)
        weight = 0.5 ** (back / half_life) * (back < triangle.now - triangle.reports[0])
        return np.asarray(self._used * weight[triangle.reported_in])

    def _by_weekday(self, counts: Floats) -> Floats:
        return total(self._weekday, counts * self._for_w, (7, self._a.shape[1]))

    def _seen_by_stage(self, weight: Floats) -> Floats:
        counts = self._counts
        sizes = counts.size * weight[counts.slot, counts.lag]
        return total((counts.segment, self._triangle.stage[counts.lag]), sizes, self._a.shape)

    def _expected_by_stage(self, weight: Floats) -> Floats:
        """Return the weighted sum of μ / a, as [segments, stages]."""
        size, fw = self._e * self._theta, self._f * self._w * weight
        expected = size @ (fw @ self._triangle.in_stage)
        expected[:, 0] = (size * self._triangle.early) @ fw[:, 0]
        return np.asarray(expected)

    def _rate_by_cell(self, weight: Floats) -> Floats:
        """Return the weighted sum of μ / (e θ), as [segments, slots]."""
        fw, a, triangle = self._f * self._w * weight, self._a, self._triangle
        return np.asarray(
            a @ (fw @ triangle.in_stage).T + a[:, :1] * fw[:, 0] * (triangle.early - 1)
        )


def _patterns(f: Floats, in_stage: Floats) -> tuple[Floats, Floats, Floats, Floats]:
    """Return how stages vary together by a rate, a speed, a smooth shape, and the first alone."""
    share, stage = f / (f.sum() + TINY), np.arange(len(in_stage.T))
    # Where the hazard is 1 + ε times as high, log f grows by ε (1 + log(1 − F)).
    score = 1 + np.log(1 - share.cumsum() + share / 2 + 1e-4)
    speed = (share * score) @ in_stage / (share @ in_stage + TINY)
    distance = np.abs(stage[:, None] - stage)
    return (
        np.ones(distance.shape),
        np.outer(speed, speed),
        _NEIGHBOURS**distance,
        np.diag(stage == 0),
    )


def _with_doubt_of_tail(covariance: Floats, a: Floats, is_seen: Booleans) -> Floats:
    """Widen the covariance of each young segment, whose trend is carried into unseen stages.

    Its few slots cannot tell a change of speed from one of θ, which the fit of a takes as known.
    And the more its delays depart from the others', the less those tell about its tail.
    """
    stage = np.arange(a.shape[1])
    last_seen = (is_seen * stage).max(axis=1, keepdims=True)
    trend = np.log(a / np.take_along_axis(a, last_seen, 1)) * (stage > last_seen)
    trend = _TREND_DOUBT * trend.clip(-1.5, 1.5)
    widening = np.where(last_seen < last_seen.max(), _YOUNG_DOUBT, 1)[..., None]
    return np.asarray(covariance * widening + trend[:, :, None] * trend[:, None])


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
