"""Turns the spec's `expectations` into Great Expectations' `type`, `kwargs` and `severity`."""

import math
import re
from contextlib import suppress
from typing import Any

from gdfm.data_contracts.spec.model import CONVERSION, RawColumn, Spec
from gdfm.data_contracts.spec.naming import delay_name
from gdfm.data_contracts.spec.values import NOTHING, FieldError, choose
from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.names import plain_name, suggestion
from gdfm.data_contracts.support.times import parse_moment

# A spec is passed around, so nothing that runs its text as code, or may fetch a schema.
_TYPES = r"expect_(?!.*json_schema)(column|compound|select|multicolumn|table_row_count_to)_[a-z_]+"
_REFUSED = ("row_condition", "condition_parser", "batch_id", "result_format", "windows")
_COLUMNS = ("column", "column_A", "column_B", "column_list")
_SEVERITIES = {"failure": "critical", "critical": "critical", "warning": "warning"}
_TEXTS = ("text", "category", "key", "choice", "list")


def resolve_expectations(given: list[dict[str, Any]], spec: Spec) -> list[dict[str, Any]]:
    resolved = []
    for number, fields in enumerate(given, start=1):
        try:
            resolved.append(_resolve(dict(fields), spec))
        except ValueError as error:
            raise FieldError(f"expectations, number {number}", str(error)) from None
    return resolved


def log_columns(spec: Spec, holds_actions: bool) -> dict[str, RawColumn]:
    """Of that kind of file, by the log's own names."""
    columns = spec.action_columns if holds_actions else spec.raw_columns
    return {column.source: column for column in reversed(columns) if column.source}


def outcome_names(spec: Spec) -> list[str]:
    """The stored columns that an expectation may name, unless the log has one of that name."""
    names = ["label", *map(delay_name, spec.actions)]
    return [n for n in names if n not in log_columns(spec, False) | log_columns(spec, True)]


def _resolve(fields: dict[str, Any], spec: Spec) -> dict[str, Any]:
    kind = re.sub(r"(?<=[A-Za-z])(?=[A-Z])", "_", str(fields.pop("type", ""))).lower()
    if not re.fullmatch(_TYPES, kind):
        raise ValueError("give a `type` about columns, such as expect_column_values_to_be_between.")
    severity = _SEVERITIES[choose(fields.pop("severity", "failure"), list(_SEVERITIES))]
    nested = fields.pop("kwargs", {})
    kwargs = fields | nested if isinstance(nested, dict) else fields | {"kwargs": nested}
    kwargs = {key: value for key, value in kwargs.items() if key not in ("id", "meta")}
    for key in kwargs:
        if key in _REFUSED:
            raise ValueError(
                f"{key} cannot be used here. A column under `columns` can take its place."
            )
    kwargs = {key: value for key, value in kwargs.items() if value not in NOTHING}

    kinds, names = set[str](), list[str]()
    for key in kwargs.keys() & set(_COLUMNS):
        is_list = isinstance(kwargs[key], list)
        if is_list != (key == "column_list"):
            raise ValueError(f"{key} must be {'one name' if is_list else 'a list'}.")
        found = [_column(name, spec) for name in (kwargs[key] if is_list else [kwargs[key]])]
        kwargs[key] = [name for name, _ in found] if is_list else found[0][0]
        names += [name for name, _ in found]
        kinds |= {its_kind for _, its_kind in found}
    places = (log_columns(spec, False), log_columns(spec, True), outcome_names(spec))
    if not any(set(names) <= set(place) for place in places):
        raise ValueError(f"its columns must be in one kind of file, or all about the {CONVERSION}.")
    for key in kwargs.keys() - set(_COLUMNS):
        stays_text = "regex" in key or "pattern" in key or "format" in key
        if kinds == {"time"} and key in ("min_value", "max_value"):
            kwargs[key] = str(_seconds(kwargs[key], spec))
        stays_text |= key == "value_set" and bool(kinds & set(_TEXTS))
        kwargs[key] = kwargs[key] if stays_text else _typed(kwargs[key])
    return {"type": kind, "kwargs": kwargs, "severity": severity}


def _column(name: object, spec: Spec) -> tuple[str, str]:
    """Its spelling in the spec, and its kind."""
    name, columns = str(name), log_columns(spec, True) | log_columns(spec, False)
    known: dict[str, str] = {source: column.kind for source, column in columns.items()}
    known |= dict.fromkeys(outcome_names(spec), "integer")
    for spelling, kind in known.items():
        if plain_name(spelling) == plain_name(name):
            return spelling, kind
    raise ValueError(
        f"the spec reads no column {name!r}.{suggestion(name, known)} List it under `segments`."
    )


def _seconds(moment: object, spec: Spec) -> int:
    try:
        return parse_moment(str(moment), spec.time_zone)
    except GdfmError as error:
        raise ValueError(str(error)) from None


def _typed(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_typed, value))
    if isinstance(value, dict):
        return {key: _typed(inner) for key, inner in value.items()}
    for parse in (int, float):
        with suppress(ValueError):
            if math.isfinite(number := parse(value)):
                return number
    return {"true": True, "false": False}.get(value.lower(), value)
