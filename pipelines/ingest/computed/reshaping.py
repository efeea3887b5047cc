"""A table as its spec sees it: unnested, with the computed columns, and with rows left out."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import polars as pl

from gdfm.data_contracts.spec.model import MAX_ELEMENTS, Spec
from gdfm.data_contracts.support.errors import GdfmError
from gdfm.pipelines.engine.local import as_arrow
from gdfm.pipelines.ingest.computed.evaluating import Argument, evaluate
from gdfm.pipelines.ingest.computed.planning import (
    Computed,
    InElement,
    InFile,
    Origin,
    Origins,
    leaves,
    row_conditions,
)
from gdfm.pipelines.ingest.computed.readings import Column, as_lists
from gdfm.pipelines.ingest.computed.sandbox import sandbox
from gdfm.pipelines.ingest.spelling import ANY_TYPE, as_cells, flattened
from gdfm.pipelines.ingest.table import (
    IS_DELETED,
    ROW_ERROR,
    Chunk,
    Dialect,
    Parsed,
    Table,
    Wanted,
    cell,
    error_cell,
    matches,
)
from gdfm.pipelines.ingest.values import cleaned, only_where


@dataclass(frozen=True)
class _Plan:
    spec: Spec
    path: str
    dialect: Dialect
    read: Wanted
    """Of the file itself."""
    wanted: list[tuple[Origin, str]]
    """With their kinds."""
    unnested: Origin | None
    conditions: list[Computed]
    """The parts of `where` and `deleted` whose columns the file must have."""
    marks: list[Computed]
    """The parts of `deleted` to work out. A sparse file may show their fields only further down."""


def reshaped(table: Table, spec: Spec, *, may_skip_conditions: bool = False) -> Table:
    """With `may_skip_conditions`, a condition applies only if the file has its columns."""
    if not (spec.columns or spec.where or spec.deleted or spec.unnest):
        return table
    origins = Origins(table, spec)
    conditions = [origins.compute(part.field, part) for part in row_conditions(spec)]
    marks = [c for c in conditions if c.name == "deleted" and (table.is_sparse or not c.lacking)]
    needs = [name for condition in conditions for name in condition.lacking]
    if spec.unnest and not origins.unnested:
        needs += origins.lacking(origins.find(spec.unnest))
    if may_skip_conditions:
        conditions, needs = [condition for condition in conditions if not condition.lacking], []

    def chunks(wanted: Wanted) -> Iterator[Chunk]:
        found = [(origins.find(name), kind) for name, kind in wanted.items()]
        computed = [origin for origin, _ in found if isinstance(origin, Computed)]
        for_sql = leaves([*computed, *conditions, *marks, *filter(None, [origins.unnested])])
        read = {origin.name: kind for origin, kind in found if isinstance(origin, InFile)}
        read |= {origin.name: ANY_TYPE for origin in for_sql if isinstance(origin, InFile)}
        read = read or {table.names[0]: "text"}
        plan = _Plan(
            spec, table.path, table.dialect, read, found, origins.unnested, conditions, marks
        )
        for chunk in table.chunks(read):
            yield replace(chunk, split=partial(_reshape, plan, chunk.split))

    return replace(
        table,
        chunks=chunks,
        lacking=lambda name: origins.lacking(origins.find(name)),
        also_lacking=[] if table.is_sparse else needs,
        conditions=frozenset(str(condition.expression) for condition in conditions),
    )


class _Rows:
    """One chunk's columns, each worked out when it is first needed."""

    def __init__(self, plan: _Plan, parsed: Parsed) -> None:
        self._plan, self._parsed = plan, parsed
        self.line, self.absent = parsed.rows["line"], set(parsed.absent)
        self._parents: pl.Series | None = None
        self._elements = pl.DataFrame()
        self._known: dict[Origin, Column] = {}

    def cells(self, name: str) -> pl.Series:
        cells = self._parsed.rows[cell(list(self._plan.read).index(name))]
        return cells if self._parents is None else cells.gather(self._parents)

    def column(self, origin: Origin) -> Column:
        if origin not in self._known:
            self._known[origin] = self._work_out(origin)
        return self._known[origin]

    def unnest(self, origin: Origin) -> pl.Series:
        """A row with an empty list stays, with blanks. Returns why a row has no list."""
        column, name = self.column(origin), self._plan.spec.unnest
        lists = as_lists(column.values) if column.is_text else column.values
        if isinstance(lists.dtype, pl.Map | pl.Array):
            lists = lists.map.entries() if isinstance(lists.dtype, pl.Map) else lists.arr.to_list()
        if not lists.count():
            lists = pl.Series([None] * len(lists), dtype=pl.List(pl.String))
        if not isinstance(lists.dtype, pl.List):
            raise GdfmError(
                f"{self._plan.path}: {name!r} holds no lists, so it cannot be unnested."
            )
        lengths = lists.list.len().fill_null(0).clip(1)
        if (lengths > MAX_ELEMENTS).any():
            line = self.line.filter(lengths > MAX_ELEMENTS)[0]
            raise GdfmError(
                f"{self._plan.path}, line {line:,}: {name!r} is longer than the limit of "
                f"{MAX_ELEMENTS:,} elements."
            )
        rows = pl.DataFrame({"line": self.line * MAX_ELEMENTS, "element": lists}).with_row_index()
        is_no_list = lists.is_null() & column.values.is_not_null()
        no_list = only_where(
            pl.repeat(f"{name} is not a list of like elements", len(rows), eager=True), is_no_list
        )
        errors = no_list if column.errors is None else column.errors.fill_null(no_list)
        rows = rows.with_columns(place=pl.int_ranges(lengths))
        self._elements = rows.select(pl.col("element").explode(empty_as_null=True, keep_nulls=True))
        self._elements = pl.DataFrame(flattened(as_arrow(self._elements)))
        rows = rows.drop("element").explode("place", empty_as_null=True)
        self._parents, self.line = rows["index"], rows["line"] + rows["place"]
        self._known.clear()
        return errors.gather(self._parents)

    def _work_out(self, origin: Origin) -> Column:
        if isinstance(origin, Computed):
            arguments = [
                Argument(self.column(inner) if inner else None, fields)
                for inner, fields in origin.arguments
            ]
            spec, rows = self._plan.spec, len(self.line)
            return evaluate(origin.name, origin.expression, arguments, rows, spec)
        if isinstance(origin, InFile):
            values, dialect = self.cells(origin.name), self._plan.dialect
        else:
            values, dialect = self._element(origin.name), Dialect()
        if values.dtype in (pl.String, pl.Categorical, pl.Enum, pl.Null):
            values = cleaned(values.cast(pl.String), "text")
        return Column(origin.name, values, dialect)

    def _element(self, name: str) -> pl.Series:
        inner = name.split(".")[self._plan.spec.unnest.count(".") + 1 :]
        if places := matches(".".join(["element", *inner]), self._elements.columns):
            return self._elements.to_series(places[0])
        self.absent.add(name)
        return pl.repeat(None, len(self.line), dtype=pl.String, eager=True)


