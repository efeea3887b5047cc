"""Notices a field that some files lack or leave blank, and the one that has taken its place."""

import polars as pl

from gdfm.data_contracts.spec.model import LOGGED_DELAY, RawColumn, Spec
from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.names import listed
from gdfm.data_contracts.support.quoting import identifier, literal
from gdfm.pipelines.ingest.computed.planning import (
    names_behind,
    names_in_conditions,
    row_conditions,
)
from gdfm.pipelines.ingest.row_validation import FileFields
from gdfm.pipelines.ingest.rows import sources_of
from gdfm.pipelines.ingest.table import MAX_COLUMNS, matches
from gdfm.pipelines.ingest.times import fitting_formats
from gdfm.pipelines.validation.caution import MOST_ROWS, Caution

Totals = dict[str, list[int]]
"""For each field: its values, the rows from its first to its last, and the rows since."""

_FEWEST_VALUES = 5
_FEWEST_EXPECTED = 20
_ALIKE_RATIO = 2.0
_NEARLY_ALL = 0.9
_LONG_TAIL = 0.2
"""Of a file. Its last few clicks are too young to have converted."""


def check_fields(
    spec: Spec, stored: dict[str, Totals], files: list[FileFields], *, may_lose_conversions: bool
) -> tuple[dict[str, Totals], list[Caution]]:
    """Refuse a conversion time that was renamed. Return the totals to store, and warnings."""
    rows, stored = [], dict(stored)
    times = [c for c in spec.raw_columns if c.name in ("conversion_time_s", LOGGED_DELAY)]
    for kind in sorted({_kind(seen) for seen in files if seen.rows}):
        alike = [seen for seen in files if _kind(seen) == kind and seen.rows]
        holds_actions = alike[0].file.holds_actions
        sources = sources_of(spec.action_columns if holds_actions else spec.raw_columns)
        read, before = names_behind(spec, sources + names_in_conditions(spec)), stored.get(kind, {})
        totals = _totals(before, alike)
        for name in (name for name in totals if matches(name, read)):
            others = _successors(name, totals, before, alike)
            if any(matches(other, read) for other in others):  # `columns` joins them
                continue
            if is_time := matches(name, names_behind(spec, [column.source for column in times])):
                others = [other for other in others if _holds_times(times[0], other, alike)]
            if others:
                path = next((f for f in alike if others[0] in f.fields), alike[0]).file.path
                is_sorted_by_it = _share(totals[name]) >= _NEARLY_ALL
                if is_time and not (is_sorted_by_it or may_lose_conversions):
                    raise _renamed_error(path, name, others[0])
                rows.append({"field": name, "from": path, "in its place": others[0]})
            elif blank := _first_without(spec, name, totals[name], alike):
                rows.append({"field": name, "from": blank, "in its place": ""})
        stored[kind] = dict(list(totals.items())[:MAX_COLUMNS])
    return stored, [_caution(rows)] if rows else []


def check_conditions(
    spec: Spec, stored: dict[str, list[str]], files: list[FileFields]
) -> dict[str, list[str]]:
    """Each part of `where` and `deleted` must reach every file of one kind. Returns which do."""
    if not (spec.has_kinds_of_file and (spec.where or spec.deleted)):
        return stored
    conditions = {str(part): part for part in row_conditions(spec)}
    applied = {kind: set(parts) for kind, parts in stored.items()}
    for seen in files:
        applied.setdefault(_kind(seen), set()).update(seen.file.conditions)
    for seen in files:
        missed = applied[_kind(seen)] - seen.file.conditions
        if seen.file.is_sparse:  # a field that no row has is a blank
            missed = {part for part in missed if conditions[part].field == "where"}
            missed = {part for part in missed if not conditions[part].holds_for_blanks()}
        if missed and seen.rows:
            field, path = conditions[min(missed)].field, seen.file.path
            raise GdfmError(f"{path} lacks a column of the spec's {field}: {min(missed)}.")
    for part, condition in conditions.items():
        if not any(part in parts for parts in applied.values()):
            word = "and" if condition.field == "where" else "or"
            raise GdfmError(
                f"No file has the columns of this part of the spec's {condition.field}: {part}.\n"
                f"Each part that `{word}` joins must be about one kind of file alone."
            )
    return {kind: sorted(parts) for kind, parts in applied.items()}


