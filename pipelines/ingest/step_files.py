"""Reads a log whose files each hold one step of a funnel, and only that step's columns."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import PurePath

from gdfm.data_contracts.spec.model import (
    IGNORED,
    ORDER_ID,
    STEP_OF_FILE,
    UPDATED_TIME,
    RawColumn,
    Spec,
)
from gdfm.data_contracts.support.errors import GdfmError
from gdfm.pipelines.ingest.constants import with_constants
from gdfm.pipelines.ingest.rows import behaviours_that_must_have, sources_of
from gdfm.pipelines.ingest.table import Chunk, Parsed, Table, Wanted

_OF_EVERY_ADJUSTMENT = ("event_time_s", "behaviour", ORDER_ID)


def with_step(table: Table, full_name: str, spec: Spec) -> Table:
    """Give a table that has no behaviour column the value under which `files` names it."""
    source = _behaviour_source(spec)
    if not spec.files or not source or table.has(source):
        return table
    steps = [
        step
        for step, patterns in spec.files.items()
        if any(_is_named_by(pattern, full_name) for pattern in patterns)
    ]
    if len(steps) > 1:
        raise GdfmError(
            f"{table.path} fits the patterns of both {steps[0]!r} and {steps[1]!r} under the "
            "spec's `files`. Make them narrower."
        )
    if not steps:
        return table
    return replace(with_constants(table, {source: steps[0]}), step=steps[0])


def with_unneeded_blanks(table: Table, columns: list[RawColumn], spec: Spec) -> Table:
    """Add as blanks the columns that the table lacks and its rows can do without."""
    if not table.step and STEP_OF_FILE in sources_of(columns):
        patterns = ", ".join(pattern for some in spec.files.values() for pattern in some)
        raise GdfmError(
            f"{table.path} fits no pattern under the spec's `files`: {patterns}.\n"
            "Add one for it, or leave the file out."
        )
    if _holds_adjustments(table, columns, spec):
        needed = [column for column in columns if column.name in _OF_EVERY_ADJUSTMENT]
        table = replace(table, step=table.step or "adjustments")
    elif table.step:
        needed = _needed_by_step(table, columns, spec)
    elif spec.has_click_versions_apart:
        needed = [column for column in columns if column.name != UPDATED_TIME]
    else:
        return table
    # A format that leaves out blank fields may show an optional one only further down.
    others = [column for column in columns if not (table.is_sparse and column.optional)]
    blanks = {name for name in sources_of(others) if not table.has(name)} - {*sources_of(needed)}
    filled = with_constants(table, dict.fromkeys(blanks))

    def chunks(wanted: Wanted) -> Iterator[Chunk]:
        for chunk in filled.chunks(wanted):
            yield replace(chunk, split=partial(_with_absent, chunk.split, blanks))

    return replace(filled, names=table.names, chunks=chunks)


def _holds_adjustments(table: Table, columns: list[RawColumn], spec: Spec) -> bool:
    """Say whether it is a conversion file that names no click. Any other row of it is then bad."""
    if not spec.adjusting or columns != spec.action_columns:
        return False
    return table.step in spec.adjusting if table.step else not table.has(columns[0].source)


def _needed_by_step(table: Table, columns: list[RawColumn], spec: Spec) -> list[RawColumn]:
    meaning = spec.behaviours[table.step]
    needed = [column for column in columns if meaning in behaviours_that_must_have(column, spec)]
    either = [column for column in columns if column.name in (*spec.click_key[:1], spec.user_alias)]
    if spec.user_alias and meaning != IGNORED and not any(map(table.has, sources_of(either))):
        return needed + either
    return needed


def _with_absent(split: Callable[[], Parsed], names: set[str]) -> Parsed:
    """A column that every file lacks is misspelled in the spec, which the first load then says."""
    parsed = split()
    return replace(parsed, absent=parsed.absent | names)


def _behaviour_source(spec: Spec) -> str:
    columns = (*spec.raw_columns, *spec.action_columns)
    return next((column.source for column in columns if column.name == "behaviour"), "")


def _is_named_by(pattern: str, full_name: str) -> bool:
    """Match the end of a path, the name after a `#`, or with a final `/` any folder above it."""
    pattern, name = pattern.lower(), full_name.lower()
    paths = [PurePath(name), PurePath(name.replace("#", "/"))]
    if pattern.endswith("/"):
        paths = list(paths[0].parents)
    return any(path.match(pattern) for path in paths)
