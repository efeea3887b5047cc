"""Gives a likely delay to a conversion of which the log has only the day or the hour.

Its stored delay runs to the end of that time. Taken as it is, that would bring all of a day's
conversions at midnight, and whatever learns from young clicks would swing with the time of day.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gdfm.data_contracts.support.times import HOUR_S

SHORTEST_DELAY = "conversion_shortest_delay_s"
_ROOT_OF_TWO = np.uint64(0x6A09E667F3BCC909)


def likely_delays_s(
    click_id: NDArray[Any], shortest_s: NDArray[Any], delay_s: NDArray[Any]
) -> NDArray[np.int64]:
    """Draw between the two from the id alone, with a density of 1 / (delay + an hour).

    Where `shortest_s` is negative, the delay is exact or there is none, and it stays.
    """
    draw = (click_id.astype(np.uint64) * _ROOT_OF_TWO) / 2**64
    low, high = (np.maximum(its, 0) + HOUR_S for its in (shortest_s, delay_s))
    likely_s = (low * (high / low) ** draw - HOUR_S).round().astype(np.int64)
    return np.where(shortest_s < 0, delay_s, np.minimum(likely_s, delay_s)).astype(np.int64)
