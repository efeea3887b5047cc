"""Each open click's chance of converting still."""

from dataclasses import dataclass

import numpy as np

from gdfm.pipelines.forecasting.borrowing import Noise, factors_at, learn_from_replays
from gdfm.pipelines.forecasting.curve import Curve, fit_curve
from gdfm.pipelines.forecasting.recent import Floats, Recent, total
from gdfm.pipelines.forecasting.triangle import make_triangle, slot_length_s

_GUESS_ERROR = 0.7
_MOST_SEEN = 0.95


@dataclass(frozen=True)
class Chances:
    """The arrays are of `Recent.open`."""

    chance: Floats
    doubt: Floats
    """Its relative error, which the clicks of a segment share."""
    guessed: Floats
    """That from delays longer than any click has been watched, which all clicks share."""
    noise: Noise
    total_noise: Noise
    curve: Curve
    slot_s: int


def chances_of(clicks: Recent) -> Chances:
    """p(1 − F) / (1 − pF), with the p and F that its segment's recent conversions point to."""
    p, slot_s = _exposure(clicks), slot_length_s(clicks)
    curve = fit_curve(clicks.spec.label_window_s, clicks.age_s, p, (clicks.sold, clicks.delay_s))
    triangle = make_triangle(clicks, p, curve, slot_s)
    pooled = triangle.pooled()
    how, noise, total_noise = learn_from_replays(triangle, pooled)
    factors = factors_at(np.array([0]), triangle, pooled, how)

    exposure = triangle.exposure * factors.mood
    late_so_far = exposure * (triangle.arrivals.sum(axis=2)[:, None] * factors.stages).sum(axis=0)
    # A slot whose late conversions have run high will go on so, as far as slots differ at all.
    trust = noise.swing**2 / noise.clumping
    own = (1 + trust * triangle.late_of_clicks) / (1 + trust * late_so_far)
    to_come = triangle.to_come[:, None] + 1e-300
    by_stage = to_come / to_come.sum(axis=0) * factors.stages
    on_later = by_stage.sum(axis=0) * factors.mood * own
    doubt = np.sqrt(noise.clumping * factors.error(by_stage)) / by_stage.sum(axis=0)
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
    guessed = _GUESS_ERROR * curve.guessed_share(age_s) if is_short else np.zeros(len(age_s))
    return Chances(chance, doubt.take(cell), guessed, noise, total_noise, curve, slot_s)


def _exposure(clicks: Recent) -> Floats:
    """The model's p, or its segment's mean where a click has none. Without a model, 1."""
    if clicks.p is None or (is_unscored := np.isnan(clicks.p)).all():
        return np.ones(len(clicks))
    p = np.maximum(clicks.p, 1e-7)
    if is_unscored.any():
        segment, scores = clicks.segment[~is_unscored], p[~is_unscored]
        sums, counts = (total(segment, of, clicks.segment_count) for of in (scores, None))
        p[is_unscored] = ((sums + scores.mean()) / (counts + 1))[clicks.segment[is_unscored]]
    return p
