"""A spec in the making: the fields that the user gave, and those guessed, each with a comment."""

import math
import shlex
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import yaml

from gdfm.data_contracts.spec.loading import parse_spec
from gdfm.data_contracts.spec.model import STEP_OF_FILE, Spec
from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.names import listed
from gdfm.pipelines.ingest.table import matches, printable

_OPENING = "# Drafted by `gdfm init`. The comments say what was guessed, so check those lines.\n"
_WIDTH = 98
_NO_NOTE = "Guessed from the log's names and values."


@dataclass(frozen=True)
class Guess:
    value: Any
    note: str


class Draft:
    def __init__(self, given: Mapping[str, Any], won: dict[str, list[str]] | None = None) -> None:
        self.given = dict(given)
        """What the user stated. An empty value says that the log has no such thing."""
        self.values: dict[str, Any] = {key: value for key, value in given.items() if value != ""}
        self.guesses: dict[str, Guess] = {}
        self.spent: dict[str, str] = {}
        """The columns that must not be features, each with the reason."""
        self.won, self.uses_won = won, False
        """The user's column that says which deals are won, with the values that mean it."""
        self.step_times: dict[str, str] = {}
        """The given times of the `click` and the `conversion`, where those are steps."""
        self._remarks: list[tuple[str, bool]] = []
        self._blocks: dict[str | int, list[str]] = {}
        self._computed: dict[str, tuple[str, str]] = {}
        self._conditions: dict[str, str] = {}

    def set(self, key: str, value: Any, note: str = "") -> Any:
        """Guess a field, unless it is given or guessed already, and return its value, if any."""
        if key in self.given:
            self._write_given(key)
        elif value and key not in self.guesses:
            self.replace(key, value, note)
        return self.values.get(key)

    def replace(self, key: str, value: Any, note: str = "") -> None:
        """Set a field even if it was given, to a value that takes in what was given."""
        self.values[key] = value
        self.guesses[key] = Guess(value, note or _NO_NOTE)
        self._blocks[key] = [*_comment(note), f"{key}: {inline(value)}"]

    def section(self, key: str, entries: dict[str, tuple[Any, str]], note: str = "") -> None:
        """Set a field with one line for each entry, and that entry's note at the line's end."""
        self.replace(key, {name: value for name, (value, _) in entries.items()}, note)
        self._blocks[key] = [*_comment(note), f"{key}:"]
        for name, (value, remark) in entries.items():
            ending = f"  # {printable(remark)}" if remark else ""
            self._blocks[key].append(f"  {inline(name)}: {inline(value)}{ending}")

    def compute(self, name: str, sql: str, note: str) -> None:
        """Add a column after those that were given, unless one of them has its name."""
        given = self.given.get("columns") or {}
        if matches(name, list(given)):
            return
        self._computed[name] = sql, note
        entries = {**given, **{column: sql for column, (sql, _) in self._computed.items()}}
        notes = " ".join(dict.fromkeys(note for _, note in self._computed.values()))
        self.section("columns", {column: (sql, "") for column, sql in entries.items()}, notes)

    def require(self, condition: str, note: str) -> None:
        """Add a condition to `where`, beside any that was given."""
        self._conditions[condition] = note
        given = [f"({self.given['where']})"] if self.given.get("where") else []
        notes = " ".join(dict.fromkeys(self._conditions.values()))
        self.replace("where", " and ".join([*given, *self._conditions]), notes)

    def comment(self, note: str, indent: int = 0) -> None:
        self._blocks[len(self._blocks)] = _comment(note, indent)
        self._remarks.append((printable(note), False))

    def check(self, note: str) -> None:
        """Add a comment on something that changes the results if it is wrong."""
        self._blocks[len(self._blocks)] = _comment(note)
        self._remarks.append((printable(note), True))

    def offer(self, line: str) -> None:
        """Add a field that is commented out, as the end of the comment before it."""
        note, is_check = self._remarks.pop()
        lead = f"{note.removesuffix('.')}," if note.endswith("`.") else note
        self._remarks.append((f"{lead} `{printable(line)}`.", is_check))
        self._blocks[len(self._blocks)] = [f"# {printable(line)}"]

    def gap(self) -> None:
        self._blocks[len(self._blocks)] = [""]

    @property
    def checks(self) -> list[str]:
        """The remarks that the user should check."""
        return [remark for remark, is_check in self._remarks if is_check]

    @property
    def remarks(self) -> list[str]:
        """The comments that belong to no field, with their offered lines. `checks` come first."""
        return self.checks + [remark for remark, is_check in self._remarks if not is_check]

    @property
    def behaviour(self) -> str:
        """The column that says what happened, if there is one so far."""
        return str(
            self.values.get("behaviour") or (STEP_OF_FILE if self.values.get("files") else "")
        )

    @property
    def time_zone(self) -> str:
        return str(self.values.get("time_zone") or "UTC")

    def time_format(self, column: str) -> str | None:
        """Return the format that was given for this column, or for all."""
        given = self.given.get("time_format")
        if not isinstance(given, dict):
            return given or None
        return next((form for name, form in given.items() if matches(name, [column])), None)

    def text(self) -> str:
        for key in self.given:
            self._write_given(key)
        return _OPENING + "".join(f"{line}\n" for lines in self._blocks.values() for line in lines)

    def spec(self, **stand_ins: Any) -> Spec:
        """Return the spec as it is so far, with `stand_ins` in place of those fields."""
        fields = (self.values | stand_ins).items()
        text = "".join(f"{key}: {inline(value)}\n" for key, value in fields)
        return parse_spec((text if stand_ins else self.text()).encode(), "The drafted spec")

    def _write_given(self, key: str) -> None:
        if key in self.values:
            self._blocks.setdefault(key, [f"{key}: {inline(self.values[key])}"])


def question(text: str, field: str, candidates: Sequence[str], example: str = "") -> GdfmError:
    """Return the error that asks what a draft cannot know, and says how to answer."""
    choices = f" It may be {listed([repr(name) for name in candidates], 12)}." if candidates else ""
    answer = f"{field}={example or next(iter(candidates), 'COLUMN')}"
    # SQL's own quotes read better inside double ones, where a shell expands nothing in it.
    is_inert = "'" in answer and not set(answer) & set('"$`!\\')
    answer = f'"{answer}"' if is_inert else shlex.quote(answer)
    lines = [f"{text}{choices}", f"Give `{field.partition('.')[0]}`, as in --set {answer}"]
    return GdfmError("\n".join(map(printable, lines)))


def inline(value: Any) -> str:
    """Return the value as YAML on one line, quoted where it has to be."""
    text = yaml.safe_dump(
        [value], default_flow_style=True, width=math.inf, allow_unicode=True, sort_keys=False
    )
    return text.strip()[1:-1]


def _comment(note: str, indent: int = 0) -> list[str]:
    return [f"{' ' * indent}# {line}" for line in textwrap.wrap(printable(note), _WIDTH - indent)]
