"""Parquet, read by DuckDB. Rows are numbered like lines, and a struct's field is `user.id`."""

import gzip
import hashlib
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import duckdb
import polars as pl

from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.quoting import identifier
from gdfm.pipelines.engine.local import Engine
from gdfm.pipelines.ingest.chunks import Chunk, Parsed
from gdfm.pipelines.ingest.sources import GZIP_MAGIC, naming_damage
from gdfm.pipelines.ingest.table import Table, cell, check_width, place_of
from gdfm.sql.loader import exact_path, parquet

_CELLS_IN_A_CHUNK = 2_000_000


def is_parquet(path: Path) -> bool:
    with naming_damage(path), (gzip.open if _is_gzip(path) else open)(path, "rb") as file:
        return bool(file.read(4) == b"PAR1")


def open_parquet(engine: Engine, path: Path) -> Table:
    plain = path
    if _is_gzip(path):  # Parquet is read from its end, which a gzip stream cannot seek to
        plain = engine.scratch / f"{uuid.uuid4().hex}.parquet"
        with naming_damage(path), gzip.open(path) as packed, plain.open("wb") as unpacked:
            shutil.copyfileobj(packed, unpacked)
    scan = parquet([plain.resolve()])
    with _naming_faults(path), engine.cursor() as cursor:
        relation = cursor.sql(f"from {scan}")
        columns = list(_leaves(zip(relation.columns, relation.types, strict=True), "", ""))
        # Spark's timestamps are in UTC, but their type does not say so.
        schema = cursor.execute(
            "select name from parquet_schema(?) where type = 'INT96'", [exact_path(plain.resolve())]
        )
        in_utc = {name for (name,) in schema.fetchall()}
        ((total,),) = relation.count("*").fetchall()
    check_width(len(columns), path)
    names = [name for name, _, _ in columns]
    texts = [
        f"{sql}{'::timestamptz' * (name.rpartition('.')[2] in in_utc)}::varchar"
        for name, sql, _ in columns
    ]

    def chunks(wanted: list[str]) -> Iterator[Chunk]:
        chosen = ", ".join(
            f"{texts[place_of(name, names, path)]} as {cell(position)}"
            for position, name in enumerate(wanted)
        )
        with plain.open("rb") as file:
            content = hashlib.file_digest(file, "sha256").digest()
        size, rows_before = path.stat().st_size, 0
        with _naming_faults(path), engine.cursor() as cursor:
            cursor.execute("set TimeZone = 'UTC'")
            rows = cursor.sql(f"select {chosen} from {scan}")
            for batch in rows.to_arrow_reader(max(1, _CELLS_IN_A_CHUNK // len(wanted))):
                parse = partial(_parse, pl.DataFrame(batch), rows_before, wanted)
                yield Chunk(parse, content, len(batch), size * len(batch) // total)
                content, rows_before = b"", rows_before + len(batch)
        if plain != path:
            plain.unlink()

    times = frozenset(name for name, _, kind in columns if kind.startswith(("timestamp", "date")))
    return Table(path, names, chunks, timestamps=times)


def _is_gzip(path: Path) -> bool:
    if not path.is_file():  # a pipe, which can be read only once
        raise GdfmError(f"{path} is not a regular file. Save the log to a file first.")
    with path.open("rb") as file:
        return file.read(2) == GZIP_MAGIC


def _leaves(columns: Iterable[Any], name: str, sql: str) -> Iterator[tuple[str, str, str]]:
    """Each column's name, SQL and type."""
    for key, kind in columns:
        if kind.id == "struct":
            yield from _leaves(kind.children, f"{name}{key}.", f"{sql}{identifier(key)}.")
        else:
            yield f"{name}{key}", f"{sql}{identifier(key)}", kind.id


def _parse(cells: pl.DataFrame, rows_before: int, wanted: list[str]) -> Parsed:
    rows = cells.with_columns(line=pl.int_range(pl.len(), dtype=pl.Int64) + rows_before + 1)
    fields = {name: pl.col(cell(position)) for position, name in enumerate(wanted)}
    text = pl.struct(value.alias(name) for name, value in fields.items()).struct.json_encode()
    return Parsed(rows, rows.lazy().select("line", text=text))


@contextmanager
def _naming_faults(path: Path) -> Iterator[None]:
    try:
        yield
    except duckdb.OutOfMemoryException:
        raise
    except (duckdb.Error, OSError) as error:
        cause = str(error).splitlines()[0]
        raise GdfmError(f"{path} is cut off or damaged ({cause}). Copy it again.") from error
