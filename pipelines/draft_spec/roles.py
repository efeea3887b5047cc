"""Guesses a log's shape, and which columns say who did what and when."""

import re
from dataclasses import dataclass, field
from pathlib import Path

import polars as pl

from gdfm.data_contracts.spec.loading import load_spec
from gdfm.data_contracts.spec.model import DATASETS
from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.names import plain_name
from gdfm.data_contracts.support.times import DAY_S, EARLIEST_DATE_S
from gdfm.pipelines.draft_spec import names, outcomes
from gdfm.pipelines.draft_spec.behaviours import (
    behaviour_column,
    behaviours_of,
    click_value,
    guess_behaviours,
)
from gdfm.pipelines.draft_spec.draft import Draft, inline
from gdfm.pipelines.draft_spec.joining import join_columns
from gdfm.pipelines.draft_spec.keys import Events, guess_blank_ids
from gdfm.pipelines.draft_spec.names import action_names, named
from gdfm.pipelines.draft_spec.sample import Sample
from gdfm.pipelines.draft_spec.times import as_times

Times = dict[str, pl.Series]
"""Each time column, in seconds."""

_NOT_THE_CLICK = f"{names.CONVERTS}|{names.REPORTED}|post|after"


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
    times = [_time_columns(kind, time_format) for kind in kinds]
    if len(kinds) == 2:
        return _joined(kinds, times, draft)
    log, when = kinds[0], _clock(times[0], "click")
    later = _following(times[0], when)
    behaviour = behaviour_column(log, has_clicks=True)
    if behaviour and not named(later, names.CONVERTS, unless=names.REPORTED):
        return _events(log, times[0], when, behaviour, draft)
    return _clicks(log, times[0], when, draft)


def _time_columns(log: Sample, time_format: str | None) -> Times:
    delay = outcomes.delay_column(log)
    found = {name: as_times(log, name, time_format) for name in log.names if name != delay}
    times = {name: seconds for name, seconds in found.items() if seconds is not None}
    # Beside dates, a small number of seconds is a duration.
    dated = {name: s for name, s in times.items() if (s >= EARLIEST_DATE_S).any()}
    if not times:
        raise GdfmError(
            f"No column of {log.table.path} reads as a time. Say how times are written, as in "
            "--time-format '%d/%m/%Y %H:%M' or --time-format seconds."
        )
    return dated or times


def _finest(times: Times) -> list[str]:
    """The best filled first, and without mere dates where there are times of day."""
    fine = [name for name, seconds in times.items() if (seconds % DAY_S).n_unique() > 2]
    return sorted(fine or times, key=lambda name: -times[name].count())


def _clock(times: Times, hint: str) -> str:
    """The column that says when a row's own event happened."""
    most = max(seconds.count() for seconds in times.values())
    filled = _finest({name: s for name, s in times.items() if s.count() >= 0.9 * most})
    return named(filled, hint, "event|^t(ime|s)", "", unless=_NOT_THE_CLICK) or filled[0]


def _following(times: Times, when: str) -> list[str]:
    """The columns whose times mostly come after those of `when`, the best first."""
    later = {
        name: seconds
        for name, seconds in times.items()
        if (seconds > times[when]).sum() > (seconds < times[when]).sum()
    }
    return list(dict.fromkeys([*(_finest(later) if later else []), *later]))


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


def _begin(shape: str, why: str, log: Sample, draft: Draft) -> None:
    draft.set("shape", shape, f"Guessed: {why}.")
    if not log.table.has_header:
        draft.set("header", log.names, "The file has no header row. Rename these here and below.")


