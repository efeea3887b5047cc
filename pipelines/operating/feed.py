"""Tells a broken feed of conversions from a good or a bad day.

A model that learns from a broken feed fits it better than the published one does, so comparing the
two cannot show it. And after a sale the published model is no guide either. A feed that has
stopped altogether is not judged here: its watermark stays behind, and nothing is learned.
"""

import math
from typing import Any

CHANCE_ERRORS = 4
_BEST_DAY = 4
"""A rise must be this many times as large as a fall before the feed is suspected."""


def discrepancy(seen: int, expected: float) -> tuple[float, float]:
    """Return how far `seen` is off: as a ratio of at least 1, and in Poisson standard errors."""
    ratio = (seen + 0.5) / (expected + 0.5)
    return max(ratio, 1 / ratio), 2 * abs(math.sqrt(seen + 3 / 8) - math.sqrt(expected + 3 / 8))


def feed_failures(early: dict[str, Any], usual: float, max_miscalibration: float) -> list[str]:
    """List the reasons to think that the feed of conversions is broken.

    `early` has the conversions `seen` of young clicks, and those that the `published` model
    expects. `usual` is what the rate of closed clicks would give.
    """
    seen, expected = early["seen"], sorted([early["published"], usual])
    if expected[0] <= seen <= expected[1]:
        return []
    nearest, factor = (expected[0], 2) if seen < expected[0] else (expected[1], 2 * _BEST_DAY)
    off, errors = discrepancy(seen, nearest)
    if off <= factor * max_miscalibration or errors <= CHANCE_ERRORS:
        return []
    return [
        f"There are {seen:,} early conversions where the published model expects "
        f"{early['published']:,.1f} and the usual rate gives {usual:,.1f}, so their feed may be "
        f"broken. If the change is real, raise --max-miscalibration above {off / factor:.1f} for "
        "one run."
    ]
