"""Tells a broken feed of conversions from a good or a bad day.

A model that learns from a broken feed fits it better than the published one does, so comparing the
two cannot show it. And after a sale the published model is no guide either.
"""

import math
from typing import Any

import numpy as np

from gdfm.data_contracts.store import Version
from gdfm.data_contracts.support.times import format_moment
from gdfm.pipelines.forecasting.recent import MEMORY_S, read_recent

CHANCE_ERRORS = 4
_BEST_DAY = 4
"""A rise must be this many times as large as a fall before the feed is suspected."""
_MOST_CLICKS = 5_000_000
_MISSED_CONVERSIONS, _LONGER_THAN_ANY = 12, 2


def discrepancy(seen: int, expected: float) -> tuple[float, float]:
    """Return how far `seen` is off: as a ratio of at least 1, and in Poisson standard errors."""
    ratio = (seen + 0.5) / (expected + 0.5)
    return max(ratio, 1 / ratio), 2 * abs(math.sqrt(seen + 3 / 8) - math.sqrt(expected + 3 / 8))


def feed_failures(
    version: Version, early: dict[str, Any], usual: float, max_miscalibration: float
) -> list[str]:
    """List the reasons to think that the feed of conversions is broken.

    `early` has the conversions `seen` of young clicks, and those that the `published` model
    expects. `usual` is what the rate of closed clicks would give.
    """
    if silence := _silence(version):
        return [silence]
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


def _silence(version: Version) -> str | None:
    """Say so if no conversion has been reported for unusually long.

    The gap is measured in clicks and against earlier gaps, so nights and daily batches are usual.
    """
    manifest, clicks = version.manifest, 0
    from_s = manifest.parts[-1].last_time_s - MEMORY_S
    for part in reversed(manifest.parts):
        if (clicks := clicks + part.rows) > _MOST_CLICKS:
            from_s = max(from_s, part.first_time_s)
            break
    log = read_recent(version, [], from_s)
    known_s = np.sort(log.conversions["known_s"].to_numpy())
    places = np.append(0, log.time_s.searchsorted(known_s, "right"))
    since = len(log) - places[-1]
    missed = since * manifest.summary["conversions"] / manifest.summary["clicks"]
    if missed < _MISSED_CONVERSIONS or since <= _LONGER_THAN_ANY * np.diff(places).max(initial=0):
        return None
    last = format_moment(int(known_s[-1] if len(known_s) else from_s), manifest.spec.time_zone)
    return (
        f"No conversion has come since {last}, in which time {since:,} clicks would usually bring "
        f"{missed:,.0f}, so their feed may be broken. Models are published again once it is back."
    )
