"""Opens a file, whatever its format, and finds a spec's columns in it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import PurePath

from gdfm.data_contracts.spec.model import RawColumn, Spec
from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.names import suggestion
from gdfm.pipelines.engine.local import Engine
from gdfm.pipelines.ingest.blocks import read_blocks
from gdfm.pipelines.ingest.computed.planning import names_behind, names_in_conditions
from gdfm.pipelines.ingest.computed.reshaping import reshaped
from gdfm.pipelines.ingest.constants import with_constants
from gdfm.pipelines.ingest.database_tables import open_database_table
from gdfm.pipelines.ingest.delimited import open_delimited
from gdfm.pipelines.ingest.fixed_layout import ends_early, find_fixed_heading
from gdfm.pipelines.ingest.heading import Heading, find_heading
from gdfm.pipelines.ingest.json_lines import open_json_lines
from gdfm.pipelines.ingest.parquet import is_parquet, open_parquet
from gdfm.pipelines.ingest.rows import sources_of, type_rows, wanted_kinds
from gdfm.pipelines.ingest.sheets import open_sheet
from gdfm.pipelines.ingest.step_files import with_step, with_unneeded_blanks
from gdfm.pipelines.ingest.table import Chunk, Dialect, Parsed, Salvage, Table, printable
from gdfm.pipelines.sources.database_files import HEAD_BYTES, SUFFIXES, kind_of_database
from gdfm.pipelines.sources.source import Source
from gdfm.pipelines.sources.workbooks import is_workbook

_MOST_LISTED = 30
_IN_A_BUCKET = (".xlsx", ".xlsm", *SUFFIXES)
_NAME_IN_BRACES = re.compile(rb"\{[^{}:\"\n]+\}[,;|\t]")


@dataclass(frozen=True)
class LogFile:
    """What a worker must know of a file to type its cells."""

    path: str
    dialect: Dialect
    holds_actions: bool
    """It is one of the joined shape's conversion files."""
    conditions: frozenset[str]
    """The parts of the spec's `where` that apply to it."""
    is_sparse: bool
    salvage: Salvage = field(compare=False)
    step: str = ""

    def typed(self, cells: Parsed, spec: Spec) -> Parsed:
        columns = spec.action_columns if self.holds_actions else spec.raw_columns
        return type_rows(cells, spec, columns, self.dialect, self.path)


def read_log(engine: Engine, source: Source, spec: Spec) -> Iterator[tuple[LogFile, Chunk]]:
    table = open_table(engine, source, spec)
    if table is not None:
        table = reshaped(table, spec, may_skip_conditions=spec.has_kinds_of_file)
        yield from read_table(table, spec, holds_actions=_holds_actions(source, table, spec))


def columns_of_log(engine: Engine, source: Source, spec: Spec) -> list[RawColumn]:
    """Return the spec's columns that `read_log` would read of this source."""
    table = open_table(engine, source, spec)
    table = table and reshaped(table, spec, may_skip_conditions=True)
    return (
        spec.action_columns if table and _holds_actions(source, table, spec) else spec.raw_columns
    )


def read_table(
    table: Table, spec: Spec, *, holds_actions: bool = False
) -> Iterator[tuple[LogFile, Chunk]]:
    columns = spec.action_columns if holds_actions else spec.raw_columns
    table = with_unneeded_blanks(table, columns, spec)
    check_columns(table, columns, "conversion" if holds_actions else "click", spec)
    file = LogFile(
        table.path, table.dialect, holds_actions, table.conditions, table.is_sparse, table.salvage
    )
    file = replace(file, step=table.step)
    for chunk in table.chunks(wanted_kinds(columns, spec)):
        yield file, chunk


def open_table(engine: Engine, source: Source, spec: Spec | None = None) -> Table | None:
    """None for an empty file. A spec helps to find the header, or stands in for one."""
    table = _open_file(engine, source, spec)
    table = table and with_constants(table, source.constants)
    return with_step(table, source.full_name, spec) if table and spec else table


