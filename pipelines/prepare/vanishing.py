"""Notices a field that some files lack or leave blank, and the one that has taken its place."""

from dataclasses import dataclass, field

from gdfm.data_contracts.spec.model import LOGGED_DELAY, Spec
from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.names import listed
from gdfm.data_contracts.support.quoting import identifier, literal
from gdfm.pipelines.ingest.computed.planning import names_behind, names_in_where
from gdfm.pipelines.ingest.computed.syntax import parse_conditions
from gdfm.pipelines.ingest.reading import LogFile
from gdfm.pipelines.ingest.rows import sources_of
from gdfm.pipelines.ingest.table import MAX_COLUMNS, Filled, matches
from gdfm.pipelines.validation.caution import MOST_ROWS, Caution

Totals = dict[str, list[int]]
"""For each field: its values, and the rows from its first to its last."""

_FEWEST_VALUES = 5
_FEWEST_EXPECTED = 20
_ALIKE_RATIO = 2.0
_NEARLY_ALL = 0.9
_KINDS = {False: "clicks", True: "conversions"}


@dataclass
class FileFields:
    file: LogFile
    rows: int = 0
    fields: dict[str, Filled] = field(default_factory=dict)
    """Those that have a value in some row."""

    def add(self, other: "FileFields") -> None:
        self.rows += other.rows
        for name, filled in other.fields.items():
            self.fields[name] = self.fields[name].plus(filled) if name in self.fields else filled


def check_fields(
    spec: Spec, stored: dict[str, Totals], files: list[FileFields], *, may_lose_conversions: bool
) -> tuple[dict[str, Totals], list[Caution]]:
    """Refuses a conversion time that was renamed. Returns the totals to store, and warnings."""
    rows, stored = [], dict(stored)
    times = [c.source for c in spec.raw_columns if c.name in ("conversion_time_s", LOGGED_DELAY)]
    for holds_actions, kind in _KINDS.items():
        if not (alike := [f for f in files if f.file.holds_actions == holds_actions and f.rows]):
            continue
        sources = sources_of(spec.action_columns if holds_actions else spec.raw_columns)
        read, before = names_behind(spec, sources + names_in_where(spec)), stored.get(kind, {})
        totals = _totals(before, alike)
        for name in (name for name in totals if matches(name, read)):
            others = _successors(name, totals, before, alike)
            if any(matches(other, read) for other in others):  # `columns` joins them
                continue
            if others:
                path = next((f for f in alike if others[0] in f.fields), alike[0]).file.path
                is_sorted_by_it = _share(totals[name]) >= _NEARLY_ALL
                is_vital = matches(name, names_behind(spec, times)) and not is_sorted_by_it
                if is_vital and not may_lose_conversions:
                    raise _renamed_error(path, name, others[0])
                rows.append({"field": name, "from": path, "in its place": others[0]})
            elif blank := _first_without(spec, name, totals[name], alike):
                rows.append({"field": name, "from": blank, "in its place": ""})
        stored[kind] = dict(list(totals.items())[:MAX_COLUMNS])
    return stored, [_caution(rows)] if rows else []


def check_conditions(
    spec: Spec, stored: dict[str, list[str]], files: list[FileFields]
) -> dict[str, list[str]]:
    """Each part of a joined log's `where` must reach every file of one kind. Returns which do."""
    if spec.shape != "joined" or not spec.where:
        return stored
    applied = {kind: set(parts) for kind, parts in stored.items()}
    for its in files:
        applied.setdefault(_KINDS[its.file.holds_actions], set()).update(its.file.conditions)
    for its in files:
        missed = applied[_KINDS[its.file.holds_actions]] - its.file.conditions
        if missed and its.rows:
            raise GdfmError(f"{its.file.path} lacks a column of the spec's where: {min(missed)}.")
    for part in map(str, parse_conditions(spec.where)):
        if not any(part in parts for parts in applied.values()):
            raise GdfmError(
                f"No file has the columns of this part of the spec's where: {part}.\n"
                "Each part that `and` joins must be about the clicks or the conversions alone."
            )
    return {kind: sorted(parts) for kind, parts in applied.items()}


def _totals(before: Totals, files: list[FileFields]) -> Totals:
    totals = dict(before)
    for its in files:
        for name, filled in its.fields.items():
            values, rows = totals.get(name, [0, 0])
            span = min(its.rows, filled.last_line - filled.first_line + 1)
            totals[name] = [values + filled.values, rows + span]
    return totals


def _share(total: list[int]) -> float:
    return total[0] / total[1]


def _successors(name: str, totals: Totals, before: Totals, files: list[FileFields]) -> list[str]:
    """The fields that are about as often filled as this one, and never among the same rows."""

    def is_one(other: str) -> bool:
        ratio = _share(totals[other]) / _share(totals[name])
        return (
            min(totals[name][0], totals[other][0]) >= _FEWEST_VALUES
            and 1 / _ALIKE_RATIO <= ratio <= _ALIKE_RATIO
            and not (name in before and other in before)
            and not any(
                its.fields[name].meets(its.fields[other])
                for its in files
                if name in its.fields and other in its.fields
            )
        )

    return [other for other in totals if other != name and is_one(other)]


def _first_without(spec: Spec, name: str, total: list[int], files: list[FileFields]) -> str:
    """An event log's files may each hold one behaviour, with fields of its own."""
    blank = [its for its in files if name not in its.fields and spec.shape != "events"]
    expected = [its.rows * _share(total) for its in blank]
    is_sure = total[0] >= _FEWEST_EXPECTED and max(expected, default=0) >= _FEWEST_EXPECTED
    return blank[expected.index(max(expected))].file.path if is_sure else ""


def _renamed_error(path: str, name: str, other: str) -> GdfmError:
    both = f"coalesce({identifier(name)}, {identifier(other)})"
    return GdfmError(
        f"{path} has the field {other!r} where other rows have {name!r}, so its conversions would "
        f"be lost.\nIf they are one field, prepare the dataset with this in its spec: "
        f"columns: {{{literal(name)}: {literal(both)}}}\nIf not, pass --max-lost-conversions 1."
    )


def _caution(rows: list[dict[str, str]]) -> Caution:
    first = rows[0]
    instead = f", which has {first['in its place']} instead" if first["in its place"] else ""
    return Caution(
        "vanished_fields",
        f"The values of {listed([row['field'] for row in rows])} stop in {first['from']}{instead}.",
        "If the field was renamed, join both names with `coalesce` under the spec's `columns`. "
        "If it is a conversion's, and those clicks are only too young to have any, all is well.",
        list(rows[:MOST_ROWS]),
    )
