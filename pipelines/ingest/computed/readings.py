"""What a text cell is to SQL. Each goes by its own spelling, so no other row can change it."""

import json
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from gdfm.data_contracts.spec.model import RawColumn, Spec
from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.times import ISO
from gdfm.pipelines.engine.local import as_arrow
from gdfm.pipelines.ingest.computed.sandbox import sandbox
from gdfm.pipelines.ingest.table import Dialect
from gdfm.pipelines.ingest.times import to_seconds
from gdfm.pipelines.ingest.vague_times import wall_clocks
from gdfm.pipelines.ingest.values import only_where, typed

_VALID = "case when json_valid(text) then text::json end"
_MAKE = f"""array_to_string(list_sort(list_distinct([
    if(type in ('OBJECT', 'ARRAY'), type, 'PLAIN')
    for type in json_type({_VALID}, '$[*]') if type <> 'NULL'
])), ' ')"""
"""Whether an array holds objects, arrays or plain values."""
_PAST_63_BITS = r"[:,\[]\s*(?:9[2-9][0-9]{17}|[0-9]{20})"


@dataclass(frozen=True)
class Column:
    name: str
    values: pl.Series
    dialect: Dialect = field(default_factory=Dialect)
    errors: pl.Series | None = None
    """Why a row has no value."""

    @property
    def is_text(self) -> bool:
        return self.values.dtype == pl.String

    def gather(self, rows: pl.Series) -> "Column":
        errors = None if self.errors is None else self.errors.gather(rows)
        return Column(self.name, self.values.gather(rows), self.dialect, errors)


def as_quantities(column: Column, spec: Spec) -> list[pl.Series]:
    """The column as whole numbers, fractions, dates and so on. A cell is in one of them."""
    text, readings = column.values, []

    def add(reading: pl.Series) -> None:
        nonlocal text
        readings.append(reading)
        text = only_where(text, reading.is_null())

    add(text.cast(pl.Int64, strict=False))
    if text.count():
        # A longer id would lose digits.
        short = only_where(text, ~text.str.contains(r"^[0-9]{19,}$"))
        number = RawColumn("", "number", "", source=column.name)
        add(typed(short, number, spec, column.dialect, "The log").values)
    if text.count():
        flags = {"true": True, "false": False}
        add(text.str.to_lowercase().replace_strict(flags, default=None, return_dtype=pl.Boolean))
        add(text.str.to_date("%Y-%m-%d", strict=False, cache=False))
    patterns = [c.time_format for c in (*spec.raw_columns, *spec.action_columns)]
    for time_format in dict.fromkeys([ISO, *(form for form in patterns if "%" in form)]):
        if text.count():
            if not column.dialect.time_zone:  # with no zone it is a plain timestamp, as in Parquet
                add((wall_clocks(text, time_format) * 1_000_000).cast(pl.Datetime("us")))
            seconds = to_seconds(text, time_format, column.dialect.time_zone or spec.time_zone)
            add((seconds * 1_000_000).cast(pl.Datetime("us", "UTC")))
    return [*readings, text]


def as_lists(text: pl.Series, fields: Collection[str] = ()) -> pl.Series:
    """The cells that are JSON arrays, and else null. An object has `fields`, at least as nulls."""
    arrays = only_where(text, text.str.starts_with("["))
    if not arrays.count():
        return arrays.clear(len(text))
    with sandbox().cursor() as cursor:
        cursor.register("cells", as_arrow(arrays.to_frame("text")))
        # One array of another make must not decide how all the others are read.
        [(make, found)] = cursor.execute(
            f"select {_MAKE} as make, json_group_structure({_VALID}) from cells group by make "
            "order by make is null or make = '', count(*) desc, make limit 1"
        ).fetchall()
        shape = json.loads(found or "null")
        wholes = "VARCHAR" if arrays.str.contains(_PAST_63_BITS).any() else "BIGINT"
        shape = _readable(shape if isinstance(shape, list) else ["NULL"], fields, wholes)
        query = f"select from_json(if({_MAKE} in ('', $make), {_VALID}, null), $shape) from cells"
        values = {"shape": json.dumps(shape), "make": make or ""}
        lists: pl.Series = cursor.sql(query, params=values).pl().to_series()
    return lists


def _readable(shape: Any, fields: Collection[str], wholes: str) -> Any:
    if isinstance(shape, list):
        return [_readable(inner, fields, wholes) for inner in shape]
    if not isinstance(shape, dict):
        return (
            "VARCHAR" if shape in ("JSON", "NULL", "HUGEINT") else shape.replace("UBIGINT", wholes)
        )
    known = Counter(map(str.lower, shape))
    if twice := [name for name in shape if known[name.lower()] > 1]:
        raise GdfmError(f"A list in the log has the fields {twice[:2]!r}. Spell them alike.")
    more = {name: "NULL" for name in sorted(fields) if name.lower() not in known}
    inner = {name: _readable(its, fields, wholes) for name, its in (shape | more).items() if name}
    return inner or "VARCHAR"
