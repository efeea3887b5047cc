"""Durations and moments, as people write them in a spec or a flag."""

import re
from datetime import datetime
from fractions import Fraction
from zoneinfo import ZoneInfo

from gdfm.data_contracts.support.errors import GdfmError

HOUR_S = 3_600
DAY_S = 86_400
EARLIEST_DATE_S = 10**8
"""1973. A log with earlier times counts seconds from its own start."""
END_OF_TIME_S = 4_102_444_800
"""2100. A later time is a placeholder, or in another unit."""

UNIX_UNITS = {"seconds": 1, "milliseconds": 10**3, "microseconds": 10**6, "nanoseconds": 10**9}
DELAY_UNITS_S = {unit: Fraction(1, count) for unit, count in UNIX_UNITS.items()} | {
    "minutes": Fraction(60),
    "hours": Fraction(HOUR_S),
    "days": Fraction(DAY_S),
}
ISO = "iso"
SPREADSHEET = "spreadsheet"
"""The time format of serial dates, which count days since 1899-12-30."""

ROUND_DURATIONS_S = [
    *(10, 30),
    *(minutes * 60 for minutes in (1, 2, 5, 10, 15, 30)),
    *(hours * HOUR_S for hours in (1, 2, 3, 6, 12)),
    *(days * DAY_S for days in (1, 2, 3, 5, 7, 14, 30, 60, 90, 180, 365)),
]

_UNITS_S = {"d": DAY_S, "h": HOUR_S, "min": 60, "s": 1}
_SPELLINGS_S = {
    "s|secs?|seconds?": 1,
    "mins?|minutes?": 60,
    "h|hrs?|hours?": HOUR_S,
    "d|days?": DAY_S,
    "w|weeks?": 7 * DAY_S,
}


def parse_duration(text: str) -> int:
    """Seconds in a duration such as `15min` or `7d`."""
    if text.strip() == "0":
        return 0
    match = re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]{1,2})?)\s*([a-z]+)", text.strip().lower())
    for spelling, unit_s in _SPELLINGS_S.items():
        if match and re.fullmatch(spelling, match[2]):
            return round(Fraction(match[1]) * unit_s)
    raise GdfmError(f"{text!r} is not a duration. Write one like 90s, 15min, 2h or 7d.")


def write_duration(seconds: int) -> str:
    """Exactly, as a spec would have it."""
    unit = next(unit for unit, size in _UNITS_S.items() if seconds % size == 0)
    return f"{seconds // _UNITS_S[unit]}{unit}" if seconds else "0s"


def format_duration(seconds: float) -> str:
    """For people, in the largest unit that it reaches."""
    unit = next((unit for unit, size in _UNITS_S.items() if abs(seconds) >= size), "s")
    return f"{round(seconds / _UNITS_S[unit], 1):g} {unit}"


def parse_moment(text: str, time_zone: str) -> int:
    """From whole seconds, or from ISO 8601, which is in `time_zone` unless it names its own."""
    text = text.strip()
    try:
        if re.fullmatch(r"-?[0-9]{1,18}", text):
            moment_s = int(text)
        else:
            moment = datetime.fromisoformat(re.sub(r"\s*(UTC|GMT)$", "Z", text.upper()))
            moment_s = int(moment.replace(tzinfo=moment.tzinfo or ZoneInfo(time_zone)).timestamp())
    except (ValueError, OverflowError):
        raise GdfmError(
            f"{text!r} is not a time. Write one like 2024-03-01 12:00, or give Unix seconds."
        ) from None
    if moment_s >= END_OF_TIME_S:
        raise GdfmError(f"{text} is after the year 2100. A number must count seconds.")
    return moment_s


def format_moment(time_s: int, time_zone: str) -> str:
    """In a form that `parse_moment` reads back."""
    if time_s < EARLIEST_DATE_S:
        return str(time_s)
    return datetime.fromtimestamp(time_s, ZoneInfo(time_zone)).isoformat(" ")
