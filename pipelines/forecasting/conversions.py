"""Each open click's chance of converting still."""

from dataclasses import dataclass

import numpy as np

from gdfm.pipelines.forecasting.curve import GUESS_ERROR, Curve, fit_curve
from gdfm.pipelines.forecasting.recent import Floats, Recent, total
from gdfm.pipelines.forecasting.shrinkage import Noise, factors_at, learn_from_replays
from gdfm.pipelines.forecasting.triangle import make_triangle, slot_length_s

_MOST_SEEN = 0.95


@dataclass(frozen=True)
class Chances:
    """The chances of the open clicks. Each array has an entry for each of `Recent.open`."""

    chance: Floats
    segment_error: Floats
    """The relative standard error of the chance, which the clicks of a segment share."""
    curve_error: Floats
    """The relative standard error from extrapolating the curve, which all clicks share."""
    noise: Noise
    total_noise: Noise
    curve: Curve
    slot_s: int


def chances_of(clicks: Recent) -> Chances:
    """Return p(1 − F) / (1 − pF), with the p and F that each segment's conversions point to."""
    p, slot_s = _exposure(clicks), slot_length_s(clicks)
    curve = fit_curve(clicks.spec.label_window_s, clicks.age_s, p, (clicks.sold, clicks.delay_s))
    triangle = make_triangle(clicks, p, curve, slot_s)
    pooled = triangle.pooled()
    settings, noise, total_noise = learn_from_replays(triangle, pooled)
    factors = factors_at(np.array([0]), triangle, pooled, settings)

    exposure = triangle.exposure * factors.day_effect
    late_so_far = exposure * (triangle.arrivals.sum(axis=2)[:, None] * factors.stages).sum(axis=0)
    # A slot whose late conversions have run high will go on so, as far as slots differ at all.
    trust = noise.day_sd**2 / noise.dispersion
    own = (1 + trust * triangle.late_of_clicks) / (1 + trust * late_so_far)
    to_come = triangle.to_come[:, None] + 1e-300
    by_stage = to_come / to_come.sum(axis=0) * factors.stages
    on_later = by_stage.sum(axis=0) * factors.day_effect * own
    segment_error = np.sqrt(noise.dispersion * factors.error(by_stage)) / by_stage.sum(axis=0)
    seen = triangle.usual_early * factors.early + late_so_far * own
    on_seen = seen / (
        triangle.usual_early + triangle.exposure * triangle.arrivals.sum(axis=(0, 2)) + 1e-300
    )

    age_s, p = clicks.age_s[clicks.open], p[clicks.open]
    cell = clicks.segment[clicks.open] * exposure.shape[1] + age_s // slot_s
    reached = curve(age_s)
    not_yet = 1 - np.minimum(p * reached * on_seen.take(cell), _MOST_SEEN)
    chance = (p * (curve.end - reached) * on_later.take(cell) / not_yet).clip(0, 1)
    is_short = curve.watched_s < clicks.spec.label_window_s
    curve_error = GUESS_ERROR * curve.guessed_share(age_s) if is_short else np.zeros(len(age_s))
    return Chances(chance, segment_error.take(cell), curve_error, noise, total_noise, curve, slot_s)


def _exposure(clicks: Recent) -> Floats:
    """Return each click's p, or its segment's mean if it has none, or 1 without a model."""
    if clicks.p is None or (is_unscored := np.isnan(clicks.p)).all():
        return np.ones(len(clicks))
    p = np.maximum(clicks.p, 1e-7)
    if is_unscored.any():
        segment, scores = clicks.segment[~is_unscored], p[~is_unscored]
        sums, counts = (total(segment, of, clicks.segment_count) for of in (scores, None))
        p[is_unscored] = ((sums + scores.mean()) / (counts + 1))[clicks.segment[is_unscored]]
    return p
