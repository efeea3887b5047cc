"""What a text cell is to SQL. Each goes by its own spelling, so no other row can change it."""

import json
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from gdfm.data_contracts.spec.model import RawColumn, Spec
from gdfm.data_contracts.support.times import ISO
from gdfm.pipelines.engine.local import as_arrow
from gdfm.pipelines.ingest.computed.sandbox import sandbox
from gdfm.pipelines.ingest.table import Dialect
from gdfm.pipelines.ingest.times import to_seconds
from gdfm.pipelines.ingest.values import only_where, typed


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
            seconds = to_seconds(text, time_format, column.dialect.time_zone or spec.time_zone)
            add((seconds * 1_000_000).cast(pl.Datetime("us", "UTC")))
    return [*readings, text]


def as_lists(text: pl.Series, fields: Collection[str] = ()) -> pl.Series:
    """The cells that are JSON arrays, and else null. An object has `fields`, at least as nulls."""
    arrays = only_where(text, text.str.starts_with("["))
    if not arrays.count():
        return arrays.clear(len(text))
    valid = "case when json_valid(text) then text::json end"
    with sandbox().cursor() as cursor:
        cursor.register("cells", as_arrow(arrays.to_frame("text")))
        query = f"select json_group_structure({valid}) from cells where json_valid(text)"
        [(found,)] = cursor.execute(query).fetchall()
        shape = json.loads(found or "null")
        shape = _readable(shape if isinstance(shape, list) else ["NULL"], fields)
        query = f"select from_json({valid}, $shape) from cells"
        lists: pl.Series = cursor.sql(query, params={"shape": json.dumps(shape)}).pl().to_series()
    return lists


def _readable(shape: Any, fields: Collection[str]) -> Any:
    if isinstance(shape, list):
        return [_readable(inner, fields) for inner in shape]
    if isinstance(shape, dict):
        known = set(map(str.lower, shape))
        more = {name: "NULL" for name in sorted(fields) if name and name.lower() not in known}
        return {name: _readable(inner, fields) for name, inner in (shape | more).items()}
    return "VARCHAR" if shape in ("JSON", "NULL", "HUGEINT") else shape.replace("UBIG", "BIG")
