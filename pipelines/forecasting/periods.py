"""The periods of a forecast's table, on the log's own clock."""

from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl

from gdfm.data_contracts.support.times import DAY_S, HOUR_S
from gdfm.pipelines.forecasting.nowcasting.triangle import Integers

_LENGTHS_S = {"hour": HOUR_S, "day": DAY_S, "week": 7 * DAY_S, "month": 30 * DAY_S}


@dataclass(frozen=True)
class Periods:
    edges_s: Integers
    """Where each starts, and where the last ends."""
    names: pl.Series

    def __len__(self) -> int:
        return len(self.names)

    def of(self, times_s: Integers) -> Integers:
        """Return the period of each time, which is -1 before the first."""
        return np.asarray(self.edges_s.searchsorted(times_s, "right") - 1)

    def part(self, first: int, end: int) -> "Periods":
        return Periods(self.edges_s[first : end + 1], self.names[first:end])


@dataclass(frozen=True)
class Calendar:
    time_zone: str = "UTC"
    has_dates: bool = True
    """Without dates, a period's name is its first second, and a month has 30 days."""
    week_start: int | None = None
    """The weekday on which a report's weeks start, where it has no days."""

    @property
    def shortest_days(self) -> int:
        return 1 if self.week_start is None else 7

    def periods(self, grain: str, first_s: int, last_s: int) -> Periods:
        """Return the periods that cover these times. Weeks start on Monday, or as a report's do."""
        if grain == "all":
            days = self.periods("day", first_s, last_s)
            return Periods(np.array([first_s, days.edges_s[-1]]), days.names[:1])
        length_s, zone = _LENGTHS_S[grain], ZoneInfo(self.time_zone)
        if not self.has_dates:
            edges_s = np.arange(first_s // length_s, last_s // length_s + 2) * length_s
            return Periods(edges_s, pl.Series("period", edges_s[:-1]))
        first, last = (datetime.fromtimestamp(time_s, zone) for time_s in (first_s, last_s))
        if grain == "hour":
            start_s = first_s - 60 * first.minute - first.second
            edges_s = np.arange(start_s, last_s + length_s + 1, length_s)
            starts = pl.from_epoch(pl.Series("period", edges_s[:-1])).dt.replace_time_zone("UTC")
            return Periods(edges_s, starts.dt.convert_time_zone(self.time_zone))
        dates = self._first_days(grain, first.date(), last.date())
        edges_s = np.array([int(datetime.combine(day, time(), zone).timestamp()) for day in dates])
        return Periods(edges_s, dates[:-1].alias("period"))

    def _first_days(self, grain: str, first: date, last: date) -> pl.Series:
        """List the first day of each period, and of the one after the last."""
        every = "1d"
        if grain == "month":
            first, every = first.replace(day=1), "1mo"
        elif grain == "week" or self.week_start is not None:
            first, every = first - timedelta((first.weekday() - (self.week_start or 0)) % 7), "1w"
        days = pl.date_range(first, last + timedelta(31), every, eager=True)
        return days[: int((days <= last).sum()) + 1]
