"""The fields of a spec that name a log's columns, in each of its three shapes."""

import re
from dataclasses import replace
from typing import Any

from gdfm.data_contracts.columns import MADE_UP_KEY, is_reserved, time_name
from gdfm.data_contracts.spec.fields import Fields, suggestion
from gdfm.data_contracts.spec.model import (
    CLICK,
    CONVERSION,
    IGNORED,
    MAX_BINS,
    ColumnKind,
    Feature,
    RawColumn,
    Shape,
    plain_name,
)
from gdfm.data_contracts.support.times import ISO, UNIX_UNITS

MAX_FEATURES = 200
MAX_ACTIONS = 8
MAX_CLASSES = 16
MAX_NUMBER_BINS = 4_096

_EVERY_SHAPE = (
    *("features", "segments", "actions", "outcome", "reported_time", "conversion_id"),
    *("time_format", "blank_times", "decimal"),
)
_BEHAVIOURS = ("behaviour", "conversion", "ignore")
SHAPE_FIELDS = {
    "clicks": ("click_time", "conversion_time", "click_id", "attribution", "header", *_EVERY_SHAPE),
    "events": (
        *("event_time", "user", "item", "click", "attribution", "header"),
        *_BEHAVIOURS,
        *_EVERY_SHAPE,
    ),
    "joined": (
        *("click_time", "conversion_time", "click_id", "conversion_click_id", "conversion_files"),
        *_BEHAVIOURS,
        *_EVERY_SHAPE,
    ),
}
_COLUMN_KINDS: dict[str, ColumnKind] = {
    "number": "number",
    "id": "integer",
    "text": "text",
    "hash": "hash",
}
_DEFAULT_BINS = {"number": 32, "id": 10_007, "text": 10_007, "hash": 10_007}
_A_COLUMN = "the name of a column"
_NOT_ACTION_NAMES = {CLICK, CONVERSION, IGNORED, "click_id", "delta_s", "reveal_time_s"} | {
    *("event", "reported", "raw", "known", "previous", "reveal", "stored_click"),
}


def read_columns(fields: Fields, shape: Shape) -> dict[str, Any]:
    actions = _action_names(fields)
    behaviours = _behaviours(fields, shape)
    classes, about_actions = _action_columns(fields, shape, behaviours)
    clock = "event_time" if shape == "events" else "click_time"
    when = _time(fields, f"{clock}_s", clock, "When it happened", optional=False)
    kept, features = _click_columns(fields, actions, [when, *about_actions], shape)

    key_fields = ["user", "item"] if shape == "events" else ["click_id"]
    if shape == "clicks" and "click_id" not in fields:
        key_fields = []
    keys = [_key(fields, field, kept, actions) for field in key_fields]
    if shape == "clicks" and not keys and "conversion_id" in fields:
        keys = [RawColumn(MADE_UP_KEY, "key", "Tells the click's row from the others")]
    kept |= {key.name: key for key in keys}

    in_click_files, in_action_files = [when, *kept.values()], []
    if shape == "joined":
        source = fields.text("conversion_click_id", keys[0].source, needs=_A_COLUMN)
        in_action_files = [replace(keys[0], source=source), *about_actions]
    else:
        in_click_files += about_actions
    _check_time_formats(fields, [when, *about_actions])
    return {
        "shape": shape,
        "actions": actions,
        "classes": classes,
        "behaviours": behaviours,
        "raw_columns": in_click_files,
        "action_columns": in_action_files,
        "click_key": [key.name for key in keys],
        "ids": [name for name, column in kept.items() if _is_id(fields, column)],
        "features": features,
        "attribution": fields.choice("attribution", ["last", "first"], "last"),
        "conversion_files": fields.text("conversion_files", ""),
        "header": _header(fields, in_click_files),
        "decimal": fields.choice("decimal", [".", ","], ""),
        "blank_times": fields.texts("blank_times"),
    }


def is_action_name(name: str) -> bool:
    """It becomes part of column names, which must not be taken."""
    is_plain = re.fullmatch(r"[a-z][a-z0-9_]{0,39}", name) and not name.endswith("_logged")
    return bool(is_plain) and name not in _NOT_ACTION_NAMES


