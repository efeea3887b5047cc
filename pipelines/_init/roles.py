"""Guesses a log's shape, and which columns say who did what and when."""

import re
from dataclasses import dataclass, field

import polars as pl

from gdfm.data_contracts._errors import GdfmError
from gdfm.data_contracts._spec import DATASETS, plain_name
from gdfm.data_contracts._spec_file import load_spec
from gdfm.data_contracts._spec_file.columns import MAX_ACTIONS, is_action_name
from gdfm.pipelines._init.draft import Draft
from gdfm.pipelines._init.sample import Sample
from gdfm.pipelines._init.times import is_time

_MOST_BEHAVIOURS = 50
_CONVERTS = r"conv|purchas|buy|bought|order|transact|attrib|sale|paid|pay|subscri|install|signup"
_CLICKS = r"^(ad|item|product)?click(ed|s)?$|^pv$|^(page|item|product)?view|visit|detail"
_REPORTED = r"report|receiv|ingest|upload|arriv|process|load|sync"
_CONVERSION_ID = r"^(conv(ersion)?|order|transaction|txn|purchase)(id|number|no)$"
_UNDOING = r"remove|cancel|refund|return|un(fav|like|sub)"
_NOT_IDS = r"session|categ|name|type|agent"


@dataclass
class Roles:
    files: list[Sample]
    """Those with the clicks come first."""
    keys: list[list[str]]
    """In each, the columns that bring a click and its actions together."""
    times: list[tuple[int, str]] = field(default_factory=list)
    """Each time column of the spec, with the place of its files."""


def guess_roles(kinds: list[Sample], draft: Draft, time_format: str | None) -> Roles:
    times = [[n for n in kind.names if is_time(kind, n, time_format)] for kind in kinds]
    if len(kinds) == 1 and not kinds[0].table.has_header:
        _refuse_benchmark(kinds[0])
    for kind, found in zip(kinds, times, strict=True):
        if not found:
            raise GdfmError(
                f"No column of {kind.paths[0]} reads as a time. Say how times are written, as in "
                "--time-format '%d/%m/%Y %H:%M' or --time-format seconds."
            )
    if len(kinds) == 2:
        return _joined(kinds, times, draft)
    behaviour = _behaviour_column(kinds[0], needs_clicks=True)
    if behaviour and not _named(times[0][1:], _CONVERTS):
        return _events(kinds[0], times[0], behaviour, draft)
    return _clicks(kinds[0], times[0], draft)


def _named(names: list[str], pattern: str, unless: str = "$^") -> str | None:
    for name in names:
        plain = plain_name(name).replace(".", "")
        if re.search(pattern, plain) and not re.search(unless, plain):
            return name
    return None


def _refuse_benchmark(log: Sample) -> None:
    for dataset in DATASETS:
        spec = load_spec(dataset)
        choices = [(place, c.choices) for place, c in enumerate(spec.raw_columns) if c.choices]
        if (
            len(log.names) == len(spec.raw_columns)
            and all(
                log.filled(log.names[place]).str.to_lowercase().is_in(known).all()
                and "pv" in log.filled(log.names[place]).str.to_lowercase()
                for place, known in choices
            )
            and (choices or log.filled(log.names[-1]).str.contains("^[0-9a-fA-F]{8}$").all())
        ):
            raise GdfmError(
                f"{log.paths[0]} looks like the published {dataset} log, whose spec is built in.\n"
                f"Run `gdfm preprocess {dataset}` on it."
            )


def _begin(shape: str, why: str, log: Sample, draft: Draft) -> None:
    draft.set("shape", shape, f"Guessed: {why}.")
    if not log.table.has_header:
        draft.set("header", log.names, "The file has no header row. Rename these here and below.")


