"""Parquet, read by Arrow. Rows are numbered like lines, and a struct's field is `user.id`."""

import gzip
import hashlib
import io
import os
import shutil
import uuid
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import types

from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.names import plain_name
from gdfm.pipelines.engine.local import Engine
from gdfm.pipelines.ingest.blocks import GZIP_MAGIC, naming_damage
from gdfm.pipelines.ingest.spelling import as_cells, as_text, flattened
from gdfm.pipelines.ingest.table import (
    Chunk,
    Dialect,
    Parsed,
    Table,
    Wanted,
    cell,
    check_width,
    place_of,
    without_lines,
)
from gdfm.pipelines.sources.source import Source

_CELLS_IN_A_CHUNK = 2_000_000


def is_parquet(source: Source) -> bool:
    if source.is_pipe:
        return False
    with naming_damage(source.name), _unpacked(source) as file:
        return file.read(4) == b"PAR1"


def open_parquet(engine: Engine, source: Source) -> Table:
    path, plain = source.name, source.path
    with naming_damage(path), _unpacked(source) as content:
        # Parquet is read from its end and by columns, which only a plain local file does well.
        if plain is None or isinstance(content, gzip.GzipFile):
            plain = engine.scratch / f"{uuid.uuid4().hex}.parquet"
            with plain.open("wb") as copy:
                shutil.copyfileobj(content, copy)
    with _open(plain, path) as file:
        # pa.table and empty_table would import pandas, which takes a quarter of a second.
        schema = flattened(pa.Table.from_batches([], as_written := file.schema_arrow)).schema
        # Spark's timestamps are in UTC, but their type does not say so.
        in_utc = {column.path for column in file.schema if column.physical_type == "INT96"}
    check_width(len(schema), path)

    def chunks(wanted: Wanted) -> Iterator[Chunk]:
        names = [schema.names[place_of(name, schema.names, path)] for name in wanted]
        with plain.open("rb") as raw:
            content = hashlib.file_digest(raw, "sha256").digest()
        if source.live_rows is not None:  # with other rows deleted, it is another file
            content += (~source.live_rows).arg_true().to_numpy().tobytes()
        size, rows_before = source.size, 0
        with _open(plain, path) as file:
            batch_rows, total = max(1, _CELLS_IN_A_CHUNK // len(names)), file.metadata.num_rows
            for batch in file.iter_batches(batch_rows, columns=list(set(names)), use_threads=False):
                table = flattened(pa.Table.from_batches([batch]))
                columns = [
                    table[name].cast(pa.timestamp("us", "UTC")) if name in in_utc else table[name]
                    for name in names
                ]
                cells = pa.Table.from_arrays(columns, list(map(cell, range(len(names)))))
                split = partial(_split, engine, path, cells, rows_before, wanted)
                if source.live_rows is not None:
                    live = source.live_rows.slice(rows_before, len(cells))
                    split = partial(_without_deleted, split, (~live).arg_true() + rows_before + 1)
                yield Chunk(split, content, len(cells), size * len(cells) // total, cells.nbytes)
                content, rows_before = b"", rows_before + len(cells)
        if plain != source.path:
            plain.unlink()

    return Table(path, schema.names, chunks, _dialect(schema, as_written))


def open_in_memory(engine: Engine, name: str, table: pa.Table) -> Table:
    """As its Parquet file would be read, in one chunk."""
    as_written, table = table.schema, flattened(table)

    def chunks(wanted: Wanted) -> Iterator[Chunk]:
        cells = table.select([place_of(column, table.column_names, name) for column in wanted])
        cells = cells.rename_columns([cell(position) for position in range(len(wanted))])
        yield Chunk(partial(_split, engine, name, cells, 0, wanted), b"", len(cells), 0, 0)

    return Table(name, table.column_names, chunks, _dialect(table.schema, as_written))


def _dialect(schema: pa.Schema, as_written: pa.Schema) -> Dialect:
    times = [f.name for f in schema if types.is_timestamp(f.type) or types.is_date(f.type)]
    zoned = [f for f in as_written if types.is_timestamp(f.type) and f.type.tz]
    return Dialect(
        timestamps=frozenset(map(plain_name, times)),
        durations=frozenset(plain_name(f.name) for f in schema if types.is_duration(f.type)),
        typed_zones=tuple((plain_name(f.name), f.type.tz) for f in zoned),
    )


@contextmanager
def _unpacked(source: Source) -> Iterator[io.BufferedIOBase]:
    with source.open() as file:
        yield gzip.GzipFile(fileobj=file) if file.peek(2).startswith(GZIP_MAGIC) else file


@contextmanager
def _open(plain: Path, path: str) -> Iterator[pq.ParquetFile]:
    with _naming_faults(path), pa.OSFile(str(plain)) as file:
        # The buffer keeps a huge row group from being read into memory whole.
        yield pq.ParquetFile(
            file, coerce_int96_timestamp_unit="us", buffer_size=2**20, pre_buffer=False
        )


def _split(engine: Engine, path: str, cells: pa.Table, rows_before: int, wanted: Wanted) -> Parsed:
    def texts_of(lines: pl.Series) -> list[str]:
        with engine.cursor() as cursor:
            texts = as_text(cursor, cells)[lines - rows_before - 1]
        texts.columns = list(wanted)
        return texts.to_struct().struct.json_encode().to_list()

    with _naming_faults(path), engine.cursor() as cursor:
        cells.validate(full=True)  # Polars trusts that text is UTF-8
        rows = as_cells(cursor, cells, wanted.values())
    line = pl.int_range(rows_before + 1, rows_before + 1 + len(cells), eager=True).alias("line")
    return Parsed(rows.hstack([line]), texts_of)


def _without_deleted(split: Callable[[], Parsed], lines: pl.Series) -> Parsed:
    parsed = split()
    rows = without_lines(parsed.rows, lines.cast(pl.Int64))
    return replace(parsed, rows=rows, fates=Counter(deleted=len(lines)))


@contextmanager
def _naming_faults(path: str) -> Iterator[None]:
    try:
        yield
    except (duckdb.OutOfMemoryException, MemoryError):
        raise
    except (duckdb.Error, pa.ArrowException, OSError) as error:
        if isinstance(error, OSError) and error.errno:  # the disk's fault, which may pass
            raise OSError(error.errno, os.strerror(error.errno), path) from error
        cause = str(error).splitlines()[0]
        raise GdfmError(f"{path} is cut off or damaged ({cause}). Copy it again.") from error