def _action_names(fields: Fields) -> list[str]:
    section = fields.section("actions", "cart: add_to_cart")
    names = section.names()
    for name in names:
        if not is_action_name(name):
            raise section.error(
                name, "give the action another name, in lower-case letters, digits and underscores."
            )
    if len(names) >= MAX_ACTIONS:
        raise fields.error("actions", f"the limit is {MAX_ACTIONS}, the conversion included.")
    return [CONVERSION, *names]


def _behaviours(fields: Fields, shape: Shape) -> dict[str, str]:
    """What each value of the behaviour column stands for."""
    if shape == "clicks":
        return {}
    if shape == "joined" and "behaviour" not in fields:
        for key in ("actions", "conversion", "ignore"):
            if key in fields:
                raise fields.error(key, "needs `behaviour`, the column that tells rows apart.")
        return {}
    actions = fields.section("actions")
    groups = [
        (fields, CONVERSION, CONVERSION),
        *((actions, name, name) for name in actions.names()),
    ]
    if shape == "events":
        groups.insert(0, (fields, "click", CLICK))
    behaviours: dict[str, str] = {}
    for section, key, meaning in [*groups, (fields, "ignore", IGNORED)]:
        values = section.texts(key)
        if not values and meaning != IGNORED:
            raise section.error(key, "is missing. Give its values in the behaviour column.")
        for value in values:
            if behaviours.setdefault(value.strip().lower(), meaning) != meaning:
                raise section.error(key, f"{value!r} stands for something else already.")
    return behaviours


def _action_columns(
    fields: Fields, shape: Shape, behaviours: dict[str, str]
) -> tuple[list[str], list[RawColumn]]:
    """The outcome's classes, and the columns that say what became of a click."""
    columns = []
    if shape == "clicks":
        actions = fields.section("actions")
        columns.append(_time(fields, time_name(CONVERSION), "conversion_time", "When it converted"))
        columns += [
            _time(fields, time_name(name), name, f"When its {name} happened", section=actions)
            for name in actions.names()
        ]
    if shape == "joined":
        columns.append(
            _time(fields, "event_time_s", "conversion_time", "When it happened", optional=False)
        )
    if behaviours:
        source = fields.text("behaviour", needs=_A_COLUMN)
        columns.append(
            RawColumn("behaviour", "choice", "What happened", False, [*behaviours], source=source)
        )
    if "reported_time" in fields:
        columns.append(_time(fields, "reported_time_s", "reported_time", "When it became known"))
    if source := fields.text("conversion_id", "", needs=_A_COLUMN):
        columns.append(RawColumn("conversion_id", "key", "Marks repeats", True, source=source))
    if "outcome" not in fields:
        return [], columns

    outcome = fields.section("outcome", "column: order_size")
    outcome.allow(["column", "classes"])
    classes = outcome.texts("classes")
    choices = list(dict.fromkeys(name.strip().lower() for name in classes))
    if not 2 <= len(classes) <= MAX_CLASSES or len(choices) < len(classes) or "" in choices:
        raise outcome.error(
            "classes", f"list from 2 to {MAX_CLASSES} different kinds of conversion."
        )
    source = outcome.text("column", needs=_A_COLUMN)
    kind = RawColumn(
        "outcome_class", "choice", "The kind of conversion", True, choices, source=source
    )
    return classes, [*columns, kind]


def _time(
    fields: Fields,
    name: str,
    key: str,
    meaning: str,
    *,
    optional: bool = True,
    section: Fields | None = None,
) -> RawColumn:
    source = (section or fields).text(key, needs=_A_COLUMN)
    holder, entry = fields, "time_format"
    if fields.is_section(entry):
        holder = fields.section(entry)
        entry = next((k for k in holder.names() if plain_name(k) == plain_name(source)), source)
    time_format = holder.text(entry, ISO)
    if "%" not in time_format:
        time_format = holder.choice(entry, [ISO, *UNIX_UNITS], ISO)
    elif "%Z" in time_format:
        raise holder.error(entry, "%Z is ambiguous. Write the zone's letters, and set time_zone.")
    return RawColumn(name, "time", meaning, optional, source=source, time_format=time_format)


