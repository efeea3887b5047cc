"""Finds where in one file each of a spec's columns comes from."""

from collections.abc import Iterator
from dataclasses import dataclass

from gdfm.data_contracts.spec.model import Spec
from gdfm.data_contracts.support.names import plain_name
from gdfm.pipelines.ingest.computed.syntax import (
    Expression,
    parse_conditions,
    parse_expression,
    parse_marks,
)
from gdfm.pipelines.ingest.table import Table, matches


@dataclass(frozen=True)
class InFile:
    name: str


@dataclass(frozen=True)
class InElement:
    """The unnested list's element, or one of its fields."""

    name: str


@dataclass(frozen=True, eq=False)
class Computed:
    name: str
    expression: Expression
    arguments: list[tuple["Origin | None", tuple[str, ...]]]
    """For each reference, its column and the fields that it takes from that."""
    lacking: list[str]
    """The columns that it needs and the file does not have."""


Origin = InFile | InElement | Computed


def check_sql(spec: Spec) -> None:
    row_conditions(spec)
    for name, sql in spec.columns.items():
        parse_expression(f"columns.{name}", sql)


def names_behind(spec: Spec, sources: list[str]) -> list[str]:
    """Return these columns, and those from which they are computed."""
    names = list(sources)
    for name, sql in reversed(spec.columns.items()):
        if matches(name, names):
            references = parse_expression(f"columns.{name}", sql).references
            names = list(dict.fromkeys([*names, *(".".join(r.path) for r in references)]))
    return names


def row_conditions(spec: Spec) -> list[Expression]:
    """List the parts of the spec's `where` and of its `deleted`."""
    return [*parse_conditions(spec.where), *parse_marks(spec.deleted)]


def names_in_conditions(spec: Spec) -> list[str]:
    return [".".join(r.path) for part in row_conditions(spec) for r in part.references]


class Origins:
    def __init__(self, table: Table, spec: Spec) -> None:
        self._table, self._spec, self._names = table, spec, list(spec.columns)
        self._computed: dict[tuple[int, bool], Computed] = {}
        self.unnested: Origin | None = None
        if spec.unnest:
            whole = self.find(spec.unnest)
            self.unnested = whole if table.is_sparse or not self.lacking(whole) else None

    def find(self, name: str, before: int | None = None) -> Origin:
        """Return where the column of this name comes from.

        A computed column sees only those `before` it, so it may replace a column that it reads. A
        file that lacks what a column is computed from may bring that column itself.
        """
        places = matches(name, self._names[:before])
        is_list = plain_name(name) == plain_name(self._spec.unnest)
        if self.unnested and is_list:
            return InElement(name)
        if places:
            key = (places[0], self.unnested is not None)
            if key not in self._computed:
                own = self._names[places[0]]
                expression = parse_expression(f"columns.{own}", self._spec.columns[own])
                self._computed[key] = self.compute(own, expression, places[0])
            computed = self._computed[key]
            return InFile(name) if computed.lacking and self._table.has(name) else computed
        if self.unnested and plain_name(name).startswith(f"{plain_name(self._spec.unnest)}."):
            return InElement(name)
        return InFile(name)

    def compute(self, name: str, expression: Expression, before: int | None = None) -> Computed:
        arguments: list[tuple[Origin | None, tuple[str, ...]]] = []
        needed, optional = list[list[str]](), list[list[str]]()
        for reference in expression.references:
            origin, fields = self._follow(reference.path, before)
            lacking = self.lacking(origin)
            (optional if reference.may_be_missing else needed).append(lacking)
            arguments.append((None if lacking and not self._table.is_sparse else origin, fields))
        if not needed and all(optional):  # nothing at all is there
            needed = optional
        lacking = list(dict.fromkeys(name for names in needed for name in names))
        return Computed(name, expression, arguments, lacking)

    def lacking(self, origin: Origin) -> list[str]:
        if isinstance(origin, Computed):
            return origin.lacking
        return (
            [] if isinstance(origin, InElement) or self._table.has(origin.name) else [origin.name]
        )

    def _follow(self, path: tuple[str, ...], before: int | None) -> tuple[Origin, tuple[str, ...]]:
        """Return the longest start of the path that is a column, and the rest."""
        for end in range(len(path), 0, -1):
            if not self.lacking(origin := self.find(".".join(path[:end]), before)):
                return origin, path[end:]
        return self.find(".".join(path), before), ()


def leaves(origins: list[Origin]) -> Iterator[InFile | InElement]:
    """Yield each column of the file or of an element from which these come, once."""
    seen, waiting = set(), list(reversed(origins))
    while waiting:
        if (origin := waiting.pop()) in seen:
            continue
        seen.add(origin)
        if isinstance(origin, Computed):
            waiting += [inner for inner, _ in origin.arguments if inner]
        else:
            yield origin
