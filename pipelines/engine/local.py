"""DuckDB, a scratch folder and workers, all within one memory limit."""

import os
import re
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import duckdb
import polars as pl
import pyarrow as pa

from gdfm.data_contracts.spec.model import Spec
from gdfm.data_contracts.support.errors import GdfmError
from gdfm.sql.loader import open_duckdb, run

if TYPE_CHECKING:
    from gdfm.pipelines.engine.cluster import Cluster

Item = TypeVar("Item")
Result = TypeVar("Result")

_LEAST_MEMORY_BYTES = 100 * 10**6
_BYTES_PER_WORKER = 750 * 10**6
_BYTES_PER_ROW = 400


@dataclass(frozen=True)
class Engine:
    database: duckdb.DuckDBPyConnection
    scratch: Path
    memory_bytes: int
    cluster: "Cluster | None" = None

    def __reduce__(self) -> tuple[Any, ...]:
        """Sent to a cluster's worker, it gets a database of its own there."""
        return _worker_engine, (self.scratch, self.memory_bytes)

    @property
    def workers(self) -> int:
        return _workers(self.memory_bytes)

    @property
    def most_rows_in_memory(self) -> int:
        return self.memory_bytes // _BYTES_PER_ROW

    @contextmanager
    def cursor(self, **frames: pl.DataFrame) -> Iterator[duckdb.DuckDBPyConnection]:
        """A connection for one thread, on which each frame is a table of that name."""
        with self.database.cursor() as cursor:
            for name, frame in frames.items():
                cursor.register(name, as_arrow(frame))
            yield cursor

    def query(
        self, sql: str, spec: Spec, frames: dict[str, pl.DataFrame], /, **values: int
    ) -> pl.DataFrame:
        """Run rendered SQL over `frames`, with `values` for its parameters."""
        with self.cursor(**frames) as cursor:
            rows: pl.DataFrame = run(cursor, sql, spec, **values).pl()
        return rows

    def check_fit(self, rows: int, what: str, rows_in_one: int = 1) -> None:
        if rows > (most := self.most_rows_in_memory * rows_in_one):
            raise GdfmError(
                f"About {rows:,} {what} must be in memory together, and --memory-limit allows "
                f"{most:,}. Raise the limit."
            )

    def map(self, work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """Results in order. Unlike `Executor.map`, it reads few items ahead.

        `work` may run on another machine, and twice, so it must change nothing but its own files.
        """
        if self.cluster:
            return _in_order(self.cluster.starter(work), items, 2 * self.cluster.threads())
        return self._in_threads(work, items)

    def _in_threads(
        self, work: Callable[[Item], Result], items: Iterable[Item]
    ) -> Iterator[Result]:
        with ThreadPoolExecutor(self.workers) as pool:
            yield from _in_order(lambda item: pool.submit(work, item).result, items, self.workers)
        pa.default_memory_pool().release_unused()  # which Polars and DuckDB could not use


def as_arrow(frame: pl.DataFrame) -> pa.Table:
    """Without a copy: text stays in Polars' own layout."""
    return frame.to_arrow(compat_level=pl.CompatLevel.newest())


@contextmanager
def open_engine(
    scratch: Path, memory_limit: str | None = None, cluster: str | None = None
) -> Iterator[Engine]:
    """With the address of a Dask scheduler, the limit is that of each process."""
    memory_bytes = _parse_size(memory_limit or "2GB")
    with ExitStack() as stack:
        joined = None
        if cluster:
            from gdfm.pipelines.engine.cluster import join_cluster

            # A folder of its own, since a killed run's last shards may still be running.
            (scratch := scratch / uuid.uuid4().hex).mkdir()
            joined = stack.enter_context(join_cluster(cluster, scratch))
        engine = replace(_local_engine(scratch, memory_bytes), cluster=joined)
        stack.enter_context(engine.database)
        try:
            yield engine
        except duckdb.OutOfMemoryException as error:
            raise GdfmError(
                f"--memory-limit {memory_limit} is too small for this log. Raise it."
                if memory_limit
                else "These rows do not fit in memory. Pass fewer at a time."
            ) from error


def _workers(memory_bytes: int) -> int:
    return max(1, min(os.cpu_count() or 1, memory_bytes // _BYTES_PER_WORKER))


def _local_engine(scratch: Path, memory_bytes: int) -> Engine:
    # Each worker runs its own queries, so DuckDB's threads get only the cores that are left.
    threads = (os.cpu_count() or 1) - _workers(memory_bytes) + 1
    # The other half is for the rows that Polars holds and for the libraries themselves.
    database = open_duckdb(
        scratch / f"duckdb-{uuid.uuid4().hex}",
        memory_limit=f"{memory_bytes // 2}B",
        threads=threads,
    )
    database.execute("set global TimeZone = 'UTC'").fetchall()  # times are spelled in it
    return Engine(database, scratch, memory_bytes)


@lru_cache(maxsize=1)
def _worker_engine(scratch: Path, memory_bytes: int) -> Engine:
    return _local_engine(scratch, memory_bytes)


def _in_order(
    start: Callable[[Item], Callable[[], Result]], items: Iterable[Item], ahead: int
) -> Iterator[Result]:
    running: deque[Callable[[], Result]] = deque()
    for item in items:
        running.append(start(item))
        if len(running) > ahead:
            yield running.popleft()()
    while running:
        yield running.popleft()()


def _parse_size(text: str) -> int:
    match = re.fullmatch(r"([0-9]+(?:\.[0-9]+)?)\s*([mgt])(i?)b?", text.strip().lower())
    if not match:
        raise GdfmError(f"--memory-limit {text!r} is not a size. Write one like 500MB or 2GB.")
    size = int(float(match[1]) * (1024 if match[3] else 1000) ** (2 + "mgt".index(match[2])))
    if size < _LEAST_MEMORY_BYTES:
        raise GdfmError(f"--memory-limit {text} is too small to work in. Give at least 100MB.")
    return size
