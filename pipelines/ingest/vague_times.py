"""Times that stand for more than one second: a date, an hour, a minute, or an hour that recurs."""

import re

import numpy as np
import polars as pl

from gdfm.data_contracts.spec.naming import BETWEEN_FORMATS
from gdfm.data_contracts.support.times import DAY_S, HOUR_S, ISO, SPREADSHEET
from gdfm.pipelines.ingest.times import (
    changes_clocks,
    hours_before_setting_back,
    in_zone,
    to_seconds,
    usual_seconds,
)

_DATE = r"^\s*[0-9]{4}[-/.][0-9]{1,2}[-/.][0-9]{1,2}"
_ISO_UNITS = {
    DAY_S: rf"{_DATE}\s*$",
    HOUR_S: rf"{_DATE}[Tt ]+[0-9]{{1,2}}(?:[^0-9:]|$)",
    60: rf"{_DATE}[Tt ]+[0-9]{{1,2}}:[0-9]{{2}}(?:[^0-9:]|$)",
}
_FULL_ISO_BYTES = 19
_DISORDERED_SHARE = 0.1
_FEWEST_MIDNIGHTS, _QUARTER_HOUR_S = 3, 900


def units_of(cells: pl.Series, time_format: str) -> pl.Series | None:
    """Return the seconds in each cell's day, hour or minute, or None if all name their second."""
    if BETWEEN_FORMATS in time_format:
        return _units_by_format(cells.str.strip_chars(), time_format.split(BETWEEN_FORMATS))
    if "%" in time_format:
        finest = {"%[-_0]?[STXscr+]": 0, "%[-_0]?[MR]": 60, "%[-_0]?[HIkl]": HOUR_S, "": DAY_S}
        unit_s = next(size for code, size in finest.items() if re.search(code, time_format))
        return pl.repeat(unit_s, len(cells), dtype=pl.Int64, eager=True) if unit_s else None
    if time_format not in (ISO, SPREADSHEET) or cells.dtype != pl.String:
        return None
    patterns = {DAY_S: r"^\s*[0-9]+(?:[.,]0*)?\s*$"}
    if time_format == ISO:
        is_full = (cells.str.len_bytes() >= _FULL_ISO_BYTES) & (cells.str.slice(16, 1) == ":")
        if is_full.all():
            return None
        patterns = _ISO_UNITS
    units = pl.select(
        pl.coalesce(
            pl.when(cells.str.contains(pattern)).then(pl.lit(size, pl.Int64))
            for size, pattern in patterns.items()
        )
    ).to_series()
    return units if units.count() else None


def _units_by_format(cells: pl.Series, formats: list[str]) -> pl.Series | None:
    """Go by the first format that reads each cell."""
    units_s = pl.lit(None, pl.Int64)
    for one in reversed(formats):
        fits = to_seconds(cells, one, "UTC").is_not_null()
        units_s = pl.when(fits).then(units_of(cells, one)).otherwise(units_s)
    units = pl.select(units_s).to_series()
    return units if units.count() else None


def are_dates(times_s: pl.Series, zone: str) -> bool:
    """Say whether these times all lie at midnight, as dates do that were saved as timestamps."""
    times_s = times_s.drop_nulls()
    if len(times_s) < _FEWEST_MIDNIGHTS or (times_s % _QUARTER_HOUR_S != 0).any():
        return False
    return bool((times_s == in_zone(_days_of(times_s, zone), zone)).all())


def ends_of_days(times_s: pl.Series, zone: str) -> pl.Series:
    return in_zone(_days_of(times_s, zone).dt.offset_by("1d"), zone) - 1


def _days_of(times_s: pl.Series, zone: str) -> pl.Series:
    moments = (times_s * 1_000).cast(pl.Datetime("ms", "UTC")).dt.convert_time_zone(zone)
    return moments.dt.replace_time_zone(None).dt.truncate("1d")


def latest_readings(
    cells: pl.Series, earliest_s: pl.Series, units_s: pl.Series | None, time_format: str, zone: str
) -> pl.Series | None:
    """Return the last second that each cell may mean, where that is not its first."""
    extra_s = (earliest_s * 0) + (0 if units_s is None else (units_s - 1).fill_null(0))
    latest_s = earliest_s + extra_s
    if changes_clocks(zone):
        may_recur = (earliest_s // HOUR_S).is_in(hours_before_setting_back(zone).implode())
        if len(rows := (may_recur | (extra_s > HOUR_S)).arg_true()):
            wall_s = wall_clocks(cells.gather(rows), time_format) + extra_s.gather(rows)
            found_s = in_zone((wall_s * 1_000).cast(pl.Datetime("ms")), zone, "latest")
            latest_s.scatter(rows, found_s.fill_null(latest_s.gather(rows)))
    is_vague = latest_s > earliest_s
    return latest_s.zip_with(is_vague, latest_s.clear(1)) if is_vague.any() else None


def wall_clocks(cells: pl.Series, time_format: str) -> pl.Series:
    """Return the times as if they were in UTC, and null for those that name their own zone."""

    def read(zone: str) -> pl.Series:
        if cells.dtype != pl.String:
            return usual_seconds(cells, time_format, zone)
        return to_seconds(cells.str.strip_chars(), time_format, zone)

    wall_s = read("UTC")
    return wall_s.zip_with(wall_s != read("+01:00"), wall_s.clear(1))


def in_file_order(earliest_s: pl.Series, latest_s: pl.Series, before_s: int) -> pl.Series | None:
    """Return the times, with each in an hour that recurs at the first reading that keeps order.

    `before_s` is the time before the first row. Returns None if the rows are in no order.
    """
    times, later_by = earliest_s.to_numpy().copy(), recurs_after_s(earliest_s, latest_s).to_numpy()
    steps, half = np.diff(times), later_by.max() // 2
    is_newest_first = (steps < 0).sum() > 2 * (steps > 0).sum() + 1
    if is_newest_first:
        times, later_by, steps, before_s = times[::-1], later_by[::-1], -steps[::-1], 0
    # The largest step back within that hour is the clock's. Any other shows how late rows come.
    is_within = (later_by[1:] > 0) & (later_by[:-1] > 0)
    back = -np.concatenate([np.sort(steps[is_within])[1:], steps[~is_within]])
    if (back > half).sum() > _DISORDERED_SHARE * len(times):
        return None
    slack_s = min(half, 2 * back[back <= half].max(initial=0))
    for row in np.flatnonzero(later_by):
        previous_s = times[row - 1] if row else before_s
        if times[row] < previous_s - slack_s <= times[row] + later_by[row] + half:
            times[row] += later_by[row]
    return pl.Series(earliest_s.name, times[::-1] if is_newest_first else times)


def recurs_after_s(earliest_s: pl.Series, latest_s: pl.Series) -> pl.Series:
    """Return how much later a time's second reading is, or 0."""
    return ((latest_s - earliest_s) // 60 * 60).fill_null(0)
