"""Keeps what a dataset knows of the rows of database tables.

`row_keys/` has the key of each row that was read and not yet replaced, in the order of the lines.
`replaced_rows/` has the lines whose reports no longer stand. A line counts over all the input.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath

import polars as pl

from gdfm.data_contracts.columns import Column
from gdfm.data_contracts.manifest import Manifest
from gdfm.data_contracts.store import NewVersion
from gdfm.data_contracts.support.times import DAY_S, END_OF_TIME_S
from gdfm.pipelines.engine.tables import read_table, with_declared_columns, write_table

_LINE = Column("line", "BIGINT", "The row's line in all the input")
KEY_COLUMNS = [Column("row_key", "BIGINT", "The database's hash of the values that are read")]
ROW_KEY_COLUMNS = [
    _LINE,
    *KEY_COLUMNS,
    Column("first_input", "BIGINT", "The first reading of its table"),
    Column("time_s", "BIGINT", "Its own time, if the database can tell, as though in UTC", True),
    Column("is_dropped", "BOOLEAN", "Whether it has dropped off its table's old end"),
]
REPLACED_ROW_COLUMNS = [
    _LINE,
    Column("time_s", "BIGINT", "The time of its report"),
    Column("replaced_in", "BIGINT", "The load that found it updated or deleted"),
]
_FILE_ROWS = 500_000
_SMALL_FILE_ROWS = 50_000


def _no_lines() -> pl.Series:
    return pl.Series("line", dtype=pl.Int64)


@dataclass
class TableChanges:
    """How a table differs from what the dataset has read of it."""

    input: int
    earlier: list[int]
    """The inputs that are earlier readings of it."""
    last_line: int
    new_keys: list[Path] = field(default_factory=list)
    compared: list[Path] = field(default_factory=list)
    """Files with the `line` of each standing row in the look-back, and whether it `is_missing`."""
    days: set[int | None] = field(default_factory=set)
    """Those of the compared rows, give or take one."""
    missing: pl.Series = field(default_factory=_no_lines)
    returned: pl.Series = field(default_factory=_no_lines)
    """The lines that had dropped off its old end and are back, as when a table is filled anew."""
    may_have_dropped: bool = True
    """False if its old end lies well before the look-back, so that retention explains nothing."""

    @property
    def is_empty(self) -> bool:
        return not (self.new_keys or len(self.missing) or len(self.returned))

    @property
    def spans_s(self) -> list[list[int]]:
        """The times in which the compared rows' reports lie."""
        if None in self.days:
            return [[0, END_OF_TIME_S]]
        return [[(day - 1) * DAY_S, (day + 2) * DAY_S] for day in self.days if day is not None]

    def add_new(self, keys: pl.DataFrame, path: Path) -> None:
        keys = keys.with_columns(
            line=pl.int_range(1, pl.len() + 1) + self.last_line,
            first_input=min([self.input, *self.earlier]),
            is_dropped=False,
        )
        write_table(path, keys, ROW_KEY_COLUMNS)
        self.new_keys.append(path)
        self.last_line += len(keys)

    def add_compared(self, rows: pl.DataFrame, path: Path) -> None:
        rows = rows.filter("is_judged")
        self.missing.append(rows.filter("is_missing")["line"])
        self.returned.append(rows.filter(~pl.col("is_missing"), "is_dropped")["line"])
        self.days.update((rows["time_s"] // DAY_S).unique())
        rows.select("line", "is_missing").write_parquet(path)
        self.compared.append(path)


def compared_among(paths: list[Path], lines: pl.Series) -> pl.DataFrame:
    """Read the `compared` rows in the range of these lines."""
    if not (paths and len(lines)):
        return pl.DataFrame(schema={"line": pl.Int64, "is_missing": pl.Boolean})
    rows = pl.scan_parquet(paths, glob=False, hive_partitioning=False)
    return rows.filter(pl.col("line").is_between(lines.min(), lines.max())).collect()


def replaced_rows(version: NewVersion | None, manifest: Manifest) -> pl.DataFrame:
    """Describe each replaced row to the SQL models."""
    files = [read_table(version.path(name)) for name in manifest.replaced_row_files if version]
    rows = pl.concat([with_declared_columns(pl.DataFrame(), REPLACED_ROW_COLUMNS), *files])
    known_from_s = pl.Series([load.known_from_s for load in manifest.loads], dtype=pl.Int64)
    return rows.with_columns(replaced_s=known_from_s.gather(rows["replaced_in"]))


def store_replaced_rows(version: NewVersion, manifest: Manifest, rows: pl.DataFrame) -> Manifest:
    """Add the `line` and `time_s` of the rows that the manifest's last load replaces."""
    if rows.is_empty():
        return manifest
    rows = rows.with_columns(replaced_in=len(manifest.loads) - 1).sort("line")
    files = _appended(
        version, "replaced_rows", manifest.replaced_row_files, [rows], REPLACED_ROW_COLUMNS
    )
    return replace(manifest, replaced_row_files=files)


def store_row_keys(
    version: NewVersion, manifest: Manifest, tables: list[TableChanges], dropped: pl.Series
) -> Manifest:
    """Add the new rows' keys, and delete those of the missing rows that have not just `dropped`."""
    missing = pl.concat([_no_lines(), *(table.missing for table in tables)])
    changed = pl.concat([missing, *(table.returned for table in tables)])
    files, line = list(manifest.row_key_files), pl.col("line")
    first_lines = pl.Series([_first_line(name) for name in files], dtype=pl.Int64)
    for number in (first_lines.search_sorted(changed, "right") - 1).unique():
        keys = read_table(version.checked_path(files[number]))
        is_dropped = line.is_in(dropped.implode())
        keys = keys.filter(is_dropped | ~line.is_in(missing.implode())).with_columns(
            is_dropped=is_dropped | (pl.col("is_dropped") & ~line.is_in(changed.implode()))
        )
        files[number] = version.rewritten_file(files[number])
        write_table(version.path_to_write(files[number]), keys, ROW_KEY_COLUMNS)
    if paths := [path for table in tables for path in table.new_keys]:
        files = _appended(version, "row_keys", files, map(read_table, paths), ROW_KEY_COLUMNS)
    return replace(manifest, row_key_files=files)


def _appended(
    version: NewVersion,
    table: str,
    files: list[str],
    frames: Iterable[pl.DataFrame],
    columns: list[Column],
) -> list[str]:
    """Return the files with these rows added. They join the last file if that is small."""
    files, waiting = list(files), []
    if files and len(last := read_table(version.checked_path(files[-1]))) < _SMALL_FILE_ROWS:
        files.pop()
        waiting.append(last)
    for rows in _in_files(waiting, (with_declared_columns(frame, columns) for frame in frames)):
        files.append(version.lines_file(table, rows["line"][0]))
        write_table(version.path_to_write(files[-1]), rows, columns)
    return files


def _in_files(waiting: list[pl.DataFrame], more: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    for frame in more:
        waiting.append(frame)
        if sum(map(len, waiting)) >= _FILE_ROWS:
            yield pl.concat(waiting)
            waiting = []
    if sum(map(len, waiting)):
        yield pl.concat(waiting)


def _first_line(name: str) -> int:
    return int(PurePosixPath(name).name.partition("-")[0])
