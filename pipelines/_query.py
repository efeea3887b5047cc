"""Runs a query on a prepared dataset and prints its rows."""

from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

import duckdb

from gdfm.data_contracts._errors import GdfmError
from gdfm.pipelines._formats import Row, write_rows
from gdfm.sql._views import VIEWS, connect


def write_query(data: Path, sql: str, output_format: str, out: TextIO) -> None:
    if not sql.strip(" ;\n"):
        raise GdfmError('The query is empty. Try "select * from clicks limit 5".')
    with connect(data) as connection:
        try:
            connection.execute(sql)
            names = [column[0] for column in connection.description or []]
            write_rows(names, _rows(connection), output_format, out)
        except duckdb.Error as error:
            raise GdfmError(
                f"{error}\nThe views are {', '.join(VIEWS)}. DESCRIBE lists a view's columns."
            ) from error


def _rows(connection: duckdb.DuckDBPyConnection) -> Iterator[Row]:
    while rows := connection.fetchmany(10_000):
        yield from rows
