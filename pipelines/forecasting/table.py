"""A forecast's rows, with their periods and segments."""

import numpy as np
import polars as pl

from gdfm.data_contracts.support.errors import GdfmError
from gdfm.pipelines.forecasting.outlook import Outlook
from gdfm.pipelines.forecasting.periods import Periods
from gdfm.pipelines.forecasting.recent import Recent, Whole
from gdfm.pipelines.forecasting.rows import Columns, Rows

MOST_CELLS = 20_000_000
_COUNTS = ("clicks", "seen", "net_seen", "final")


def by_period_and_segment(outlook: Outlook, shown: Recent, periods: Periods) -> pl.DataFrame:
    """One row for each that has a click."""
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
    columns: Columns, period: pl.Series, segments: pl.DataFrame, segment: Whole
) -> pl.DataFrame:
    """A segment's column gives way to the forecast's own of that name."""
    names = {
        name: f"raw_{name}" for name in segments.columns if name.lower() in {*columns, "period"}
    }
    keys = pl.DataFrame([period, *(values[segment] for values in segments.rename(names))])
    return keys.hstack(as_frame(columns)).sort(keys.columns, nulls_last=True)


def as_frame(columns: Columns) -> pl.DataFrame:
    frame = pl.DataFrame(columns).fill_nan(None)
    return frame.cast({name: pl.Int64 for name in _COUNTS if name in columns})
