"""Reads the ids of a deletion request, as a log's own would be read."""

import os
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

import polars as pl

from gdfm.data_contracts.spec.model import RawColumn, Spec
from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.names import plain_name, suggestion
from gdfm.data_contracts.support.options import AnyPath
from gdfm.pipelines.engine.local import open_engine
from gdfm.pipelines.ingest.blocks import read_blocks
from gdfm.pipelines.ingest.parquet import is_parquet
from gdfm.pipelines.ingest.reading import read_log
from gdfm.pipelines.ingest.rows import type_texts
from gdfm.pipelines.ingest.table import describe_fault, printable
from gdfm.pipelines.loading.forgotten import forgettable_columns
from gdfm.pipelines.sources.finding import find_sources
from gdfm.pipelines.sources.source import Source

_QUOTED = '^=?"((?:[^"]|"")*)"$'
"""With the = by which a spreadsheet keeps an id from becoming a number."""
_BETWEEN_FIELDS = r"[,;|\t]"


def column_named(name: str, spec: Spec, earlier: Iterable[Spec] = ()) -> RawColumn:
    """Of the dataset, or else of an `earlier` one whose models are kept."""
    for its in chain([spec], earlier):
        for spelling in ("name", "source"):
            for column in forgettable_columns(its):
                if plain_name(name) == plain_name(getattr(column, spelling)):
                    return column
    columns = forgettable_columns(spec)
    known = [column.source or column.name for column in columns]
    raise GdfmError(
        f"The dataset keeps no column {name!r}, only {', '.join(known)}.{suggestion(name, known)}"
    )


def read_ids(values: AnyPath | Sequence[str | int], column: RawColumn, spec: Spec) -> pl.Series:
    """Distinct, and of the column's type. For a list they are single elements."""
    kind = "category" if column.kind == "list" else column.kind
    column = replace(column, kind=kind, optional=True, source=column.source or column.name)
    if isinstance(values, str | os.PathLike):
        pieces = [_from_file(source, column, spec) for source in find_sources(values).sources]
    else:
        pieces = [
            _typed(pl.Series(list(map(str, values)), dtype=pl.String), column, spec, "values")
        ]
    ids = pl.concat(pieces).drop_nulls().unique()
    if ids.is_empty():
        raise GdfmError("--values holds no id, so nothing was forgotten.")
    return ids


def _from_file(source: Source, column: RawColumn, spec: Spec) -> pl.Series:
    if is_parquet(source):
        return _from_table(source, column, spec)
    blocks = (block.numbered_lines()["text"] for block in read_blocks(source, ""))
    lines = pl.concat([pl.Series("text", [], pl.String), *blocks]).str.strip_chars(" \t\r\n,;|")
    unquoted = lines.str.extract(_QUOTED).str.replace_all('""', '"')
    unquoted = unquoted.fill_null(lines.str.extract("^'(.*)'$"))
    is_row = lines.str.starts_with("{") | (lines.str.contains(_BETWEEN_FIELDS) & unquoted.is_null())
    if is_row.any():
        return _from_table(source, column, spec)
    lines, names = unquoted.fill_null(lines), {plain_name(column.name), plain_name(column.source)}
    is_header = pl.Series([plain_name(line) in names for line in lines], dtype=pl.Boolean)
    # A line above the header may be a title, or an id of a list that was joined to another.
    header = next(iter(is_header.arg_true()), 0)
    above = type_texts({column.source: lines[:header]}, spec, [column]).rows[column.name]
    return above.append(_typed(lines.filter(~is_header)[header:], column, spec, source.name))


def _from_table(source: Source, column: RawColumn, spec: Spec) -> pl.Series:
    layout = Spec(spec.name, 0, 0, [], 0, [], [column], [], [])
    pieces = [_typed(pl.Series([], dtype=pl.String), column, spec, source.name)]
    with tempfile.TemporaryDirectory() as scratch, open_engine(Path(scratch)) as engine:
        try:
            for file, chunk in read_log(engine, source, layout):
                parsed = file.typed(chunk.split(), layout)
                if len(parsed.faults):
                    raise GdfmError(f"Cannot read {describe_fault(parsed.faults, file.path)}.")
                pieces.append(parsed.rows[column.name])
        except GdfmError as error:
            raise GdfmError(
                f"{str(error).splitlines()[0]}\nGive --values one id on each line, in quotes if it "
                f"holds a comma, or a table with the column {column.source!r}."
            ) from error
    return pl.concat(pieces)


def _typed(texts: pl.Series, column: RawColumn, spec: Spec, where: str) -> pl.Series:
    parsed = type_texts({column.source: texts}, spec, [column], source=where)
    if len(parsed.faults):
        raise GdfmError(f"{where}: {printable(parsed.faults['detail'][0])}. Nothing was forgotten.")
    return parsed.rows[column.name]
