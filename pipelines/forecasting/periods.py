"""The hours, days or weeks that a forecast's rows are of, on the spec's own clock."""

from dataclasses import dataclass
from datetime import datetime, time, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl

from gdfm.data_contracts.spec.model import Spec
from gdfm.data_contracts.support.times import DAY_S, HOUR_S
from gdfm.pipelines.forecasting.recent import Whole

_LENGTHS_S = {"hour": HOUR_S, "day": DAY_S, "week": 7 * DAY_S}


@dataclass(frozen=True)
class Periods:
    edges_s: Whole
    """Where each starts, and where the last ends."""
    names: pl.Series

    def __len__(self) -> int:
        return len(self.names)

    def of(self, times_s: Whole) -> Whole:
        """For times in order, all of which lie within them."""
        return np.repeat(np.arange(len(self)), np.diff(times_s.searchsorted(self.edges_s)))


def periods_over(spec: Spec, grain: str, first_s: int, last_s: int) -> Periods:
    """Weeks start on Monday. In a log without dates, a period's name is its first second."""
    length_s, zone = _LENGTHS_S[grain], ZoneInfo(spec.time_zone)
    if not spec.has_dates:
        edges_s = np.arange(first_s // length_s, last_s // length_s + 2) * length_s
        return Periods(edges_s, pl.Series("period", edges_s[:-1]))
    first, last = (datetime.fromtimestamp(time_s, zone) for time_s in (first_s, last_s))
    if grain == "hour":
        edges_s = np.arange(
            first_s - 60 * first.minute - first.second, last_s + length_s + 1, length_s
        )
        starts = pl.from_epoch(pl.Series("period", edges_s[:-1])).dt.replace_time_zone("UTC")
        return Periods(edges_s, starts.dt.convert_time_zone(spec.time_zone))
    step = timedelta(seconds=length_s)
    start = first.date() - timedelta(first.weekday() if grain == "week" else 0)
    days = [start + number * step for number in range((last.date() - start) // step + 2)]
    edges_s = np.array([int(datetime.combine(day, time(), zone).timestamp()) for day in days])
    return Periods(edges_s, pl.Series("period", days[:-1]))
