"""Runs SQL models in turn. Each reads the tables that are named after the models before it."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

import duckdb
import polars as pl

from gdfm.data_contracts.columns import Column
from gdfm.data_contracts.spec.model import Spec
from gdfm.data_contracts.support.quoting import identifier
from gdfm.data_contracts.support.times import END_OF_TIME_S
from gdfm.pipelines.engine.local import Engine, as_arrow
from gdfm.sql.loader import fill_in, parquet, render

_BATCH_ROWS = 500_000


class Models:
    """The temporary tables of one connection, which spill to disk if they must."""

    def __init__(
        self, cursor: duckdb.DuckDBPyConnection, spec: Spec, values: dict[str, int]
    ) -> None:
        self._cursor, self._spec, self._values = cursor, spec, values

    def build(self, model: str, name: str = "") -> None:
        """Keep a model's rows as a table, by default under the name of its file."""
        name = name or PurePosixPath(model).name
        self._cursor.execute(f"create or replace temp table {name} as\n{self._sql(model)}")

    def fetch(self, model: str) -> pl.DataFrame:
        return self.query(self._sql(model))

    def query(self, sql: str) -> pl.DataFrame:
        rows: pl.DataFrame = self._cursor.sql(sql).pl()
        return rows

    def batches(self, model: str) -> Iterator[pl.DataFrame]:
        """Yield a model's rows, which need not fit in memory."""
        return self.query_in_batches(self._sql(model))

    def query_in_batches(self, sql: str) -> Iterator[pl.DataFrame]:
        for batch in self._cursor.sql(sql).to_arrow_reader(_BATCH_ROWS):
            yield pl.DataFrame(batch)

    def scan(self, name: str, paths: Iterable[Path], columns: list[Column]) -> None:
        """Show these Parquet files as a table, even if there are none."""
        nulls = ", ".join(f"null::{c.sql_type} as {identifier(c.name)}" for c in columns)
        paths = list(paths)
        query = f"from {parquet(paths)}" if paths else f"select {nulls} where false"
        self._cursor.execute(f"create or replace temp view {name} as {query}")

    def create(self, name: str, rows: pl.DataFrame) -> None:
        """Keep these rows as a table, to which `insert` can add."""
        self._cursor.register("first_rows", as_arrow(rows))
        self._cursor.execute(f"create temp table {name} as from first_rows")

    def insert(self, name: str, rows: pl.DataFrame) -> None:
        self._cursor.register("more_rows", as_arrow(rows))
        self._cursor.execute(f"insert into {name} by name from more_rows")

    def lowest(self, name: str, time: str) -> int:
        """Return a table's earliest time, or the end of time if it has no row."""
        return int(self.query(f"select coalesce(min({time}), {END_OF_TIME_S}) from {name}").item())

    def _sql(self, model: str) -> str:
        return fill_in(render(model, self._spec), self._spec, **self._values)


@contextmanager
def open_models(
    engine: Engine, spec: Spec, frames: dict[str, pl.DataFrame], /, **values: int
) -> Iterator[Models]:
    """Start from these frames as tables, with `values` for the models' parameters."""
    with engine.cursor(**frames) as cursor:
        yield Models(cursor, spec, values)
