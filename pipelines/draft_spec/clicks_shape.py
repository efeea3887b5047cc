"""Guesses the roles in a table whose rows have both a click or a lead, and what became of it."""

import re

import polars as pl

from gdfm.data_contracts.support.errors import GdfmError
from gdfm.pipelines.draft_spec import names
from gdfm.pipelines.draft_spec.delays import guess_delay, guess_flag
from gdfm.pipelines.draft_spec.draft import Draft
from gdfm.pipelines.draft_spec.keys import guess_blank_ids
from gdfm.pipelines.draft_spec.names import action_names, named, ranked, sql_name
from gdfm.pipelines.draft_spec.order_status import judge_statuses
from gdfm.pipelines.draft_spec.outcome_times import Outcome, find_outcome, happenings
from gdfm.pipelines.draft_spec.roles import Roles, other_ids, set_shape
from gdfm.pipelines.draft_spec.sample import Sample
from gdfm.pipelines.draft_spec.stages import Stage, history_id, spend_stage
from gdfm.pipelines.draft_spec.synced import guess_updated_time, is_edited, record_id
from gdfm.pipelines.draft_spec.times import Times, late_reports, refund_times

_NEARLY_ALL, _ENOUGH_ROWS = 0.95, 50
_BY_STAGE = "Guessed: only the stage tells whether that time is of a win, a loss or a plan."


def guess_clicks(log: Sample, times: Times, click: str, stage: Stage | None, draft: Draft) -> Roles:
    is_stated = "conversion_time" in draft.values or "conversion_delay" in draft.values
    lead = history_id(log, times[click], stage) if stage and not is_stated else None
    why = "one row for each change of a lead's stage" if lead else "one row for each click"
    set_shape("clicks", f"{why}, with the time of its conversion", log, draft)
    draft.set("click_time", click, "Guessed: when the click happened, or the lead came in.")
    has_stages = bool(stage and (stage.won or stage.lost))
    is_kept_up = (has_stages and bool(stage and stage.values)) or is_edited(log)
    record = _set_click_id(log, times[click], lead, is_kept_up, draft)
    if record and not lead:
        guess_updated_time(log, times, record, draft)

    outcome = (
        Outcome(click, is_by_stage=True) if lead else find_outcome(log, times, click, stage, draft)
    )
    has_converted = _set_conversion(log, times, click, outcome, stage, draft)
    if not is_stated and has_converted.sum() >= max(_ENOUGH_ROWS, _NEARLY_ALL * len(log)):
        raise GdfmError(
            f"Nearly every row of {log.table.path} has a conversion, by {outcome.column!r}. "
            "If it lists only the sales, pass the file of clicks too."
        )
    late_reports(log, times, click if outcome.is_delay else outcome.column, draft)
    refund_times(times, has_converted, draft)
    if not outcome.is_by_stage:
        guess_flag(log, has_converted, draft)
    _set_actions(log, times, click, draft)
    _leave_out_unstarted(log, click, has_converted, draft)
    keys = [record] if record else []
    guess_blank_ids([log.clean(key, "key") for key in keys], other_ids(log, draft), draft)
    if not outcome.is_by_stage:
        judge_statuses(log, has_converted, draft)
    is_lead_table = is_kept_up or outcome.is_by_stage or "lost_time" in draft.values
    if stage and (has_stages or outcome.is_by_stage):
        spend_stage(stage, draft)
    return Roles([log], [keys], has_stages=has_stages and is_lead_table, is_edited=is_lead_table)


def _set_click_id(
    log: Sample, click_s: pl.Series, lead: str | None, is_kept_up: bool, draft: Draft
) -> str | None:
    if "click_id" in draft.given:
        return log.find(draft.set("click_id", None))
    if lead:
        draft.set("click_id", lead, "Guessed: rows that share it are one lead, from its first row.")
        return lead
    guess = named(log.names, "^clickid$|^gclid$") or record_id(log, click_s, is_needed=is_kept_up)
    draft.set("click_id", guess, "Guessed: rows that share it are one click.")
    return guess


