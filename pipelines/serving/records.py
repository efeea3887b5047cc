"""Makes an Arrow table of the clicks that a program passes."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import duckdb
import polars as pl
import pyarrow as pa

from gdfm.data_contracts.spec.derived import derived_meanings
from gdfm.data_contracts.spec.model import Spec
from gdfm.data_contracts.support.errors import GdfmError
from gdfm.pipelines.features.spellings import AS_JSON, Spelling, spelled
from gdfm.pipelines.ingest.computed.planning import names_behind
from gdfm.pipelines.ingest.rows import sources_of
from gdfm.pipelines.ingest.table import matches
from gdfm.pipelines.sources.tables import as_arrow_table, is_table

_UNFIT = (pa.ArrowException, OverflowError, TypeError, ValueError)


def as_table(
    cursor: duckdb.DuckDBPyConnection, clicks: Any, spec: Spec, spellings: dict[str, Spelling]
) -> pa.Table:
    if is_table(clicks):
        return as_arrow_table(clicks)
    if not (isinstance(clicks, list | tuple) and all(isinstance(c, Mapping) for c in clicks)):
        if isinstance(clicks, Mapping | Sequence) or not hasattr(clicks, "dtype"):
            raise GdfmError("Give a table, or a list of dicts as in `score([click])`.")
        return as_arrow_table(pl.DataFrame(clicks))
    records = [dict(_flat(click, "")) for click in clicks]
    names = names_behind(spec, sources_of(spec.raw_columns))
    for name in derived_meanings(spec):
        if len({name in record for record in records}) > 1:
            raise GdfmError(f"Only some of the clicks have {name!r}. Pass it for all or for none.")
    found = list(dict.fromkeys(key for record in records for key in record)) if records else names
    columns = {}
    for key in found:
        values = [record.get(key) for record in records]
        places = matches(key, list(spellings))
        spelling = list(spellings.values())[places[0]] if places else AS_JSON
        columns[key] = _column(cursor, values, spelling)
        if columns[key].type == pa.null():  # a blank object's fields are blank
            inner = (name for name in names if name.startswith(f"{key}.") and name not in found)
            columns |= dict.fromkeys(inner, columns[key])
    return pa.table(columns)


def _flat(record: Mapping[Any, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in record.items():
        if isinstance(value, Mapping) and value:
            yield from _flat(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", None if isinstance(value, Mapping) else value


def _column(cursor: duckdb.DuckDBPyConnection, values: list[Any], spelling: Spelling) -> pa.Array:
    """Values of several types become text, each as it would be on its own."""
    rows: dict[object, list[int]] = {}
    for row, value in enumerate(values):
        if value is not None:
            rows.setdefault(_type_of(value), []).append(row)
    if len(rows) < 2 and (column := _of_one_type(values)) is not None:
        return column
    texts: list[str | None] = [None] * len(values)
    for alike in rows.values():
        its = [values[row] for row in alike]
        column = _of_one_type(its)
        spellings = (
            map(_as_json, its)
            if column is None
            else spelled(cursor, pl.Series("value", column), spelling)
        )
        for row, text in zip(alike, spellings, strict=True):
            texts[row] = text
    return pa.array(texts, pa.string())


def _type_of(value: object) -> object:
    """Arrow would make floats of whole numbers among floats, and move times into one zone."""
    if isinstance(value, list | tuple):
        return frozenset(type(element) for element in value if element is not None)
    return type(value), getattr(value, "tzinfo", None) is None


def _of_one_type(values: list[Any]) -> pa.Array | None:
    try:
        column = pa.array(values, from_pandas=True)
    except _UNFIT:
        return None
    return None if isinstance(column.type, pa.BaseExtensionType) else column


def _as_json(value: object) -> str:
    if isinstance(value, list | tuple | set | frozenset):
        return json.dumps(list(value), default=str, ensure_ascii=False, separators=(",", ":"))
    return str(value)
