"""Wall clocks in a zone, and the zone that a file's title names."""

import re
from collections.abc import Sequence
from functools import cache
from typing import Literal
from zoneinfo import available_timezones

import polars as pl

from gdfm.data_contracts.support.times import END_OF_TIME_S, HOUR_S

_FIXED = re.compile(r"([+-])([0-9]{2}):([0-9]{2})")
_CUE = re.compile(
    r"(?i:time[ _-]?zone|\btz ?[:=]|zeitzone|fuseau horaire|zona horaria|fuso hor[aá]rio)"
    r"|(?i:(?:all )?times? (?:are |is )?(?:shown )?in |all times (?:are )?)"
    r"(?=[A-Z]{2,4}\b|[A-Z][\w ]+ Time\b|\w+/)|(?=(?:\(|\b)(?:UTC|GMT) ?[+-][0-9])"
)
_NAME = re.compile(r"[A-Za-z]+(?:/[A-Za-z0-9_+-]+){1,2}")
_NAME_ON_ITS_OWN = re.compile(
    rf"(?:^|[(\[,;|\t\"])\s*{_NAME.pattern}(?: time)?\s*(?:$|[)\],;|\t\"])"
)
_OFFSET = re.compile(
    r"[\W_]*?(?=[UG]|[+-][0-9])(?:UTC|GMT)? ?(?:([+-])([01]?[0-9]):?([0-5][0-9])?)?"
    r"\)?(?:\W*$|[\"']?[,;|\t])"
)


def in_zone(
    wall: pl.Series, zone: str, reading: Literal["earliest", "latest"] = "earliest"
) -> pl.Series:
    """Unix seconds. `zone` is a name, or an offset such as +05:30."""
    if fixed := _FIXED.fullmatch(zone):
        sign = -1 if fixed[1] == "-" else 1
        return wall.dt.epoch("s") - sign * (int(fixed[2]) * HOUR_S + int(fixed[3]) * 60)
    if zone != "UTC":
        wall = wall.dt.replace_time_zone(zone, ambiguous=reading, non_existent="null")
    return wall.dt.epoch("s")


def changes_clocks(zone: str) -> bool:
    return zone != "UTC" and not _FIXED.fullmatch(zone)


@cache
def hours_before_setting_back(zone: str) -> pl.Series:
    """As Unix hours. Only in these can a wall clock show what it will show again."""
    hours = pl.int_range(END_OF_TIME_S // HOUR_S, dtype=pl.Int64, eager=True)
    moments = (hours * HOUR_S * 1_000).cast(pl.Datetime("ms", "UTC")).dt.convert_time_zone(zone)
    offset_s = moments.dt.replace_time_zone(None).dt.epoch("s") - hours * HOUR_S
    return hours.filter(offset_s > offset_s.shift(-2))


def zone_in_titles(titles: Sequence[str]) -> tuple[str, str]:
    """The line that speaks of a zone, and that zone if it is beyond doubt."""
    for line in titles:
        names = [_zones().get(name.lower()) for name in _NAME.findall(line)]
        cue = _CUE.search(line)
        if (zone := next(filter(None, names), None)) and (cue or _NAME_ON_ITS_OWN.search(line)):
            return line, zone
        if cue:
            if not (offset := _OFFSET.match(line, cue.end())):
                return line, ""
            sign, hours, minutes = offset.groups()
            return line, f"{sign}{int(hours):02}:{minutes or '00'}" if sign else "UTC"
    return "", ""


@cache
def _zones() -> dict[str, str]:
    return {zone.lower(): zone for zone in available_timezones()}
