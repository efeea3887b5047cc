"""Reads Parquet files, and writes them to their column declarations."""

from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from gdfm.data_contracts.columns import Column
from gdfm.pipelines.engine.local import as_arrow

ROW_GROUP_ROWS = 32_768
"""The trainer reads a row group at a time, the same one from each of a part's files."""

_SAMPLE_ROWS, _MOST_DISTINCT_SHARE = 4_096, 0.75
_ARROW_TYPES = {
    "BIGINT": pa.int64(),
    "BOOLEAN": pa.bool_(),
    "DOUBLE": pa.float64(),
    "TINYINT": pa.int8(),
    "UINTEGER": pa.uint32(),
    "USMALLINT": pa.uint16(),
    "UTINYINT": pa.uint8(),
    "VARCHAR": pa.string_view(),
    "VARCHAR[]": pa.list_(pa.string()),
}
_POLARS_TYPES = pl.Schema(pa.schema(_ARROW_TYPES))


def read_table(path: Path, names: list[str] | None = None) -> pl.DataFrame:
    return pl.read_parquet(path, columns=names, glob=False, hive_partitioning=False)


def hashes_as_text(values: pl.Series) -> pl.Series:
    """Spell a stored column of the kind `hash` as the log did. Any other stays as it is."""
    if values.dtype != pl.UInt32:
        return values
    texts = {number: f"{number:08x}" for number in values.drop_nulls().unique()}
    return values.replace_strict(texts, default=None, return_dtype=pl.String)


def with_declared_columns(rows: pl.DataFrame, columns: list[Column]) -> pl.DataFrame:
    """Select these columns in their declared types, as nulls where `rows` lack them."""
    return pl.DataFrame(
        rows[column.name].cast(kind)
        if column.name in rows
        else pl.repeat(None, len(rows), dtype=kind, eager=True).alias(column.name)
        for column in columns
        for kind in [_POLARS_TYPES[column.sql_type]]
    )


def arrow_schema(columns: list[Column]) -> pa.Schema:
    return pa.schema({column.name: _ARROW_TYPES[column.sql_type] for column in columns})


def columns_of(schema: pa.Schema) -> list[Column]:
    """Declare the columns of a file that `write_table` wrote."""
    sql_types = {kind: name for name, kind in _ARROW_TYPES.items()}
    return [Column(field.name, sql_types.get(field.type, "VARCHAR"), "") for field in schema]


def conform(rows: pl.DataFrame, columns: list[Column]) -> pa.Table:
    schema = arrow_schema(columns)
    return as_arrow(rows.select(schema.names)).cast(schema)


def write_table(
    path: Path, rows: pl.DataFrame, columns: list[Column], breaks: Sequence[int] = ()
) -> None:
    """A new row group starts at each of the rows in `breaks`."""
    # These encodings leave a compressor little to gain, and it would double the time to write.
    repeated = [c.name for c in columns if c.sql_type in ("UINTEGER", "VARCHAR", "DOUBLE")]
    flags = [c.name for c in columns if c.sql_type == "BOOLEAN"]
    packed = [c.name for c in columns if c.name not in repeated + flags and "[" not in c.sql_type]
    table = conform(rows, columns)
    with pq.ParquetWriter(
        path,
        table.schema,
        compression="none",
        use_dictionary=[name for name in repeated if _often_repeats(rows[name])],
        column_encoding=dict.fromkeys(packed, "DELTA_BINARY_PACKED")
        | dict.fromkeys(flags, "PLAIN"),
        store_schema=False,  # or readers would get Polars' layout of text
        write_batch_size=ROW_GROUP_ROWS,
        write_statistics=["click_id", "click_time_s", "time_s"],
    ) as writer:
        for start, end in pairwise([0, *breaks, len(table)]):
            writer.write_table(table.slice(start, end - start), ROW_GROUP_ROWS)


def _often_repeats(column: pl.Series) -> bool:
    """A dictionary of values that seldom repeat takes long to make, and saves no room."""
    sample = column.head(_SAMPLE_ROWS)
    return sample.n_unique() <= len(sample) * _MOST_DISTINCT_SHARE