def _kind(seen: FileFields) -> str:
    """Name the files that should have the same columns as this one."""
    if seen.file.step:
        return f"step {seen.file.step}"
    return "conversions" if seen.file.holds_actions else "clicks"


def _totals(before: Totals, files: list[FileFields]) -> Totals:
    totals = dict(before)
    for seen in files:
        for name in totals.keys() - seen.fields.keys():
            values, rows, since = totals[name]
            totals[name] = [values, rows, since + seen.rows]
        for name, filled in seen.fields.items():
            values, rows, since = totals.get(name, [0, 0, 0])
            span = min(seen.rows, filled.last_line - filled.first_line + 1)
            if filled.values < _FEWEST_VALUES:  # too few to tell where they begin and end
                span = seen.rows + since
            totals[name] = [values + filled.values, rows + span, 0]
    return totals


def _holds_times(column: RawColumn, name: str, files: list[FileFields]) -> bool:
    """Say by an example whether a field is like the spec's conversion time or delay."""
    examples = [seen.fields[name].example for seen in files if name in seen.fields]
    text = pl.Series(examples[:1], dtype=pl.String)
    if column.kind == "delay":
        return bool(text.cast(pl.Float64, strict=False).count())
    return bool(text.str.contains(r"[0-9]{4}|[0-9]:[0-9]").any() and fitting_formats(text))


def _share(total: list[int]) -> float:
    return total[0] / total[1]


def _successors(name: str, totals: Totals, before: Totals, files: list[FileFields]) -> list[str]:
    """Find the fields that are about as often filled as this one, and never among the same rows."""

    def is_one(other: str) -> bool:
        ratio = _share(totals[other]) / _share(totals[name])
        return (
            min(totals[name][0], totals[other][0]) >= _FEWEST_VALUES
            and 1 / _ALIKE_RATIO <= ratio <= _ALIKE_RATIO
            and not (name in before and before.get(other, [0])[0] >= _FEWEST_VALUES)
            and not any(
                seen.fields[name].meets(seen.fields[other])
                for seen in files
                if name in seen.fields and other in seen.fields
            )
        )

    return [other for other in totals if other != name and is_one(other)]


def _first_without(spec: Spec, name: str, total: list[int], files: list[FileFields]) -> str:
    """Name the file in which the field's values have stopped, if they have."""
    # An event log's files may each hold one behaviour, and a partition has one value.
    files = [seen for seen in files if f"{name}=".lower() not in seen.file.path.lower()]
    if spec.shape == "events" or total[0] < _FEWEST_EXPECTED or not files:
        return ""

    def blank_rows(seen: FileFields) -> int:
        if name not in seen.fields:
            return max(seen.rows, total[2] if seen is files[-1] else 0)
        last_line = max(filled.last_line for filled in seen.fields.values())
        tail = (last_line - seen.fields[name].last_line) // (
            1 if seen.file.is_sparse else spec.rows_per_line
        )
        is_sorted_by_it = _share(total) >= _NEARLY_ALL
        return tail if tail > _LONG_TAIL * seen.rows and not is_sorted_by_it else 0

    blankest = max(files, key=blank_rows)
    return blankest.file.path if blank_rows(blankest) * _share(total) >= _FEWEST_EXPECTED else ""


def _renamed_error(path: str, name: str, other: str) -> GdfmError:
    both = f"coalesce({identifier(name)}, {identifier(other)})"
    return GdfmError(
        f"{path} has the field {other!r} where other rows have {name!r}, so its conversions would "
        "be lost.\nIf they are one field, prepare or rebuild the dataset with this in its spec: "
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
