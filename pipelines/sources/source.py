"""One file, sheet or database table of a log, wherever it lies."""

import io
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import Protocol
from urllib.parse import unquote

import polars as pl
import pyarrow as pa

from gdfm.pipelines.sources.databases import Database, DatabaseTable

_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


class Rows(Protocol):
    """All or some of the rows of a database's table, as `DatabaseTable` gives them."""

    @property
    def database(self) -> Database: ...

    @property
    def location(self) -> str: ...

    def schema(self) -> pa.Schema: ...

    def read(self, columns: list[str]) -> Iterator[pa.Table]: ...


@dataclass(frozen=True)
class Source:
    name: str
    size: int
    stamp: str
    """It changes whenever the content does."""
    open: Callable[[], io.BufferedReader]
    path: Path | None = None
    """Of a file on this machine."""
    constants: Mapping[str, str | None] = field(default_factory=dict)
    """Columns that the file may lack, since all its rows have one value: its partition's."""
    live_rows: pl.Series | None = None
    """False for each row that its table has deleted. It may end before the file does."""
    table: str = ""
    """The absolute name of its Delta table, if it is in one."""
    sheet: str = ""
    """The NAME of `FILE#NAME`, where that is no database."""
    rows: Rows | None = None
    """Of a database's table, which has no file to `open`."""

    @property
    def _after_path(self) -> str:
        return f"#{self.sheet}" if self.sheet else ""

    @property
    def is_pipe(self) -> bool:
        """Whether it can be read only once."""
        return self.path is not None and not self.path.is_file()

    @property
    def full_name(self) -> str:
        return f"{self.path.absolute()}{self._after_path}" if self.path else self.name

    @property
    def location(self) -> str:
        """It is the same however the file's folder is named."""
        if self.path:
            return f"{self.path.parent.resolve() / self.path.name}{self._after_path}"
        return self.rows.location if self.rows else self.name


def local_source(path: Path) -> Source:
    status = path.stat()
    stamp = f"{status.st_size}-{status.st_mtime_ns}-{status.st_ctime_ns}"
    partitions = partitions_in(str(path.absolute()))
    return Source(str(path), status.st_size, stamp, lambda: path.open("rb"), path, partitions)


def database_source(table: DatabaseTable) -> Source:
    """Nothing tells whether a table has changed, so its stamp is always new."""
    name, stamp = f"{table.database.name}#{table.name}", f"read-{time.time_ns()}"
    return Source(name, 0, stamp, lambda: io.BufferedReader(io.BytesIO()), rows=table)


@contextmanager
def snapshots(sources: Iterable[Source]) -> Iterator[None]:
    """Within this, the tables of each database are read as of one moment."""
    with ExitStack() as stack:
        for rows in filter(None, (source.rows for source in sources)):
            stack.enter_context(rows.database.snapshot())
        yield


def partitions_in(name: str) -> dict[str, str | None]:
    """The values that folders such as `country=DE` give to a file."""
    pairs = (folder.partition("=") for folder in PurePath(name).parent.parts)
    return {
        unquote(key): None if value == _NULL_PARTITION else unquote(value)
        for key, equals, value in pairs
        if key and equals
    }
