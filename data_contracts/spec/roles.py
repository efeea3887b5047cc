"""Works out from a spec's fields which raw columns a log has, and what each is for."""

import re
from dataclasses import replace
from typing import Any

from gdfm.data_contracts.spec.fields import ClicksFields, EventsFields, JoinedFields, SpecFields
from gdfm.data_contracts.spec.model import (
    CLICK,
    CONVERSION,
    IGNORED,
    LOGGED_DELAY,
    LOGGED_FLAG,
    ColumnKind,
    Feature,
    FeatureKind,
    RawColumn,
)
from gdfm.data_contracts.spec.naming import MADE_UP_KEY, is_reserved, time_name
from gdfm.data_contracts.spec.values import EVERY_COLUMN, NOTHING, FieldError
from gdfm.data_contracts.support.names import plain_name, suggestion
from gdfm.data_contracts.support.times import ISO

_COLUMN_KINDS: dict[str, ColumnKind] = {
    "number": "number",
    "id": "integer",
    "text": "text",
    "hash": "hash",
}
_FEATURE_KINDS: dict[str, FeatureKind] = {"number": "number", "text": "text"}
_NUMBER_BINS, _ID_BINS = 32, 10_007
_NOT_ACTION_NAMES = {CLICK, CONVERSION, IGNORED, "click_id", "delta_s", "reveal_time_s"} | {
    *("event", "reported", "raw", "known", "previous", "reveal", "stored_click"),
}


def resolve_roles(fields: SpecFields) -> dict[str, Any]:
    """The part of `Spec` that is about columns."""
    for name in fields.actions:
        if not is_action_name(name):
            problem = "give the action another name, in lower-case letters, digits and underscores."
            raise FieldError(f"actions.{name}", problem)
    actions = [CONVERSION, *fields.actions]
    behaviours = {} if isinstance(fields, ClicksFields) else _behaviours(fields)
    if isinstance(fields, EventsFields):
        when = _time(fields, "event_time_s", fields.event_time)
        key_sources = {"user": fields.user, "item": fields.item}
    else:
        when = _time(fields, "click_time_s", fields.click_time)
        key_sources = {"click_id": fields.click_id} if fields.click_id else {}
    about_actions = _action_columns(fields, behaviours)
    _check_time_formats(fields, [when, *about_actions])

    kept, features = _click_columns(fields, actions, about_actions)
    keys = [_key(field, source, kept, actions) for field, source in key_sources.items()]
    if not keys and fields.conversion_id:
        keys = [RawColumn(MADE_UP_KEY, "key", "Tells the click's row from the others")]
    kept |= {key.name: key for key in keys}
    segments = set(map(plain_name, fields.segments))
    roles = {
        "shape": fields.shape,
        "actions": actions,
        "classes": fields.outcome.classes if fields.outcome else [],
        "behaviours": behaviours,
        "click_key": [key.name for key in keys],
        "ids": [
            n for n, c in kept.items() if c.kind != "number" or plain_name(c.source) in segments
        ],
        "features": features,
        "decimal": fields.decimal or "",
        "blank_times": fields.blank_times,
    }
    if isinstance(fields, JoinedFields):
        reference = replace(keys[0], source=fields.conversion_click_id or keys[0].source)
        return roles | {
            "raw_columns": [when, *kept.values()],
            "action_columns": [reference, *about_actions],
            "conversion_files": fields.conversion_files,
        }
    columns = [when, *kept.values(), *about_actions]
    _check_header(fields.header, columns)
    return roles | {
        "raw_columns": columns,
        "header": fields.header,
        "attribution": fields.attribution,
    }


def is_action_name(name: str) -> bool:
    """An action's name becomes part of column names, which must not be taken already."""
    is_plain = re.fullmatch(r"[a-z][a-z0-9_]{0,39}", name) and not name.endswith("_logged")
    return bool(is_plain) and name not in _NOT_ACTION_NAMES


def _behaviours(fields: EventsFields | JoinedFields) -> dict[str, str]:
    """What each value of the behaviour column stands for."""
    if not fields.behaviour:
        for key in sorted({"actions", "conversion", "ignore"} & fields.model_fields_set):
            raise FieldError(key, "needs `behaviour`, the column that tells rows apart.")
        return {}
    groups = [("click", CLICK, fields.click)] if isinstance(fields, EventsFields) else []
    groups.append(("conversion", CONVERSION, fields.conversion))
    groups += [(f"actions.{name}", name, values) for name, values in fields.actions.items()]
    groups.append(("ignore", IGNORED, fields.ignore))
    behaviours: dict[str, str] = {}
    for key, meaning, values in groups:
        if not values and meaning != IGNORED:
            raise FieldError(key, "is missing. Give its values in the behaviour column.")
        for value in values:
            if behaviours.setdefault(value.strip().lower(), meaning) != meaning:
                raise FieldError(key, f"{value!r} stands for something else already.")
    return behaviours


