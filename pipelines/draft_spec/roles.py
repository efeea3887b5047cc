"""Guesses a log's shape, and which columns say who did what and when."""

import re
from dataclasses import dataclass, field
from pathlib import Path

import polars as pl

from gdfm.data_contracts.spec.loading import load_spec
from gdfm.data_contracts.spec.model import DATASETS
from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.names import plain_name
from gdfm.data_contracts.support.quoting import identifier
from gdfm.data_contracts.support.times import DAY_S
from gdfm.pipelines.draft_spec import names, outcomes
from gdfm.pipelines.draft_spec.behaviours import (
    behaviour_column,
    behaviours_of,
    click_value,
    conversion_value,
    describe_kinds_of_row,
    guess_behaviours,
)
from gdfm.pipelines.draft_spec.draft import Draft, inline
from gdfm.pipelines.draft_spec.keys import Events, guess_blank_ids, join_columns
from gdfm.pipelines.draft_spec.names import action_names, named, ranked
from gdfm.pipelines.draft_spec.sample import Sample
from gdfm.pipelines.draft_spec.times import (
    Times,
    finest,
    following,
    late_reports,
    own_time,
    refund_times,
    time_columns,
    well_filled,
)

_NEARLY_ALL, _ENOUGH_ROWS = 0.95, 50


@dataclass
class Roles:
    files: list[Sample]
    """Those with the clicks come first."""
    keys: list[list[str]]
    """In each, the columns that bring a click and its actions together."""
    times: list[tuple[int, str]] = field(default_factory=list)
    """Each time column of the spec, with the place of its files."""


def guess_roles(kinds: list[Sample], draft: Draft, time_format: str | None) -> Roles:
    if len(kinds) == 1 and not kinds[0].table.has_header:
        _refuse_benchmark(kinds[0])
    times = [time_columns(kind, time_format) for kind in kinds]
    if len(kinds) == 2:
        return _joined(kinds, times, draft)
    log, when = kinds[0], own_time(times[0], "click")
    later = following(times[0], when)
    behaviour = behaviour_column(log, has_clicks=True)
    if behaviour and _conversions_repeat(log, behaviour, times[0][when]):
        # Each row then has its click's time, and another column has its own.
        own = {name: s for name, s in times[0].items() if name != when} or times[0]
        if len(own) < len(times[0]) and named(later, "event|created|^t(ime|s)"):
            return _events(log, times[0], own_time(own, "event"), behaviour, draft)
    if behaviour and not named(later, names.CONVERTS, unless=names.REPORTED):
        return _events(log, times[0], when, behaviour, draft)
    return _clicks(log, times[0], when, draft)


def _conversions_repeat(log: Sample, behaviour: str, click_s: pl.Series) -> bool:
    """Return whether conversions have other rows' click times, far more often than by chance."""
    is_conversion = behaviours_of(log, behaviour) == conversion_value(log, behaviour)
    others = click_s.filter(~is_conversion).drop_nulls().implode()
    repeats, by_chance = (
        int((click_s.filter(is_conversion) + shift_s).is_in(others).sum()) for shift_s in (0, DAY_S)
    )
    return repeats - by_chance > is_conversion.sum() / 2


def _refuse_benchmark(log: Sample) -> None:
    telling = {"criteo": (-1, "^[0-9a-f]{8}$"), "taobao": (3, "^(pv|buy|cart|fav)$")}
    for dataset in DATASETS:
        place, pattern = telling[dataset]
        if len(log.names) == len(load_spec(dataset).raw_columns) and (
            log.filled(log.names[place]).str.contains(f"(?i){pattern}").all()
        ):
            raise GdfmError(
                f"{log.table.path} looks like the published {dataset} log, whose spec is built "
                f"in.\nRun `gdfm preprocess {dataset}` on it."
            )


