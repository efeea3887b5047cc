"""DuckDB and SQLite files, opened read-only."""

import hashlib
import json
import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import duckdb
import pyarrow as pa

from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.quoting import identifier, literal
from gdfm.data_contracts.support.times import ISO, UNIX_UNITS
from gdfm.pipelines.sources.databases import BATCH_ROWS, KEY, TIME, Database, TableName, batches_of
from gdfm.sql.loader import open_duckdb

SUFFIXES = (".db", ".db3", ".ddb", ".duckdb", ".sqlite", ".sqlite3")
HEAD_BYTES = 16
_WAIT_FOR_WRITER_S = 30


def kind_of_database(head: bytes) -> "type[DuckDB | SQLite] | None":
    """Tell a database by its file's first bytes."""
    if head.startswith(b"SQLite format 3\0"):
        return SQLite
    return DuckDB if head[8:12] == b"DUCK" and b"\0" in head[12:HEAD_BYTES] else None


def read_head(path: Path) -> bytes:
    """Return a file's first bytes, through a descriptor that this process has open if there is one.

    Closing a second one would release the locks of a notebook's own connection to a database, and
    another process could then discard what that connection commits.
    """
    status = path.stat()
    for descriptor in (int(entry.name) for entry in Path("/dev/fd").iterdir()):
        with suppress(OSError):  # it has been closed since, or is open only for writing
            if os.path.samestat(status, os.fstat(descriptor)):
                return os.pread(descriptor, HEAD_BYTES, 0)
    with path.open("rb") as file:
        return file.read(HEAD_BYTES)


class _DatabaseFile(Database):
    def __init__(self, path: Path) -> None:
        super().__init__(str(path), str(path.parent.resolve() / path.name))


class DuckDB(_DatabaseFile):
    def tables(self) -> list[TableName]:
        query = """
            select table_schema, table_name, table_schema = 'main' from information_schema.tables
            where table_catalog = current_database() order by 3 desc, 1, 2
        """
        return [TableName(*row) for row in self.rows(query)]

    def column_types(self, table: TableName) -> dict[str, str]:
        query = f"describe from {identifier(table.schema)}.{identifier(table.name)}"
        return {name: kind for name, kind, *_ in self.rows(query)}

    def value_sql(self, column: str, column_type: str) -> str:
        if column_type.endswith("]"):
            return column
        if _is_time(column_type):  # `infinity` stands for never
            return f"case when isfinite({column}) then {column} end"
        if column_type == "INTERVAL":
            return f"(epoch({column}) * 1000000)::bigint"
        is_text = column_type.startswith(("ENUM", "TIME", "BIT", "BIGNUM", "UHUGEINT", "UNION"))
        return f"{column}::varchar" if is_text else column

    def key_sql(self, columns: list[str]) -> str:
        return f"('0x' || left(md5(row({', '.join(columns)})::varchar), 15))::bigint"

    def seconds_sql(self, column: str, column_type: str, time_format: str) -> str | None:
        if _is_time(column_type) or (column_type == "VARCHAR" and time_format == ISO):
            return f"try_cast(floor(epoch(try_cast({column} as timestamp))) as bigint)"
        if time_format in UNIX_UNITS:
            return f"try_cast({column}::varchar as bigint) // {UNIX_UNITS[time_format]}"
        return None

    def among_sql(self, value: str, numbers: Sequence[int]) -> str:
        return f"{value} in (select unnest('{json.dumps(numbers)}'::bigint[]))"

    @contextmanager
    def _connect(self) -> Iterator[Any]:
        with (
            TemporaryDirectory() as scratch,
            open_duckdb(Path(scratch), memory_limit="1GB") as connection,
        ):
            connection.execute("set TimeZone = 'UTC'; set enable_progress_bar = false")
            # Under its usual name, by which its views may call it.
            catalog = Path(self.location).name.strip(".").partition(".")[0]
            catalog += "_db" if catalog.lower() in ("main", "memory", "system", "temp") else ""
            file, catalog = literal(self.location), identifier(catalog)
            connection.execute(f"attach {file} as {catalog} (read_only, type duckdb)")
            connection.execute(f"use {catalog}")
            # A view is SQL that came with the file.
            connection.execute("set enable_external_access = false")
            connection.execute("set lock_configuration = true")
            yield connection

    def _batches(self, query: str) -> Iterator[pa.Table]:
        reader = self._connection.sql(query).to_arrow_reader(BATCH_ROWS)
        return batches_of(reader, reader.schema)

    @contextmanager
    def _naming_faults(self) -> Iterator[None]:
        try:
            yield
        except (duckdb.Error, pa.ArrowException, OSError) as error:
            cause, remedy = str(error).splitlines()[0], "Repair it, or copy it again."
            if "set lock" in cause or "file handle conflict" in cause:
                remedy = "Close the connection that writes to it, or read a copy."
            elif isinstance(error, duckdb.PermissionException):
                remedy = "A view may read no other file. Pass those files, or make it a table."
            raise GdfmError(f"{self.name} cannot be read ({cause}).\n{remedy}") from error


