"""Recognises a log with a file for each step of a funnel, which is read as one event log."""

import glob
import re
from collections import Counter
from contextlib import suppress
from pathlib import PurePath

import polars as pl

from gdfm.data_contracts.spec.fields import SHAPES
from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.names import listed, plain_name
from gdfm.pipelines.draft_spec import names
from gdfm.pipelines.draft_spec.behaviours import behaviour_column, have_click_and_conversion
from gdfm.pipelines.draft_spec.draft import Draft, question
from gdfm.pipelines.draft_spec.keys import join_columns
from gdfm.pipelines.draft_spec.names import named, sql_name
from gdfm.pipelines.draft_spec.outcome_times import happenings
from gdfm.pipelines.draft_spec.sample import Sample
from gdfm.pipelines.draft_spec.stages import deal_stage
from gdfm.pipelines.draft_spec.times import Times, own_time, time_columns
from gdfm.pipelines.sources.source import Source

_NUMBERING = r"[\W_]*(?<![a-z])(?:[0-9][0-9\W_]*)"
_UNNAMED_TABLE = r"table-[0-9a-f]{12}"
_STEP_TIMES = {"click_time": "click", "conversion_time": "conversion"}
_NO_NAME = r"(part|data|export|chunk|file|table)?(\*.*)?"


def take_step_times(kinds: list[Sample], draft: Draft) -> None:
    """Take a given `click_time` and `conversion_time` for those of steps, if no id joins them."""
    stated = {field for field in _STEP_TIMES if field in draft.values}
    others = draft.values.keys() - stated
    if len(kinds) == 1 or not stated or not others <= SHAPES["events"].model_fields.keys():
        return
    shape = draft.values.get("shape")
    is_plain = shape == "events" or not others <= SHAPES["joined"].model_fields.keys()
    times = [time_columns(kind, draft) for kind in kinds]
    if shape not in (None, "events") or not all(times):
        return
    if is_plain or _are_steps(kinds, times, ["joined"], draft):
        for field in stated:
            del draft.given[field]
            draft.step_times[_STEP_TIMES[field]] = draft.values.pop(field)


def guess_steps(kinds: list[Sample], shapes: list[str], draft: Draft) -> None:
    """Set `files` if each holds a step, and bring their times and their users into one column."""
    sources = [source for kind in kinds for source in kind.sources]
    if len(sources) == 1 or "events" not in shapes or draft.given.get("files") == "":
        return
    steps = {name: sorted(patterns) for name, patterns in _steps(sources).items()}
    if len(kinds) == 1 and not (have_click_and_conversion([*steps]) or "files" in draft.given):
        return
    times = [time_columns(kind, draft) for kind in kinds]
    if not all(times) or not ("files" in draft.given or _are_steps(kinds, times, shapes, draft)):
        return
    if "files" not in draft.given:
        _check_steps(kinds, times)
    draft.set("shape", "events", "Guessed: a file for each step of a funnel.")
    own = [_own_time(kind, its, draft) for kind, its in zip(kinds, times, strict=True)]
    if "files" not in draft.given and len(kinds) > 1:
        steps = _name_steps(kinds, own, steps, draft)
    note = "Guessed: each step, with the names of its files."
    draft.set(
        "files", {name: its[0] if len(its) == 1 else its for name, its in steps.items()}, note
    )
    if "event_time" not in draft.given:
        when = _one_column(kinds, own, "step_time", draft)
        draft.set("event_time", when, "Guessed: when each step happened.")
    if "user" not in draft.given and not named(_shared(kinds), *names.USER, unless=names.NOT_AN_ID):
        user = _one_column(kinds, _references(kinds, times, draft), "step_user", draft)
        draft.set("user", user, "Guessed: the id that the steps share.")


def _own_time(kind: Sample, times: Times, draft: Draft) -> str:
    stated = (kind.find(draft.step_times.get(role)) for role in ("conversion", "click"))
    return next(filter(None, stated), None) or own_time(times, _step_hint(kind))


def _name_steps(
    kinds: list[Sample], own: list[str], steps: dict[str, list[str]], draft: Draft
) -> dict[str, list[str]]:
    """Name the steps of tables that have no name, and set those whose times were given.

    Unless those times say otherwise, a funnel starts with its longest table and ends with its
    shortest.
    """
    places, roles = list(range(len(kinds))), {}
    places.sort(key=lambda n: (bool(named([own[n]], names.BUYS, names.PAYS)), -len(kinds[n])))
    for role, order in (("conversion", places[::-1]), ("click", places)):
        stated = [n for n in order if own[n] == kinds[n].find(draft.step_times.get(role))]
        roles[next(n for n in (*stated, *order) if n not in roles)] = role
    for place, kind in enumerate(kinds):
        found = [*_steps(kind.sources)]
        is_unnamed = all(re.fullmatch(_UNNAMED_TABLE, source.name) for source in kind.sources)
        if is_unnamed:
            steps = {name: patterns for name, patterns in steps.items() if name not in found}
            stem = re.sub(r"(?i)[\W_]*(time(stamp)?|date|_at|_ts)$", "", own[place]).lower()
            step = roles.get(place) or (stem if stem and stem not in steps else f"step_{place + 1}")
            # The second pattern is for the files of a later append.
            steps[step] = [*(source.name for source in kind.sources), f"{glob.escape(step)}*"]
            found = [step]
        if place in roles and len(found) == 1 and (is_unnamed or roles[place] in draft.step_times):
            draft.set(roles[place], found[0], f"Guessed: the step that has {own[place]}.")
    return steps