def _begin(shape: str, why: str, logs: list[Sample], draft: Draft) -> None:
    draft.set("shape", shape, f"Guessed: {why}.")
    if joined := {day: clock for log in logs for day, clock in log.clocks.items()}:
        sql = {
            day: f"concat_ws(' ', {identifier(day)}, {identifier(clock)})"
            for day, clock in joined.items()
        }
        draft.section(
            "columns",
            {day: (text, "") for day, text in sql.items()},
            "Each date with its time of day.",
        )
    if not logs[0].table.has_header:
        draft.set(
            "header", logs[0].names, "The file has no header row. Rename these here and below."
        )


def _clicks(log: Sample, times: Times, click: str, draft: Draft) -> Roles:
    _begin("clicks", "one row for each click, with the time of its conversion", [log], draft)
    later, delay = following(times, click), outcomes.delay_column(log)
    empty = [name for name in log.names if log.filled(name).is_empty()]
    # A time that every click has, such as the day of travel, is not of anything that it led to.
    sometimes = [name for name in later if times[name].count() < _NEARLY_ALL * len(log.cells)]
    other = f"{names.REPORTED}|{names.TAKEN_BACK}"
    conversion = named(sometimes, names.BUYS, names.CONVERTS, unless=other) or named(
        later, names.BUYS, names.CONVERTS, unless=other
    )
    if not (conversion or delay):
        conversion = named(
            empty, f"({names.CONVERTS}).*(time|date|at$|ts$)", unless=names.REPORTED
        ) or named(sometimes[::-1], unless=f"{names.REPORTED}|{names.UNDOING}")
    draft.set("click_time", click, "Guessed, as is the next, which is blank without a conversion.")
    if conversion:
        draft.set("conversion_time", conversion)
        used = [click, conversion, *late_reports(log, times, conversion, draft)]
        has_converted = times.get(conversion, log[conversion]).is_not_null()
    elif delay:
        has_converted = outcomes.guess_delay(log, delay, draft)
        used = [click, *late_reports(log, times, click, draft)]
    else:
        raise _no_conversion_error(log, click)
    if has_converted.sum() >= max(_ENOUGH_ROWS, _NEARLY_ALL * len(has_converted)):
        raise GdfmError(
            f"Nearly every row of {log.table.path} has a conversion, by {conversion or delay!r}. "
            "If it lists only the sales, pass the file of clicks too."
        )
    used += refund_times(times, has_converted, draft)
    outcomes.guess_flag(log, has_converted, draft)
    if click_id := named(log.names, "^clickid$|^gclid$"):
        draft.set("click_id", click_id, "Guessed: rows that share it are one click.")
    others = ranked((name for name in sometimes if name not in used), unless=names.UNDOING)
    actions = action_names(
        {re.sub(r"(?i)[\W_]*(time(stamp)?|date|_at|_ts)$", "", name): name for name in others}
    )
    if actions:
        draft.set("actions", actions, "Guessed: other things that follow some clicks.")
    keys = [click_id] if click_id else []
    guess_blank_ids([log[key] for key in keys], _other_ids(log, draft), draft)
    outcomes.point_at_status(log, has_converted, draft)
    return Roles([log], [keys], [(0, name) for name in (*used, *actions.values())])


def _no_conversion_error(log: Sample, click: str) -> GdfmError:
    flags = outcomes.flag_columns(log)
    remedy = describe_kinds_of_row(log) or "If there is a file of the other kind, pass both."
    return GdfmError(
        f"{log.table.path} has the time {click!r}, but no second time after it for conversions, no "
        "delay, and no column of behaviours such as view and purchase."
        + (f" {flags[0]!r} says whether a click converted, but not when." if flags else "")
        + f"\n{remedy} docs/own-logs.md has examples of specs to write by hand."
    )


def _other_ids(log: Sample, draft: Draft) -> list[pl.Series]:
    found = [
        draft.values.get("conversion_id"),
        named(log.names, *names.USER, unless=names.NOT_AN_ID),
    ]
    return [log[name] for name in found if name in log.names and not names.is_quantity(name)]


