"""Whether a column gives away which clicks convert."""

import numpy as np
from numpy.typing import NDArray

LEAKING_SHARE = 0.1
_FEWEST_CLICKS, _FEWEST_CONVERSIONS = 20, 5
_FEW_VALUES, _USUAL_SHARE = 10, 0.01
_MISSES = 0.1


def certain_share(ones: NDArray[np.int64], zeros: NDArray[np.int64]) -> float:
    """The share of conversions whose value nearly always converts, from each value's counts.

    An amount that is set only on sales has no frequent value. So all values but the few usual ones
    of the other clicks, such as 0 and blank, are also judged as one.
    """
    conversions, others = int(ones.sum()), int(zeros.sum())
    if not (conversions and others):
        return 0
    most_missed = _MISSES * others / (conversions + others)
    is_certain = (ones + zeros >= _FEWEST_CLICKS) & (zeros <= most_missed * (ones + zeros))
    certain = int(ones[is_certain].sum()) if conversions < others else 0

    commonest = np.argsort(-zeros, kind="stable")[:_FEW_VALUES]
    usual = commonest[zeros[commonest] >= _USUAL_SHARE * others]
    usual = usual[zeros[usual] > most_missed * (ones + zeros)[usual]]
    rare_ones, rare_zeros = conversions - int(ones[usual].sum()), others - int(zeros[usual].sum())
    are_others_usual = rare_zeros <= _MISSES * others
    is_telling = rare_ones >= _FEWEST_CONVERSIONS and rare_zeros <= most_missed * (
        rare_ones + rare_zeros
    )
    return max(certain, rare_ones if are_others_usual and is_telling else 0) / conversions
