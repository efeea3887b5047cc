"""A warning: the sign of a mistake in data that meets every contract."""

from dataclasses import dataclass, field
from typing import Any

MOST_ROWS = 20


@dataclass(frozen=True)
class Caution:
    name: str
    summary: str
    advice: str
    rows: list[dict[str, Any]] = field(default_factory=list)