def _events(log: Sample, times: Times, when: str, behaviour: str, draft: Draft) -> Roles:
    _begin("events", f"an event log, whose column {behaviour} says what happened", [log], draft)
    events = Events(log, behaviour, [name for name in log.names if name not in (*times, behaviour)])
    user, why = events.user()
    item = events.item(user)
    draft.set("event_time", when, "Guessed.")
    draft.set("user", user, f"Guessed {why}.")
    if item:
        draft.set("item", item, "Guessed.")
    else:
        draft.comment("No column names an item on both clicks and conversions.")
        if nested := events.nested_item():
            draft.comment("To follow each item, use these, and a click that has items:")
            draft.offer(f"unnest: {inline(nested[0])}")
            draft.offer(f"item: {inline('.'.join(nested))}")
            draft.offer("blank_ids: ['']")
    click = click_value(log, behaviour, item)
    if click is None:
        raise GdfmError(
            f"No value of {behaviour} in {log.table.path} looks like a click or a view."
        )
    guess_behaviours(log, behaviour, draft, click, item)
    note = f"A conversion goes to the user's last click on {'that item' if item else 'anything'}"
    draft.set("attribution", "last", f"{note}, or `first`.")
    used, keys = [when, *late_reports(log, times, when, draft)], [user, item] if item else [user]
    what = behaviours_of(log, behaviour)
    is_used = ~what.is_in(draft.values.get("ignore", []))
    guess_blank_ids([log[key].filter(is_used) for key in keys], _other_ids(log, draft), draft)
    outcomes.point_at_status(log, what == draft.values["conversion"], draft)
    return Roles([log], [keys], [(0, name) for name in used])


def _joined(kinds: list[Sample], times: list[Times], draft: Draft) -> Roles:
    def conversion_likeness(place: int) -> tuple[bool, int]:
        kind = kinds[place]
        is_named = named([Path(kind.table.path).name], names.BUYS, unless="click")
        return bool(is_named), -len(kind.cells) * len(kind.names)

    first, second = sorted((0, 1), key=conversion_likeness)
    clicks, conversions = kinds[first], kinds[second]
    if not (clicks.table.has_header and conversions.table.has_header):
        raise GdfmError("Separate click and conversion files each need a header row.")
    files = [Path(kind.table.path).name for kind in (clicks, conversions)]
    _begin(
        "joined", f"clicks in {files[0]}, conversions in {files[1]}", [clicks, conversions], draft
    )
    click_id, reference = join_columns(clicks, conversions, [*times[0], *times[1]])
    click_time = own_time(times[first], "click")
    later = finest(
        well_filled(
            {n: times[second][n] for n in ranked(times[second], unless=f"click|{names.TAKEN_BACK}")}
            or times[second]
        )
    )
    when = named(later, names.CONVERTS, "", unless=names.REPORTED) or later[0]
    draft.set("click_id", click_id, "Guessed: the column whose values the conversions refer to.")
    if plain_name(reference) != plain_name(click_id):
        draft.set("conversion_click_id", reference)
    draft.set("click_time", click_time, "Guessed, as is the next.")
    draft.set("conversion_time", when)
    is_conversion = conversions[when].is_not_null()
    if behaviour := behaviour_column(conversions, has_clicks=False):
        guess_behaviours(conversions, behaviour, draft)
        is_conversion = behaviours_of(conversions, behaviour) == draft.values["conversion"]
    elif hint := describe_kinds_of_row(conversions):
        draft.comment(f"Every row counts as a conversion. {hint}")
    used = [when, *late_reports(conversions, times[second], when, draft)]
    used += refund_times(times[second], is_conversion, draft)
    others = _other_ids(clicks, draft) + _other_ids(conversions, draft)
    guess_blank_ids([clicks[click_id], conversions[reference]], others, draft)
    outcomes.point_at_status(conversions, is_conversion, draft)
    return Roles(
        [clicks, conversions], [[click_id], [reference]], [(0, click_time), *((1, n) for n in used)]
    )
