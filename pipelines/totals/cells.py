"""Reads a report's cells as text, and its dates and figures as ad platforms spell them."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import polars as pl

from gdfm.data_contracts.spec.model import RawColumn, Spec
from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.names import plain_name
from gdfm.data_contracts.support.times import DAY_S, HOUR_S, ISO
from gdfm.pipelines.ingest.numbers import to_numbers
from gdfm.pipelines.ingest.table import FAULTS, Dialect, Table, cell, matches
from gdfm.pipelines.ingest.times import fitting_formats, in_zone, to_seconds
from gdfm.pipelines.ingest.values import Typed, only_where, typed

MAX_ROWS = 10_000_000
DASHES = ["-", "--", "–", "—"]
_RANGE = r"^(?:[A-Z][a-z]{2,8}, +)?(?<first>.*?)(?:(?: +(?:-|to) +| *[–—] *)(?<last>.+))?$"
"""A weekday may come before the date."""


@dataclass(frozen=True)
class Cells:
    """Some columns of a whole file, as trimmed text that is null where it is empty."""

    names: list[str]
    rows: pl.DataFrame
    """The cells, `line`, `is_kept` for the spec's `where`, and any errors of its SQL."""
    faults: pl.DataFrame
    """The lines that could not be split, with their `text`."""
    fates: Counter[str]
    dialects: list[Dialect]
    sha256: str

    def __getitem__(self, name: str) -> pl.Series:
        return self.rows[cell(matches(name, self.names)[0])]


def read_cells(table: Table, names: Sequence[str] | None = None) -> Cells:
    """Read these columns, or else all that have a name of their own."""
    names = names or [n for n in table.names if plain_name(n) and table.names.count(n) == 1]
    chunks, digest, lines = [], hashlib.sha256(), 0
    for chunk in table.chunks(dict.fromkeys(names, "text")):
        check_size(lines := lines + chunk.lines, table.path)
        digest.update(chunk.content)
        chunks.append(chunk)
    schema = {"line": pl.Int64()} | {cell(place): pl.String() for place in range(len(names))}
    rows = [pl.Schema(schema).to_frame().with_columns(is_kept=True)]
    faults = [FAULTS.to_frame().with_columns(text=pl.lit(""))]
    fates, dialects = Counter[str](), dict[str, Dialect]()
    for chunk in chunks:
        parsed = chunk.split()
        rows += [
            parsed.rows.with_columns(is_kept=True),
            parsed.left_out.with_columns(is_kept=False),
        ]
        if len(parsed.faults):
            texts = pl.Series(parsed.texts_of(parsed.faults["line"]))
            faults.append(parsed.faults.with_columns(text=texts))
        fates, dialects = fates + parsed.fates, dialects | parsed.dialects
    cells = pl.concat(rows, how="diagonal_relaxed").sort("line")
    return Cells(
        list(names),
        cells.with_columns(pl.col(pl.String).str.strip_chars().replace("", None)),
        pl.concat(faults),
        fates,
        [dialects.get(cell(place), table.dialect) for place in range(len(names))],
        digest.hexdigest(),
    )


def check_size(rows: int, name: str) -> None:
    if rows > MAX_ROWS:
        raise GdfmError(
            f"{name} has more than {MAX_ROWS:,} rows, which is the limit for totals.\n"
            "Export fewer days in each pull or coarser segments, or keep accounts apart."
        )


def ends_of_periods(cells: pl.Series) -> pl.DataFrame:
    """Return the text of each cell's `first` day, and of its `last` if it is a range."""
    return cells.str.extract_groups(_RANGE).struct.unnest()


def _read_times(
    cells: pl.Series, column: RawColumn, spec: Spec, dialect: Dialect, path: str
) -> Typed:
    """Read times in the spec's zone. A title's zone must not move a date to the day before."""
    return typed(cells, column, spec, replace(dialect, zone_title="", time_zone=""), path)


def read_moments(
    cells: pl.Series, column: RawColumn, spec: Spec, dialect: Dialect, path: str
) -> Typed:
    """Read the times of pulls. Where the clocks skip a date's midnight, it starts an hour later."""
    read = _read_times(cells, column, spec, dialect, path)
    if read.unreadable.is_empty():
        return read
    wall_s = _read_times(cells, column, replace(spec, time_zone="UTC"), dialect, path).values
    later = ((wall_s + HOUR_S) * 1_000).cast(pl.Datetime("ms"))
    return replace(read, values=read.values.fill_null(in_zone(later, spec.time_zone)))


def read_days(
    cells: pl.Series, column: RawColumn, spec: Spec, dialect: Dialect, path: str
) -> Typed:
    """Read dates. Midnight in UTC is how a date is often saved, so that is its own date."""
    in_utc = _read_times(cells, column, replace(spec, time_zone="UTC"), dialect, path)
    days, is_midnight = dates_of(in_utc.values, "UTC"), in_utc.values % DAY_S == 0
    if not is_midnight.all():
        local_s = _read_times(cells, column, spec, dialect, path).values
        days = days.zip_with(is_midnight, dates_of(local_s, spec.time_zone))
    return replace(in_utc, values=days)


def dates_of(times_s: pl.Series, zone: str) -> pl.Series:
    return (times_s * 1_000).cast(pl.Datetime("ms", "UTC")).dt.convert_time_zone(zone).dt.date()


def date_formats(cells: pl.Series) -> list[str]:
    """Return the formats that fit these dates or ranges. Several mean that they are ambiguous."""
    text = pl.concat(ends_of_periods(cells.unique(maintain_order=True)).get_columns())
    text = text.filter(text.str.contains("[0-9].*[0-9]{2}"))
    formats = fitting_formats(text) or fitting_formats(text.head(1))
    readings = {tuple(to_seconds(text, form, "UTC")): form for form in reversed(formats)}
    return sorted(readings.values()) if ISO not in formats else [ISO]


def read_figures(
    cells: pl.Series, column: RawColumn, spec: Spec, dialect: Dialect, path: str
) -> Typed:
    """Read numbers. A dash stands for none."""
    return typed(cells.replace(DASHES, ["0"] * len(DASHES)), column, spec, dialect, path)


def decimal_mark(columns: Sequence[pl.Series]) -> str:
    """Return the decimal mark that a file's figures show, or nothing if they leave it open."""
    text = pl.concat(columns)
    text = text.filter(text.str.contains("[.,]")).unique()
    point, comma = (to_numbers(text, mark, "", "").is_not_null() for mark in ".,")
    has_points = (point & (~comma | text.str.contains("[$£¥₹]"))).any()
    has_commas = (comma & ~point).any()
    return "" if has_points == has_commas else "." if has_points else ","


def as_segment(cells: pl.Series) -> pl.Series:
    return only_where(cells, (cells != "--").fill_null(False))
