"""Guesses the roles in click files and conversion files that an id joins."""

from dataclasses import dataclass
from pathlib import Path

import polars as pl

from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.names import plain_name
from gdfm.pipelines.draft_spec import names
from gdfm.pipelines.draft_spec.behaviours import (
    are_conversions,
    behaviour_column,
    describe_kinds_of_row,
    guess_behaviours,
)
from gdfm.pipelines.draft_spec.closing import closing_stage
from gdfm.pipelines.draft_spec.draft import Draft, question
from gdfm.pipelines.draft_spec.keys import guess_blank_ids, join_columns
from gdfm.pipelines.draft_spec.names import named, ranked, sql_name
from gdfm.pipelines.draft_spec.order_status import judge_statuses
from gdfm.pipelines.draft_spec.outcome_times import happenings
from gdfm.pipelines.draft_spec.roles import Roles, other_ids, set_shape
from gdfm.pipelines.draft_spec.sample import Sample
from gdfm.pipelines.draft_spec.stages import Stage, deal_stage, find_stage, history_id, spend_stage
from gdfm.pipelines.draft_spec.synced import guess_updated_time, is_edited
from gdfm.pipelines.draft_spec.times import (
    Times,
    finest,
    late_reports,
    own_time,
    refund_times,
    well_filled,
)

_OUTCOME = "deal_outcome"


@dataclass(frozen=True)
class _Join:
    clicks: Sample
    conversions: Sample
    click_times: Times
    times: Times
    """Of the conversions."""
    click_id: str
    reference: str
    click_time: str


def guess_joined(kinds: list[Sample], times: list[Times], draft: Draft) -> Roles:
    if not all(kind.table.has_header for kind in kinds):
        raise GdfmError("Separate click and conversion files each need a header row.")
    join = _find_join(kinds, times, draft)
    clicks, conversions = join.clicks, join.conversions
    files = [Path(kind.table.path).name for kind in (clicks, conversions)]
    set_shape("joined", f"clicks in {files[0]}, conversions in {files[1]}", clicks, draft)
    draft.set(
        "click_id", join.click_id, "Guessed: the column whose values the conversions refer to."
    )
    if plain_name(join.reference) != plain_name(join.click_id):
        draft.set("conversion_click_id", join.reference, "Guessed: its name in the conversions.")
    draft.set(
        "click_time", join.click_time, "Guessed: when the click happened, or the lead came in."
    )

    stage = None if "behaviour" in draft.given else deal_stage(conversions, join.times)
    if "behaviour" not in draft.given:
        stage = closing_stage(conversions, join.times, happenings(join.times), stage, draft)
    if stage:
        when, is_conversion = _set_deals(join, stage, draft)
    else:
        when, is_conversion = _set_orders(join, draft)
    late_reports(conversions, join.times, when, draft)
    _set_versions(join, draft)
    refund_times(join.times, is_conversion, draft)
    ids = [clicks.clean(join.click_id, "key"), conversions.clean(join.reference, "key")]
    guess_blank_ids(ids, other_ids(clicks, draft) + other_ids(conversions, draft), draft)
    if not stage:
        judge_statuses(conversions, is_conversion, draft, clicks)
    of_leads = find_stage(clicks, join.click_times)
    has_lead_stage = bool(of_leads and (of_leads.won or of_leads.lost))
    if of_leads and has_lead_stage:
        spend_stage(of_leads, draft)
    keys = [[join.click_id], [join.reference]]
    is_lead_table = bool(stage) or has_lead_stage or is_edited(clicks)
    return Roles([clicks, conversions], keys, has_stages=bool(stage), is_edited=is_lead_table)


def _find_join(kinds: list[Sample], times: list[Times], draft: Draft) -> _Join:
    """Return the join in which conversions follow their clicks, trying the likelier way first."""

    def conversion_likeness(place: int) -> tuple[bool, bool, bool, int]:
        kind = kinds[place]
        has = [bool(kind.find(draft.values.get(f))) for f in ("conversion_time", "click_time")]
        is_named = named([Path(kind.table.path).name], names.BUYS, unless="click|salesforce")
        return has[0], not has[1], bool(is_named), -len(kind) * len(kind.names)

    first, second = sorted((0, 1), key=conversion_likeness)
    joins, errors = [], []
    for one, other in ((first, second), (second, first)):
        try:
            joins.append(_join(kinds[one], kinds[other], times[one], times[other], draft))
        except GdfmError as error:
            errors.append(error)
            continue
        if _runs_forward(joins[-1]):
            return joins[-1]
    if not joins:
        raise errors[0]
    return joins[0]