def _check_time_formats(fields: Fields, columns: list[RawColumn]) -> None:
    times = [column.source for column in columns if column.kind == "time"]
    if fields.is_section("time_format"):
        section = fields.section("time_format")
        for key in section.names():
            if plain_name(key) not in map(plain_name, times):
                raise section.error(key, f"is not a time column here.{suggestion(key, times)}")


def _click_columns(
    fields: Fields, actions: list[str], others: list[RawColumn], shape: Shape
) -> tuple[dict[str, RawColumn], list[Feature]]:
    """What is known of a click when it happens, by stored name, and its features."""
    section = fields.section("features", "campaign: text")
    sources = section.names()
    if not 1 <= len(sources) <= MAX_FEATURES:
        raise fields.error(
            "features", f"list from 1 to {MAX_FEATURES} columns, in lines such as `campaign: text`."
        )
    # In the joined shape the conversions are in other files, so their names can recur.
    afterwards = {plain_name(c.source) for c in others[1:] if shape != "joined"}
    columns: dict[str, RawColumn] = {}
    features = []
    for source in sources:
        if plain_name(source) in afterwards:
            raise section.error(
                source, "tells what became of the click, so it cannot be a feature."
            )
        kind, bins = _kind_and_bins(section, source)
        name = _stored_name(source, actions, sources)
        if name.lower() in map(str.lower, columns) or not name:
            raise section.error(source, "is given twice, or has no name.")
        columns[name] = RawColumn(
            name, _COLUMN_KINDS[kind], f"The log's {source}", True, source=source
        )
        features.append(Feature(f"{name}_bin", name, "id" if kind == "hash" else kind, bins))

    segments = fields.texts("segments")
    if len(segments) > MAX_FEATURES:
        raise fields.error("segments", f"the limit is {MAX_FEATURES}.")
    for source in segments:
        name = _stored_name(source, actions, sources)
        if plain_name(name) not in map(plain_name, columns):
            columns[name] = RawColumn(name, "text", f"The log's {source}", True, source=source)
    return columns, features


def _kind_and_bins(features: Fields, source: str) -> tuple[Any, int]:
    if not features.is_section(source):
        kind = features.choice(source, list(_COLUMN_KINDS))
        return kind, _DEFAULT_BINS[kind]
    details = features.section(source)
    details.allow(["kind", "bins"])
    kind = details.choice("kind", list(_COLUMN_KINDS))
    most = MAX_NUMBER_BINS if kind == "number" else MAX_BINS
    return kind, details.whole_number("bins", _DEFAULT_BINS[kind], 2, most)


def _key(fields: Fields, key: str, kept: dict[str, RawColumn], actions: list[str]) -> RawColumn:
    source = fields.text(key, needs=_A_COLUMN)
    column = next((c for c in kept.values() if plain_name(c.source) == plain_name(source)), None)
    if column is None:
        name = _stored_name(source, actions, [c.source for c in kept.values()])
        column = RawColumn(name, "key", "", source=source)
    if column.kind == "number":
        raise fields.error(key, f"{source!r} matches rows, so its kind must be id or text.")
    kind = "key" if column.kind == "text" else column.kind
    return replace(column, kind=kind, optional=False, meaning=f"The {key.replace('_', ' ')}")


def _is_id(fields: Fields, column: RawColumn) -> bool:
    return column.kind != "number" or plain_name(column.source) in map(
        plain_name, fields.texts("segments")
    )


def _stored_name(source: str, actions: list[str], features: list[str]) -> str:
    """The column's own name, unless the dataset has another use for that."""
    name, bins = source.strip(), [f"{feature.strip()}_bin".lower() for feature in features]
    while is_reserved(name, actions) or name.lower() in bins:
        name = f"raw_{name}"
    return name


def _header(fields: Fields, columns: list[RawColumn]) -> list[str]:
    header = fields.texts("header")
    for column in columns if header else []:
        if column.source and list(map(plain_name, header)).count(plain_name(column.source)) != 1:
            hint = suggestion(column.source, header)
            raise fields.error("header", f"must list the column {column.source!r} once.{hint}")
    return header
