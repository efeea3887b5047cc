"""What reading and validating have to tell: warnings, and groups of bad rows."""

from dataclasses import dataclass, field
from typing import Any

MOST_ROWS = 20


@dataclass(frozen=True)
class Caution:
    """The sign of a mistake in data that meets every contract."""

    name: str
    summary: str
    advice: str
    rows: list[dict[str, Any]] = field(default_factory=list)


@dataclass
class Fault:
    """The bad rows of one file that have one cause."""

    source: str
    reason: str
    rows: int = 0
    conversions: int = 0
    """In all the bad rows of that file."""
    examples: list[dict[str, Any]] = field(default_factory=list)
    """The `line`, `detail` and `text` of the first."""