def _steps(sources: list[Source]) -> dict[str, set[str]]:
    """Return each step's patterns: its files' names or folder, less any dates and numbers."""
    steps: dict[str, set[str]] = {}
    for source in sources:
        step, pattern = _step(source)
        steps.setdefault(step, set()).add(pattern)
    for step, patterns in steps.items():
        others = [_path(source) for source in sources if _step(source)[0] != step]
        for pattern in [p for p in patterns if any(path.match(p) for path in others)]:
            # One name starts another, as `orders` does `orders_returned`.
            stem, is_file = pattern.removesuffix("*"), all(_path(s).suffix for s in sources)
            patterns.remove(pattern)
            patterns.update([f"{stem}.*" if is_file else stem, f"{stem}[-_ ][0-9]*"])
    return steps


def _path(source: Source) -> PurePath:
    return PurePath(source.full_name.lower().replace("#", "/"))


def _step(source: Source) -> tuple[str, str]:
    path = _path(source)
    words = re.split(_NUMBERING, re.sub(r"(\.[a-z][a-z0-9]*)+$", "", path.name))
    folders = [folder for folder in path.parent.parts if "=" not in folder]
    if re.fullmatch(_NO_NAME, "*".join(words).strip("*")) and folders:
        return folders[-1], f"{glob.escape(folders[-1])}/"
    return "_".join(filter(None, words)), "*".join(map(glob.escape, words)).rstrip("*") + "*"


def _step_hint(kind: Sample) -> str:
    """Return a pattern for the name of the step's own time, as `cart` is for carts.csv."""
    return re.escape(plain_name(_step(kind.sources[0])[0])[:4])


def _are_steps(kinds: list[Sample], times: list[Times], shapes: list[str], draft: Draft) -> bool:
    if len(kinds) == 1:
        return len(happenings(times[0])) == 1 and not behaviour_column(
            kinds[0], draft, has_clicks=True
        )
    if len(kinds) > 2 or "joined" not in shapes:
        return True
    user = named(_shared(kinds), *names.USER, unless=names.NOT_AN_ID)
    if not user or any(deal_stage(kind, its) for kind, its in zip(kinds, times, strict=True)):
        return False
    # Two files are joined by an id, unless all that they share is a user who comes back.
    for first, second in ((0, 1), (1, 0)):
        with suppress(GdfmError):
            pair = join_columns(kinds[first], kinds[second], [*times[0], *times[1]], draft)
            if pair[0] != kinds[first].find(user) and plain_name(pair[1]) != "id":
                return False
    first = max(
        (0, 1), key=lambda n: (not named(_steps(kinds[n].sources), names.BUYS), len(kinds[n]))
    )
    when = times[first][own_time(times[first], "click")]
    visits = pl.DataFrame({"user": kinds[first].clean(user, "key"), "time_s": when}).drop_nulls()
    return visits.n_unique() > visits["user"].n_unique()


def _check_steps(kinds: list[Sample], times: list[Times]) -> None:
    for kind, its in zip(kinds, times, strict=True):
        if stage := deal_stage(kind, its):
            raise GdfmError(
                f"{kind.table.path} has deals that are won or lost, by {stage.column}, so it is no "
                "step of a funnel. Pass it alone, or with the one file of their leads."
            )
    kinds_of_step = Counter(step for kind in kinds for step in _steps(kind.sources))
    if kinds_of_step.most_common(1)[0][1] > 1:
        raise GdfmError(
            f"{listed([kind.table.path for kind in kinds])} have different columns, and their "
            "names do not tell them apart as steps. Pass the files of one log, or name each step's "
            "files, as in --set 'files={visit: a*, purchase: b*}'"
        )


def _shared(kinds: list[Sample]) -> list[str]:
    return [name for name in kinds[0].names if all(kind.find(name) for kind in kinds)]


def _references(kinds: list[Sample], times: list[Times], draft: Draft) -> list[str]:
    """Return, for each kind of file, the column with the id that the first step has too."""
    timed = [name for its in times for name in its]
    shared = [name for name in _shared(kinds) if name not in timed]
    if name := named(shared, names.RECORD_ID, ".id$|email", unless="campaign|event"):
        return [name] * len(kinds)
    first = max(kinds, key=len)
    try:
        pairs = [join_columns(first, kind, timed, draft) for kind in kinds if kind is not first]
    except GdfmError:
        text = f"Which column says who did each step, in {listed([k.table.path for k in kinds])}?"
        raise question(text, "user", shared) from None
    references = (reference for _, reference in pairs)
    return (
        [pairs[0][0] if kind is first else next(references) for kind in kinds]
        if pairs
        else shared[:1]
    )


def _one_column(kinds: list[Sample], own: list[str], name: str, draft: Draft) -> str:
    """Return a column that has each kind of file's `own` one, which this may have to compute."""
    choices = list({plain_name(column): column for column in own}.values())
    if len(choices) == 1:
        return choices[0]
    # A file may have another's column too, such as `id`, so the rarer names come first.
    choices.sort(key=lambda column: sum(bool(kind.find(column)) for kind in kinds))
    sql = f"coalesce({', '.join(map(sql_name, choices))})"
    draft.compute(name, sql, "Guessed: each step has its own name for this.")
    draft.spent |= dict.fromkeys(choices, f"it is part of {name}")
    return name
