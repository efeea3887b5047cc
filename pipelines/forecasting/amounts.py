"""What a segment's conversions are worth: those with a blank amount, and those still to come.

Every mean is taken on the money scale. Only the shrinkage between segments is done in logarithms,
since their amounts can differ a hundredfold.
"""

from dataclasses import dataclass

import numpy as np

from gdfm.pipelines.forecasting.recent import Floats, Integers, Recent, total

_SPREAD_PRIOR = 10
_SIZE_PRIOR = 30
_GAPS = np.geomspace(0.02, 3, 30)[:, None] ** 2
_USUAL_GAP = 0.4


@dataclass(frozen=True)
class Amounts:
    """The estimates of what conversions are worth. Arrays are by segment, but for `later`."""

    mean: Floats
    spread: Floats
    """The relative variance of one amount."""
    mean_variance: Floats
    """The relative variance of `mean`."""
    known_share: Floats
    later: Floats
    """What each open click will be worth if it converts."""
    later_variance: Floats
    """The relative variance of `later`."""

    def filled(self, clicks: Recent) -> Floats:
        """Return the value of each sale, with its segment's mean in place of a blank."""
        return np.where(
            np.isnan(clicks.value), self.mean[clicks.segment[clicks.sold]], clicks.value
        )


def amounts_of(clicks: Recent, slot_s: int) -> Amounts | None:
    """Estimate each segment's amounts, or return None if no amount is known."""
    is_known = ~np.isnan(clicks.value)
    if not is_known.any():
        return None
    sold, value, delay_s = clicks.sold[is_known], clicks.value[is_known], clicks.delay_s[is_known]
    segment, size = clicks.segment[sold], clicks.segment_count
    counts, sums = total(segment, None, size), total(segment, value, size)
    spread = _spreads(segment, value, counts, sums)
    mean, variance = _shrunk_ratios(
        sums, counts * value.mean(), spread / np.maximum(counts, 1e-9), True
    )
    mean *= value.mean()

    # Late conversions may be larger: by their delay in all segments alike, and then in each.
    usual = mean[segment] + 1e-300
    ages_s, sizes = _sizes_past_each_age(delay_s, value / usual, clicks.spec.label_window_s)
    phase_s = clicks.age_s[sold] % slot_s
    is_late = delay_s > phase_s
    late = [
        total(segment[is_late], amounts, size)
        for amounts in (value[is_late], (usual * np.interp(phase_s, ages_s, sizes))[is_late], None)
    ]
    own, own_variance = _shrunk_ratios(late[0], late[1], spread / np.maximum(late[2], 1e-9), False)
    later = (mean * own)[clicks.segment[clicks.open]] * np.interp(
        clicks.age_s[clicks.open], ages_s, sizes
    )
    known_share = (counts + is_known.mean()) / (clicks.by_segment(clicks.sold) + 1)
    return Amounts(mean, spread, variance, known_share, later, variance + own_variance)


def _spreads(segment: Integers, value: Floats, counts: Floats, sums: Floats) -> Floats:
    """Return the relative variance of each segment's amounts, shrunk towards the usual one."""
    means = sums / np.maximum(counts, 1)
    squares = total(segment, (value / (means[segment] + 1e-300) - 1) ** 2, len(counts)) * (sums > 0)
    freedom = (counts - 1).clip(min=0)
    own = (squares + 1) / (freedom + 1)
    # One order of a million must not widen the intervals of all segments.
    usual = np.exp(np.average(np.log(own), weights=np.minimum(freedom, 1_000) + 1e-9))
    return np.asarray((squares + _SPREAD_PRIOR * usual) / (freedom + _SPREAD_PRIOR))


def _shrunk_ratios(
    sums: Floats, usual: Floats, errors: Floats, finds_centre: bool
) -> tuple[Floats, Floats]:
    """Return the shrunk ratios of `sums` to `usual`, and their relative variances.

    Each is shrunk towards the rest by its own error. How far segments truly differ is estimated.
    """
    has_any = (sums > 0) & (usual > 0)
    ratio, variance = np.ones(len(sums)), np.full(len(sums), _USUAL_GAP**2)
    if has_any.any():
        noise = np.log1p(errors[has_any])
        logs = np.log(sums[has_any] / usual[has_any]) + noise / 2
        weights = 1 / (_GAPS + noise)
        centres = (
            (weights * logs).sum(axis=1) / weights.sum(axis=1) if finds_centre else -_GAPS[:, 0] / 2
        )
        misfit = (weights * (logs - centres[:, None]) ** 2 - np.log(weights)).sum(axis=1)
        best = (misfit + np.log(_GAPS[:, 0] / _USUAL_GAP**2) ** 2 / 8).argmin()
        gap, centre = _GAPS[best, 0], centres[best]
        trust = gap * weights[best]
        centre_variance = finds_centre / weights[best].sum()
        # A segment without amounts gets a usual one, since the mean of far-flung ones is huge.
        ratio[:] = min(np.exp(centre + gap / 2), max(1, np.exp(centre)))
        ratio[has_any] = np.exp((1 - trust) * (centre + gap / 2) + trust * (logs - noise / 2))
        variance[:] = np.expm1(gap) + centre_variance
        variance[has_any] = np.expm1(trust * noise) + (1 - trust) ** 2 * centre_variance
    ratio[(sums == 0) & (errors < 0.1)] = 0  # many amounts, all of them 0
    return ratio, variance


def _sizes_past_each_age(delay_s: Integers, ratio: Floats, window_s: int) -> tuple[Floats, Floats]:
    """Return a grid of ages, and the mean ratio of the conversions that came later than each."""
    ages_s = np.append(0, np.geomspace(1, window_s, 40))
    step = ages_s.searchsorted(delay_s).clip(max=len(ages_s) - 1)
    ratio = ratio.clip(max=max(10, np.sqrt(len(ratio))))
    sums, counts = (total(step, of, len(ages_s))[::-1].cumsum()[::-1] for of in (ratio, None))
    sizes, size, prior = [], ratio.mean(), _SIZE_PRIOR * ratio.var() + 1e-9
    for later_sum, later in zip([*sums[1:], 0], [*counts[1:], 0], strict=True):
        sizes.append(size := (later_sum + prior * size) / (later + prior))
    return ages_s, np.array(sizes) / (ratio.mean() + 1e-300)
