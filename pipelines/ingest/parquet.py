"""Parquet, read by Arrow. Rows are numbered like lines, and a struct's field is `user.id`.

A column keeps its type where that suits its kind. Any other is turned into text by DuckDB, whose
spelling of numbers, lists and times the stored bins depend on.
"""

import gzip
import hashlib
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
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
from gdfm.pipelines.ingest.table import (
    Chunk,
    Dialect,
    Parsed,
    Table,
    Wanted,
    cell,
    check_width,
    place_of,
)

_CELLS_IN_A_CHUNK = 2_000_000
_SUITING_TYPES = {
    "time": (types.is_timestamp,),
    "unix_time": (types.is_integer, types.is_timestamp),
    "delay": (types.is_integer, types.is_float64, types.is_duration),
    "duration_or_text": (types.is_duration,),  # as text it would lose its unit
    "number": (types.is_integer, types.is_float64),
    "integer": (types.is_integer,),
    "id": (types.is_integer,),
}


def is_parquet(path: Path) -> bool:
    if not path.is_file():  # a pipe, which can be read only once
        return False
    with naming_damage(path), (gzip.open if _is_gzip(path) else open)(path, "rb") as file:
        return bool(file.read(4) == b"PAR1")


def open_parquet(engine: Engine, path: Path) -> Table:
    plain = path
    if _is_gzip(path):  # Parquet is read from its end, which a gzip stream cannot seek to
        plain = engine.scratch / f"{uuid.uuid4().hex}.parquet"
        with naming_damage(path), gzip.open(path) as packed, plain.open("wb") as unpacked:
            shutil.copyfileobj(packed, unpacked)
    with _open(plain, path) as file:
        schema = _flattened(file.schema_arrow.empty_table()).schema
        # Spark's timestamps are in UTC, but their type does not say so.
        in_utc = {column.path for column in file.schema if column.physical_type == "INT96"}
    check_width(len(schema), path)

    def chunks(wanted: Wanted) -> Iterator[Chunk]:
        names = [schema.names[place_of(name, schema.names, path)] for name in wanted]
        with plain.open("rb") as raw:
            content = hashlib.file_digest(raw, "sha256").digest()
        size, rows_before = path.stat().st_size, 0
        with _open(plain, path) as file:
            batch_rows, total = max(1, _CELLS_IN_A_CHUNK // len(names)), file.metadata.num_rows
            for batch in file.iter_batches(batch_rows, columns=list(set(names)), use_threads=False):
                table = _flattened(pa.table(batch))
                columns = [
                    table[name].cast(pa.timestamp("us", "UTC")) if name in in_utc else table[name]
                    for name in names
                ]
                cells = pa.table(columns, [cell(position) for position in range(len(names))])
                split = partial(_split, engine, path, cells, rows_before, wanted)
                yield Chunk(split, content, len(cells), size * len(cells) // total, cells.nbytes)
                content, rows_before = b"", rows_before + len(cells)
        if plain != path:
            plain.unlink()

    times = [f.name for f in schema if types.is_timestamp(f.type) or types.is_date(f.type)]
    return Table(path, schema.names, chunks, Dialect(timestamps=frozenset(map(plain_name, times))))


def _is_gzip(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(2) == GZIP_MAGIC


@contextmanager
def _open(plain: Path, path: Path) -> Iterator[pq.ParquetFile]:
    with _naming_faults(path), pa.OSFile(str(plain)) as file:
        # The buffer keeps a huge row group from being read into memory whole.
        yield pq.ParquetFile(
            file, coerce_int96_timestamp_unit="us", buffer_size=2**20, pre_buffer=False
        )


def _flattened(table: pa.Table) -> pa.Table:
    while any(map(types.is_struct, table.schema.types)):
        table = table.flatten()
    return table


def _split(engine: Engine, path: Path, cells: pa.Table, rows_before: int, wanted: Wanted) -> Parsed:
    def texts_of(lines: pl.Series) -> list[str]:
        texts = _as_text(engine, cells)[lines - rows_before - 1]
        texts.columns = list(wanted)
        return texts.to_struct().struct.json_encode().to_list()

    kept = [
        column.name
        for column, kind in zip(cells.schema, wanted.values(), strict=True)
        if any(suits(column.type) for suits in _SUITING_TYPES.get(kind, ()))
    ]
    with _naming_faults(path):
        cells.validate(full=True)  # Polars trusts that text is UTF-8
        texts = _as_text(engine, cells.drop_columns(kept))
    line = pl.int_range(rows_before + 1, rows_before + 1 + len(cells), eager=True).alias("line")
    return Parsed(pl.DataFrame([*pl.DataFrame(cells.select(kept)), *texts, line]), texts_of)


def _as_text(engine: Engine, cells: pa.Table) -> pl.DataFrame:
    texts, others = [], {}
    for name, column in zip(cells.column_names, cells.columns, strict=True):
        if column.type in (pa.string(), pa.large_string(), pa.string_view()):
            texts.append(pl.Series(name, column))
        elif types.is_integer(column.type) or types.is_duration(column.type):
            texts.append(pl.Series(name, column).to_physical().cast(pl.String))
        elif types.is_decimal256(column.type) or types.is_float16(column.type):
            others[name] = column.cast(pa.float64())  # DuckDB has neither
        else:
            others[name] = column
    if others:
        with engine.cursor() as cursor:
            cursor.execute("set TimeZone = 'UTC'")
            texts.extend(cursor.from_arrow(pa.table(others)).select("columns(*)::varchar").pl())
    return pl.DataFrame(texts).select(cells.column_names)


@contextmanager
def _naming_faults(path: Path) -> Iterator[None]:
    try:
        yield
    except (duckdb.OutOfMemoryException, MemoryError):
        raise
    except (duckdb.Error, pa.ArrowException, OSError) as error:
        cause = str(error).splitlines()[0]
        raise GdfmError(f"{path} is cut off or damaged ({cause}). Copy it again.") from error
