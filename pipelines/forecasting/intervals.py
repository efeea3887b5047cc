"""90% intervals of what is still to come, from its mean and variance."""

import numpy as np
from scipy import special

from gdfm.pipelines.forecasting.recent import Floats

TAIL = 0.05
_NEGLIGIBLE = 0.01
_FEW = 3
"""Below this mean, whole numbers are so coarse that the interval errs on the wide side."""


def count_interval(mean: Floats, variance: Floats) -> tuple[Floats, Floats]:
    """Return the interval of a negative binomial, in whole numbers."""
    low, high, some = np.zeros(len(mean)), np.zeros(len(mean)), mean > _NEGLIGIBLE
    mean, variance = mean[some], variance[some]
    shape, success = _negative_binomial(mean, variance)
    narrowing = np.sqrt(np.minimum(1, variance / mean))  # where most clicks convert
    lower, upper = (
        mean + narrowing * (special.nbdtrik(share, shape, success) + 0.5 - mean)
        for share in (TAIL, 1 - TAIL)
    )
    is_zero_likely = success**shape > TAIL * np.where(mean < _FEW, 1, 2)
    low[some] = np.where(is_zero_likely, 0, np.ceil(lower))
    high[some] = np.floor(upper + np.where(mean < _FEW, 0.3, 0))
    return low, high


def chance_of_none(mean: Floats, variance: Floats) -> Floats:
    shape, success = _negative_binomial(np.maximum(mean, 1e-12), variance)
    return np.asarray(success**shape)


def money_interval(mean: Floats, variance: Floats, none: Floats) -> tuple[Floats, Floats]:
    """Return the interval of an amount that is 0 with the chance `none`, and else lognormal."""
    low, high, some = np.zeros(len(mean)), np.zeros(len(mean)), (mean > 0) & (none < 1 - TAIL)
    mean, variance, none = mean[some], variance[some], none[some]
    spread = np.sqrt(np.log(np.maximum(1, (1 + variance / mean**2) * (1 - none))))
    median = mean / (1 - none) * np.exp(-(spread**2) / 2)
    for bound, share in ((low, TAIL), (high, 1 - TAIL)):
        errors = special.ndtri(((share - none) / (1 - none)).clip(min=1e-9))
        bound[some] = np.where(share > none, median * np.exp(spread * errors), 0)
    return low, high


def _negative_binomial(mean: Floats, variance: Floats) -> tuple[Floats, Floats]:
    success = mean / np.maximum(variance, 1.001 * mean)
    return mean * success / (1 - success), success
