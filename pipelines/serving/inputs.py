"""Finds in a table what a score depends on, and reads that as preprocessing did."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import polars as pl

from gdfm.data_contracts.spec.derived import history_inputs
from gdfm.data_contracts.spec.model import RawColumn, Spec
from gdfm.data_contracts.support.names import plain_name
from gdfm.pipelines.engine.local import Engine
from gdfm.pipelines.features.spellings import Spelling, spelled
from gdfm.pipelines.ingest.computed.reshaping import reshaped
from gdfm.pipelines.ingest.spelling import ANY_TYPE
from gdfm.pipelines.ingest.table import Chunk, Parsed, Table, Wanted, cell


def spellings_by_source(spec: Spec, spellings: dict[str, Spelling]) -> dict[str, Spelling]:
    """By the log's own names. A model from before version 0.2 has none for its text features."""
    texts = {feature.source for feature in spec.features if feature.kind == "text"}
    return {
        c.source: spellings.get(c.name, {})
        for c in spec.raw_columns
        if c.name in {*texts, *spellings}
    }


def to_score(
    engine: Engine, table: Table, spec: Spec, spellings: dict[str, Spelling], *, is_log: bool
) -> tuple[Table, Spec]:
    """The table as the spec sees it, and a spec that asks only for what a score needs.

    In a log, the spec's `where` and its behaviours say which rows are clicks, as far as the log
    has their columns. Otherwise each row is one.
    """
    spec = replace(spec, where=spec.where if is_log else "")
    if spec.unnest and _is_unnested_already(table, spec):
        spec = replace(spec, unnest="")
    table = reshaped(table, spec, may_skip_conditions=True)
    columns = _needed_columns(table, spec)
    if is_log:
        columns += [c for c in spec.raw_columns if c.name == "behaviour" and table.has(c.source)]
    spec = replace(spec, shape="clicks", raw_columns=columns, action_columns=[], click_key=[])
    return _respelled(engine, table, spellings), spec


def derived_column(name: str) -> RawColumn:
    """A derived input that is passed like a raw column."""
    return RawColumn(name, "integer", "", True, source=name)


def _is_unnested_already(table: Table, spec: Spec) -> bool:
    if reshaped(table, replace(spec, unnest="", where="")).has(spec.unnest):
        return False
    inside = f"{plain_name(spec.unnest)}."
    return not table.is_sparse or any(plain_name(name).startswith(inside) for name in table.names)


def _needed_columns(table: Table, spec: Spec) -> list[RawColumn]:
    """A blank has a bin, so any of them but the time may be one."""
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
    return [when] * needs_time + raw + list(map(derived_column, passed))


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
