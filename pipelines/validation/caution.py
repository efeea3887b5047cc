"""A warning, as reading and validating give it."""

from dataclasses import dataclass, field
from typing import Any

MOST_ROWS = 20
"""Of a table that lists all that a warning is about."""
EXAMPLES = 5


@dataclass(frozen=True)
class Caution:
    """The sign of a mistake in data that meets every contract."""

    name: str
    summary: str
    advice: str
    rows: list[dict[str, Any]] = field(default_factory=list)
