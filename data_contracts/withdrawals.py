"""Picks the conversions that stand in for those that will still be withdrawn.

Nobody knows which they will be. Taking a random share of the right size for withdrawn leaves each
rate as it will end, whatever method learns from the rest.
"""

import numpy as np
from numpy.typing import NDArray

from gdfm.data_contracts.manifest import Manifest
from gdfm.data_contracts.support.times import DAY_S

WITHDRAWAL_MEMORY_S = 180 * DAY_S
"""Withdrawals can be slow, so their chance is learned from the clicks of this long."""
_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)


def will_be_withdrawn(
    manifest: Manifest, click_id: NDArray[np.int64], known_s: NDArray[np.int64]
) -> NDArray[np.bool_]:
    """Draw from the id alone, so that a conversion is treated alike each time that it is read."""
    if not manifest.withdrawals:
        return np.zeros(len(click_id), bool)
    ages_s, chances = zip(*manifest.withdrawals, strict=True)
    chance = np.interp(manifest.end_s - known_s, ages_s, chances)
    draw = (click_id.astype(np.uint64) * _GOLDEN_RATIO) / 2**64
    return np.asarray(draw < chance)