class SQLite(_DatabaseFile):
    """A column may hold values of any types, so all are read as text, as from CSV."""

    def tables(self) -> list[TableName]:
        query = """
            select name from sqlite_master
            where type in ('table', 'view') and name not glob 'sqlite_*' order by name
        """
        return [TableName("main", name, True) for (name,) in self.rows(query)]

    def column_types(self, table: TableName) -> dict[str, str]:
        query = f"select name from pragma_table_xinfo({literal(table.name)}) where hidden <> 1"
        return {name: "" for (name,) in self.rows(query)}

    def value_sql(self, column: str, column_type: str) -> str:
        # SQLite's own text has only 15 of a real number's digits.
        return (
            f"case typeof({column}) when 'real' then gdfm_text({column}) "
            f"when 'blob' then lower(hex({column})) else cast({column} as text) end"
        )

    def key_sql(self, columns: list[str]) -> str:
        # A function takes about a hundred arguments at most.
        if len(columns) > 100:
            columns = [self.key_sql(columns[at : at + 100]) for at in range(0, len(columns), 100)]
        values = (f"iif(typeof({c}) = 'text', cast({c} as blob), {c})" for c in columns)
        return f"gdfm_key({', '.join(values)})"

    def seconds_sql(self, column: str, column_type: str, time_format: str) -> str | None:
        if time_format == ISO:
            is_dated = f"{column} glob '[0-9][0-9][0-9][0-9]-*'"
            return f"case when {is_dated} then cast(strftime('%s', {column}) as integer) end"
        if time_format in UNIX_UNITS:
            return f"nullif(cast({column} as integer), 0) / {UNIX_UNITS[time_format]}"
        return None

    def among_sql(self, value: str, numbers: Sequence[int]) -> str:
        return f"{value} in (select value from json_each('{json.dumps(numbers)}'))"

    @contextmanager
    def _connect(self) -> Iterator[Any]:
        uri = f"{Path(self.location).as_uri()}?mode=ro"
        with closing(
            sqlite3.connect(uri, _WAIT_FOR_WRITER_S, uri=True, check_same_thread=False)
        ) as connection:
            connection.text_factory = lambda text: text.decode(errors="replace")
            connection.create_function("gdfm_text", 1, repr, deterministic=True)
            connection.create_function("gdfm_key", -1, _key, deterministic=True)
            connection.execute("begin")
            yield connection

    def _batches(self, query: str) -> Iterator[pa.Table]:
        cursor = self._connection.execute(query)
        schema = pa.schema(
            (name, pa.int64() if name in (KEY, TIME) else pa.string())
            for name, *_ in cursor.description
        )

        def fetch() -> Iterator[pa.RecordBatch]:
            while rows := cursor.fetchmany(BATCH_ROWS):
                yield pa.record_batch(list(zip(*rows, strict=True)), schema=schema)

        return batches_of(fetch(), schema)

    @contextmanager
    def _naming_faults(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise GdfmError(
                f"{self.name} cannot be read ({error}).\nIf it is being written, try again. If it "
                "was copied, bring its -wal file too, into a folder that may be written to."
            ) from error


def _is_time(column_type: str) -> bool:
    return column_type.startswith(("TIMESTAMP", "DATE")) and not column_type.endswith("]")


def _key(*values: object) -> int:
    return int.from_bytes(
        hashlib.blake2b(repr(values).encode(), digest_size=8).digest(), signed=True
    )
