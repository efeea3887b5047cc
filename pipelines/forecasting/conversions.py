"""Each open click's chance of converting still."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gdfm.pipelines.forecasting.curve import GUESS_ERROR, Curve, fit_curve
from gdfm.pipelines.forecasting.recent import Floats, Integers, Recent, total
from gdfm.pipelines.forecasting.shrinkage import factors_at, learn_from_replays
from gdfm.pipelines.forecasting.triangle import make_triangle, slot_length_s
from gdfm.pipelines.forecasting.unwatched import fit_unwatched

_MOST_SEEN = 0.95


@dataclass(frozen=True)
class Chances:
    """The chances of the open clicks. Each array has an entry for each of `Recent.open`."""

    chance: Floats
    segment_error: Floats
    """The relative standard error of the chance, which the clicks of a segment share."""
    curve_error: Floats
    """The relative standard error from extrapolating the curve, which all clicks share."""
    dispersion: Floats
    day_sd: Floats
    """The `Noise` of each click's conversion, as [one segment or all, clicks]."""
    curve: Curve
    slot_s: int


def chances_of(clicks: Recent) -> Chances:
    """Return p(1 − F) / (1 − pF), with the p and F that each segment's conversions point to."""
    watched, all_p = clicks.watched(), _exposure(clicks)
    window_s, p, slot_s = clicks.spec.label_window_s, all_p[: len(watched)], slot_length_s(watched)
    curve = fit_curve(window_s, watched.age_s, p, (watched.sold, watched.delay_s))
    triangle = make_triangle(watched, p, curve, slot_s)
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

    # What came after the watermark is allowed for in the end, so at first its clicks are open.
    places = np.append(watched.open, np.arange(len(watched), len(clicks)))
    age_s, p, segment = clicks.age_s[places], all_p[places], clicks.segment[places]
    cell = segment * exposure.shape[1] + age_s.clip(min=0) // slot_s
    reached = np.where(age_s < 0, 0, curve(age_s))
    not_yet = 1 - np.minimum(p * reached * on_seen.take(cell), _MOST_SEEN)
    factor, error = on_later.take(cell), segment_error.take(cell)
    dispersion, day_sd = (
        np.repeat([[getattr(its, name)] for its in (noise, total_noise)], len(places), axis=1)
        for name in ("dispersion", "day_sd")
    )
    if len(watched) < len(clicks):
        new, unwatched = slice(len(watched.open), None), fit_unwatched(triangle)
        factor[new], error[new] = unwatched.factor[segment[new]], unwatched.error[segment[new]]
        dispersion[:, new], day_sd[:, new] = unwatched.noise(-((age_s[new] + 1) // slot_s))
    chance = (p * (curve.end - reached) * factor / not_yet).clip(0, 1)

    is_open = np.isin(places, clicks.open, assume_unique=True, kind="table")
    if not is_open.all():
        share_by_now = (curve(clicks.now_s - clicks.time_s[places]) - reached) / (
            curve.end - reached + 1e-300
        )
        chance = _less_reported(chance, share_by_now, ~is_open, age_s // slot_s)
    curve_error = np.zeros(len(places))
    if curve.watched_s < window_s:
        curve_error = GUESS_ERROR * curve.guessed_share(age_s)
    chance, error, curve_error, dispersion, day_sd = (
        values[..., is_open] for values in (chance, error, curve_error, dispersion, day_sd)
    )
    return Chances(chance, error, curve_error, dispersion, day_sd, curve, slot_s)


def _less_reported(
    chance: Floats, share_by_now: Floats, is_reported: NDArray[np.bool_], slot: Integers
) -> Floats:
    """Take the conversions that are known past the watermark off those expected up to now.

    They are only some of those that have happened, so they do not raise their slot's total.
    """
    slot = slot - slot.min()
    slots, by_now = int(slot.max()) + 1, chance * share_by_now
    reported = total(slot, is_reported * (1 - chance), slots)
    found_share = reported / (total(slot, ~is_reported * by_now, slots) + 1e-300)
    return np.asarray(chance - by_now * found_share.clip(max=1)[slot])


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
