"""Turns text into Unix seconds, and finds the formats that fit some times."""

import re
from functools import cache
from itertools import product
from typing import Literal
from zoneinfo import available_timezones

import polars as pl

from gdfm.data_contracts.spec.naming import BETWEEN_FORMATS
from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.times import (
    DAY_S,
    EARLIEST_DATE_S,
    END_OF_TIME_S,
    HOUR_S,
    ISO,
    SPREADSHEET,
    UNIX_UNITS,
)

_ISO = (
    r"^(?<year>[0-9]{4})[-/.](?<month>[0-9]{1,2})[-/.](?<day>[0-9]{1,2})"
    r"(?:[Tt ]+(?<hour>[0-9]{1,2})"
    r"(?::(?<minute>[0-9]{2})(?::(?<second>[0-9]{2})(?:[.,][0-9]+)?)?)?"
    r" *(?<zone>[Zz]|(?i:UTC|GMT))? *(?:(?<sign>[+-])(?<hours>[0-9]{2}):?(?<minutes>[0-9]{2})?)?)?$"
)
_BASIC_ISO = r"^([0-9]{4})([0-9]{2})([0-9]{2})T([0-9]{2})([0-9]{2})([0-9]{2})"
_IN_UTC = r"(?:Z| UTC|\+00(?::?00)?)"
_USUAL_ISO = r"^[0-9]{4}-[0-9]{2}-[0-9]{2}[T ][0-9]{2}:[0-9]{2}:[0-9]{2}(?:\.[0-9]+)?"
_DATES = [
    *(
        mark.join(order)
        for mark in "/-."
        for order in (
            ("%d", "%m", "%Y"),
            ("%m", "%d", "%Y"),
            ("%d", "%m", "%y"),
            ("%m", "%d", "%y"),
            ("%y", "%m", "%d"),
        )
    ),
    *("%d %B %Y", "%d-%b-%Y", "%d-%b-%y", "%B %d, %Y", "%B %d %Y"),
]
_CLOCKS = ["%H:%M:%S", "%H:%M", "%H:%M:%S.%f", "%I:%M:%S %p", "%I:%M %p", "%H"]
_OTHER_FORMATS = [
    *(f"{date}{gap}{clock}" for date, gap, clock in product(_DATES, (" ", ", "), _CLOCKS)),
    *_DATES,
    *("%Y-%m-%d %I:%M:%S %p", "%Y-%m-%d %I:%M %p", "%d/%b/%Y:%H:%M:%S %z"),
    "%a, %d %b %Y %H:%M:%S GMT",
]
_COMPACT_FORMATS = {
    14: ["%Y%m%d%H%M%S"],
    12: ["%Y%m%d%H%M"],
    10: ["%Y%m%d%H"],
    8: ["%Y%m%d", "%y%m%d%H"],
}
_SERIAL_OF_1970 = 25_569
_LIKELY_SERIALS = (40_000, 55_000)
"""From 2009 to 2050."""
_FITTING_SHARE = 0.9
_DECIDING_VALUES = 3

_FIXED_OFFSET = re.compile(r"([+-])([0-9]{2}):?([0-9]{2})")
_WITH_OWN_ZONE = (
    r"^(?<clock>.*[0-9]:[0-9]{2}(?:\.[0-9]+)?(?: ?[AaPp][Mm]\b)?) ?"
    r"(?<zone>[+-](?:0[0-9]|1[0-4]):?[0-5][0-9]|UTC|GMT|[A-Za-z]+(?:/[A-Za-z0-9_+-]+){1,2})$"
)


def to_seconds(text: pl.Series, time_format: str, zone: str) -> pl.Series:
    """Return Unix seconds, rounded down, and null for what is no such time from 1970 to 2100.

    In any format, a time may end in its own zone: an offset, or a name such as Asia/Tokyo.
    """
    seconds = _in_one_zone(text, time_format, zone)
    if seconds.null_count() == text.null_count() or time_format in UNIX_UNITS:
        return seconds
    if (rows := (seconds.is_null() & text.str.contains(_WITH_OWN_ZONE)).arg_true()).is_empty():
        return seconds
    zoned = text.gather(rows).str.extract_groups(_WITH_OWN_ZONE).struct.unnest()
    for (own_zone,), alike in zoned.with_columns(row=rows).group_by("zone"):
        if _FIXED_OFFSET.fullmatch(own_zone) or own_zone in _zone_names():
            seconds.scatter(alike["row"], _in_one_zone(alike["clock"], time_format, own_zone))
    return seconds


