"""`gdfm query`: lists the named queries, or runs one or any SQL, and prints the rows."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, TextIO

import duckdb

from gdfm.data_contracts.columns import kept_column, view_columns
from gdfm.data_contracts.spec.model import Spec
from gdfm.data_contracts.store import is_totals, open_version
from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.names import suggestion
from gdfm.data_contracts.support.quoting import literal
from gdfm.pipelines.reports.formats import Row, write_rows
from gdfm.pipelines.totals.inspecting import VIEWS, add_views
from gdfm.sql.connection import QUERIES, describe_query, open_dataset
from gdfm.sql.loader import open_duckdb

if TYPE_CHECKING:
    import polars as pl


def list_queries(data: str | None, output_format: str, out: TextIO) -> None:
    if data and is_totals(Path(data).expanduser()):
        write_rows(["view", "gives"], iter(VIEWS.items()), output_format, out)
        return
    if data:  # which may be a query that lacks its dataset
        open_version(Path(data).expanduser())
    rows = ((name, describe_query(name)) for name in sorted(QUERIES))
    write_rows(["query", "gives"], rows, output_format, out)


def write_query(data: Path, sql: str, by: str | None, output_format: str, out: TextIO) -> None:
    with _opened(data, sql, by) as (connection, statement):
        connection.execute(statement)
        names = [column[0] for column in connection.description or []]
        write_rows(names, _rows(connection), output_format, out)


def query_table(data: Path, sql: str) -> "pl.DataFrame":
    with _opened(data, sql, None) as (connection, statement):
        if (rows := connection.sql(statement)) is None:
            raise GdfmError('The query gives no table. Try "select * from clicks limit 5".')
        table: pl.DataFrame = rows.pl()
    return table


@contextmanager
def _opened(
    data: Path, sql: str, by: str | None
) -> Iterator[tuple[duckdb.DuckDBPyConnection, str]]:
    """Yield a connection with the dataset's views, and the SQL that the query stands for."""
    if not sql.strip(" ;\n"):
        raise GdfmError('The query is empty. Try "select * from clicks limit 5".')
    name = _as_name(sql)
    if is_totals(data.expanduser()):
        if by is not None or name in QUERIES:
            raise GdfmError(f"Named queries need a log of clicks. Totals have {', '.join(VIEWS)}.")
        with TemporaryDirectory() as scratch, open_duckdb(Path(scratch)) as connection:
            add_views(connection, data.expanduser())
            with _naming_views(VIEWS):
                yield connection, f"from {name}" if name in VIEWS else sql
        return
    connection, version = open_dataset(data, only_for=name if name in QUERIES else "")
    with connection, _naming_views(view_columns(version.manifest.spec)):
        yield connection, _as_sql(sql, by, version.manifest.spec)


@contextmanager
def _naming_views(views: Iterable[str]) -> Iterator[None]:
    try:
        yield
    except duckdb.Error as error:
        raise GdfmError(
            f"{error}\nThe views are {', '.join(views)}. DESCRIBE lists a "
            "view's columns, and `gdfm query` the named queries."
        ) from error


def _as_name(text: str) -> str:
    return text.strip().lower().replace("-", "_").removesuffix("()")


def _as_sql(text: str, by: str | None, spec: Spec) -> str:
    name, views = _as_name(text), view_columns(spec)
    if QUERIES.get(name):
        return f"from {name}({literal(kept_column(spec, by).name)})"
    if by is not None:
        raise GdfmError("--by goes with delay_by_segment.")
    if name in QUERIES:
        return f"from {name}()"
    if name in views:
        return f"from {name}"
    if re.fullmatch(r"\w+", name) and name not in ("describe", "show"):
        raise GdfmError(
            f"There is no named query {text!r}.{suggestion(name, [*QUERIES, *views])} "
            "`gdfm query` lists them."
        )
    return text


def _rows(connection: duckdb.DuckDBPyConnection) -> Iterator[Row]:
    while rows := connection.fetchmany(10_000):
        yield from rows
