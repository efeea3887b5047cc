"""Finds the reports that stalled, and those that brought a backlog. They say nothing of delays."""

from dataclasses import replace

import numpy as np

from gdfm.pipelines.forecasting.nowcasting.triangle import (
    TINY,
    Booleans,
    Floats,
    Integers,
    Triangle,
    total,
)

_UNUSUAL_RATIO, _UNUSUAL_DEVIATIONS = 2.5, 4.0
_NEARBY_SLOTS = 28
_FEWEST_TO_COMPARE = 3
_FEWEST_FOR_A_LONE_ONE = 7


def unusual_reports(triangle: Triangle) -> tuple[Booleans, Booleans]:
    """Mark the reports that added far less than usual to earlier slots, and far more."""
    reports, is_seen = triangle.reports, triangle.lags_between(0, triangle.last_lag)
    n, exposure = triangle.by_lag(triangle.counts), triangle.exposure.sum(axis=0)[:, None]
    report = reports.searchsorted(triangle.reported_in)

    def by_report(base: Floats) -> Floats:
        """Share the counts of each lag among the reports, in proportion to this base."""
        shared = base * is_seen * (n * is_seen).sum(axis=0) / ((base * is_seen).sum(axis=0) + TINY)
        return total((report,), shared, (len(reports) + 1,))[:-1]

    # The chain ladder, with a little of the exposure for slots that have shown nothing yet.
    before = n.cumsum(axis=1) - n + 0.1 * exposure * n.sum() / (exposure.sum() + TINY)
    seen, mean = by_report(n), by_report(before)
    usual = (mean + 1) * _typical((seen + 1) / (mean + 1), reports, triangle.is_daily)
    is_high = _exceeds(seen, usual) & (reports > reports[0])
    if _recurs(is_high) and seen[is_high].sum() > seen.sum() / 2:
        usual = by_report(exposure)  # most comes in batches, and the days between them wait
    return _exceeds(usual, seen) & (reports > reports[0]), is_high


def usual_cells(triangle: Triangle) -> Booleans:
    """Mark the [slots, lags] that a usual report brought. A slot's first lag is never late."""
    is_low, is_high = unusual_reports(triangle)
    is_unusual = np.append((is_low | is_high) & (not _recurs(is_high)), False)
    is_usual = ~is_unusual[triangle.reports.searchsorted(triangle.reported_in)]
    is_usual[:, 0] = True
    return is_usual


def without_lone_backlogs(triangle: Triangle, is_usual: Booleans) -> Triangle:
    """Scale down a segment's one report that added far more than any other of its reports."""
    counts, reports, exposure = triangle.counts, triangle.reports, triangle.exposure
    if len(reports) <= _FEWEST_FOR_A_LONE_ONE:
        return triangle
    is_late = triangle.lags_between(0, triangle.last_lag) & is_usual
    report, shape = reports.searchsorted(triangle.reported_in), (len(exposure), len(reports) + 1)
    cells, is_counted = (
        (counts.segment, report[counts.slot, counts.lag]),
        is_late[counts.slot, counts.lag],
    )
    seen = total(cells, counts.size * is_counted, shape)

    # A segment usually adds its share of what all segments did, or of their mean if that is more.
    e_all = exposure.sum(axis=0)[:, None]
    rates = triangle.by_lag(counts) * is_late / (e_all + TINY)
    mean_rates = is_late * rates.sum(axis=0) / (is_late & (e_all > 0)).sum(axis=0).clip(min=1)
    slot = np.indices(rates.shape)[0]
    usual = exposure @ total((slot, report), np.maximum(rates, mean_rates), (len(rates), shape[1]))
    usual *= (seen.sum(axis=1) / (usual.sum(axis=1) + TINY))[:, None]
    ratio, segment = seen / (usual + 1), np.arange(shape[0])
    second, highest = ratio.argsort(axis=1)[:, -2:].T
    most = ratio[segment, second] * (usual[segment, highest] + 1)
    is_lone = _exceeds(seen[segment, highest], most) & (highest > 0)
    factor = np.ones(shape)
    factor[segment[is_lone], highest[is_lone]] = most[is_lone] / seen[segment, highest][is_lone]
    sizes = counts.size * np.where(is_counted, factor[cells], 1)
    return replace(triangle, counts=replace(counts, size=sizes))


def _exceeds(larger: Floats, smaller: Floats) -> Booleans:
    is_clear = 2 * (np.sqrt(larger) - np.sqrt(smaller)) > _UNUSUAL_DEVIATIONS
    return np.asarray(is_clear & (larger > _UNUSUAL_RATIO * smaller))


def _recurs(is_high: Booleans) -> bool:
    """Say whether backlogs have come more than once. Then more are to be expected."""
    return bool(is_high.sum() > 2 or (np.diff(is_high.nonzero()[0]) > 1).any())


def _typical(ratio: Floats, reports: Integers, is_daily: bool) -> Floats:
    """Return the median ratio of the reports near each, on its weekday where there are enough."""
    apart = np.abs(reports[:, None] - reports)
    is_near = apart <= _NEARBY_SLOTS
    is_alike = is_near & (apart % 7 == 0) & is_daily
    is_used = np.where(is_alike.sum(axis=1)[:, None] >= _FEWEST_TO_COMPARE, is_alike, is_near)
    typical = np.array([np.median(ratio[row]) for row in is_used])
    # In the first two weeks, a quiet weekend cannot be told from a stall.
    return np.where(is_used.sum(axis=1) >= _FEWEST_TO_COMPARE, typical, ratio)
