"""Reads the top of a delimited file: its separator, its header, and the zone in any titles."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import islice, pairwise
from zoneinfo import available_timezones

from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.names import plain_name
from gdfm.pipelines.ingest.blocks import MAX_HEADING_LINES, MAX_LINE_CHARS

_SEPARATORS = "\t;|,"  # on a tie a comma loses, since it is often within a field
_SAMPLE_LINES = 200
_VALUE = re.compile(r"[-+]?[0-9][0-9.,]*|[0-9]{1,4}[-/.][0-9]{1,2}[-/.][0-9].*")
_ZONE_CUE = re.compile(
    r"(?i:time[ _-]?zone|\btz ?[:=]|zeitzone|fuseau horaire|zona horaria|fuso hor[aá]rio)"
    r"|(?i:(?:all )?times? (?:are |is )?(?:shown )?in |all times (?:are )?)"
    r"(?=[A-Z]{2,4}\b|[A-Z][\w ]+ Time\b|\w+/)|(?=(?:\(|\b)(?:UTC|GMT) ?[+-][0-9])"
)
_ZONE_NAME = re.compile(r"[A-Za-z]+(?:/[A-Za-z0-9_+-]+){1,2}")
_ZONE_NAME_ON_ITS_OWN = re.compile(
    rf"(?:^|[(\[,;|\t\"])\s*{_ZONE_NAME.pattern}(?: time)?\s*(?:$|[)\],;|\t\"])"
)
_OFFSET = re.compile(
    r"[\W_]*?(?=[UG]|[+-][0-9])(?:UTC|GMT)? ?(?:([+-])([01]?[0-9]):?([0-5][0-9])?)?"
    r"\)?(?:\W*$|[\"']?[,;|\t])"
)

Rows = dict[int, list[str]]
"""Fields, by line number."""


@dataclass(frozen=True)
class Heading:
    separator: str
    names: list[str]
    width: int
    """The fields of a row, with any empty ones that a spreadsheet added at the end."""
    lines: int
    """Above the first row: titles, the header, and blank lines among them."""
    has_header: bool


def find_heading(text: bytes, path: str, expected: Sequence[str], header: Sequence[str]) -> Heading:
    """Return the separator, the columns' names and the number of lines above the first row.

    The header is the line with the most `expected` names. `header` names the columns of a file that
    has none.
    """
    body = text.lstrip(b"\n")
    lines = [line.decode() for line in body.split(b"\n", _SAMPLE_LINES)[:_SAMPLE_LINES]]
    numbered = list(enumerate(lines, start=len(text) - len(body) + 1))
    if found := _find_names(numbered, header or expected, len(header) or 1):
        separator, line = found
        rows = dict(_split(numbered, separator))
        return _heading(rows, separator, rows[line], line, has_header=True)

    splits = {separator: dict(_split(numbered, separator)) for separator in _SEPARATORS}
    separator = max(splits, key=lambda mark: _regularity(splits[mark], len(header)))
    rows = splits[separator]
    line = _first_full_row(rows, path)
    if _has_values(rows[line]):
        names = [*header] or [f"column_{place + 1}" for place in range(len(rows[line]))]
        return _heading(rows, separator, names, line - 1, has_header=False)
    if set(map(plain_name, header)) & set(map(plain_name, rows[line])):
        raise GdfmError(
            f"{path}, line {line}, is a header that differs from the spec's `header`. "
            "Remove that field, and use the file's own names."
        )
    return _heading(rows, separator, [*header] or rows[line], line, has_header=not header)


def fields_of(row: str, separator: str, *, skips_spaces: bool = False) -> list[str]:
    if len(row) > csv.field_size_limit():
        csv.field_size_limit(max(len(row), MAX_LINE_CHARS))
    return next(csv.reader([row], delimiter=separator, skipinitialspace=skips_spaces))


def _split(lines: list[tuple[int, str]], separator: str) -> Iterator[tuple[int, list[str]]]:
    """Yield the fields of each line that has any. A quote never reaches into the next line."""
    for number, line in lines:
        if '"' in line:
            cells = fields_of(line, separator, skips_spaces=True)
        else:
            cells = line.split(separator)
        if any(fields := list(map(str.strip, cells))):
            yield number, fields


def _find_names(
    lines: list[tuple[int, str]], names: Sequence[str], least: int
) -> tuple[str, int] | None:
    """Return the separator and line that show the most of `names`, if at least `least`."""
    wanted = set(map(plain_name, names))
    hits = {
        (separator, line): len(wanted & set(map(plain_name, fields)))
        for separator in _SEPARATORS
        for line, fields in islice(_split(lines, separator), MAX_HEADING_LINES)
        if len(fields) > 1 or len(wanted) == 1
    }
    best = max(hits, key=hits.__getitem__, default=None)
    return best if best and hits[best] >= max(1, min(least, len(wanted))) else None


def _has_values(fields: list[str]) -> bool:
    return any(map(_VALUE.fullmatch, fields))


def _usual_width(rows: Rows) -> int:
    widths = Counter(len(fields) for fields in rows.values() if len(fields) > 1)
    return max(widths, key=lambda width: (widths[width], width), default=1)


def _regularity(rows: Rows, width: int) -> tuple[int, int]:
    width = width or _usual_width(rows)
    return sum(len(fields) == width > 1 for fields in rows.values()), _usual_width(rows)


def _first_full_row(rows: Rows, path: str) -> int:
    """Return the first line that is no title. A title fills few cells, even if it is padded."""
    filled = {line: sum(map(bool, fields)) for line, fields in rows.items()}
    usual, width = sorted(filled.values() or [0])[len(filled) // 2], _usual_width(rows)
    full = [
        line
        for line in list(rows)[: MAX_HEADING_LINES + 1]
        if filled[line] >= 2
        and (
            filled[line] >= min(usual, width - 1)
            or (_has_values(rows[line][:1]) and len(rows[line]) >= width)
        )
    ]
    # Of several full lines, the header is the one that is right above the values.
    for line, following in pairwise(rows):
        if line in full and not _has_values(rows[line]) and _has_values(rows[following]):
            return line
    if full:
        return full[0]
    raise GdfmError(
        f"{path} has no columns in its first {MAX_HEADING_LINES} lines, or only one. Separate them "
        "with commas, semicolons, tabs or bars, or save the log as JSON Lines or Parquet."
    )


def _heading(
    rows: Rows, separator: str, names: list[str], lines: int, *, has_header: bool
) -> Heading:
    body = {line: fields for line, fields in rows.items() if line > lines}
    named, usual = max(place for place, name in enumerate(names) if name) + 1, _usual_width(body)
    # Rows may be padded differently from the header, but a field beyond it must be empty.
    is_padding = not any(any(f[len(names) :]) for f in body.values() if len(f) == usual)
    width = usual if usual >= named and is_padding else len(names)
    return Heading(separator, names[:named], width, lines, has_header)


def zone_in_titles(titles: Sequence[str]) -> tuple[str, str]:
    """Return the line that speaks of a zone, and that zone if it is beyond doubt.

    A template's instructions may speak of zones above the line that sets one.
    """
    doubtful = ""
    for line in titles:
        names = [_zones().get(name.lower()) for name in _ZONE_NAME.findall(line)]
        cue = _ZONE_CUE.search(line)
        if (zone := next(filter(None, names), None)) and (
            cue or _ZONE_NAME_ON_ITS_OWN.search(line)
        ):
            return line, zone
        if cue:
            if not (offset := _OFFSET.match(line, cue.end())):
                doubtful = doubtful or line
                continue
            sign, hours, minutes = offset.groups()
            return line, f"{sign}{int(hours):02}:{minutes or '00'}" if sign else "UTC"
    return doubtful, ""


@cache
def _zones() -> dict[str, str]:
    return {zone.lower(): zone for zone in available_timezones()}