def _clicks(log: Sample, times: list[str], draft: Draft) -> Roles:
    _begin("clicks", "one row for each click, with the time of its conversion", log, draft)
    by_fill = sorted(times, key=lambda name: -log.filled(name).len())
    click = (
        _named(times, "click", f"{_REPORTED}|post|after")
        or _named(by_fill, "", f"{_CONVERTS}|{_REPORTED}")
        or by_fill[0]
    )
    others = [name for name in by_fill if name != click]
    empty = [name for name in log.names if log.filled(name).is_empty()]
    conversion = (
        _named(others, _CONVERTS, _REPORTED)
        or _named(empty, f"({_CONVERTS}).*(time|date|at$|ts$)", _REPORTED)
        or _named(others[::-1], "", _REPORTED)
    )
    if not conversion:
        raise GdfmError(
            f"{log.paths[0]} has the time {click!r}, but no second time for conversions and no "
            "column of behaviours such as view and purchase.\nIf conversions are in another file, "
            "pass both. Otherwise write the spec after the examples in docs/specs.md."
        )
    draft.set("click_time", click)
    draft.set("conversion_time", conversion, "Guessed; it is blank where there is no conversion.")
    others = [name for name in others if name != conversion]
    used = [click, conversion, *_late_reports(log, others, draft)]
    if click_id := _named(log.names, "^clickid$|^gclid$"):
        draft.set("click_id", click_id, "Guessed: rows that share it are one click.")
    sometimes = [n for n in others if n not in used and log.filled(n).len() < 0.9 * len(log.cells)]
    actions = _action_names(
        {re.sub(r"(?i)[\W_]*(time(stamp)?|date|_at|_ts)$", "", n): n for n in sometimes}
    )
    if actions:
        draft.set("actions", actions, "Guessed: other things that follow some clicks.")
    keys = [draft.values[key] for key in ("click_id",) if key in draft.values]
    return Roles([log], [keys], [(0, name) for name in [*used, *actions.values()]])


def _events(log: Sample, times: list[str], behaviour: str, draft: Draft) -> Roles:
    _begin("events", f"an event log, whose column {behaviour} says what happened", log, draft)
    when = _named(times, "", _REPORTED) or times[0]
    ids = [name for name in log.names if name not in (*times, behaviour)]
    user = _named(ids, r"user|visitor|customer|client|member|^uid$|device_?id|cookie", _NOT_IDS)
    item = _named(
        [n for n in ids if n != user],
        r"item|product|sku|article|^(ad|iid|offer)(id)?$|campaign",
        _NOT_IDS,
    )
    spare = [n for n in ids if n not in (user, item) and log.filled(n).n_unique() > 1]
    if len(spare) < (not user) + (not item):
        raise GdfmError(f"{log.paths[0]} is an event log, and needs a user and an item column.")
    note = "Guessed from their names." if user and item else "A weak guess, from their order."
    user, item = user or spare.pop(0), item or spare.pop(0)
    draft.set("event_time", when)
    draft.set("user", user, note)
    draft.set("item", item)
    _behaviours(log, behaviour, draft, has_clicks=True)
    draft.set(
        "attribution",
        "last",
        "A conversion goes to the user's last click on that item, or `first`.",
    )
    used = [when, *_late_reports(log, [name for name in times if name != when], draft)]
    return Roles([log], [[user, item]], [(0, name) for name in used])


def _joined(kinds: list[Sample], times: list[list[str]], draft: Draft) -> Roles:
    def conversion_likeness(place: int) -> tuple[bool, int]:
        kind = kinds[place]
        return bool(_named([kind.paths[0].name], _CONVERTS, "click")), -len(kind.cells) * len(
            kind.names
        )

    first, second = sorted((0, 1), key=conversion_likeness)
    clicks, conversions = kinds[first], kinds[second]
    if not (clicks.table.has_header and conversions.table.has_header):
        raise GdfmError("Separate click and conversion files each need a header row.")
    _begin(
        "joined",
        f"clicks in {clicks.paths[0].name}, conversions in {conversions.paths[0].name}",
        clicks,
        draft,
    )
    click_id, reference = _join_columns(clicks, conversions, [*times[0], *times[1]])
    click_time = _named(times[first], "click", _REPORTED) or times[first][0]
    later = [name for name in times[second] if plain_name(name) != plain_name(click_time)] or times[
        second
    ]
    when = (
        _named(later, _CONVERTS, _REPORTED) or _named(later, "", f"click|{_REPORTED}") or later[0]
    )
    draft.set("click_id", click_id, "Guessed: the column whose values the conversions refer to.")
    if plain_name(reference) != plain_name(click_id):
        draft.set("conversion_click_id", reference)
    draft.set("click_time", click_time)
    draft.set("conversion_time", when)
    if behaviour := _behaviour_column(conversions, needs_clicks=False):
        _behaviours(conversions, behaviour, draft, has_clicks=False)
    used = [when, *_late_reports(conversions, [n for n in later if n != when], draft, reference)]
    return Roles(
        [clicks, conversions], [[click_id], [reference]], [(0, click_time), *((1, n) for n in used)]
    )


