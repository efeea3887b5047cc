"""Reads text cells for SQL. Each goes by its own spelling, so no other row can change it."""

import json
from collections import Counter
from collections.abc import Collection, Sequence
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
_ID = r"^(?:-?0[0-9]+|\+[0-9]+|[0-9]+[eE][0-9]+)$|[€$£¥₹]"
"""These read as numbers, but say more: 007, a phone number, a hexadecimal id, or a currency."""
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


def as_quantities(column: Column, spec: Spec, *, keeps_ids: bool = False) -> list[pl.Series]:
    """Return the column as whole numbers, fractions, dates and so on, and last as text.

    A cell counts as the first of them in which it is not null.
    """
    text, readings = column.values, []
    if keeps_ids:
        text = only_where(text, ~text.str.contains(_ID))

    def add(reading: pl.Series) -> None:
        nonlocal text
        readings.append(reading)
        text = only_where(text, reading.is_null())

    add(text.cast(pl.Int64, strict=False))
    if text.count():
        add(_numbers(text, column, spec))
    if text.count():
        flags = {"true": True, "false": False}
        add(text.str.to_lowercase().replace_strict(flags, default=None, return_dtype=pl.Boolean))
        add(text.str.to_date("%Y-%m-%d", strict=False, cache=False))
    for time_format in _time_formats(spec):
        if text.count():
            if not column.dialect.time_zone:  # with no zone it is a plain timestamp, as in Parquet
                add((wall_clocks(text, time_format) * 1_000_000).cast(pl.Datetime("us")))
            seconds = to_seconds(text, time_format, column.dialect.time_zone or spec.time_zone)
            add((seconds * 1_000_000).cast(pl.Datetime("us", "UTC")))
    return [*readings, column.values if keeps_ids else text]


def can_be_ranked(values: pl.Series) -> bool:
    """Return whether these are texts, numbers, flags or times, and so no lists or intervals."""
    dtype = values.dtype
    return dtype.is_numeric() or dtype in (pl.String, pl.Boolean, pl.Date, pl.Datetime)


def as_ranks(columns: Sequence[Column], spec: Spec) -> list[pl.Series]:
    """Return each cell's rank in one order of all these columns' cells. A blank has none.

    Comparing ranks makes all of SQL's operators agree. Numbers come first, by value. All else
    follows as text, with times in UTC and flags in lower case. So 7.0 has the rank of 7, and so do
    two spellings of a time. An id such as 007 comes just before the number that it looks like.
    A typed cell goes by its text, so that all formats give the same.
    """
    texts = [column.values.cast(pl.String) for column in columns]
    distinct = [text.drop_nulls().unique() for text in texts]
    keys = pl.concat(
        _sort_keys(text, column, spec).with_columns(place=place)
        for place, (text, column) in enumerate(zip(distinct, columns, strict=True))
    )
    ranks = keys.select("place", rank=pl.struct(pl.exclude("place")).rank("dense"))
    return [
        text.replace_strict(known, ranks.filter(place=place)["rank"], default=None).cast(pl.Int64)
        for place, (text, known) in enumerate(zip(texts, distinct, strict=True))
    ]


def _sort_keys(text: pl.Series, column: Column, spec: Spec) -> pl.DataFrame:
    """Return the fields by which each text is ordered, the most significant first."""
    wholes = text.cast(pl.Int64, strict=False)
    rest = only_where(text, wholes.is_null() & text.str.contains("[0-9]"))
    numbers = wholes.cast(pl.Float64).fill_null(_numbers(rest, column, spec))
    is_id = numbers.is_not_null() & text.str.contains(_ID)
    times = _in_utc(only_where(rest, numbers.is_null()), column, spec)
    flags = only_where(text, text.str.contains("(?i)^(?:true|false)$")).str.to_lowercase()
    words = only_where(times.fill_null(flags).fill_null(text), numbers.is_null() | is_id)
    keys = {
        "number": numbers.fill_null(float("inf")) + 0.0,  # which makes 0 of -0
        "last_digits": (wholes.cast(pl.Int128) - numbers.cast(pl.Int128, strict=False)),
        "is_plain": ~is_id,
        "text": words.fill_null(""),
    }
    return pl.DataFrame(keys).with_columns(pl.col("last_digits").fill_null(0).cast(pl.Int64))


def _in_utc(text: pl.Series, column: Column, spec: Spec) -> pl.Series:
    """Return the cells that are times in one spelling, which sorts as they do, and else null."""
    seconds = pl.repeat(None, len(text), dtype=pl.Int64, eager=True)
    zone = column.dialect.time_zone or spec.time_zone
    if text.count():
        for time_format in _time_formats(spec):
            seconds = seconds.fill_null(to_seconds(text, time_format, zone))
    fraction = text.str.extract(r":[0-9]{2}[.,]([0-9]*[1-9])")
    whole = (seconds * 1_000).cast(pl.Datetime("ms")).dt.to_string("%Y-%m-%d %H:%M:%S")
    return whole + ("." + fraction).fill_null("")


def _numbers(text: pl.Series, column: Column, spec: Spec) -> pl.Series:
    short = only_where(text, ~text.str.contains(r"^[0-9]{19,}$"))  # a longer id would lose digits
    number = RawColumn("", "number", "", source=column.name)
    return typed(short, number, spec, column.dialect, "The log").values


def _time_formats(spec: Spec) -> list[str]:
    formats = [column.time_format for column in (*spec.raw_columns, *spec.action_columns)]
    return list(dict.fromkeys([ISO, *(pattern for pattern in formats if "%" in pattern)]))


def as_lists(text: pl.Series, fields: Collection[str] = ()) -> pl.Series:
    """Return the cells that are JSON arrays, and else null. Each object gets all of `fields`."""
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
    inner = {key: _readable(part, fields, wholes) for key, part in (shape | more).items() if key}
    return inner or "VARCHAR"
