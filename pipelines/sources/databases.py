"""What is read of any database: its list of tables, and a table's rows with a key for each.

A row's key is a hash of its values, which the database works out. So a load can tell which rows are
new or gone without fetching any.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pyarrow as pa

from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.names import listed, suggestion
from gdfm.data_contracts.support.quoting import identifier

KEY, TIME = "row_key", "time_s"
BATCH_ROWS = 100_000
EVERY_ROW = "1 = 1"


@dataclass(frozen=True)
class TableName:
    schema: str
    name: str
    is_visible: bool
    """Whether the database finds it without its schema."""

    @property
    def in_full(self) -> str:
        return f"{self.schema}.{self.name}"

    def __str__(self) -> str:
        return self.name if self.is_visible else self.in_full


class Database(ABC):
    """A database that is only read. The methods that return SQL take a column as SQL too."""

    def __init__(self, name: str, location: str) -> None:
        self.name, self.location = name, location
        self._connection: Any = None

    @contextmanager
    def snapshot(self) -> Iterator[None]:
        """Keep one connection and transaction, so that all queries within see the same rows."""
        if self._connection is not None:
            yield
            return
        with ExitStack() as stack:
            with self._naming_faults():
                self._connection = stack.enter_context(self._connect())
            try:
                yield
            finally:
                self._connection = None

    def batches(self, query: str) -> Iterator[pa.Table]:
        """Yield a query's rows, of which only a batch is in memory. There is at least one batch."""
        with self.snapshot(), self._naming_faults():
            yield from self._batches(query)

    def rows(self, query: str) -> list[tuple[Any, ...]]:
        table = pa.concat_tables(self.batches(query))
        return list(zip(*(column.to_pylist() for column in table.columns), strict=True))

    def table(self, wanted: str) -> "DatabaseTable":
        """Find the table or view of this name, or without one the only table."""
        tables = self.tables()
        spellings: list[Callable[[TableName], bool]] = [
            lambda table: not wanted or wanted in (str(table), table.in_full),
            lambda table: plain in (str(table).casefold(), table.in_full.casefold()),
            lambda table: plain == table.name.casefold(),
        ]
        plain = wanted.replace('"', "").casefold()
        found = next(filter(None, (list(filter(fits, tables)) for fits in spellings)), [])
        if len(found) != 1:
            raise choice_error(self.name, wanted, list(map(str, found or tables)), "table")
        return DatabaseTable(self, found[0])

    @abstractmethod
    def tables(self) -> list[TableName]: ...

    @abstractmethod
    def column_types(self, table: TableName) -> dict[str, str]: ...

    @abstractmethod
    def value_sql(self, column: str, column_type: str) -> str:
        """Return the column in a type that reads as from a file. An interval is microseconds."""

    @abstractmethod
    def key_sql(self, columns: list[str]) -> str:
        """Return a hash of these columns. If a release changes it, the rows are fetched anew."""

    @abstractmethod
    def seconds_sql(self, column: str, column_type: str, time_format: str) -> str | None:
        """Return a time's Unix seconds, with UTC for a missing zone, if the database can tell."""

    @abstractmethod
    def among_sql(self, value: str, numbers: Sequence[int]) -> str: ...

    def since_sql(self, column: str, column_type: str, time_format: str, day_s: int) -> str:
        """Return whether a time is on this day in UTC or later."""
        return f"{self.seconds_sql(column, column_type, time_format)} >= {day_s}"

    def blank_sql(self, column: str, column_type: str, time_format: str) -> str:
        """Return whether a time has no seconds."""
        return f"{self.seconds_sql(column, column_type, time_format)} is null"

    @abstractmethod
    def _connect(self) -> AbstractContextManager[Any]: ...

    @abstractmethod
    def _batches(self, query: str) -> Iterator[pa.Table]: ...

    @abstractmethod
    def _naming_faults(self) -> AbstractContextManager[None]: ...


@dataclass(frozen=True)
class DatabaseTable:
    database: Database
    name: TableName

    @property
    def location(self) -> str:
        return f"{self.database.location}#{self.name.in_full}"

    @cached_property
    def column_types(self) -> dict[str, str]:
        return self.database.column_types(self.name)

    def schema(self) -> pa.Schema:
        names = list(self.column_types)
        empty = pa.concat_tables(self.select(self._values(names), "1 = 0"))
        return self._with_durations(names, empty).rename_columns(names).schema

    def read(self, columns: list[str]) -> Iterator[pa.Table]:
        """Yield all rows. Each batch has these columns, and then their `KEY`."""
        return self.read_where(columns, EVERY_ROW, {})

    def read_where(
        self, columns: list[str], condition: str, more: dict[str, str]
    ) -> Iterator[pa.Table]:
        """Yield the rows that meet a condition, with `more` expressions after their `KEY`."""
        expressions = self._values(columns) | {KEY: self.key_sql(columns)} | more
        return (self._with_durations(columns, rows) for rows in self.select(expressions, condition))

    def select(self, expressions: dict[str, str], condition: str) -> Iterator[pa.Table]:
        selected = ", ".join(f"{sql} as {name}" for name, sql in expressions.items())
        table = f"{identifier(self.name.schema)}.{identifier(self.name.name)}"
        return self.database.batches(f"select {selected} from {table} as t where {condition}")

    def key_sql(self, columns: list[str]) -> str:
        return self.database.key_sql([_sql(column) for column in sorted(columns)])

    def seconds_sql(self, column: str, time_format: str) -> str | None:
        return self.database.seconds_sql(_sql(column), self.column_types[column], time_format)

    def since_sql(self, column: str, time_format: str, day_s: int) -> str:
        return self.database.since_sql(_sql(column), self.column_types[column], time_format, day_s)

    def blank_sql(self, column: str, time_format: str) -> str:
        return self.database.blank_sql(_sql(column), self.column_types[column], time_format)

    def _with_durations(self, columns: list[str], rows: pa.Table) -> pa.Table:
        for place, column in enumerate(columns):
            if self.column_types[column].lower() == "interval":
                rows = rows.set_column(place, f"c{place}", rows[place].cast(pa.duration("us")))
        return rows

    def _values(self, columns: list[str]) -> dict[str, str]:
        return {
            f"c{place}": self.database.value_sql(_sql(column), self.column_types[column])
            for place, column in enumerate(columns)
        }


def choice_error(holder: str, wanted: str, names: list[str], kind: str) -> GdfmError:
    """Return the error for a #NAME that is left out, or that names no single table or sheet."""
    if not names:
        return GdfmError(f"{holder} has no {kind}.")
    problem = f"has no single {kind} {wanted!r}.{suggestion(wanted, names)}"
    return GdfmError(
        f"{holder} {problem if wanted else f'has {len(names):,} {kind}s.'}\n"
        f"Name one, as in '{holder}#{names[0]}'. It has: {listed(names, 30)}."
    )


def batches_of(batches: Iterable[pa.RecordBatch], schema: pa.Schema) -> Iterator[pa.Table]:
    is_empty = True
    for batch in batches:
        is_empty = False
        yield pa.table(batch)
    if is_empty:
        yield schema.empty_table()


def _sql(column: str) -> str:
    return f"t.{identifier(column)}"