def _join_columns(clicks: Sample, conversions: Sample, times: list[str]) -> tuple[str, str]:
    """A column that is unique among clicks, and one of the conversions' with its name or values."""
    unique = [
        name
        for name in clicks.names
        if name not in times and clicks.filled(name).n_unique() > 0.9 * len(clicks.cells)
    ]
    scores = {
        (name, other): (
            (plain_name(name) == plain_name(other) != "id")
            + ("click" in plain_name(other))
            + float(conversions.filled(other).is_in(clicks.filled(name).implode()).sum())
            / len(conversions.cells)
        )
        for name in unique[:20]
        for other in conversions.names[:100]
        if other not in times
    }
    best = max(scores, key=scores.__getitem__, default=None)
    if best is None or scores[best] < 0.05:
        raise GdfmError(
            f"{clicks.paths[0]} and {conversions.paths[0]} have different columns, and share no "
            "click id to join them by. Pass the files of one log."
        )
    return best


def _late_reports(log: Sample, times: list[str], draft: Draft, taken: str = "") -> list[str]:
    """Sets `reported_time` and `conversion_id`, and returns the former's column if there is one."""
    if reported := _named(times, _REPORTED):
        draft.set(
            "reported_time", reported, "Guessed: when it became known, which drives the reveals."
        )
    if repeat := _named([name for name in log.names if name != taken], _CONVERSION_ID):
        draft.set("conversion_id", repeat, "Guessed: reports that share it count once.")
    return [reported] if reported else []


def _values(log: Sample, name: str) -> list[str]:
    counts = log.filled(name).str.to_lowercase().alias("value").value_counts()
    return counts.sort(pl.col("count"), "value", descending=[True, False])["value"].to_list()


def _behaviour_column(log: Sample, *, needs_clicks: bool) -> str | None:
    for name in log.names:
        values = _values(log, name)
        is_telling = _named(values, _CONVERTS, _UNDOING) and (
            not needs_clicks or _named(values, _CLICKS)
        )
        if 2 <= len(values) <= _MOST_BEHAVIOURS and is_telling:
            return name
    return None


def _behaviours(log: Sample, column: str, draft: Draft, *, has_clicks: bool) -> None:
    values = _values(log, column)
    draft.set("behaviour", column)
    draft.comment(f"Guessed from its values: {', '.join(values)}. Any other value is a bad row.")
    clicks = [_named(values, "click") or _named(values, _CLICKS)] if has_clicks else []
    rest = [value for value in values if value not in clicks]
    conversion = _named(rest, "conv|purchas|buy|bought", _UNDOING) or _named(
        rest[::-1], _CONVERTS, _UNDOING
    )
    rest.remove(str(conversion))
    actions = _action_names({value: value for value in rest if not _named([value], "impression")})
    if clicks:
        draft.set("click", clicks[0])
    draft.set("conversion", conversion)
    if actions:
        draft.set("actions", actions)
    if ignored := [value for value in rest if value not in actions.values()]:
        draft.set("ignore", ignored)


def _action_names(wanted: dict[str, str]) -> dict[str, str]:
    names = {
        re.sub("[^a-z0-9]+", "_", name.lower()).strip("_"): value for name, value in wanted.items()
    }
    return dict([item for item in names.items() if is_action_name(item[0])][: MAX_ACTIONS - 1])
