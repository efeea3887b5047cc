"""A user's file as named columns of text."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from gdfm.data_contracts.spec.model import plain_name
from gdfm.data_contracts.support.errors import GdfmError
from gdfm.pipelines.ingest.chunks import Chunk

MAX_COLUMNS = 1_000


@dataclass(frozen=True)
class Table:
    path: Path
    names: list[str]
    chunks: Callable[[list[str]], Iterator[Chunk]]
    """Reads the named columns, once, as text columns called by their place in the list."""
    separator: str = ""
    """Of delimited text."""
    has_header: bool = True
    is_sparse: bool = False
    """Rows may leave out a blank field, so `names` may lack some."""
    timestamps: frozenset[str] = frozenset()
    """The columns that the file itself types as times. They come as ISO 8601."""

    def has(self, name: str) -> bool:
        return bool(matches(name, self.names))

    def is_timestamp(self, name: str) -> bool:
        return any(self.names[place] in self.timestamps for place in matches(name, self.names))


def cell(position: int) -> str:
    return f"c{position}"


def matches(name: str, names: Sequence[str]) -> list[int]:
    """Where `name` is among `names`: as spelled, or else in another case or spacing."""
    exact = [place for place, other in enumerate(names) if other == name]
    plain = plain_name(name)
    return exact or [place for place, other in enumerate(names) if plain_name(other) == plain]


def place_of(name: str, names: Sequence[str], path: Path) -> int:
    place, *others = matches(name, names)
    if others:
        raise GdfmError(
            f"{path} has {1 + len(others)} columns called {name!r}. Rename all but one."
        )
    return place


def check_width(columns: int, path: Path) -> None:
    if columns > MAX_COLUMNS:
        raise GdfmError(
            f"{path} has {columns:,} columns, and the limit is {MAX_COLUMNS:,}. "
            "Export only those that you need."
        )