@cache
def _zone_names() -> frozenset[str]:
    """Some systems list files such as posix/UTC, which Polars does not know."""
    return frozenset(zone for zone in available_timezones() if zone[0].isupper())


def _in_one_zone(text: pl.Series, time_format: str, zone: str) -> pl.Series:
    if BETWEEN_FORMATS in time_format:
        readings = (_in_one_zone(text, one, zone) for one in time_format.split(BETWEEN_FORMATS))
        return pl.select(pl.coalesce(readings)).to_series()
    if time_format in UNIX_UNITS:
        whole = text.str.extract(r"^\+?([0-9]{1,19})(?:\.[0-9]*)?$").cast(pl.Int64, strict=False)
        seconds = whole // UNIX_UNITS[time_format]
    elif time_format == ISO:
        seconds = _from_iso(text, zone)
    elif time_format == SPREADSHEET:
        seconds = _from_serial(text, zone)
    else:
        seconds = _from_format(text, time_format, zone)
    return _within_range(seconds, time_format)


def usual_seconds(cells: pl.Series, time_format: str, zone: str) -> pl.Series:
    """Return `to_seconds` more quickly, of typed cells too, but null for unusual spellings."""
    if isinstance(cells.dtype, pl.Datetime):
        seconds = cells.dt.epoch("s") if cells.dtype.time_zone else in_zone(cells, zone)
    elif time_format in UNIX_UNITS:
        seconds = cells.cast(pl.Int64, strict=False) // UNIX_UNITS[time_format]
    elif time_format == ISO:
        seconds = _from_usual_iso(cells.cast(pl.String), zone)
    elif time_format == SPREADSHEET:
        seconds = _from_serial(cells.cast(pl.String), zone)
    else:
        seconds = _in_one_zone(cells.cast(pl.String), time_format, zone)
    return _within_range(seconds, time_format)


def _within_range(seconds: pl.Series, time_format: str) -> pl.Series:
    # Only seconds may count from the log's start: a smaller unit that looks so is really larger.
    earliest_s = 0 if time_format == "seconds" else EARLIEST_DATE_S
    return seconds.zip_with((seconds >= earliest_s) & (seconds < END_OF_TIME_S), seconds.clear(1))


def describe_format(time_format: str) -> str:
    if time_format in UNIX_UNITS:
        return f"a Unix time in {time_format}"
    named = {ISO: "an ISO 8601 time", SPREADSHEET: "a spreadsheet's serial date"}
    formats = time_format.split(BETWEEN_FORMATS)
    return " or ".join(named.get(one, f"a time like {one}") for one in formats)


