"""Works out from a spec's fields which raw columns a log has, and what each is for."""

import re
from dataclasses import replace
from typing import Any

from gdfm.data_contracts.spec.click_columns import ClickColumns
from gdfm.data_contracts.spec.fields import (
    MAX_ACTIONS,
    ClicksFields,
    EventsFields,
    JoinedFields,
    SpecFields,
    TotalsFields,
)
from gdfm.data_contracts.spec.model import (
    CLICK,
    CONVERSION,
    IGNORED,
    LOGGED_DELAY,
    LOGGED_FLAG,
    LOST,
    ORDER_ID,
    ORDER_LINE,
    REFUND_TIME,
    REFUNDED,
    STEP_OF_FILE,
    UPDATED_TIME,
    RawColumn,
)
from gdfm.data_contracts.spec.money import cost_columns, has_refunds, resolve_money, value_columns
from gdfm.data_contracts.spec.naming import time_name
from gdfm.data_contracts.spec.values import EVERY_COLUMN, NOTHING, FieldError
from gdfm.data_contracts.support.names import plain_name, suggestion
from gdfm.data_contracts.support.times import ISO

_NOT_ACTION_NAMES = {CLICK, CONVERSION, IGNORED, "click_id", "delta_s", "reveal_time_s"} | {
    *("event", "reported", "raw", "known", "previous", "reveal", "stored_click"),
}


def resolve_roles(fields: SpecFields) -> dict[str, Any]:
    """The part of `Spec` that is about columns."""
    taken = {REFUND_TIME: has_refunds(fields), UPDATED_TIME: fields.updated_time}
    has_lost = bool(fields.lost_time if isinstance(fields, ClicksFields) else fields.lost)
    taken[time_name(LOST)] = has_lost
    for name in fields.actions:
        if not is_action_name(name) or taken.get(time_name(name)):
            problem = "give the action another name, in lower-case letters, digits and underscores."
            raise FieldError(f"actions.{name}", problem)
    actions = [CONVERSION, *fields.actions]
    if has_lost:
        actions.append(LOST)
    if len(actions) > MAX_ACTIONS:
        raise FieldError(
            "actions", f"the limit is {MAX_ACTIONS}, with the conversion and the loss."
        )
    behaviours = {} if isinstance(fields, ClicksFields) else _behaviours(fields)
    if isinstance(fields, EventsFields):
        when = time_column(fields, "event_time_s", fields.event_time)
        key_sources = {"user": fields.user} | ({"item": fields.item} if fields.item else {})
    else:
        when = time_column(fields, "click_time_s", fields.click_time)
        key_sources = {"click_id": fields.click_id} if fields.click_id else {}
    about_actions = _action_columns(fields, behaviours)
    check_time_formats(fields, [when, *about_actions])

    # In the joined shape the conversions are in other files, so their names can recur.
    afterwards = [column.source for column in about_actions if fields.shape != "joined"]
    if fields.shape == "events":  # a price can be on a view's row, and on a purchase's as its value
        afterwards = [
            c.source for c in about_actions if c.kind != "number" and c.name != ORDER_LINE
        ]
    click = ClickColumns(fields, actions, afterwards)
    keys = [click.add_key(field, source) for field, source in key_sources.items()]
    history = click.add_derived()
    aliases = []
    if isinstance(fields, EventsFields) and fields.user_alias:
        keys[0], *aliases = click.add_alias(fields.user_alias, keys[0])
    kept = click.kept | {key.name: key for key in keys}
    segments = set(map(plain_name, fields.segments))
    roles = {
        "shape": fields.shape,
        "actions": actions,
        "has_lost": has_lost,
        "classes": fields.outcome.classes if fields.outcome else [],
        "behaviours": behaviours,
        "files": {} if isinstance(fields, ClicksFields) else _files(fields, behaviours),
        "click_key": [key.name for key in keys],
        "user_alias": aliases[0].name if aliases else "",
        "ids": [
            n for n, c in kept.items() if c.kind != "number" or plain_name(c.source) in segments
        ],
        "features": click.features,
        "history": history,
        "history_window_s": fields.history_window if history else 0,
        "decimal": fields.decimal or "",
        "blank_times": fields.blank_times,
        "blank_ids": fields.blank_ids,
        "columns": computed_columns(fields),
        "where": fields.where.strip(),
        "deleted": fields.deleted.strip(),
        "unnest": fields.unnest.strip(),
        **resolve_money(fields),
    }
    if isinstance(fields, JoinedFields):
        reference = replace(keys[0], source=fields.conversion_click_id or keys[0].source)
        written = [c for c in about_actions if c.name == UPDATED_TIME and roles["deleted"]]
        return roles | {
            "raw_columns": [when, *kept.values(), *cost_columns(fields), *written],
            "action_columns": [reference, *about_actions],
            "conversion_files": fields.conversion_files,
            **_adjustments(fields),
        }
    columns = [when, *kept.values(), *cost_columns(fields), *about_actions]
    columns += [alias for alias in aliases if alias.name not in kept]
    check_header(fields, columns)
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
    if not (fields.behaviour or fields.files):
        if isinstance(fields, EventsFields):
            problem = "is missing. Give the name of a column that says what happened, or `files`."
            raise FieldError("behaviour", problem)
        of_behaviours = {"actions", "conversion", "ignore", "lost", "refund", "restate", "retract"}
        for key in sorted(of_behaviours & fields.model_fields_set):
            raise FieldError(key, "needs `behaviour`, the column that tells rows apart.")
        return {}
    groups = [("click", CLICK, fields.click)] if isinstance(fields, EventsFields) else []
    groups.append(("conversion", CONVERSION, fields.conversion))
    groups += [(f"actions.{name}", name, values) for name, values in fields.actions.items()]
    groups += [("refund", REFUNDED, fields.refund), ("ignore", IGNORED, fields.ignore)]
    if fields.lost:
        groups.append(("lost", LOST, fields.lost))
    for key in ("restate", "retract"):
        if values := getattr(fields, key, None):
            groups.append((key, CONVERSION, values))
    behaviours: dict[str, str] = {}
    for key, meaning, values in groups:
        if not values and meaning not in (REFUNDED, IGNORED):
            raise FieldError(key, "is missing. Give its values in the behaviour column.")
        for value in values:
            if behaviours.setdefault(value.strip().lower(), meaning) != meaning:
                raise FieldError(key, f"{value!r} stands for something else already.")
    return behaviours


