"""PostgreSQL, through ADBC. libpq finds what the URL leaves out, such as PGPASSWORD."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from typing import Any
from urllib.parse import parse_qsl, quote, unquote, urlencode

import pyarrow as pa

from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.passwords import split_passwords
from gdfm.data_contracts.support.quoting import literal
from gdfm.data_contracts.support.times import UNIX_UNITS
from gdfm.pipelines.sources.databases import Database, TableName, batches_of

_SCHEME = re.compile(r"postgres(?:ql)?(?:\+\w+)?://", re.IGNORECASE)
_CONNECT_TIMEOUT_S = 15
_TIMES = ("timestamp", "timestamptz", "date")
_INTEGERS = ("int2", "int4", "int8")
_AS_THEY_ARE = (*_INTEGERS, "float8", "bool", "text")
_BEGIN = """
    begin isolation level repeatable read read only;
    -- A row's key is the hash of its text, which these settings would change.
    set local timezone = 'UTC';
    set local datestyle = 'ISO';
    set local intervalstyle = 'postgres';
    set local extra_float_digits = 3;
    set local standard_conforming_strings = on;
    -- Rows come in the table's own order.
    set local synchronize_seqscans = off;
    set local max_parallel_workers_per_gather = 0;
    -- The transaction waits while a batch is checked.
    set local idle_in_transaction_session_timeout = 0
"""
_TABLES = """
    select nspname::text, relname::text, pg_table_is_visible(pg_class.oid)
    from pg_class join pg_namespace on pg_namespace.oid = relnamespace
    where relkind in ('r', 'p', 'v', 'm', 'f') and not relispartition
        and nspname <> 'information_schema' and nspname !~ '^pg_'
    order by 3 desc, 1, 2
"""
_COLUMNS = """
    select attname::text, case when base.typcategory = 'A' then 'array' else base.typname::text end
    from pg_attribute
    join pg_class on pg_class.oid = attrelid
    join pg_namespace on pg_namespace.oid = relnamespace
    join pg_type as own on own.oid = atttypid
    join pg_type as base on base.oid = coalesce(nullif(own.typbasetype, 0), own.oid)
    where nspname = {schema} and relname = {table} and attnum > 0 and not attisdropped
        and has_column_privilege(attrelid, attnum, 'select')
    order by attnum
"""


def is_postgres_url(given: str) -> bool:
    return bool(_SCHEME.match(given))


def parse_url(url: str) -> tuple["Postgres", str]:
    """Return the database that a URL names, and the NAME after its #."""
    plain, passwords = split_passwords(url)
    address, _, table = plain.partition("#")
    return Postgres(address, passwords), unquote(table)


class Postgres(Database):
    def __init__(self, url: str, passwords: dict[str, str]) -> None:
        """`url` has no password. Those reach libpq escaped, so that no error of its repeats one."""
        address, _, query = _SCHEME.sub("", url, count=1).partition("?")
        given = dict(parse_qsl(query.replace("+", "%2B")))
        authority, _, database = address.partition("/")
        user, _, host = authority.rpartition("@")
        super().__init__(url, _location(host, unquote(database), given))
        timeout = os.environ.get("PGCONNECT_TIMEOUT", _CONNECT_TIMEOUT_S)
        settings = {"connect_timeout": timeout, "fallback_application_name": "gdfm"}
        settings |= {"user": unquote(user)} if user else {}
        settings |= given | passwords | {"client_encoding": "UTF8"}
        self._uri = f"postgresql://{host}/{database}?{urlencode(settings, quote_via=quote)}"

    def tables(self) -> list[TableName]:
        return [TableName(*row) for row in self.rows(_TABLES)]

    def column_types(self, table: TableName) -> dict[str, str]:
        query = _COLUMNS.format(schema=literal(table.schema), table=literal(table.name))
        if not (columns := self.rows(query)):
            raise GdfmError(f"{self.name}: this user may not read {table}. Grant it SELECT.")
        return dict(columns)

    def value_sql(self, column: str, column_type: str) -> str:
        if column_type in _TIMES:  # `infinity` stands for never
            return f"case when isfinite({column}) then {column} end"
        if column_type in _AS_THEY_ARE:
            return f"{column}::{column_type}"
        others = {
            "array": f"to_json({column})::text",
            "interval": f"(extract(epoch from {column}) * 1000000)::int8",
            "money": f"{column}::numeric::text",
        }
        return others.get(column_type, f"{column}::text")

    def key_sql(self, columns: list[str]) -> str:
        return f"('x' || left(md5(row({', '.join(columns)})::text), 16))::bit(64)::int8"

    def seconds_sql(self, column: str, column_type: str, time_format: str) -> str | None:
        if column_type in _TIMES:
            return f"floor(extract(epoch from {self.value_sql(column, column_type)}))::int8"
        if column_type in _INTEGERS and time_format in UNIX_UNITS:
            return f"{column}::int8 / {UNIX_UNITS[time_format]}"
        return None

    def since_sql(self, column: str, column_type: str, time_format: str, day_s: int) -> str:
        """The column stands alone, so that an index on it serves."""
        if column_type in _TIMES:
            return f"{column} >= '{datetime.fromtimestamp(day_s, UTC).date()}'"
        return f"{column} >= {day_s * UNIX_UNITS[time_format]}"

    def blank_sql(self, column: str, column_type: str, time_format: str) -> str:
        return f"{column} is null"

    def among_sql(self, value: str, numbers: Sequence[int]) -> str:
        return f"{value} in (select unnest('{{{','.join(map(str, numbers))}}}'::int8[]))"

    @contextmanager
    def _connect(self) -> Iterator[Any]:
        from adbc_driver_postgresql import dbapi  # type: ignore[import-untyped]

        connection = dbapi.connect(self._uri, autocommit=True)
        try:
            with connection.cursor() as cursor:
                for statement in _BEGIN.split(";"):
                    cursor.executescript(statement)
            yield connection
        finally:
            with suppress(dbapi.Error):
                connection.close()

    def _batches(self, query: str) -> Iterator[pa.Table]:
        with self._connection.cursor() as cursor:
            cursor.execute(query)
            reader = cursor.fetch_record_batch()
            yield from batches_of(reader, reader.schema)

    @contextmanager
    def _naming_faults(self) -> Iterator[None]:
        from adbc_driver_manager import Error

        try:
            yield
        except (Error, pa.ArrowException, OSError) as error:
            cause = " ".join(str(error).partition("Query was")[0].split())
            cause = cause.rpartition("[libpq] ")[2][:400]
            raise GdfmError(
                f"{self.name} cannot be read ({cause}).\nCheck the server and the URL, and run "
                "this again. A password may also come from PGPASSWORD or ~/.pgpass."
            ) from None


def _location(host: str, database: str, settings: dict[str, str]) -> str:
    """Name the database whoever connects to it, and however."""
    host = unquote(settings.get("host") or host) or os.environ.get("PGHOST", "")
    if not re.search(r":[0-9]+$", host):
        host += f":{settings.get('port') or os.environ.get('PGPORT', 5432)}"
    database = settings.get("dbname") or database or os.environ.get("PGDATABASE", "")
    return f"postgresql://{host.lower()}/{database or settings.get('service', '')}"
