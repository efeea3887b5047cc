"""What a segment's conversions are worth: those with a blank amount, and those still to come.

Every mean is taken on the money scale. Only the shrinkage between segments is done in logarithms,
since their amounts can differ a hundredfold.
"""

from dataclasses import dataclass

import numpy as np

from gdfm.pipelines.forecasting.cohorts import Cohorts
from gdfm.pipelines.forecasting.nowcasting.triangle import Floats, Integers, total

_MEMORY_SLOTS = 28
_SPREAD_PRIOR = 10
_SIZE_PRIOR = 30
_GAPS = np.geomspace(0.02, 3, 30)[:, None] ** 2
_USUAL_GAP = 0.4


@dataclass(frozen=True)
class Amounts:
    """The estimates of what conversions are worth. Each array has an entry for each segment."""

    mean: Floats
    spread: Floats
    """The relative variance of one amount."""
    mean_variance: Floats
    """The relative variance of `mean`."""
    known_share: Floats
    late_mean: Floats
    """The mean of the conversions that come after their first lag, but for `sizes`."""
    late_variance: Floats
    """The relative variance of `late_mean`."""
    sizes: Floats
    """For all segments: the relative size of the conversions from each lag on."""

    def to_come(self, segment: Integers, watched: Integers) -> Floats:
        """Return what a conversion will be worth if it comes after the lags that were watched."""
        late = self.late_mean[segment] * self.sizes[(watched + 1).clip(0, len(self.sizes) - 1)]
        return np.where(watched < 0, self.mean[segment], late)


def amounts_of(cohorts: Cohorts) -> Amounts | None:
    """Estimate each segment's amounts, or return None if no amount is known."""
    events, shape = cohorts.events["conversions"], (cohorts.series_count,)
    cohort, after, count, value = (
        events[name].to_numpy() for name in ("cohort", "after", "count", "value")
    )
    slot, segment = cohorts["slot"][cohort], cohorts["series"][cohort]
    if not (is_known := ~np.isnan(value)).any():
        return None
    is_recent = slot > slot[is_known].max() - cohorts.lags - _MEMORY_SLOTS
    is_known &= is_recent
    everyone = total((segment[is_recent],), count[is_recent], shape)
    segment, lag, count, value = (its[is_known] for its in (segment, after + 1, count, value))
    counts, sums = total((segment,), count, shape), total((segment,), value, shape)
    spread, overall = _spreads(segment, count, value, counts, sums), sums.sum() / counts.sum()
    mean, variance = _shrunk_ratios(sums, counts * overall, spread / counts.clip(1e-9), True)
    mean *= overall

    # Late conversions may be larger: by their lag in all segments alike, and then in each.
    usual = count * mean[segment] + 1e-300
    sizes = _sizes_from_each_lag(lag.clip(max=cohorts.lags), count, value / usual, cohorts.lags + 1)
    late = [total((segment,), its * (lag > 0), shape) for its in (value, usual * sizes[1], count)]
    own, own_variance = _shrunk_ratios(late[0], late[1], spread / late[2].clip(1e-9), False)
    known_share = (counts + counts.sum() / everyone.sum()) / (everyone + 1)
    return Amounts(mean, spread, variance, known_share, mean * own, variance + own_variance, sizes)


def _spreads(
    segment: Integers, count: Floats, value: Floats, counts: Floats, sums: Floats
) -> Floats:
    """Return the relative variance of one amount in each segment, shrunk towards the usual one."""
    usual = count * (sums / counts.clip(1e-9))[segment] + 1e-300
    squares = total((segment,), count * (value / usual - 1) ** 2, counts.shape) * (sums > 0)
    freedom = (total((segment,), None, counts.shape) - 1).clip(min=0)
    own = (squares + 1) / (freedom + 1)
    # One order of a million must not widen the intervals of all segments.
    typical = np.exp(np.average(np.log(own), weights=np.minimum(freedom, 1_000) + 1e-9))
    return np.asarray((squares + _SPREAD_PRIOR * typical) / (freedom + _SPREAD_PRIOR))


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


def _sizes_from_each_lag(lag: Integers, count: Floats, ratio: Floats, lags: int) -> Floats:
    """Return the mean ratio of the conversions from each lag on, shrunk towards the lag before."""
    ratio = ratio.clip(max=max(10, np.sqrt(count.sum())))
    sums, counts = (
        total((lag,), of, (lags,))[::-1].cumsum()[::-1] for of in (ratio * count, count)
    )
    sizes, prior = [sums[0] / counts[0]], _SIZE_PRIOR * ratio.var() + 1e-9
    for later_sum, later in zip(sums[1:], counts[1:], strict=True):
        sizes.append((later_sum + prior * sizes[-1]) / (later + prior))
    return np.asarray(np.array(sizes) / (sizes[0] + 1e-300))