def _join(clicks: Sample, others: Sample, click_times: Times, times: Times, draft: Draft) -> _Join:
    for log, field in ((clicks, "click_id"), (clicks, "click_time"), (others, "conversion_time")):
        if field in draft.values and not log.find(draft.values[field]):
            raise GdfmError(f"{field}: {log.table.path} has no column {draft.values[field]!r}.")
    click_id, reference = join_columns(clicks, others, [*click_times, *times], draft)
    click_time = clicks.find(draft.values.get("click_time")) or own_time(click_times, "click")
    return _Join(clicks, others, click_times, times, click_id, reference, click_time)


def _runs_forward(join: _Join) -> bool:
    sides = (
        (join.clicks.clean(join.click_id), join.click_times[join.click_time]),
        (join.conversions.clean(join.reference), join.times[own_time(join.times, names.CONVERTS)]),
    )
    clicks, others = (pl.DataFrame({"id": ids, "s": times_s}) for ids, times_s in sides)
    pairs = others.join(clicks.unique("id"), "id", suffix="_of_click")
    return bool(
        (pairs["s"] >= pairs["s_of_click"]).sum() >= (pairs["s"] < pairs["s_of_click"]).sum()
    )


def _set_deals(join: _Join, stage: Stage, draft: Draft) -> tuple[str, pl.Series]:
    """Set the conversions of a table of deals, and return their time and which rows they are."""
    log, times = join.conversions, join.times
    if not stage.won:
        draft.set("behaviour", stage.column)
        text = f"Which value of {stage.column} in {log.table.path} means won?"
        if "conversion" not in draft.values:
            raise question(text, "conversion", stage.values)
    own, happened = own_time(times, "event"), happenings(times)
    deal = history_id(log, times[own], stage)
    when = log.find(draft.values.get("conversion_time")) or (own if deal else None)
    when = when or named(happened, *names.CLOSING_FIRST, names.CLOSING, names.WINS, names.BUYS)
    if not when and len(times) == 1 and not named(times, "creat|add|open"):
        when = own
    if not when:
        text = f"Which column of {log.table.path} has the time at which a deal was won?"
        raise question(text, "conversion_time", [*times])
    draft.set("conversion_time", when, "Guessed: when a deal was won or lost.")
    draft.set("conversion_id", deal, "Guessed: reports that share it count once.")
    if not stage.won or "conversion" in draft.values:
        guess_behaviours(log, stage.column, draft, takes_actions=False)
        return when, are_conversions(log, stage.column, draft)

    cases = {"won": stage.won}
    if stage.lost and times[when].filter(stage.lost.are).count() > 0.99 * int(stage.lost.are.sum()):
        cases["lost"] = stage.lost
    sql = " ".join(f"when {rows.sql} then '{name}'" for name, rows in cases.items())
    note = "Guessed: only the stage tells whether that time is of a win, a loss or a plan."
    draft.compute(_OUTCOME, f"case {sql} else 'open' end", note)
    draft.set("behaviour", _OUTCOME, note)
    draft.set("conversion", "won")
    draft.set("lost", "lost" if "lost" in cases else None)
    draft.set("ignore", ["open"])
    return when, stage.won.are


def _set_orders(join: _Join, draft: Draft) -> tuple[str, pl.Series]:
    """Set the conversions of a table of orders, and return their time and which rows they are."""
    log, times = join.conversions, join.times
    own = ranked(happenings(times), unless="click") or ranked(times, unless="click") or [*times]
    filled = well_filled({name: times[name] for name in own})
    when = named(own, "won") or named(finest(filled), names.CONVERTS, "")
    when = draft.set("conversion_time", when, "Guessed: when the conversion happened.")
    is_conversion = log.clean(when).is_not_null()
    if behaviour := behaviour_column(log, draft, has_clicks=False):
        guess_behaviours(log, behaviour, draft)
        return when, are_conversions(log, behaviour, draft)
    if hint := describe_kinds_of_row(log):
        draft.check(f"Every row counts as a conversion. {hint}")
    if is_conversion.sum() < 0.95 * len(log) and not join.clicks.find(when):
        draft.require(
            f"{sql_name(when)} is not null", f"Guessed: a row without {when} is no conversion."
        )
    return when, is_conversion


def _set_versions(join: _Join, draft: Draft) -> None:
    """Set the id and the time by which an order's latest version, or a deletion, is found."""
    log, has_marks = join.conversions, "deleted" in draft.values
    if is_edited(log):
        own = named(log.names, "^(record|hsobject)?id$", "^(deal|opportunity|subscription)id$")
        own = own or (named(log.names, "^(order|transaction)id$") if has_marks else None)
        if own != join.reference and "conversion_id" not in draft.values:
            draft.set("conversion_id", own, "Guessed: reports that share it count once.")
        if order := draft.values.get("conversion_id") or (has_marks and join.reference):
            guess_updated_time(log, join.times, order, draft)
    if has_marks:
        guess_updated_time(join.clicks, join.click_times, join.click_id, draft)
