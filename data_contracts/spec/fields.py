"""A YAML mapping whose faults name their field."""

from collections.abc import Callable, Iterable, Sequence
from difflib import get_close_matches
from typing import Any, TypeVar

import yaml

from gdfm.data_contracts.support.errors import GdfmError

Value = TypeVar("Value")

_NOTHING = ("", "~", "null")


class _TextLoader(yaml.BaseLoader):
    """Every value stays text, so a column called `no` or `007` keeps its name."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen: set[str] = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(
                        None, None, f"{key.value} is given twice", key.start_mark
                    )
                seen.add(key.value)
        return super().construct_mapping(node, deep)


def parse_yaml(content: bytes, source: str) -> "Fields":
    try:
        values = yaml.load(content, _TextLoader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise GdfmError(
            f"{source}{line}: {error.problem}.\nIndent with spaces, and put quotes around a value "
            "that holds a colon or starts with a sign such as % or *."
        ) from None
    except (yaml.YAMLError, RecursionError):
        values = None
    if not isinstance(values, dict):
        raise GdfmError(
            f"{source} is not a spec, which is UTF-8 YAML with lines such as `shape: clicks`.\n"
            "The spec comes first, then the logs. `gdfm init RAW --out SPEC.yaml` drafts one."
        )
    return Fields(values, f"{source}: ")


def suggestion(word: str, known: Iterable[str]) -> str:
    by_case = {name.casefold(): name for name in known}
    close = get_close_matches(word.casefold(), by_case, n=1)
    return f" Did you mean {by_case[close[0]]!r}?" if close else ""


class Fields:
    def __init__(self, values: dict[str, Any], prefix: str) -> None:
        self._values, self._prefix = values, prefix

    def __contains__(self, key: str) -> bool:
        return self._values.get(key, "") not in _NOTHING

    def names(self) -> list[str]:
        return list(self._values)

    def error(self, key: str, problem: str) -> GdfmError:
        return GdfmError(f"{self._prefix}{key}: {problem}")

    def allow(self, known: Sequence[str]) -> None:
        for key in self._values:
            if key not in known:
                hint = suggestion(key, known) or f" Choose from: {', '.join(dict.fromkeys(known))}."
                raise self.error(key, f"there is no such field.{hint}")

    def is_section(self, key: str) -> bool:
        return isinstance(self._values.get(key), dict)

    def section(self, key: str, example: str = "key: value") -> "Fields":
        values = self._values[key] if key in self else {}
        if not isinstance(values, dict):
            raise self.error(key, f"must hold indented lines such as `{example}`.")
        return Fields(values, f"{self._prefix}{key}.")

    def text(self, key: str, default: str | None = None, *, needs: str = "a value") -> str:
        if key not in self:
            if default is None:
                raise self.error(key, f"is missing. Give {needs}.")
            return default
        value = self._values[key]
        if not isinstance(value, str):
            raise self.error(key, f"must be {needs}, not a list or a section.")
        return value

    def texts(self, key: str) -> list[str]:
        """A single value is a list of one."""
        value = self._values[key] if key in self else []
        values = [value] if isinstance(value, str) else value
        if not isinstance(values, list) or not all(isinstance(item, str) for item in values):
            raise self.error(key, "must be a list of plain values, such as [a, b].")
        return values

    def choice(self, key: str, choices: Sequence[str], default: str | None = None) -> Any:
        value = self.text(key, default, needs=f"one of {', '.join(choices)}").strip().lower()
        if value not in choices and value != default:
            raise self.error(
                key, f"{value!r} is not one of {', '.join(choices)}.{suggestion(value, choices)}"
            )
        return value

    def whole_number(self, key: str, default: int, lowest: int, highest: int) -> int:
        text = self.text(key, str(default)).replace("_", "")
        if not (text.isdecimal() and len(text) < 19 and lowest <= int(text) <= highest):
            raise self.error(
                key, f"must be a whole number from {lowest} to {highest:,}, not {text}."
            )
        return int(text)

    def parsed(self, key: str, text: str, parse: Callable[[str], Value]) -> Value:
        try:
            return parse(text)
        except GdfmError as error:
            raise self.error(key, str(error)) from None
