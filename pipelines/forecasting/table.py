"""A forecast's table: a row for each period, on the spec's own clock, and each segment."""

from dataclasses import dataclass
from datetime import datetime, time, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl

from gdfm.data_contracts.spec.model import Spec
from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.times import DAY_S, HOUR_S
from gdfm.pipelines.forecasting.outlook import Outlook
from gdfm.pipelines.forecasting.recent import Integers, Recent
from gdfm.pipelines.forecasting.rows import Columns, Rows

MOST_CELLS = 20_000_000
_COUNTS = ("clicks", "seen", "net_seen", "final")
_LENGTHS_S = {"hour": HOUR_S, "day": DAY_S, "week": 7 * DAY_S}


@dataclass(frozen=True)
class Periods:
    edges_s: Integers
    """Where each starts, and where the last ends."""
    names: pl.Series

    def __len__(self) -> int:
        return len(self.names)

    def of(self, times_s: Integers) -> Integers:
        """Return the period of each time. The times must be in order, and within the periods."""
        return np.repeat(np.arange(len(self)), np.diff(times_s.searchsorted(self.edges_s)))


def periods_over(spec: Spec, grain: str, first_s: int, last_s: int) -> Periods:
    """Return the hours, days or weeks that cover these times.

    Weeks start on Monday. In a log without dates, a period's name is its first second.
    """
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


def by_period_and_segment(outlook: Outlook, shown: Recent, periods: Periods) -> pl.DataFrame:
    """Return a row for each period and segment that has a click."""
    if (cells := len(periods) * shown.segment_count) > MOST_CELLS:
        raise GdfmError(
            f"The periods times the segments are {cells:,}, and the limit is {MOST_CELLS:,}. "
            "Give a coarser --grain, a later --since, or fewer columns to --by."
        )
    cell = periods.of(shown.time_s) * shown.segment_count + shown.segment
    is_used = np.bincount(cell, minlength=cells) > 0
    period, segment = np.divmod(np.flatnonzero(is_used), shown.segment_count)
    columns = Rows(outlook, shown, (is_used.cumsum() - 1)[cell], len(period)).all()
    return labelled(columns, periods.names[period], shown.segments, segment)


def labelled(
    columns: Columns, period: pl.Series, segments: pl.DataFrame, segment: Integers
) -> pl.DataFrame:
    """Put the period and the segment before the columns. A name that clashes gets `raw_`."""
    names = {
        name: f"raw_{name}" for name in segments.columns if name.lower() in {*columns, "period"}
    }
    keys = pl.DataFrame([period, *(values[segment] for values in segments.rename(names))])
    return keys.hstack(as_frame(columns)).sort(keys.columns, nulls_last=True)


def as_frame(columns: Columns) -> pl.DataFrame:
    frame = pl.DataFrame(columns).fill_nan(None)
    return frame.cast({name: pl.Int64 for name in _COUNTS if name in columns})
