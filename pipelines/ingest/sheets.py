"""A workbook's sheet, read as the delimited text that it would be saved as.

So titles, blank rows and totals are treated as in any file, and a line's number is its row's.
"""

import io
import re
from collections.abc import Callable, Iterator
from dataclasses import replace

import polars as pl

from gdfm.data_contracts.spec.model import Spec
from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.names import plain_name
from gdfm.data_contracts.support.times import SPREADSHEET
from gdfm.pipelines.ingest.blocks import read_blocks
from gdfm.pipelines.ingest.delimited import open_delimited
from gdfm.pipelines.ingest.heading import Heading
from gdfm.pipelines.ingest.table import Chunk, Table, Wanted
from gdfm.pipelines.ingest.times import fitting_formats, to_seconds
from gdfm.pipelines.ingest.values import only_where
from gdfm.pipelines.sources.source import Source
from gdfm.pipelines.sources.workbooks import read_sheet

_DATE_CELL = r"^[0-9]{4}-[0-9]{2}-[0-9]{2} [0-9]{2}:[0-9]{2}:[0-9]{2}(?:\.[0-9]+)?$"
_DAY_OF_A_MERE_TIME = r"^1899-12-3[01] "
_DAY_AND_MONTH = r"^([0-9]{1,2})[-/.]([0-9]{1,2})[-/.][0-9]{2}"
_HEAD_ROWS = 200


def open_sheet(
    source: Source, spec: Spec | None, find_heading: Callable[[bytes], Heading]
) -> Table | None:
    """Return None for an empty sheet."""
    cells = read_sheet(source, spec.decimal if spec else "")
    if not any(column.count() for column in cells):
        return None
    cells = cells.select(
        pl.all().str.replace_all(r"\r?\n|[\r\t]", " ").str.replace(_DAY_OF_A_MERE_TIME, "")
    )
    heading = find_heading(_as_text(cells.head(_HEAD_ROWS)))
    columns = [*spec.raw_columns, *spec.action_columns] if spec else []
    formats = {plain_name(c.source): c.time_format for c in columns if c.kind == "time"}
    dated, doubts = set(), dict[str, GdfmError]()
    for name, column in zip(heading.names, cells.get_columns(), strict=False):
        titles, body = column[: heading.lines], column[heading.lines :]
        if body.str.contains(_DATE_CELL).any():
            try:
                body = _in_iso(body, formats.get(plain_name(name), ""), f"{source.name}: {name}")
            except GdfmError as error:  # which matters only if the column is read
                doubts[plain_name(name)] = error
            cells = cells.with_columns(pl.concat([titles, body]))
            dated.add(plain_name(name))

    text = _as_text(cells)

    def open_text() -> io.BufferedReader:
        return io.BufferedReader(io.BytesIO(text))

    blocks = read_blocks(replace(source, open=open_text))
    table = open_delimited(source.name, next(blocks), blocks, heading)

    def chunks(wanted: Wanted) -> Iterator[Chunk]:
        if doubtful := doubts.keys() & map(plain_name, wanted):
            raise doubts[min(doubtful)]
        for chunk in table.chunks(wanted):
            yield replace(chunk, file_bytes=chunk.file_bytes * source.size // len(text))

    return replace(
        table, chunks=chunks, dialect=replace(table.dialect, timestamps=frozenset(dated))
    )


def _as_text(cells: pl.DataFrame) -> bytes:
    return cells.write_csv(separator="\t", include_header=False).encode()


def _in_iso(cells: pl.Series, time_format: str, where: str) -> pl.Series:
    """Spell a column that has date cells in ISO 8601, also any dates that are text among them."""
    is_date = cells.str.contains(_DATE_CELL).fill_null(False)
    dates, texts = cells.filter(is_date), only_where(cells, ~is_date).str.strip_chars()
    _check_dates_are_not_swapped(dates, texts, where)
    if dates.str.ends_with(" 00:00:00").all():
        cells = cells.str.head(10).zip_with(is_date, cells)
    if not texts.count():
        return cells
    if not (time_format and to_seconds(texts, time_format, "UTC").count()):
        fitting = fitting_formats(texts.filter(texts.str.contains("[0-9]")))
        readings = {tuple(to_seconds(texts, form, "UTC")): form for form in fitting}
        time_format, *others = readings.values() or [""]
        if others:
            raise GdfmError(
                f"{where} has dates as text among its date cells, which fit {time_format!r} and "
                f"{others[0]!r}.\nMake date cells of them, or give the spec its time_format."
            )
    if not time_format.startswith("%") and time_format != SPREADSHEET:
        return cells
    shown = "%Y-%m-%d"
    if time_format == SPREADSHEET or re.search("%-?[HI]", time_format):
        shown += " %H:%M:%S" + ("Z" if re.search("%:?z|Z|UTC|GMT", time_format) else "")
    moments = (to_seconds(texts, time_format, "UTC") * 1_000).cast(pl.Datetime("ms"))
    return moments.dt.strftime(shown).fill_null(cells).alias(cells.name)


def _check_dates_are_not_swapped(dates: pl.Series, texts: pl.Series, where: str) -> None:
    """Excel makes dates of the days up to 12 of another locale, and leaves the others as text."""
    numbers = texts.str.extract_groups(_DAY_AND_MONTH).struct.unnest().drop_nulls().cast(pl.Int64)
    months, days = (dates.str.slice(start, 2).cast(pl.Int64) for start in (5, 8))
    is_parted_at_12 = len(numbers) and (numbers.max_horizontal() > 12).all() and (days <= 12).all()
    if is_parted_at_12 and months.n_unique() >= max(2, days.n_unique()):
        raise GdfmError(
            f"{where} has date cells for days up to the 12th and text for the others, so Excel has "
            "swapped their day and month.\nPass the file that it was made from."
        )
