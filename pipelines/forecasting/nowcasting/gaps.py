"""Shares out what came between two pulls of a report over the days between them."""

import numpy as np

from gdfm.pipelines.forecasting.nowcasting.triangle import (
    TINY,
    Counts,
    Floats,
    Integers,
    Triangle,
    total,
)

_ROUNDS = 100


def spread_over_gaps(triangle: Triangle, after: Integers) -> Counts:
    """Give each count a lag, where it is known only to lie after `after` and up to its own."""
    counts, lengths = triangle.counts, triangle.counts.lag - after
    if (lengths == 1).all():
        return counts
    f = _delay_curve(triangle, after)
    reached = np.append(0, f.cumsum())
    each = counts.size / (reached[counts.lag + 1] - reached[after + 1] + TINY)
    lag = np.arange(lengths.sum()) - np.repeat(lengths.cumsum() - counts.lag - 1, lengths)
    segment, slot, each = (np.repeat(its, lengths) for its in (counts.segment, counts.slot, each))
    return Counts(segment, slot, lag, each * f[lag])


def _delay_curve(triangle: Triangle, after: Integers) -> Floats:
    """Return the chain ladder's share of each lag, by expectation and maximisation."""
    counts, lags = triangle.counts, triangle.lags
    spans = total((after + 1, counts.lag + 1), counts.size, (lags + 1, lags + 1))
    start, end = spans.nonzero()
    last = triangle.watched[counts.segment, counts.slot] + 1
    by_last = total((last,), counts.size, (lags + 1,))
    f = np.arange(1, lags + 1) ** -1.5
    for _ in range(_ROUNDS):
        reached = np.append(0, f.cumsum()) / f.sum()
        density = spans[start, end] / (reached[end] - reached[start] + TINY)
        seen = (
            total((start,), density, (lags + 1,)) - total((end,), density, (lags + 1,))
        ).cumsum()
        at_risk = (by_last / (reached + TINY))[::-1].cumsum()[::-1]
        f = (f / f.sum() * seen[:-1] / (at_risk[1:] + TINY)).clip(min=1e-9)
    return np.asarray(f)
