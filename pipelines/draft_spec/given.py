"""Checks the fields that a user states, and finds the columns that they name."""

from collections.abc import Iterator, Mapping
from typing import Any

from gdfm.data_contracts.spec.fields import SHAPES
from gdfm.data_contracts.spec.loading import as_yaml_values, load_spec
from gdfm.data_contracts.spec.values import choose
from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.names import listed, suggestion
from gdfm.pipelines.draft_spec.draft import Draft
from gdfm.pipelines.draft_spec.sample import Sample
from gdfm.pipelines.ingest.table import printable

_ONE_COLUMN = (
    *("click_time", "conversion_time", "conversion_delay", "converted", "lost_time", "click_id"),
    *("event_time", "user", "user_alias", "item", "behaviour", "conversion_click_id"),
    *("reported_time", "conversion_id", "conversion_line", "updated_time", "value", "cost"),
    *("refund_time", "refund_value", "period", "conversions", "clicks"),
)
_LISTS = (
    *("history", "segments", "click", "conversion", "lost", "refund", "ignore", "header"),
    *("blank_ids", "blank_times", "revealing_times"),
)
_SECTIONS = {"columns": "{amount: price * 2}", "features": "{campaign: category}"}
_SECTIONS |= {"actions": "{cart: carted_at}", "outcome": "{column: size, classes: [s, l]}"}
_SECTIONS |= {"files": "{visit: visits*}"}
_TEXTS = (
    *_ONE_COLUMN,
    "where",
    "deleted",
    "unnest",
    "name",
    "time_zone",
    "decimal",
    "label_window",
)
_LEAST_SPEC = {"shape": "totals", "period": "day", "conversions": "sales", "label_window": "1d"}


def checked_fields(given: Mapping[str, Any]) -> dict[str, Any]:
    """Return the fields as YAML would hold them. None is a field that was not given."""
    known = {field for model in SHAPES.values() for field in model.model_fields}
    fields = {key: as_yaml_values(value) for key, value in given.items() if value is not None}
    for key, value in fields.items():
        if key not in known:
            hint = suggestion(key, known) or " docs/spec.md lists them."
            raise GdfmError(printable(f"A spec has no field {key!r}.{hint}"))
        if key == "features" and value and not isinstance(value, dict):
            fields[key] = [value] if isinstance(value, str) else value
            if not _are_texts(fields[key]):
                raise GdfmError(
                    f"features must be a list of columns, or a mapping such as {_SECTIONS[key]}."
                )
        elif key in _LISTS and isinstance(value, str):
            fields[key] = [value] if value else ""
        elif key in _SECTIONS and value and not isinstance(value, dict):
            raise GdfmError(f"{key} must be a mapping, such as {_SECTIONS[key]}.")
        elif key in _TEXTS and not isinstance(value, str):
            raise GdfmError(f"{key} must be a single value, not a list or a mapping.")
        elif key in _LISTS and not _are_texts(value):
            raise GdfmError(f"{key} must be a value or a list of values.")
        elif key == "columns" and value and not _are_texts([*value.values()]):
            raise GdfmError(f"Each of columns must be SQL, as in {_SECTIONS[key]}.")
    if "shape" in fields:
        try:
            fields["shape"] = choose(fields["shape"], list(SHAPES))
        except ValueError as error:
            raise GdfmError(f"shape: {error}") from None
    # These steer the reading, so a fault in them must show before it.
    early = {key: fields[key] for key in ("time_zone", "decimal") if key in fields}
    if early:
        load_spec(_LEAST_SPEC | early)
    return fields


def checked_won(given: Any) -> dict[str, list[str]] | None:
    """Return the column that says which deals are won, with the values that mean it."""
    if given is None:
        return None
    if isinstance(won := as_yaml_values(given), dict) and len(won) == 1:
        ((column, values),) = won.items()
        if values != [] and _are_texts(values := [values] if isinstance(values, str) else values):
            return {column: values}
    raise GdfmError("won must be one column with its values, such as {stage: [won, live]}.")


def possible_shapes(draft: Draft) -> list[str]:
    """Return the shapes that have all the given fields."""
    shapes = [draft.given["shape"]] if "shape" in draft.given else list(SHAPES)
    for key in (key for key in draft.given if key in draft.values):
        owners = [shape for shape, model in SHAPES.items() if key in model.model_fields]
        if not set(owners) & set(shapes):
            raise GdfmError(
                f"{key} belongs to the shape {' or '.join(owners)}, and the other given fields to "
                f"{' or '.join(shapes)}. docs/spec.md lists the fields of each."
            )
        shapes = [shape for shape in shapes if shape in owners]
    return shapes


def check_columns(kinds: list[Sample], draft: Draft) -> None:
    """Refuse a given column that no file has."""
    names = list(dict.fromkeys(name for kind in kinds for name in kind.names))
    for field, column in named_columns(draft.given):
        if not any(kind.find(column) for kind in kinds):
            raise GdfmError(
                printable(f"{field}: the log has no column {column!r}.{suggestion(column, names)}")
                + printable(f" Its columns are: {listed(names, 30)}.")
            )


def named_columns(fields: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Yield each field that names a column, with that column."""
    for field, value in fields.items():
        if value and field in _ONE_COLUMN:
            yield field, value
        elif field in ("features", "history", "segments"):
            yield from ((field, column) for column in value)
        elif value and field == "outcome" and isinstance(value.get("column"), str):
            yield field, value["column"]


def _are_texts(values: Any) -> bool:
    return isinstance(values, list) and all(isinstance(value, str) for value in values)