def _reshape(plan: _Plan, split: Callable[[], Parsed]) -> Parsed:
    parsed, per_line = split(), plan.spec.rows_per_line
    rows = _Rows(plan, parsed)
    if plan.unnested:
        errors = rows.unnest(plan.unnested)
    else:
        errors = pl.repeat(None, len(rows.line), dtype=pl.String, eager=True)
        rows.line *= per_line

    cells, dialects = {"line": rows.line}, {}
    for place, (origin, kind) in enumerate(plan.wanted):
        if isinstance(origin, InFile) and plan.read[origin.name] == kind:
            cells[cell(place)] = rows.cells(origin.name)
            continue
        column = rows.column(origin)
        with sandbox().cursor() as cursor:
            values = as_arrow(column.values.to_frame("cells"))
            cells[cell(place)] = as_cells(cursor, values, [kind]).to_series()
        if not isinstance(origin, InFile):
            dialects[cell(place)] = column.dialect
        if column.errors is not None:
            cells[error_cell(place)] = column.errors

    # A row that fails is typed like the others, to learn whether a conversion is lost with it.
    is_kept = errors.is_null()
    is_deleted = pl.repeat(False, len(is_kept), eager=True)
    conditions = [rows.column(c) for c in plan.conditions if c.name == "where"]
    for mark in map(rows.column, plan.marks):
        is_deleted |= _holds(mark)
        conditions.append(replace(mark, values=~_holds(mark)))
    if conditions:
        is_kept, more_errors = _judge(conditions)
        errors = errors.fill_null(more_errors)
    is_kept |= errors.is_not_null()
    if errors.count():
        cells[ROW_ERROR] = errors
    return replace(
        parsed,
        rows=pl.DataFrame(cells).filter(is_kept),
        texts_of=lambda lines: parsed.texts_of(lines // per_line),
        faults=parsed.faults.with_columns(pl.col("line") * per_line),
        absent=_absent(plan, rows.absent),
        left_out=pl.DataFrame(cells | {IS_DELETED: is_deleted}).filter(~is_kept),
        tallies=Counter(unnested_rows=len(rows.line) - len(parsed.rows)),
        dialects=dialects,
    )


def _holds(condition: Column) -> pl.Series:
    return (condition.values.cast(pl.String) == "true").fill_null(False)


def _judge(conditions: list[Column]) -> tuple[pl.Series, pl.Series]:
    """Whether each row meets them all, and the error of one that no other condition leaves out."""
    rows = len(conditions[0].values)
    is_met, may_be_met = pl.repeat(True, rows, eager=True), pl.repeat(True, rows, eager=True)
    errors = pl.repeat(None, rows, dtype=pl.String, eager=True)
    for condition in conditions:
        holds = _holds(condition)
        if condition.errors is not None:
            errors, has_failed = errors.fill_null(condition.errors), condition.errors.is_not_null()
            is_met, holds = is_met & ~has_failed, holds | has_failed
        is_met, may_be_met = is_met & holds, may_be_met & holds
    return is_met, only_where(errors, may_be_met)


def _absent(plan: _Plan, names: set[str]) -> frozenset[str]:
    """Those that the spec cannot do without. One choice of a `coalesce` may well be absent."""
    needed: set[str] = set()
    seen, waiting = set(), [*(origin for origin, _ in plan.wanted), *plan.conditions, plan.unnested]
    while waiting:
        if (origin := waiting.pop()) is None or origin in seen:
            continue
        seen.add(origin)
        if isinstance(origin, InFile | InElement):
            needed.add(origin.name)
            continue
        is_bare = all(leaf.name in names for leaf in leaves([origin]))
        pairs = zip(origin.arguments, origin.expression.references, strict=True)
        waiting += [inner for (inner, _), ref in pairs if is_bare or not ref.may_be_missing]
    return frozenset(names & needed)
