"""A database's table, read batch by batch. Its rows are numbered as they come."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import polars as pl
import pyarrow as pa

from gdfm.pipelines.engine.local import Engine
from gdfm.pipelines.ingest.parquet import open_in_memory
from gdfm.pipelines.ingest.spelling import flattened
from gdfm.pipelines.ingest.table import Chunk, Parsed, Table, Wanted, check_width, place_of
from gdfm.pipelines.sources.source import Rows


def open_database_table(engine: Engine, name: str, rows: Rows) -> Table:
    """Only the columns that are wanted are fetched."""
    schema = rows.schema()
    empty = open_in_memory(engine, name, schema.empty_table())
    check_width(len(empty.names), name)
    holders = [  # of a struct's fields, the struct
        field.name
        for field in schema
        for _ in flattened(pa.schema([field]).empty_table()).column_names
    ]

    def chunks(wanted: Wanted) -> Iterator[Chunk]:
        places = (place_of(column, empty.names, name) for column in wanted)
        columns, rows_before = list(dict.fromkeys(holders[place] for place in places)), 0
        for batch in rows.read(columns):
            cells = pa.table(batch.columns[: len(columns)], columns)
            (chunk,) = open_in_memory(engine, name, cells).chunks(wanted)
            keys = batch.column(len(columns)).to_numpy().tobytes()
            split = partial(_after, rows_before, chunk.split)
            yield Chunk(split, keys, len(cells), 0, cells.nbytes)
            rows_before += len(cells)

    return replace(empty, chunks=chunks)


def _after(rows_before: int, split: Callable[[], Parsed]) -> Parsed:
    parsed = split()
    return replace(
        parsed,
        rows=parsed.rows.with_columns(pl.col("line") + rows_before),
        texts_of=lambda lines: parsed.texts_of(lines - rows_before),
    )
