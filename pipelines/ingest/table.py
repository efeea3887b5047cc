"""What every file format is read into: a table of named columns, in chunks of cells."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import polars as pl

from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.names import plain_name

MAX_COLUMNS = 1_000
FAULTS = pl.Schema({"line": pl.Int64(), "reason": pl.String(), "detail": pl.String()})
ROW_ERROR = "error"
"""Beside the cells: why the spec's `where` or `unnest` fails on a row."""
IS_DELETED = "_is_deleted"
"""Beside the cells of a row that is left out: whether it meets the spec's `deleted`."""
PADDING = " \t\u00a0\"'"
"""What may be wrapped around a plain value."""

Wanted = Mapping[str, str]
"""The columns to read, each with its kind. Cells are text, or of a type that suits the kind."""
Salvage = Callable[[pl.Series, str], list[pl.Series]]
"""From the text of broken rows and a column's name to guesses at its cells."""


@dataclass(frozen=True)
class Dialect:
    """How a file spells its values."""

    separator: str = ""
    """Of delimited text."""
    is_plain: bool = False
    """No field holds a separator or a quote of its own, so any spare ones are padding."""
    timestamps: frozenset[str] = frozenset()
    """The plain names of the columns that the file itself types as times."""
    zone_title: str = ""
    """A line above the header that speaks of a time zone."""
    time_zone: str = ""
    """The one that it names, if that is beyond doubt."""
    durations: frozenset[str] = frozenset()
    """The plain names of the columns that the file itself types as durations."""
    typed_zones: tuple[tuple[str, str], ...] = ()
    """The plain name of each column whose type has a time zone, with that zone."""

    def is_duration(self, name: str) -> bool:
        return plain_name(name) in self.durations

    def is_timestamp(self, name: str) -> bool:
        return plain_name(name) in self.timestamps


@dataclass(frozen=True)
class Filled:
    """Where a field has values."""

    values: int
    first_line: int
    last_line: int
    example: str = ""

    def plus(self, other: "Filled") -> "Filled":
        lines = (self.first_line, self.last_line, other.first_line, other.last_line)
        return Filled(self.values + other.values, min(lines), max(lines), self.example)

    def meets(self, other: "Filled") -> bool:
        return self.first_line <= other.last_line and other.first_line <= self.last_line


@dataclass(frozen=True)
class Parsed:
    rows: pl.DataFrame
    """`line` and the columns of the well-formed rows."""
    texts_of: Callable[[pl.Series], list[str]] = lambda lines: []
    """The rows at these lines, as they were read."""
    faults: pl.DataFrame = field(default_factory=FAULTS.to_frame)
    fates: Counter[str] = field(default_factory=Counter)
    """Of the lines that are neither rows nor faults."""
    absent: frozenset[str] = frozenset()
    """The columns that no row has, in a format that leaves out blank ones."""
    left_out: pl.DataFrame = field(default_factory=lambda: pl.DataFrame(schema={"line": pl.Int64}))
    """The `line` and the cells of each row that does not meet the spec's `where`."""
    fields: dict[str, Filled] | None = None
    """All that have any value, in a format that leaves out blank ones."""
    tallies: Counter[str] = field(default_factory=Counter)
    """What it adds to the manifest's summary."""
    conversions: pl.DataFrame | None = None
    """Where any row has a bad value: the `line` and the amount of all that may be conversions."""
    unread_amounts: pl.DataFrame = field(default_factory=FAULTS.to_frame)
    """The faults of the amounts that were left blank, since their row is good without them."""
    unknown_behaviours: Counter[str] = field(default_factory=Counter)
    dialects: dict[str, Dialect] = field(default_factory=dict)
    """Of the cells that are not spelled as the file's are, since they were computed."""


@dataclass(frozen=True)
class Chunk:
    split: Callable[[], Parsed]
    """Gives the wanted columns, named by `cell`. It is the heavy part, for a worker."""
    content: bytes
    """What it adds to the file's fingerprint."""
    lines: int
    file_bytes: int
    memory_bytes: int


@dataclass(frozen=True)
class Table:
    path: str
    names: list[str]
    chunks: Callable[[Wanted], Iterator[Chunk]]
    """It can be called once."""
    dialect: Dialect = field(default_factory=Dialect)
    has_header: bool = True
    is_sparse: bool = False
    """Rows may leave out a blank field, so `names` may lack some."""
    salvage: Salvage = lambda texts, name: []
    lacking: Callable[[str], list[str]] | None = None
    """Where columns are computed: what the file lacks to give one."""
    also_lacking: Sequence[str] = ()
    """For the spec's `where` and `unnest`."""
    conditions: frozenset[str] = frozenset()
    """The parts of the spec's `where` and `deleted` that apply to this file."""
    step: str = ""
    """The behaviour of all its rows, if the spec's `files` gives one, or `adjustments`."""

    def lacks(self, name: str) -> list[str]:
        if self.lacking:
            return self.lacking(name)
        return [] if matches(name, self.names) else [name]

    def has(self, name: str) -> bool:
        return not self.lacks(name)


def cell(position: int) -> str:
    return f"c{position}"


def error_cell(position: int) -> str:
    """Beside a computed cell: why it could not be worked out."""
    return f"e{position}"


def matches(name: str, names: Sequence[str]) -> list[int]:
    """Where `name` is among `names`: as spelled, or else in another case or spacing."""
    exact = [place for place, other in enumerate(names) if other == name]
    plain = plain_name(name)
    return exact or [place for place, other in enumerate(names) if plain_name(other) == plain]


def place_of(name: str, names: Sequence[str], path: str) -> int:
    place, *others = matches(name, names)
    if others:
        raise GdfmError(
            f"{path} has {1 + len(others)} columns called {name!r}. Rename all but one."
        )
    return place


def check_width(columns: int, path: str) -> None:
    if columns > MAX_COLUMNS:
        raise GdfmError(
            f"{path} has {columns:,} columns, and the limit is {MAX_COLUMNS:,}. "
            "Export only those that you need."
        )


def fault(rows: pl.DataFrame, reason: str, detail: str | pl.Expr) -> pl.DataFrame:
    text = pl.lit(detail) if isinstance(detail, str) else detail
    return rows.with_columns(reason=pl.lit(reason), detail=text).select(*FAULTS)


def describe_fault(faults: pl.DataFrame, source: str, rows_per_line: int = 1) -> str:
    """Where the first of these rows is, and what is wrong with it."""
    line, reason, detail = faults.select(*FAULTS).sort("line").row(0)
    return f"line {line // rows_per_line:,} of {source}: {reason} ({printable(detail)})"


def printable(text: str) -> str:
    """A log's control characters must not reach the terminal."""
    return "".join(char if char.isprintable() else "?" for char in text)


def without_lines(rows: pl.DataFrame, lines: pl.Series) -> pl.DataFrame:
    return rows.filter(~pl.col("line").is_in(lines.implode())) if len(lines) else rows


def texts_among(lines: pl.DataFrame, wanted: pl.Series) -> list[str]:
    """A `texts_of`, for a frame of `line` and `text` that is in order."""
    return lines["text"].gather(lines["line"].search_sorted(wanted)).to_list()
