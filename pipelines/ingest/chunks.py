"""What every reader hands over."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

import polars as pl

FAULTS = pl.Schema({"line": pl.Int64(), "reason": pl.String(), "detail": pl.String()})


@dataclass(frozen=True)
class Parsed:
    rows: pl.DataFrame
    """`line` and the columns of the well-formed rows."""
    texts: pl.LazyFrame
    """`line` and `text` of every row."""
    faults: pl.DataFrame = field(default_factory=FAULTS.to_frame)
    fates: Counter[str] = field(default_factory=Counter)
    """Of the lines that are neither rows nor faults."""
    absent: frozenset[str] = frozenset()
    """The columns that no row has, in a format that leaves out blank ones."""


@dataclass(frozen=True)
class Chunk:
    parse: Callable[[], Parsed]
    """The heavy part, for a worker thread."""
    content: bytes
    """What it adds to the file's fingerprint."""
    lines: int
    file_bytes: int
    holds_actions: bool = False
    """It is from one of the joined shape's conversion files."""


def fault(rows: pl.DataFrame, reason: str, detail: str | pl.Expr) -> pl.DataFrame:
    text = pl.lit(detail) if isinstance(detail, str) else detail
    return rows.with_columns(reason=pl.lit(reason), detail=text).select(*FAULTS)


def describe_fault(rejected: pl.DataFrame) -> str:
    """Where the first of these rows is, and what is wrong with it."""
    row = rejected.row(0, named=True)
    return f"line {row['line']:,} of {row['source']}: {row['reason']} ({printable(row['detail'])})"


def printable(text: str) -> str:
    """A log's control characters must not reach the terminal."""
    return "".join(char if char.isprintable() else "?" for char in text)