def _clicks(log: Sample, times: Times, click: str, draft: Draft) -> Roles:
    _begin("clicks", "one row for each click, with the time of its conversion", log, draft)
    later, delay = _following(times, click), outcomes.delay_column(log)
    empty = [name for name in log.names if log.filled(name).is_empty()]
    conversion = named(later, names.BUYS, names.CONVERTS, unless=names.REPORTED)
    if not (conversion or delay):
        conversion = named(
            empty, f"({names.CONVERTS}).*(time|date|at$|ts$)", unless=names.REPORTED
        ) or named(_sometimes_first(later[::-1], times, log), "book", "", unless=names.REPORTED)
    draft.set("click_time", click, "Guessed, as is the next, which is blank without a conversion.")
    if conversion:
        draft.set("conversion_time", conversion)
        used = [click, conversion, *_late_reports(log, times, conversion, draft)]
        has_converted = times.get(conversion, log[conversion]).is_not_null()
    elif delay:
        has_converted = outcomes.guess_delay(log, delay, draft)
        used = [click, *_late_reports(log, times, click, draft)]
    else:
        raise _no_conversion_error(log, click)
    outcomes.guess_flag(log, has_converted, draft)
    if click_id := named(log.names, "^clickid$|^gclid$"):
        draft.set("click_id", click_id, "Guessed: rows that share it are one click.")
    sometimes = [n for n in later if n not in used and times[n].count() < 0.9 * len(log.cells)]
    actions = action_names(
        {re.sub(r"(?i)[\W_]*(time(stamp)?|date|_at|_ts)$", "", name): name for name in sometimes}
    )
    if actions:
        draft.set("actions", actions, "Guessed: other things that follow some clicks.")
    keys = [click_id] if click_id else []
    guess_blank_ids([log[key] for key in keys], _other_ids(log, draft), draft)
    outcomes.point_at_status(log, has_converted, draft)
    return Roles([log], [keys], [(0, name) for name in (*used, *actions.values())])


def _sometimes_first(later: list[str], times: Times, log: Sample) -> list[str]:
    """A time that every click has, such as the day of travel, is hardly its conversion."""
    return sorted(later, key=lambda name: times[name].count() >= 0.9 * len(log.cells))


def _no_conversion_error(log: Sample, click: str) -> GdfmError:
    flags = outcomes.flag_columns(log)
    return GdfmError(
        f"{log.table.path} has the time {click!r}, but no second time after it for conversions, no "
        "delay, and no column of behaviours such as view and purchase."
        + (f" {flags[0]!r} says whether a click converted, but not when." if flags else "")
        + "\nIf conversions are in another file, pass both. Otherwise write the spec after the "
        "examples in docs/own-logs.md."
    )


def _other_ids(log: Sample, draft: Draft) -> list[pl.Series]:
    found = [
        draft.values.get("conversion_id"),
        named(log.names, *names.USER, unless=names.NOT_AN_ID),
    ]
    return [log[name] for name in found if name in log.names and not names.is_quantity(name)]


def _events(log: Sample, times: Times, when: str, behaviour: str, draft: Draft) -> Roles:
    _begin("events", f"an event log, whose column {behaviour} says what happened", log, draft)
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
    used, keys = [when, *_late_reports(log, times, when, draft)], [user, item] if item else [user]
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
    _begin("joined", f"clicks in {files[0]}, conversions in {files[1]}", clicks, draft)
    click_id, reference = join_columns(clicks, conversions, [*times[0], *times[1]])
    click_time = _clock(times[first], "click")
    later = _finest(
        {n: s for n, s in times[second].items() if not named([n], "click")} or times[second]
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
    used = [when, *_late_reports(conversions, times[second], when, draft)]
    others = _other_ids(clicks, draft) + _other_ids(conversions, draft)
    guess_blank_ids([clicks[click_id], conversions[reference]], others, draft)
    outcomes.point_at_status(conversions, is_conversion, draft)
    return Roles(
        [clicks, conversions], [[click_id], [reference]], [(0, click_time), *((1, n) for n in used)]
    )


def _late_reports(log: Sample, times: Times, when: str, draft: Draft) -> list[str]:
    """Sets `reported_time` and `conversion_id`. Returns the former's column, if there is one."""
    # One time for all rows is when the file was loaded, not when each became known.
    varying = [name for name in _following(times, when) if times[name].drop_nulls().n_unique() > 2]
    if reported := named(varying, names.REPORTED):
        note = "Guessed: when it became known, which drives the reveals."
        draft.set("reported_time", reported, note)
    if repeat := named(log.names, names.CONVERSION_ID):
        draft.set("conversion_id", repeat, "Guessed: reports that share it count once.")
    return [reported] if reported else []