def _action_columns(fields: SpecFields, behaviours: dict[str, str]) -> list[RawColumn]:
    """The columns that say what became of a click."""
    columns = []
    if isinstance(fields, ClicksFields):
        columns += _in_the_click_s_row(fields)
    elif isinstance(fields, JoinedFields):
        columns.append(_time(fields, "event_time_s", fields.conversion_time))
    if not isinstance(fields, ClicksFields) and (source := fields.behaviour):
        columns.append(
            RawColumn("behaviour", "choice", "What happened", False, [*behaviours], source=source)
        )
    if source := fields.reported_time:
        columns.append(_optional_time(fields, "reported_time_s", source, "When it became known"))
    if source := fields.conversion_id:
        columns.append(RawColumn("conversion_id", "key", "Marks repeats", True, source=source))
    if outcome := fields.outcome:
        choices, meaning = [c.strip().lower() for c in outcome.classes], "The kind of conversion"
        columns.append(
            RawColumn("outcome_class", "choice", meaning, True, choices, source=outcome.column)
        )
    return columns


def _in_the_click_s_row(fields: ClicksFields) -> list[RawColumn]:
    if fields.conversion_time and fields.conversion_delay:
        raise FieldError("conversion_delay", "takes the place of conversion_time. Give only one.")
    if fields.delay_unit and not fields.conversion_delay:
        raise FieldError("delay_unit", "needs `conversion_delay`, the column that is in this unit.")
    if source := fields.conversion_time:
        conversion = _optional_time(fields, time_name(CONVERSION), source, "When it converted")
    elif source := fields.conversion_delay:
        meaning, unit = "Seconds until it converted", fields.delay_unit or "seconds"
        conversion = RawColumn(
            LOGGED_DELAY, "delay", meaning, True, source=source, time_format=unit
        )
    else:
        problem = "is missing. Give the name of a column, or give conversion_delay instead."
        raise FieldError("conversion_time", problem)
    columns = [conversion]
    for name, source in fields.actions.items():
        if source in NOTHING:
            raise FieldError(f"actions.{name}", "is missing. Give the name of a column.")
        columns.append(_optional_time(fields, time_name(name), source, f"When its {name} happened"))
    if source := fields.converted:
        columns.append(RawColumn(LOGGED_FLAG, "flag", "Whether it converted", True, source=source))
    return columns


def _time(fields: SpecFields, name: str, source: str) -> RawColumn:
    formats = {plain_name(column): form for column, form in fields.time_format.items()}
    time_format = formats.get(plain_name(source)) or formats.get(EVERY_COLUMN, ISO)
    return RawColumn(name, "time", "When it happened", source=source, time_format=time_format)


def _optional_time(fields: SpecFields, name: str, source: str, meaning: str) -> RawColumn:
    return replace(_time(fields, name, source), meaning=meaning, optional=True)


def _check_time_formats(fields: SpecFields, columns: list[RawColumn]) -> None:
    times = [column.source for column in columns if column.kind == "time"]
    for key in fields.time_format:
        if key != EVERY_COLUMN and plain_name(key) not in map(plain_name, times):
            problem = f"is not a time column here.{suggestion(key, times)}"
            raise FieldError(f"time_format.{key}", problem)


def _click_columns(
    fields: SpecFields, actions: list[str], about_actions: list[RawColumn]
) -> tuple[dict[str, RawColumn], list[Feature]]:
    """What is known of a click when it happens, by stored name, and its features."""
    # In the joined shape the conversions are in other files, so their names can recur.
    afterwards = {plain_name(c.source) for c in about_actions if fields.shape != "joined"}
    columns: dict[str, RawColumn] = {}
    features = []
    for source, feature in fields.features.items():
        if plain_name(source) in afterwards:
            problem = "tells what became of the click, so it cannot be a feature."
            raise FieldError(f"features.{source}", problem)
        name, kind = _stored_name(source, actions, [*fields.features]), _COLUMN_KINDS[feature.kind]
        if name.lower() in map(str.lower, columns) or not name:
            raise FieldError(f"features.{source}", "is given twice, or has no name.")
        columns[name] = RawColumn(name, kind, f"The log's {source}", True, source=source)
        bins = feature.bins or (_NUMBER_BINS if kind == "number" else _ID_BINS)
        features.append(Feature(f"{name}_bin", name, _FEATURE_KINDS.get(kind, "id"), bins))
    for source in fields.segments:
        name = _stored_name(source, actions, [*fields.features])
        if plain_name(name) not in map(plain_name, columns):
            columns[name] = RawColumn(name, "text", f"The log's {source}", True, source=source)
    return columns, features


def _key(field: str, source: str, kept: dict[str, RawColumn], actions: list[str]) -> RawColumn:
    column = next((c for c in kept.values() if plain_name(c.source) == plain_name(source)), None)
    if column is None:
        name = _stored_name(source, actions, [c.source for c in kept.values()])
        column = RawColumn(name, "key", "", source=source)
    if column.kind == "number":
        raise FieldError(field, f"{source!r} matches rows, so its kind must be id or text.")
    kind = "key" if column.kind == "text" else column.kind
    return replace(column, kind=kind, optional=False, meaning=f"The {field.replace('_', ' ')}")


def _stored_name(source: str, actions: list[str], features: list[str]) -> str:
    """The column's own name, unless the dataset has another use for that."""
    name, bins = source.strip(), [f"{feature.strip()}_bin".lower() for feature in features]
    while is_reserved(name, actions) or name.lower() in bins:
        name = f"raw_{name}"
    return name


def _check_header(header: list[str], columns: list[RawColumn]) -> None:
    if not header:
        return
    for column in columns:
        if column.source and list(map(plain_name, header)).count(plain_name(column.source)) != 1:
            hint = suggestion(column.source, header)
            raise FieldError("header", f"must list the column {column.source!r} once.{hint}")
