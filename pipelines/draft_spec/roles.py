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
from gdfm.pipelines.draft_spec import names
from gdfm.pipelines.draft_spec.behaviours import behaviour_column, guess_behaviours
from gdfm.pipelines.draft_spec.draft import Draft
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
    found = {name: as_times(log, name, time_format) for name in log.names}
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
                f"{log.table.path} looks like the published {dataset} log, whose spec is built in.\n"
                f"Run `gdfm preprocess {dataset}` on it."
            )


def _begin(shape: str, why: str, log: Sample, draft: Draft) -> None:
    draft.set("shape", shape, f"Guessed: {why}.")
    if not log.table.has_header:
        draft.set("header", log.names, "The file has no header row. Rename these here and below.")


def _clicks(log: Sample, times: Times, click: str, draft: Draft) -> Roles:
    _begin("clicks", "one row for each click, with the time of its conversion", log, draft)
    later = _following(times, click)
    empty = [name for name in log.names if log.filled(name).is_empty()]
    conversion = (
        named(later, names.BUYS, names.CONVERTS, unless=names.REPORTED)
        or named(empty, f"({names.CONVERTS}).*(time|date|at$|ts$)", unless=names.REPORTED)
        or named(later[::-1], unless=names.REPORTED)
    )
    if not conversion:
        raise GdfmError(
            f"{log.table.path} has the time {click!r}, but no second time after it for conversions, "
            "and no column of behaviours such as view and purchase.\nIf conversions are in another "
            "file, pass both. Otherwise write the spec after the examples in docs/own-logs.md; "
            "its `conversion_delay` takes a column of delays."
        )
    draft.set("click_time", click, "Guessed, as is the next, which is blank without a conversion.")
    draft.set("conversion_time", conversion)
    used = [click, conversion, *_late_reports(log, times, conversion, draft)]
    if click_id := named(log.names, "^clickid$|^gclid$"):
        draft.set("click_id", click_id, "Guessed: rows that share it are one click.")
    sometimes = [n for n in later if n not in used and times[n].count() < 0.9 * len(log.cells)]
    actions = action_names(
        {re.sub(r"(?i)[\W_]*(time(stamp)?|date|_at|_ts)$", "", name): name for name in sometimes}
    )
    if actions:
        draft.set("actions", actions, "Guessed: other things that follow some clicks.")
    return Roles(
        [log], [[click_id] if click_id else []], [(0, n) for n in (*used, *actions.values())]
    )


def _events(log: Sample, times: Times, when: str, behaviour: str, draft: Draft) -> Roles:
    _begin("events", f"an event log, whose column {behaviour} says what happened", log, draft)
    ids = [name for name in log.names if name not in (*times, behaviour)]
    user = named(ids, *names.USER, unless=names.NOT_AN_ID)
    item = named((name for name in ids if name != user), *names.ITEM, unless=names.NOT_AN_ID)
    spare = [n for n in ids if n not in (user, item) and log.filled(n).n_unique() > 1]
    if len(spare) < (not user) + (not item):
        raise GdfmError(f"{log.table.path} is an event log, and needs a user and an item column.")
    note = "from their names" if user and item else "weakly, from their order"
    user, item = user or spare.pop(0), item or spare.pop(0)
    draft.set("event_time", when, f"These three are guessed {note}.")
    draft.set("user", user)
    draft.set("item", item)
    guess_behaviours(log, behaviour, draft, item)
    note = "A conversion goes to the user's last click on that item, or `first`."
    draft.set("attribution", "last", note)
    used = [when, *_late_reports(log, times, when, draft)]
    return Roles([log], [[user, item]], [(0, name) for name in used])


def _joined(kinds: list[Sample], times: list[Times], draft: Draft) -> Roles:
    def conversion_likeness(place: int) -> tuple[bool, int]:
        kind = kinds[place]
        is_named = named([Path(kind.table.path).name], names.BUYS, unless="click")
        return bool(is_named), -len(kind.cells) * len(kind.names)

    first, second = sorted((0, 1), key=conversion_likeness)
    clicks, conversions = kinds[first], kinds[second]
    if not (clicks.table.has_header and conversions.table.has_header):
        raise GdfmError("Separate click and conversion files each need a header row.")
    why = f"clicks in {Path(clicks.table.path).name}, conversions in {Path(conversions.table.path).name}"
    _begin("joined", why, clicks, draft)
    click_id, reference = _join_columns(clicks, conversions, [*times[0], *times[1]])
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
    if behaviour := behaviour_column(conversions, has_clicks=False):
        guess_behaviours(conversions, behaviour, draft, None)
    used = [when, *_late_reports(conversions, times[second], when, draft)]
    return Roles(
        [clicks, conversions], [[click_id], [reference]], [(0, click_time), *((1, n) for n in used)]
    )


def _join_columns(clicks: Sample, conversions: Sample, times: list[str]) -> tuple[str, str]:
    """A column that is unique among clicks, and one of the conversions' with its name or values."""

    def score(name: str, other: str) -> float:
        found = conversions.filled(other).is_in(clicks.filled(name).implode()).sum()
        share = float(found) / len(conversions.cells)
        # Two tables' own row numbers overlap too, and so do any small whole numbers.
        if plain_name(other) == "id" or not named([other], "id$|key|ref|click|token"):
            return share / 2 if plain_name(name) != plain_name(other) else share / 2 + 0.01
        return share + (plain_name(name) == plain_name(other)) + ("click" in plain_name(other))

    unique = [
        name
        for name in clicks.names
        if name not in times and clicks.filled(name).n_unique() > 0.9 * len(clicks.cells)
    ]
    others = [
        n for n in conversions.names[:100] if n not in times and not named([n], names.CONVERSION_ID)
    ]
    scores = {(name, other): score(name, other) for name in unique[:20] for other in others}
    best = max(scores, key=scores.__getitem__, default=None)
    if best is None or scores[best] < 0.05:
        raise GdfmError(
            f"{clicks.table.path} and {conversions.table.path} have different columns, and share no "
            "click id to join them by. Pass the files of one log."
        )
    return best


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
