"""Tidies a log's rows, guesses its shape, and hands it to the module for that shape."""

import polars as pl

from gdfm.data_contracts.spec.loading import load_spec
from gdfm.data_contracts.spec.model import DATASETS
from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.names import listed
from gdfm.data_contracts.support.times import DAY_S
from gdfm.pipelines.draft_spec import names
from gdfm.pipelines.draft_spec.behaviours import (
    are_conversions,
    behaviour_column,
    name_page_views,
)
from gdfm.pipelines.draft_spec.clicks_shape import guess_clicks
from gdfm.pipelines.draft_spec.closing import closing_stage
from gdfm.pipelines.draft_spec.draft import Draft, question
from gdfm.pipelines.draft_spec.events_shape import guess_events
from gdfm.pipelines.draft_spec.joined_shape import guess_joined
from gdfm.pipelines.draft_spec.names import named
from gdfm.pipelines.draft_spec.outcome_times import happenings
from gdfm.pipelines.draft_spec.roles import Roles
from gdfm.pipelines.draft_spec.sample import Sample, merged
from gdfm.pipelines.draft_spec.stages import find_stage
from gdfm.pipelines.draft_spec.steps import guess_steps
from gdfm.pipelines.draft_spec.synced import guess_deleted
from gdfm.pipelines.draft_spec.times import (
    Times,
    following,
    join_times_of_day,
    no_time_error,
    own_time,
    time_columns,
)


def tidy_rows(kinds: list[Sample], shapes: list[str], draft: Draft) -> None:
    """Add the SQL through which the rows must be read before any role is guessed."""
    for kind in kinds:
        join_times_of_day(kind, draft)
    guess_deleted(kinds, draft)
    guess_steps(kinds, shapes, draft)
    if len(kinds) == 1 and "events" in shapes:
        name_page_views(kinds[0], draft)


def guess_roles(kinds: list[Sample], shapes: list[str], draft: Draft) -> Roles:
    if len(kinds) == 1 and not kinds[0].table.has_header and "shape" not in draft.given:
        _refuse_benchmark(kinds[0])
    times = [time_columns(kind, draft) for kind in kinds]
    _check_all_have_times(kinds, times)
    if draft.values.get("files") and draft.values.get("shape") == "events":
        log = merged(kinds)
        roles = _of_one_table(log, time_columns(log, draft), ["events"], draft)
        return Roles(kinds, roles.keys * len(kinds))
    if len(kinds) == 1 and shapes != ["joined"]:
        return _of_one_table(kinds[0], times[0], shapes, draft)
    if len(kinds) == 2 and "joined" in shapes:
        return guess_joined(kinds, times, draft)
    paths = listed([kind.table.path for kind in kinds], 5)
    raise GdfmError(
        f"The shape {' or '.join(shapes)} does not fit {paths}, with {len(kinds)} set(s) of "
        "columns. Pass the files of one log, or give the fields of another shape."
    )


def _check_all_have_times(kinds: list[Sample], times: list[Times]) -> None:
    timed = [kind.table.path for kind, its in zip(kinds, times, strict=True) if its]
    if not timed:
        raise no_time_error(kinds[0])
    if untimed := [kind.table.path for kind in kinds if kind.table.path not in timed]:
        raise GdfmError(
            f"No column of {listed(untimed, 5)} reads as a time. A step needs the time at which "
            f"it happened, and a table to look things up in is not joined.\nPass only "
            f"{listed(timed, 5)}, or say how the times are written with --time-format."
        )


def _of_one_table(log: Sample, times: Times, shapes: list[str], draft: Draft) -> Roles:
    stated = log.find(draft.values.get("click_time") or draft.values.get("event_time"))
    when = stated or own_time(times, "click")
    behaviour = behaviour_column(log, draft, has_clicks=True) if "events" in shapes else None
    if "clicks" not in shapes:
        if not behaviour:
            choices = [name for name in log.names if name not in times and log.few_values(name, 50)]
            raise question(
                f"Which column of {log.table.path} says what happened?", "behaviour", choices
            )
        return guess_events(log, times, when, behaviour, draft)
    later, stage = following(times, when), find_stage(log, times)
    is_plain_event = behaviour and named([behaviour], names.EVENT)
    if behaviour and not draft.won and (is_plain_event or not (stage and stage.is_certain)):
        if _conversions_repeat(are_conversions(log, behaviour, draft), times[when]):
            # Each row then has its click's time, and another column has its own.
            own = {name: s for name, s in times.items() if name != when} or times
            if len(own) < len(times) and named(later, "event|created|^t(ime|s)"):
                return guess_events(log, times, own_time(own, "event"), behaviour, draft)
        if not named(later, names.CONVERTS, names.CLOSING, unless=names.REPORTED):
            return guess_events(log, times, when, behaviour, draft)
    stage = closing_stage(log, times, happenings(times, after=when), stage, draft)
    return guess_clicks(log, times, when, stage, draft)


def _conversions_repeat(is_conversion: pl.Series, click_s: pl.Series) -> bool:
    """Return whether conversions have other rows' click times, far more often than by chance."""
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
