"""Finds the column that says when a click converted, or asks which it is."""

from dataclasses import dataclass
from itertools import pairwise

import polars as pl

from gdfm.data_contracts.support.errors import GdfmError
from gdfm.pipelines.draft_spec import names, outcomes
from gdfm.pipelines.draft_spec.behaviours import describe_kinds_of_row
from gdfm.pipelines.draft_spec.censoring import censored_duration
from gdfm.pipelines.draft_spec.closing import won_question
from gdfm.pipelines.draft_spec.draft import Draft, question
from gdfm.pipelines.draft_spec.names import is_plan, named, ranked
from gdfm.pipelines.draft_spec.sample import Sample
from gdfm.pipelines.draft_spec.stages import Stage
from gdfm.pipelines.draft_spec.times import Times, following

_NEARLY_ALL = 0.95
_AGREEMENT = 0.9
_NO_HAPPENING = "|".join([names.REPORTED, names.UNDOING, names.LOST, names.GIVEN_UP, names.LATEST])


@dataclass(frozen=True)
class Outcome:
    column: str
    is_by_stage: bool = False
    """The time is of a conversion only where the stage says won."""
    is_delay: bool = False


def happenings(times: Times, after: str | None = None) -> list[str]:
    """List the times of steps forward: no plans, losses, or times at which a row was written."""
    return [
        name
        for name in (following(times, after) if after else times)
        if not is_plan(name)
        and (
            named([name], names.CLOSING, "won") or not named([name], _NO_HAPPENING, *names.UPDATED)
        )
    ]


def find_outcome(
    log: Sample, times: Times, click: str, stage: Stage | None, draft: Draft
) -> Outcome:
    if delay := log.find(draft.values.get("conversion_delay")):
        return Outcome(delay, bool(stage and stage.shares_time), is_delay=True)
    stated = log.find(draft.values.get("conversion_time"))
    computed = named(draft.given.get("columns") or (), "^wonat$")
    if column := stated or computed:
        is_by_stage = column not in log.reading.columns and _needs_stage(times.get(column), stage)
        return Outcome(column, is_by_stage)

    later = happenings(times, after=click)
    # A time that every click has, such as the day of travel, is not of anything that it led to.
    sometimes = [name for name in later if times[name].count() < _NEARLY_ALL * len(log)]
    if column := _of_the_wins(times, sometimes, stage):
        return Outcome(column, _needs_stage(times[column], stage))
    closing = named(later, *names.CLOSING_FIRST, names.CLOSING)
    if closing and stage and stage.won:
        return Outcome(closing, is_by_stage=True)
    if closing and stage:
        raise won_question(log, stage.column, closing)
    tiers = (names.WINS, names.BUYS, names.PAYS, names.CONVERTS)
    column = named(sometimes, *tiers, unless=names.MIDWAY) or named(
        later, *tiers, unless=names.MIDWAY
    )
    if column:
        return Outcome(column, _needs_stage(times[column], stage))
    if delay := outcomes.delay_column(log):
        return Outcome(delay, is_delay=True)
    if delay := censored_duration(log, times[click], draft):
        return Outcome(delay, is_delay=True)
    if stage and stage.won and (delay := outcomes.delay_column(log, until=names.CLOSING)):
        return Outcome(delay, is_by_stage=True, is_delay=True)
    if stage and stage.won and _is_written_once_won(log, stage.won.are, draft):
        return Outcome(draft.values["updated_time"], is_by_stage=True)
    empty = [name for name in log.names if log.probe(name).is_empty()]
    column = named(
        empty,
        *(f"{start}({names.CONVERTS}).*(time|date|at$|ts$)" for start in ("^", "")),
        unless=names.REPORTED,
    )
    if column := column or (
        None if closing or (stage and stage.won) else _last_step(times, sometimes)
    ):
        return Outcome(column)
    raise _no_conversion_error(log, click, following(times, click), stage)


def _of_the_wins(times: Times, sometimes: list[str], stage: Stage | None) -> str | None:
    """Return a time that the won rows have and no others, or whose name says that."""
    if stage and stage.won and stage.is_certain:
        won = stage.won.are
        agreeing = [
            name
            for name in ranked(sometimes, names.WINS, names.CONVERTS, "", unless=names.CLOSING)
            if (times[name].is_not_null() & won).sum()
            >= _AGREEMENT * int((times[name].is_not_null() | won).sum())
        ]
        if agreeing:
            return named(agreeing, "^won", "")
        if named(sometimes, names.CLOSING) or named(times, *names.CLOSING_FIRST):
            return named(sometimes, "^won", "won")
    return named(sometimes, "^won", names.WINS, unless=names.MIDWAY)


def _needs_stage(times_s: pl.Series | None, stage: Stage | None) -> bool:
    """Return whether rows that are not won have this time too, as a rule."""
    if times_s is None or not (stage and stage.won):
        return False
    if stage.shares_time:
        return True
    others = [~stage.won.are]
    # A cancelled order was a conversion once. A lost deal never was.
    if stage.lost and (named(stage.values, names.LOST) or not stage.values):
        others.append(stage.lost.are)
    return any(times_s.filter(rows).count() > _AGREEMENT * int(rows.sum()) for rows in others)


def _is_written_once_won(log: Sample, is_won: pl.Series, draft: Draft) -> bool:
    """Return whether a lead's row is written for each stage, so that its time is the win's."""
    if not (draft.values.get("updated_time") and draft.values.get("click_id")):
        return False
    ids = log.clean(draft.values["click_id"])
    won = ids.filter(is_won)
    were_open = won.is_in(ids.filter(~is_won).implode()).sum()
    return bool(min(won.n_unique(), were_open) >= _AGREEMENT * len(won))


def _last_step(times: Times, sometimes: list[str]) -> str | None:
    """Return the end of a funnel, in which each step is reached only through the one before."""
    steps = sorted(sometimes, key=lambda name: -times[name].count())
    for before, after in pairwise(steps):
        if (times[after] >= times[before]).sum() < _AGREEMENT * times[after].count():
            return None
    return steps[-1] if steps else None


def _no_conversion_error(
    log: Sample, click: str, later: list[str], stage: Stage | None
) -> GdfmError:
    telling = [stage.column] if stage and stage.won else outcomes.flag_columns(log)
    whether = f" {telling[0]!r} says whether a click converted, but not when." if telling else ""
    remedy = describe_kinds_of_row(log)
    if later and not remedy:
        text = f"Which column of {log.table.path} has the time of the conversion?{whether}"
        return question(text, "conversion_time", later)
    return GdfmError(
        f"{log.table.path} has the time {click!r}, but no second time after it for conversions, no "
        f"delay, and no column of behaviours such as view and purchase.{whether}\n"
        f"{remedy or 'If there is a file of the other kind, pass both.'} docs/own-logs.md has "
        "examples of specs to write by hand."
    )