def _set_conversion(
    log: Sample, times: Times, click: str, outcome: Outcome, stage: Stage | None, draft: Draft
) -> pl.Series:
    """Set the times of the conversion and of the loss, and return which rows have converted."""
    column = outcome.column
    if outcome.is_delay:
        has_converted = guess_delay(log, column, times[click], draft)
    else:
        has_converted = times.get(column, log.clean(column)).is_not_null()
    won = stage.won if stage and outcome.is_by_stage else None
    if won:
        has_converted &= won.are
    lost = _lost_time(log, times, outcome, has_converted, stage, draft)
    # A given column keeps its name, and is blank but for the wins.
    is_renamed = won and not outcome.is_delay and "conversion_time" not in draft.given
    name = log.free_name("won_at") if is_renamed else column
    if won:
        draft.compute(name, f"case when {won.sql} then {sql_name(column)} end", _BY_STAGE)
    if is_renamed:
        draft.spent.setdefault(column, f"it is the time of the outcome, from which {name} is made")
    if not outcome.is_delay:
        why = f"{column}, of those that are won" if won else "it is blank without a conversion"
        draft.set("conversion_time", name, f"Guessed: {why}.")
    draft.set("lost_time", lost, "Guessed: from then on, the lead is not expected to convert.")
    return has_converted


def _lost_time(
    log: Sample,
    times: Times,
    outcome: Outcome,
    has_converted: pl.Series,
    stage: Stage | None,
    draft: Draft,
) -> str | None:
    """Return the column with the time of a loss, which this may have to compute."""
    if "lost_time" in draft.given:
        return None
    own = [
        name
        for name in ranked(times, names.LOST, names.GIVEN_UP, unless="expir(es|y|ation)|refund")
        if name != outcome.column
        and times[name].count() < _NEARLY_ALL * len(log)
        and 10 * times[name].filter(~has_converted).count() > times[name].count()
    ]
    is_closing = outcome.is_by_stage and not outcome.is_delay
    closing = outcome.column if is_closing else named(happenings(times), names.CLOSING)
    name = log.free_name("lost_at")
    if len(own) > 1:
        sql = f"coalesce({', '.join(map(sql_name, own))})"
        draft.compute(name, sql, "Guessed: there are several ways to lose a lead.")
        draft.spent |= dict.fromkeys(own, "it is the time of a loss")
        return name
    if (
        not own
        and closing
        and stage
        and stage.lost
        and times[closing].filter(stage.lost.are).count()
    ):
        draft.compute(name, f"case when {stage.lost.sql} then {sql_name(closing)} end", _BY_STAGE)
        return name
    return next(iter(own), None)


def _set_actions(log: Sample, times: Times, click: str, draft: Draft) -> None:
    fields = ("conversion_time", "lost_time", "reported_time", "refund_time", "updated_time")
    used = {log.find(draft.values.get(field)) for field in fields} | {*draft.spent}
    sometimes = [
        name
        for name in happenings(times, after=click)
        if name not in used and times[name].count() < _NEARLY_ALL * len(log)
    ]
    others = ranked(sometimes, unless=f"{names.CLOSING}|won")
    suffix = r"(?i)[\W_]*(time(stamp)?|date|_at|_ts)$"
    actions = action_names(
        {re.sub(suffix, "", name): name for name in others}, has_lost="lost_time" in draft.values
    )
    draft.set("actions", actions, "Guessed: other things that follow some clicks.")


def _leave_out_unstarted(log: Sample, click: str, has_converted: pl.Series, draft: Draft) -> None:
    """Leave out the leads that have not begun. If they convert too, their rows are just bad."""
    is_blank = log.clean(click).is_null()
    rate = int(has_converted.sum()) / len(log)
    if is_blank.any() and (is_blank & has_converted).sum() < rate * int(is_blank.sum()) / 10:
        note = f"Guessed: {is_blank.sum():,} rows that were read have no {click}, and are no leads."
        draft.require(f"{sql_name(click)} is not null", note)