def fitting_formats(text: pl.Series) -> list[str]:
    """Return the formats that read most of these values. Nothing tells several of them apart."""
    values = text.drop_nulls().unique(maintain_order=True)
    if values.is_empty():
        return []
    probe = values.gather_every(1 + len(values) // 40)
    is_serial = _days(probe).is_between(*_LIKELY_SERIALS).fill_null(
        False
    ).sum() >= _FITTING_SHARE * len(probe)
    is_dated = probe.str.contains(r"[0-9][-/.:][0-9]+[-/.: ]|[0-9]{4}|[0-9]-[A-Za-z]{3}-").any()
    for formats in (
        [ISO],
        _COMPACT_FORMATS.get(len(probe[0]), []),
        [SPREADSHEET] if is_serial else [],
        list(UNIX_UNITS),
        _OTHER_FORMATS if is_dated else [],
    ):
        likely = [f for f in formats if to_seconds(probe, f, "UTC").count() >= len(probe) / 2]
        read = {f: to_seconds(values, f, "UTC") for f in likely}
        most = max((seconds.count() for seconds in read.values()), default=0)
        if most >= _FITTING_SHARE * len(values):
            # One or two values that only one reading fits may be typing errors.
            lead = min(_DECIDING_VALUES, max(1, len(values) // 10))
            return [f for f in likely if most - read[f].count() < lead]
    return []


def _from_usual_iso(text: pl.Series, zone: str) -> pl.Series:
    """Read the times that are spelled like the first: with or without a T, and a mark of UTC."""
    first = text.drop_nulls().first() or ""
    assert isinstance(first, str)
    is_utc = bool(re.search(f"{_IN_UTC}$", first))
    is_usual = text.str.contains(_USUAL_ISO + (f"{_IN_UTC}$" if is_utc else "$"))
    clock = text.zip_with(is_usual, text.clear(1))
    clock = clock.str.head(19) if (text.str.len_bytes() > 19).any() else clock
    time_format = "%Y-%m-%dT%H:%M:%S" if first[10:11] == "T" else "%Y-%m-%d %H:%M:%S"
    return _from_format(clock, time_format, "UTC" if is_utc else zone)


def _from_iso(text: pl.Series, zone: str) -> pl.Series:
    if (usual := _from_usual_iso(text, zone)).null_count() == text.null_count():
        return usual
    parts = (
        text.str.replace(_BASIC_ISO, "$1-$2-$3 $4:$5:$6").str.extract_groups(_ISO).struct.unnest()
    )
    clock = (pl.col(name).fill_null("00") for name in ("hour", "minute", "second"))
    plain = parts.select(pl.format("{}-{}-{} {}:{}:{}", "year", "month", "day", *clock)).to_series()
    wall = plain.str.to_datetime("%Y-%m-%d %H:%M:%S", strict=False, time_unit="ms")
    hours, minutes = (pl.col(name).cast(pl.Int64).fill_null(0) for name in ("hours", "minutes"))
    offset_s = (hours * 60 + minutes) * pl.when(pl.col("sign") == "-").then(-60).otherwise(60)
    return parts.select(
        pl.when(pl.col("zone").is_null() & pl.col("sign").is_null())
        .then(in_zone(wall, zone))
        .otherwise(pl.lit(wall.dt.epoch("s")) - offset_s)
    ).to_series()


def _days(text: pl.Series) -> pl.Series:
    days = text.str.extract(r"^([0-9]{5}(?:[.,][0-9]*)?)$")
    return days.str.replace(",", ".", literal=True).cast(pl.Float64)


def _from_serial(text: pl.Series, zone: str) -> pl.Series:
    wall_s = ((_days(text) - _SERIAL_OF_1970) * DAY_S).round().cast(pl.Int64)
    return in_zone((wall_s * 1_000).cast(pl.Datetime("ms")), zone)


def _from_format(text: pl.Series, time_format: str, zone: str) -> pl.Series:
    if re.search("%-?[HI]", time_format) and "%M" not in time_format:  # Polars needs the minute
        if re.search(r"\s%-?[HI][^%]*(%p)?$", time_format):
            # Polars lets a space match nothing, and would split 2016 into a year and an hour.
            text = text.zip_with(text.str.contains(r"\s[0-9]{1,2}[^0-9]*$"), text.clear(1))
        return _from_format("00:" + text, f"%M:{time_format}", zone)
    try:
        moments = text.str.to_datetime(
            time_format.replace(".%f", "%.f"), strict=False, time_unit="ms", cache=False
        )
    except pl.exceptions.PolarsError as error:
        cause = str(error).splitlines()[0]
        raise GdfmError(f"time_format: {time_format!r} cannot be used ({cause}).") from error
    if re.search("%(:?z|s)", time_format):
        return moments.dt.epoch("s")
    return in_zone(moments, "UTC" if time_format.endswith(("Z", "UTC", "GMT")) else zone)


def in_zone(
    wall: pl.Series, zone: str, reading: Literal["earliest", "latest"] = "earliest"
) -> pl.Series:
    """Return wall clocks as Unix seconds. `zone` is a name, or an offset such as +05:30."""
    if fixed := _FIXED_OFFSET.fullmatch(zone):
        sign = -1 if fixed[1] == "-" else 1
        return wall.dt.epoch("s") - sign * (int(fixed[2]) * HOUR_S + int(fixed[3]) * 60)
    if zone != "UTC":
        wall = wall.dt.replace_time_zone(zone, ambiguous=reading, non_existent="null")
    return wall.dt.epoch("s")


def changes_clocks(zone: str) -> bool:
    return zone != "UTC" and not _FIXED_OFFSET.fullmatch(zone)


@cache
def hours_before_setting_back(zone: str) -> pl.Series:
    """Return the Unix hours in which a wall clock may show a time that it will show again."""
    hours = pl.int_range(END_OF_TIME_S // HOUR_S, dtype=pl.Int64, eager=True)
    moments = (hours * HOUR_S * 1_000).cast(pl.Datetime("ms", "UTC")).dt.convert_time_zone(zone)
    offset_s = moments.dt.replace_time_zone(None).dt.epoch("s") - hours * HOUR_S
    return hours.filter(offset_s > offset_s.shift(-2))