def _adjustments(fields: JoinedFields) -> dict[str, list[str]]:
    taken, found = {value.strip().lower() for value in fields.conversion}, {}
    for key, name in (("restate", "restating"), ("retract", "retracting")):
        found[name] = [value.strip().lower() for value in getattr(fields, key)]
        if found[name] and (fields.conversion_line or not fields.conversion_id):
            raise FieldError(key, "needs `conversion_id`, and no `conversion_line`.")
        if shared := taken.intersection(found[name]):
            raise FieldError(key, f"{min(shared)!r} stands for something else already.")
        taken.update(found[name])
    if fields.restate and not fields.value:
        raise FieldError("restate", "needs `value`, the column with the new amount.")
    return found


def _files(fields: EventsFields | JoinedFields, behaviours: dict[str, str]) -> dict[str, list[str]]:
    files = {}
    for value, patterns in fields.files.items():
        if value.strip().lower() not in behaviours:
            problem = f"is none of the spec's behaviours: {', '.join(behaviours)}."
            raise FieldError(f"files.{value}", problem)
        if not patterns or not all(pattern.strip("./ ") for pattern in patterns):
            raise FieldError(f"files.{value}", "needs a pattern for names, such as carts*.csv.")
        files[value.strip().lower()] = patterns
    return files


