"""A spec in the making: its fields in order, each with a comment."""

import math
import textwrap
from typing import Any

import yaml

from gdfm.data_contracts.spec.loading import parse_spec
from gdfm.data_contracts.spec.model import Spec
from gdfm.pipelines.ingest.table import printable

_OPENING = "# Drafted by `gdfm init`. The comments say what was guessed, so check those lines.\n"
_WIDTH = 98


class Draft:
    def __init__(self) -> None:
        self.values: dict[str, Any] = {}
        self._lines: list[str] = []

    def set(self, key: str, value: Any, note: str = "") -> None:
        self.values[key] = value
        self.comment(note)
        self._lines.append(f"{key}: {inline(value)}")

    def section(self, key: str, entries: dict[str, tuple[Any, str]], note: str = "") -> None:
        """Add a field with one line for each entry, and that entry's note at the line's end."""
        self.values[key] = {name: value for name, (value, _) in entries.items()}
        self.comment(note)
        self._lines.append(f"{key}:")
        for name, (value, remark) in entries.items():
            ending = f"  # {printable(remark)}" if remark else ""
            self._lines.append(f"  {inline(name)}: {inline(value)}{ending}")

    def comment(self, note: str, indent: int = 0) -> None:
        lines = textwrap.wrap(printable(note), _WIDTH - indent)
        self._lines += [f"{' ' * indent}# {line}" for line in lines]

    def offer(self, line: str) -> None:
        """Add a field that is commented out."""
        self._lines.append(f"# {printable(line)}")

    def gap(self) -> None:
        self._lines.append("")

    def text(self) -> str:
        return _OPENING + "\n".join(self._lines) + "\n"

    def spec(self, **stand_ins: Any) -> Spec:
        """Return the spec as it is so far, with `stand_ins` for the fields still to come."""
        rest = "".join(f"{key}: {inline(value)}\n" for key, value in stand_ins.items())
        return parse_spec((self.text() + rest).encode(), "The drafted spec")


def inline(value: Any) -> str:
    """Return the value as YAML on one line, quoted where it has to be."""
    text = yaml.safe_dump(
        [value], default_flow_style=True, width=math.inf, allow_unicode=True, sort_keys=False
    )
    return text.strip()[1:-1]
