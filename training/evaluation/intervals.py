"""95% intervals for the pooled metrics, which stay wide when there are few conversions.

They treat the clicks as independent draws, and the model as fixed. Below, m clicks have converted
and n have not.
"""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

Scores = NDArray[np.float32]
Floats = NDArray[np.float64]

SMALLEST_P = np.finfo(np.float32).eps

_Z = 1.959964
_SAMPLE = 100_000
_HALVINGS = 50


def auc_interval(auc: float, positives: Scores, negatives: Scores) -> list[float]:
    """Return every θ that is within 1.96 of its own standard errors from `auc`.

    The scores must be sorted. The variance is that of Newcombe (2006), method 5:
        V(θ) = θ(1 − θ) · (1 + (N − 1) · ((1 − θ)/(2 − θ) + θ/(1 + θ))) / mn,  N = (m + n)/2
    It assumes that both classes' scores spread alike, so it is scaled up to the variance of
    DeLong et al. (1988) where that is larger. DeLong's alone is 0 at an AUC of 1.
    """
    m, n = len(positives), len(negatives)

    def variance(theta: float) -> float:
        spread = (1 - theta) / (2 - theta) + theta / (1 + theta)
        return theta * (1 - theta) * (1 + ((m + n) / 2 - 1) * spread) / (m * n)

    delong = _ranks(positives, negatives).var() / max(m - 1, 1)
    delong += _ranks(negatives, positives).var() / max(n - 1, 1)
    scale = float(delong) / variance(auc) if delong > variance(auc) > 0 else 1
    return _score_interval(auc, lambda theta: scale * variance(theta))


def log_loss_interval(loss: float, positives: Scores, negatives: Scores) -> list[float]:
    """Combine the uncertainty of the rate r with that of each class's mean loss, L₁ and L₀.

    The scores must be sorted. The loss is r · L₁ + (1 − r) · L₀, and r has Wilson's interval.
    Each class also gets one click that is spread as the model expects and one that is spread
    evenly, since a few conversions may not include the kind that the model misses.
    """
    m, n = len(positives), len(negatives)
    ones, zeros = _sample(positives), _sample(negatives)
    p = np.concatenate([ones, zeros]).astype(np.float64).clip(SMALLEST_P, 1 - SMALLEST_P)
    converted = np.arange(len(p)) < len(ones)
    clicks = np.where(converted, m / max(len(ones), 1), n / max(len(zeros), 1))

    def moments(chance: Floats, is_in_class: NDArray[np.bool_]) -> tuple[float, float]:
        weight = clicks * (is_in_class + chance / (clicks * chance).sum() + 1 / (m + n))
        mean = np.average(-np.log(chance), weights=weight)
        return float(mean), float(np.average((-np.log(chance) - mean) ** 2, weights=weight))

    (mean_1, variance_1), (mean_0, variance_0) = moments(p, converted), moments(1 - p, ~converted)
    ends = []
    for r in _rate_interval(m, n):
        from_rate = (mean_1 - mean_0) * (r - m / (m + n))
        ends.append((from_rate, _Z * math.sqrt((r * variance_1 + (1 - r) * variance_0) / (m + n))))
    below, above = (math.hypot(*end) for end in sorted(ends))
    return [max(loss - below, 0), loss + above]


def calibration_interval(calibration: float, m: int, n: int) -> list[float]:
    """Divide mean p by the ends of Wilson's interval for mean y. It takes one conversion."""
    return [calibration * m / (m + n) / r for r in reversed(_rate_interval(m, n))]


def _rate_interval(m: int, n: int) -> list[float]:
    return _score_interval(m / (m + n), lambda r: r * (1 - r) / (m + n))


def _score_interval(estimate: float, variance: Callable[[float], float]) -> list[float]:
    """Find by bisection the two shares that lie 1.96 standard errors from the estimate."""
    ends = []
    for outside in (0.0, 1.0):
        inside = estimate
        for _ in range(_HALVINGS):
            middle = (inside + outside) / 2
            if (middle - estimate) ** 2 <= _Z**2 * variance(middle):
                inside = middle
            else:
                outside = middle
        ends.append(outside)
    return ends


def _ranks(scores: Scores, others: Scores) -> Floats:
    """Return the share of `others` below each of a sample of `scores`. A tie counts as half."""
    sample = _sample(scores)
    below = others.searchsorted(sample, "left") + others.searchsorted(sample, "right")
    return below / (2 * len(others))


def _sample(scores: Scores) -> Scores:
    """Take evenly spaced quantiles of sorted scores, which are enough for a variance."""
    step = 1 + len(scores) // _SAMPLE
    return scores[step // 2 :: step]