def _action_columns(fields: SpecFields, behaviours: dict[str, str]) -> list[RawColumn]:
    """The columns that say what became of a click."""
    columns = []
    if isinstance(fields, ClicksFields):
        columns += _in_the_click_s_row(fields)
    elif isinstance(fields, JoinedFields):
        columns.append(time_column(fields, "event_time_s", fields.conversion_time))
    if not isinstance(fields, ClicksFields) and behaviours:
        steps = fields.behaviour or STEP_OF_FILE
        columns.append(
            RawColumn("behaviour", "choice", "What happened", False, [*behaviours], source=steps)
        )
    if source := fields.reported_time:
        columns.append(_optional_time(fields, "reported_time_s", source, "When it became known"))
    if source := fields.conversion_id:
        columns.append(RawColumn(ORDER_ID, "key", "The order's id", True, source=source))
    if source := fields.conversion_line:
        columns.append(RawColumn(ORDER_LINE, "key", "The order's line", True, source=source))
    if source := fields.updated_time:
        columns.append(_optional_time(fields, UPDATED_TIME, source, "When the row was written"))
    if outcome := fields.outcome:
        choices, meaning = [c.strip().lower() for c in outcome.classes], "The kind of conversion"
        columns.append(
            RawColumn("outcome_class", "choice", meaning, True, choices, source=outcome.column)
        )
    if source := fields.refund_time:
        columns.append(_optional_time(fields, REFUND_TIME, source, "When it was taken back"))
    return columns + value_columns(fields)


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
    if source := fields.lost_time:
        if plain_name(source) == plain_name(conversion.source):
            problem = (
                "is the conversion's column too, so every closed lead would count as won. Under "
                f"`columns`, write `won_at: case when stage = 'Won' then {source} end`, and give "
                "`conversion_time: won_at`."
            )
            raise FieldError("lost_time", problem)
        columns.append(_optional_time(fields, time_name(LOST), source, "When the lead was lost"))
    if source := fields.converted:
        columns.append(RawColumn(LOGGED_FLAG, "flag", "Whether it converted", True, source=source))
    return columns


def time_column(fields: SpecFields | TotalsFields, name: str, source: str) -> RawColumn:
    formats = {plain_name(column): form for column, form in fields.time_format.items()}
    time_format = formats.get(plain_name(source)) or formats.get(EVERY_COLUMN, ISO)
    return RawColumn(name, "time", "When it happened", source=source, time_format=time_format)


def _optional_time(fields: SpecFields, name: str, source: str, meaning: str) -> RawColumn:
    return replace(time_column(fields, name, source), meaning=meaning, optional=True)


def check_time_formats(fields: SpecFields | TotalsFields, columns: list[RawColumn]) -> None:
    times = [column.source for column in columns if column.kind == "time"]
    for key in fields.time_format:
        if key != EVERY_COLUMN and plain_name(key) not in map(plain_name, times):
            problem = f"is not a time column here.{suggestion(key, times)}"
            raise FieldError(f"time_format.{key}", problem)


def check_header(
    fields: ClicksFields | EventsFields | TotalsFields, columns: list[RawColumn]
) -> None:
    header, computed = fields.header, set(map(plain_name, fields.columns))
    unnest = "" if isinstance(fields, TotalsFields) else plain_name(fields.unnest)
    for column in columns if header else ():
        source = plain_name(column.source)
        is_element = unnest and source.startswith(f"{unnest}.")
        if not source or source in computed or is_element:
            continue
        if list(map(plain_name, header)).count(source) != 1:
            hint = suggestion(column.source, header)
            raise FieldError("header", f"must list the column {column.source!r} once.{hint}")


def computed_columns(fields: SpecFields | TotalsFields) -> dict[str, str]:
    seen = set()
    for name, sql in fields.columns.items():
        if not sql.strip():
            raise FieldError(f"columns.{name}", "is missing. Give an SQL expression.")
        if not plain_name(name) or plain_name(name) in seen:
            raise FieldError(f"columns.{name}", "is given twice, or has no name.")
        seen.add(plain_name(name))
    return fields.columns