def _open_file(engine: Engine, source: Source, spec: Spec | None) -> Table | None:
    if source.rows:
        return open_database_table(engine, source.name, source.rows)
    head = _head(source)
    if head.startswith(b"PK") and is_workbook(source):
        return open_sheet(source, spec, partial(_find_heading, source.name, spec))
    if kind_of_database(head):
        raise GdfmError(f"{source.name} is a database. Pass it by its path on this machine.")
    if source.sheet:
        raise GdfmError(
            f"{source.name}: only a workbook or a database takes a #NAME, and this file is "
            "neither. Leave that out."
        )
    if is_parquet(source):
        return open_parquet(engine, source)
    path, blocks = source.name, read_blocks(source, spec.archive_member if spec else "")
    first = next(blocks, None)
    if spec and spec.has_fixed_layout:
        if first is None:
            raise GdfmError(f"{path} is empty. Download or export the log again.")
        heading = find_fixed_heading(first.text, path, spec)
        is_cut = partial(ends_early, heading, spec)
        return open_delimited(path, first, blocks, heading, is_plain=True, ends_early=is_cut)
    if source.is_pipe:
        raise GdfmError(f"{path} is not a regular file. Save the log to a file first.")
    if first is None or not first.text.strip():
        return None
    start = first.text[:1_000].lstrip()
    if start.startswith(b"[") and start[1:].lstrip().startswith(b"{"):
        raise GdfmError(f"{path} is a JSON array. Save it as JSON Lines, one object on each line.")
    if start.startswith(b"{") and not _NAME_IN_BRACES.match(start):
        return open_json_lines(engine, path, first, blocks)
    return open_delimited(path, first, blocks, _find_heading(path, spec, first.text))


def _head(source: Source) -> bytes:
    """Return the first bytes of a file that may be a workbook or a database."""
    is_worth_a_call = source.path or source.sheet or source.name.lower().endswith(_IN_A_BUCKET)
    if source.is_pipe or not is_worth_a_call:
        return b""
    with source.open() as file:
        return file.read(HEAD_BYTES)


def _find_heading(path: str, spec: Spec | None, text: bytes) -> Heading:
    expected = []
    if spec:
        sources = sources_of([*spec.raw_columns, *spec.action_columns])
        expected = names_behind(spec, sources + names_in_conditions(spec))
    return find_heading(text, path, expected, spec.header if spec else [])


def _holds_actions(source: Source, table: Table, spec: Spec) -> bool:
    """Of the joined shape's two kinds of file, the one whose columns this file has."""
    if spec.shape != "joined":
        return False
    if table.step:
        return True
    if spec.conversion_files:
        name, pattern = source.full_name.lower(), spec.conversion_files.lower()
        names = [name, *name.rsplit("#", 1)] if source.rows or source.sheet else [name]
        return any(PurePath(name).match(pattern) for name in names)
    of_clicks = set(sources_of(spec.raw_columns))
    telling = {column.source for column in spec.action_columns if not column.optional} - of_clicks
    if telling and all(map(table.has, telling)):
        return True
    return not any(map(table.has, of_clicks - set(sources_of(spec.action_columns))))


def check_columns(table: Table, columns: list[RawColumn], kind: str, spec: Spec) -> None:
    needed = [column for column in columns if not (table.is_sparse and column.optional)]
    if table.is_sparse and spec.deleted and (spec.shape != "joined" or spec.conversion_files):
        needed = []  # it may hold only tombstones, and any other row is then a bad one
    lacking = [name for source in sources_of(needed) for name in table.lacks(source)]
    missing = list(dict.fromkeys([*table.also_lacking, *lacking]))
    if not missing:
        return
    if not table.has_header:
        raise GdfmError(
            f"{table.path} has no header row with the spec's columns, such as {missing[0]!r}.\n"
            "Add one, or list the file's columns in order in the spec's `header`."
        )
    found = printable(", ".join(name[:40] for name in table.names[:_MOST_LISTED]))
    as_what = f", read as a {kind} file," if spec.shape == "joined" else ""
    raise GdfmError(
        f"{table.path}{as_what} has no column {', '.join(map(repr, missing[:_MOST_LISTED]))}."
        f"{suggestion(missing[0], table.names)}\nIts columns are: {found}."
        "\nIf it was renamed, the spec's `columns` can take either name, with coalesce."
        + ("\nThe spec's `conversion_files` can name the conversion files." if as_what else "")
    )
