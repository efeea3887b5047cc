"""Turns typed columns into cells.

A column keeps its type where that suits its kind. Any other is turned into text by DuckDB, whose
spelling of numbers, lists and times the stored bins depend on.
"""

from collections.abc import Iterable

import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

ANY_TYPE = "any_type"
"""The kind of a column that SQL reads."""

_SUITING_TYPES = {
    "time": (types.is_timestamp,),
    "unix_time": (types.is_integer, types.is_timestamp),
    "delay": (types.is_integer, types.is_float64, types.is_duration),
    "duration_or_text": (types.is_duration,),  # as text it would lose its unit
    "number": (types.is_integer, types.is_float64),
    "integer": (types.is_integer,),
    "id": (types.is_integer,),
}


def flattened(table: pa.Table) -> pa.Table:
    """Return the table with each field of a struct as a column, such as `user.id`.

    Times that have a zone are given in UTC, since Polars knows no zone such as +05:30. A 256-bit
    decimal, which is BigQuery's BIGNUMERIC, is given as text, since nothing else keeps its digits.
    """
    while any(map(types.is_struct, table.schema.types)):
        table = table.flatten()
    for place, field in enumerate(table.schema):
        if types.is_decimal256(field.type):
            table = table.set_column(place, field.name, _digits(table.column(place)))
    schema = pa.schema(map(_portable, table.schema))
    return table if schema.equals(table.schema) else table.cast(schema)


def _digits(decimals: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return decimals as text, without the zeros that fill their scale. Arrow writes 0 as 0E-38."""
    text = pc.replace_substring_regex(decimals.cast(pa.string()), r"^0E-[0-9]+$", "0")
    return pc.replace_substring_regex(text, r"\.0*$|(\.[0-9]*[1-9])0+$", r"\1")


def _portable(field: pa.Field) -> pa.Field:
    kind = field.type
    if types.is_timestamp(kind) and kind.tz:
        kind = pa.timestamp(kind.unit, "UTC")
    elif types.is_decimal256(kind):
        kind = pa.string()
    elif types.is_struct(kind):
        kind = pa.struct(map(_portable, kind))
    elif types.is_list(kind) or types.is_large_list(kind):
        kind = (pa.list_ if types.is_list(kind) else pa.large_list)(_portable(kind.value_field))
    return field.with_type(kind)


def as_cells(
    cursor: duckdb.DuckDBPyConnection, table: pa.Table, kinds: Iterable[str]
) -> pl.DataFrame:
    kept, lists, others = list[str](), list[str](), list[str]()
    for place, (column, kind) in enumerate(zip(table.schema, kinds, strict=True)):
        if types.is_decimal(column.type) and kind in ("key", "integer"):  # 7.000 is the id 7
            table = table.set_column(place, column.name, _digits(table.column(place)))
        if kind == ANY_TYPE or any(suits(column.type) for suits in _SUITING_TYPES.get(kind, ())):
            kept.append(column.name)
        elif kind == "list" and types.is_duration(column.type):  # a draft's sample needs one unit
            seconds = pl.Series(table[column.name]).dt.total_microseconds() / 1_000_000
            table = table.set_column(place, column.name, seconds.to_arrow())
            others.append(column.name)
        else:
            (lists if kind == "list" and types.is_nested(column.type) else others).append(
                column.name
            )
    cells = [
        *(pl.Series(name, _widely_known(table[name])) for name in kept),
        *as_text(cursor, table.select(lists), as_json=True),
        *as_text(cursor, table.select(others)),
    ]
    return pl.DataFrame(cells).select(table.column_names)


def as_text(
    cursor: duckdb.DuckDBPyConnection, table: pa.Table, *, as_json: bool = False
) -> pl.DataFrame:
    """Return each column as DuckDB spells it. The cursor's time zone must be UTC."""
    texts, others = [], {}
    for name, column in zip(table.column_names, table.columns, strict=True):
        if column.type in (pa.string(), pa.large_string(), pa.string_view()):
            texts.append(pl.Series(name, column))
        elif types.is_integer(column.type) or types.is_duration(column.type):
            texts.append(pl.Series(name, column).to_physical().cast(pl.String))
        else:
            others[name] = _widely_known(column)
    if others:
        spelled = [
            f"{'to_json' * as_json}(#{place})::varchar" for place in range(1, len(others) + 1)
        ]
        found = (
            cursor.from_arrow(pa.Table.from_arrays([*others.values()], [*others]))
            .select(", ".join(spelled))
            .pl()
        )
        texts += [column.alias(name) for name, column in zip(others, found, strict=True)]
    return pl.DataFrame(texts).select(table.column_names)


def _widely_known(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return 256-bit decimals as text and 16-bit floats as doubles, since DuckDB has neither."""
    if types.is_decimal256(column.type):
        return _digits(column)
    return column.cast(pa.float64()) if types.is_float16(column.type) else column
