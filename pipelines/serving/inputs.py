"""Finds what a score depends on in a table or in dicts, and reads that as preprocessing did."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import duckdb
import polars as pl
import pyarrow as pa

from gdfm.data_contracts.spec.derived import derived_meanings, history_inputs
from gdfm.data_contracts.spec.model import Feature, RawColumn, Spec
from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.names import plain_name
from gdfm.pipelines.engine.local import Engine
from gdfm.pipelines.features.spellings import AS_JSON, Spelling, spelled
from gdfm.pipelines.ingest.computed.planning import names_behind
from gdfm.pipelines.ingest.computed.reshaping import reshaped
from gdfm.pipelines.ingest.rows import sources_of
from gdfm.pipelines.ingest.spelling import ANY_TYPE
from gdfm.pipelines.ingest.table import Chunk, Parsed, Table, Wanted, cell, check_width, matches
from gdfm.pipelines.sources.tables import as_arrow_table, is_table

_UNFIT = (pa.ArrowException, OverflowError, TypeError, ValueError)


class ClickError(GdfmError):
    """One of the clicks that a program passed cannot be read."""

    def __init__(self, index: int, fault: str) -> None:
        super().__init__(index, fault)

    def __str__(self) -> str:
        return "The click at index {}: {}.".format(*self.args)


def spellings_by_source(spec: Spec, spellings: dict[str, Spelling]) -> dict[str, Spelling]:
    """Return the spellings under the log's own names. A text feature without one has DuckDB's."""
    texts = {feature.source for feature in spec.features if feature.kind == "text"}
    return {
        c.source: spellings.get(c.name, {})
        for c in spec.raw_columns
        if c.name in {*texts, *spellings}
    }


def to_score(
    engine: Engine, table: Table, spec: Spec, spellings: dict[str, Spelling], *, is_log: bool
) -> tuple[Table, Spec]:
    """Return the table as the spec sees it, and a spec that asks only for what a score needs.

    In a log, the spec's `where` and its behaviours say which rows are clicks, as far as the log has
    their columns. Otherwise each row is one.
    """
    spec = spec if is_log else replace(spec, where="", deleted="")
    if spec.unnest and _is_unnested_already(table, spec):
        spec = replace(spec, unnest="")
    table = reshaped(table, spec, may_skip_conditions=True)
    columns = _needed_columns(table, spec)
    if is_log:
        columns += [c for c in spec.raw_columns if c.name == "behaviour" and table.has(c.source)]
    spec = replace(spec, shape="clicks", raw_columns=columns, action_columns=[], click_key=[])
    return _respelled(engine, table, spellings), spec


def source_column(spec: Spec, feature: Feature) -> RawColumn:
    """Return the raw column of a feature, or the one in which its derived input is passed."""
    raw = (column for column in spec.raw_columns if column.name == feature.source)
    return next(raw, _derived_column(feature.source))


def _derived_column(name: str) -> RawColumn:
    """Return the column in which a caller passes a derived input."""
    return RawColumn(name, "integer", "", True, source=name)


def _is_unnested_already(table: Table, spec: Spec) -> bool:
    if reshaped(table, replace(spec, unnest="", where="")).has(spec.unnest):
        return False
    inside = f"{plain_name(spec.unnest)}."
    return not table.is_sparse or any(plain_name(name).startswith(inside) for name in table.names)


def _needed_columns(table: Table, spec: Spec) -> list[RawColumn]:
    """Return the columns that a score needs. All but the time may be blank, which has a bin."""
    if spec.events_of:
        return [column for column in spec.raw_columns if column.name != "behaviour"]
    when = replace(spec.raw_columns[0], name="click_time_s")
    names = {feature.source for feature in spec.features if not feature.is_derived}
    passed, needs_time = list[str](), False
    if clock := [feature.source for feature in spec.features if feature.kind == "clock"]:
        if table.has(when.source) or not any(map(table.has, clock)):
            needs_time = True
        else:
            passed += clock
    for key in spec.history:
        inputs = [wanted.name for wanted in history_inputs([key], spec.actions)]
        if any(map(table.has, inputs)):
            passed += inputs
        else:
            names.add(key)
            needs_time = True
    raw = [replace(column, optional=True) for column in spec.raw_columns if column.name in names]
    columns = [*raw, *map(_derived_column, passed)]
    return [when, *columns] if needs_time else columns


def _respelled(engine: Engine, table: Table, spellings: dict[str, Spelling]) -> Table:
    def respell(split: Callable[[], Parsed], by_cell: dict[str, Spelling]) -> Parsed:
        parsed = split()
        typed = [parsed.rows[name] for name in by_cell if parsed.rows[name].dtype != pl.String]
        with engine.cursor() as cursor:
            texts = [spelled(cursor, values, by_cell[values.name]) for values in typed]
        return replace(parsed, rows=parsed.rows.with_columns(texts))

    def chunks(wanted: Wanted) -> Iterator[Chunk]:
        texts = {name: spellings[name] for name in wanted if spellings.get(name)}
        by_cell = {cell(place): texts[name] for place, name in enumerate(wanted) if name in texts}
        for chunk in table.chunks({**wanted, **dict.fromkeys(texts, ANY_TYPE)}):
            yield replace(chunk, split=partial(respell, chunk.split, by_cell))

    return replace(table, chunks=chunks)


def as_table(
    cursor: duckdb.DuckDBPyConnection, clicks: Any, spec: Spec, spellings: dict[str, Spelling]
) -> pa.Table:
    """Return the dicts or the table that a program passed as an Arrow table."""
    if is_table(clicks):
        return as_arrow_table(clicks)
    if not (isinstance(clicks, list | tuple) and all(isinstance(c, Mapping) for c in clicks)):
        if isinstance(clicks, Mapping | Sequence) or not hasattr(clicks, "dtype"):
            raise GdfmError("Give a table, or a list of dicts as in `score([click])`.")
        return as_arrow_table(pl.DataFrame(clicks))
    records = flat_records(clicks, spec)
    names = names_behind(spec, sources_of(spec.raw_columns))
    for name in derived_meanings(spec):
        if len({name in record for record in records}) > 1:
            index = [name in record for record in records].index(False)
            raise ClickError(index, f"it lacks {name!r}. Pass that for all clicks or for none")
    found = list(dict.fromkeys(key for record in records for key in record)) if records else names
    check_width(len(found), "The table")
    columns = {}
    for key in found:
        values = [record.get(key) for record in records]
        places = matches(key, list(spellings))
        spelling = list(spellings.values())[places[0]] if places else AS_JSON
        columns[key] = _arrow_column(cursor, values, spelling)
        if columns[key].type == pa.null():  # a blank object's fields are blank
            inner = (name for name in names if name.startswith(f"{key}.") and name not in found)
            columns |= dict.fromkeys(inner, columns[key])
    return pa.table(columns)


def flat_records(clicks: Sequence[Mapping[Any, Any]], spec: Spec) -> Sequence[Mapping[str, Any]]:
    """Return the clicks with each field of an object under a name such as `device.type`."""
    kinds = {type(value) for click in clicks for value in click.values()}
    has_objects = any(issubclass(kind, Mapping) for kind in kinds)
    if not has_objects and all(type(key) is str for click in clicks for key in click):
        return clicks
    _check_no_objects(clicks, spec)
    return [dict(_flat(click, "")) for click in clicks]


def _check_no_objects(clicks: Sequence[Mapping[Any, Any]], spec: Spec) -> None:
    """Refuse an object in place of a value. Flattened, it would leave that column blank."""
    sources = {source_column(spec, feature).source for feature in spec.features}
    sources |= {column.source for column in spec.raw_columns if column.name in spec.history}
    of_values = {*map(plain_name, sources)} - {*map(plain_name, (*spec.columns, spec.unnest))}
    for index, click in enumerate(clicks):
        for name, value in _objects(click, ""):
            if value and plain_name(name) in of_values:
                raise ClickError(index, f"{name} is an object, not a value")


def _objects(record: Mapping[Any, Any], prefix: str) -> Iterator[tuple[str, Mapping[Any, Any]]]:
    for key, value in record.items():
        if isinstance(value, Mapping):
            yield f"{prefix}{key}", value
            yield from _objects(value, f"{prefix}{key}.")


def _flat(record: Mapping[Any, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in record.items():
        if isinstance(value, Mapping) and value:
            yield from _flat(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", None if isinstance(value, Mapping) else value


def _arrow_column(
    cursor: duckdb.DuckDBPyConnection, values: list[Any], spelling: Spelling
) -> pa.Array:
    """Return one column. Values of several types become text, each as it would on its own."""
    kinds = {*map(type, values)} - {type(None)}
    is_plain = len(kinds) == 1 and kinds <= {str, int, float}  # which saves a look at each value
    if is_plain and (column := _of_one_type(values)) is not None:
        return column
    rows: dict[object, list[int]] = {}
    for row, value in enumerate(values):
        if value is not None:
            rows.setdefault(_type_of(value), []).append(row)
    if len(rows) < 2 and (column := _of_one_type(values)) is not None:
        return column
    texts: list[str | None] = [None] * len(values)
    for alike in rows.values():
        group = [values[row] for row in alike]
        column = _of_one_type(group)
        spellings = (
            map(_as_json, group)
            if column is None
            else spelled(cursor, pl.Series("value", column), spelling)
        )
        for row, text in zip(alike, spellings, strict=True):
            texts[row] = text
    return pa.array(texts, pa.string())


def _type_of(value: object) -> object:
    """Return a key that parts what Arrow would convert: whole numbers, and times with no zone."""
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
