"""The types of a spec's values. Each arrives as text, and says what is wrong with it in words."""

from collections.abc import Callable, Sequence
from typing import Annotated, Any, Literal
from zoneinfo import ZoneInfo, available_timezones

from pydantic import AfterValidator, BeforeValidator, WithJsonSchema

from gdfm.data_contracts.spec.derived import CLOCK_BINS
from gdfm.data_contracts.spec.naming import BETWEEN_FORMATS
from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.names import suggestion
from gdfm.data_contracts.support.times import (
    ISO,
    SPREADSHEET,
    UNIX_UNITS,
    parse_duration,
    write_duration,
)

NOTHING = ("", "~", "null")
"""How YAML spells a value that is left out."""

# An editor's YAML reads `7` and `no` as a number and a boolean.
Text = Annotated[str, WithJsonSchema({"type": ["string", "number", "boolean"]})]


class FieldError(ValueError):
    """A fault that shows only beside the spec's other fields."""

    def __init__(self, field: str, problem: str) -> None:
        super().__init__(f"{field}: {problem}")


def choose(value: Any, choices: Sequence[str]) -> str:
    if not isinstance(value, str):
        raise ValueError(f"must be one of {', '.join(choices)}, not a list or a section.")
    if value in NOTHING:
        raise ValueError(f"is missing. Give one of {', '.join(choices)}.")
    word = value.strip().lower()
    if word not in choices:
        raise ValueError(f"{word!r} is not one of {', '.join(choices)}.{suggestion(word, choices)}")
    return word


def one_of(*choices: str) -> BeforeValidator:
    return BeforeValidator(lambda value: choose(value, choices), Literal[choices])


def whole_number(value: Any, lowest: int, highest: int) -> int:
    text = str(value).replace("_", "")
    if not (text.isdecimal() and len(text) < 19 and lowest <= int(text) <= highest):
        raise ValueError(f"must be a whole number from {lowest} to {highest:,}, not {text}.")
    return int(text)


def between(lowest: int, highest: int) -> BeforeValidator:
    return BeforeValidator(lambda value: whole_number(value, lowest, highest))


def duration(least_s: int, most_s: int) -> BeforeValidator:
    def parse(value: Any) -> int:
        if not isinstance(value, str):
            raise ValueError("must be a duration such as 7d, not a list or a section.")
        try:
            seconds = parse_duration(value)
        except GdfmError as error:
            raise ValueError(str(error)) from None
        if not least_s <= seconds <= most_s:
            limits = f"{write_duration(least_s)} to {write_duration(most_s)}"
            raise ValueError(f"must be from {limits}, not {value}.")
        return seconds

    return BeforeValidator(parse, Text)


def count_between(least: int, most: int, problem: str) -> AfterValidator:
    def check(values: Any) -> Any:
        if not least <= len(values) <= most:
            raise ValueError(problem)
        return values

    return AfterValidator(check)


def _as_list(value: Any) -> list[str]:
    if value in NOTHING:
        return []
    values = [value] if isinstance(value, str) else value
    if not isinstance(values, list) or not all(isinstance(item, str) for item in values):
        raise ValueError("must be a list of plain values, such as [a, b].")
    return values


def _time_format(value: str) -> str:
    if "%Z" in value:
        raise ValueError("%Z is ambiguous. Write the zone's letters, and set time_zone.")
    if value in NOTHING:
        return ISO
    return value if "%" in value else choose(value, [ISO, *UNIX_UNITS, SPREADSHEET])


def _time_formats(given: Any) -> str:
    """Join a column's formats. Two units of Unix time could not be told apart."""
    formats = [_time_format(value) for value in _as_list(given)] or [ISO]
    if formats[1:] and not all(one == ISO or "%" in one for one in formats):
        raise ValueError("a list may hold only iso and patterns with %.")
    return BETWEEN_FORMATS.join(formats)


def _by_column(given: Any) -> Any:
    return given if isinstance(given, dict) else {EVERY_COLUMN: _time_formats(given)}


def _time_features(names: list[str]) -> list[str]:
    return list(dict.fromkeys(choose(name, list(CLOCK_BINS)) for name in names))


def _time_zone(zone: str) -> str:
    try:
        return ZoneInfo(zone).key
    except (KeyError, ValueError, OSError):
        hint = "" if zone.startswith(("UTC+", "UTC-")) else suggestion(zone, available_timezones())
        raise ValueError(
            f"{zone!r} is not a zone's name, such as UTC or Europe/Paris.{hint}"
        ) from None


def or_short_form(expand: Callable[[str], object], either_form: Any) -> BeforeValidator:
    """For a section that may also be written as a single value."""

    def as_section(value: Any) -> object:
        if isinstance(value, list):
            raise ValueError("must be a single value or a section, not a list.")
        return expand(value) if isinstance(value, str) else value

    return BeforeValidator(as_section, either_form)


EVERY_COLUMN = ""
Texts = Annotated[list[str], BeforeValidator(_as_list, Text | list[Text])]
TimeFeatures = Annotated[Texts, AfterValidator(_time_features)]
TimeZone = Annotated[str, AfterValidator(_time_zone)]
TimeFormats = Annotated[
    dict[str, Annotated[str, BeforeValidator(_time_formats)]],
    BeforeValidator(_by_column, str | list[str] | dict[str, str | list[str]]),
]
