"""Finds the segment for which the whole log's wait is much too short."""

from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import duckdb
import numpy as np
import polars as pl
from numpy.typing import NDArray

from gdfm.pipelines.reports.delays.differences import Ranked, shares_by_delay, values_of

_TIMES_SLOWER = 2
_SHARE_THAT_MATTERS = 0.01
"""A segment with less of the conversions is named only if no larger one is much slower."""
_MOST_CURVES = 20


@dataclass(frozen=True)
class SlowSegment:
    finding: dict[str, Any]
    waits_s: dict[float, int]
    """The waits that catch 80% and 95% of its conversions."""
    watched_s: int
    """The age of its oldest click that converted, past which its own delays are unknown."""


def slowest_segment(
    connection: duckdb.DuckDBPyConnection,
    ranked: Ranked,
    columns: dict[str, pl.DataFrame],
    usual_wait_s: int,
) -> SlowSegment | None:
    """Return the slowest finding that needs twice the usual wait for 80% of its conversions.

    Any segment that is slower beyond chance may be named. Of the large ones, and then of the small,
    the 20 slowest by their ranks each get a delay curve, which allows for open clicks.
    """
    is_slower = (pl.col("sure_shift") > 0) & (pl.col("shift") > 0)
    slower: list[dict[str, Any]] = [
        row | {"column": name}
        for name, values in columns.items()
        for row in values.filter(is_slower).sort("value").to_dicts()
    ]
    slower.sort(key=lambda row: (-row["p80_s"], -row["sure_shift"]))
    read_values = cache(partial(values_of, connection, ranked))
    fewest = _SHARE_THAT_MATTERS * len(ranked.rank)
    for is_large in (True, False):
        findings = [row for row in slower if (row["ranked"] >= fewest) == is_large]
        segments = [
            _with_waits(row, ranked, read_values(row["column"])["value"])
            for row in findings[:_MOST_CURVES]
        ]
        slowest = max(segments, key=lambda segment: segment.waits_s[0.8], default=None)
        if slowest and slowest.waits_s[0.8] >= _TIMES_SLOWER * max(1, usual_wait_s):
            return slowest
    return None


def _with_waits(finding: dict[str, Any], ranked: Ranked, values: pl.Series) -> SlowSegment:
    """Follow the segment's own curve as far as it has been watched, and the whole log's after."""
    is_in: NDArray[np.bool_] = values.eq_missing(finding["value"]).to_numpy()
    delay_s, watched_s = ranked.delay_s[is_in], ranked.watched_s[is_in]
    oldest_s = int(watched_s.max())
    visible = ranked.shares[ranked.steps_s.searchsorted(oldest_s, "right") - 1]
    steps_s, shares = np.unique(delay_s), visible * shares_by_delay(delay_s, watched_s)

    def wait_s(share: float) -> int:
        if share > visible:
            return int(ranked.delay_at(np.array([share]))[0])
        return int(steps_s[shares.searchsorted(share - 1e-9)])

    return SlowSegment(finding, {share: wait_s(share) for share in (0.8, 0.95)}, oldest_s)
