"""Guesses the roles in an event log."""

import polars as pl

from gdfm.pipelines.draft_spec import names
from gdfm.pipelines.draft_spec.behaviours import (
    are_conversions,
    behaviours_of,
    click_values,
    guess_behaviours,
    kind_of_row,
    values_of,
)
from gdfm.pipelines.draft_spec.draft import Draft, inline, question
from gdfm.pipelines.draft_spec.funnel_order import runs_backward
from gdfm.pipelines.draft_spec.keys import Events, guess_blank_ids
from gdfm.pipelines.draft_spec.names import named
from gdfm.pipelines.draft_spec.order_status import judge_statuses
from gdfm.pipelines.draft_spec.roles import Roles, other_ids, set_shape
from gdfm.pipelines.draft_spec.sample import Sample
from gdfm.pipelines.draft_spec.times import Times, late_reports

_NEARLY_ALL = 0.9


def guess_events(log: Sample, times: Times, when: str, behaviour: str, draft: Draft) -> Roles:
    set_shape("events", f"an event log, whose column {behaviour} says what happened", log, draft)
    if not _has_click_before_conversion(log, times[when], behaviour, draft):
        _set_opening(log, times[when], behaviour, draft)
    is_conversion = are_conversions(log, behaviour, draft)
    candidates = [name for name in log.names if name not in (*times, behaviour)]
    events = Events(log, behaviour, candidates, draft)
    draft.set("event_time", when, "Guessed: when each event happened.")
    user = _set_user(events, draft)
    item = _set_item(events, user, draft)
    guess_behaviours(log, behaviour, draft, click_values(log, behaviour, item, draft), item)
    note = f"A conversion goes to the user's last click on {'that item' if item else 'anything'}"
    draft.set("attribution", "last", f"{note}, or `first`.")
    late_reports(log, times, when, draft)
    keys = [log.find(key) or key for key in (user, item) if key]
    is_used = ~behaviours_of(log, behaviour).is_in(draft.values.get("ignore", []))
    ids = [log.clean(key, "key").filter(is_used) for key in keys]
    if alias := draft.values.get("user_alias"):  # a row needs only one of the two
        ids[0] = ids[0].fill_null(log.clean(alias, "key").filter(is_used))
    guess_blank_ids(ids, other_ids(log, draft), draft)
    judge_statuses(log, is_conversion, draft)
    return Roles([log], [keys])


def _has_click_before_conversion(
    log: Sample, times_s: pl.Series, behaviour: str, draft: Draft
) -> bool:
    """Return whether the names give a click, and the users' own order does not deny it."""
    clicks, user = click_values(log, behaviour, None, draft), _likely_user(log, draft)
    if "click" in draft.values or not (clicks and user):
        return bool(clicks)
    is_conversion = are_conversions(log, behaviour, draft)
    return not runs_backward(log, times_s, behaviour, user, clicks, is_conversion)


def _likely_user(log: Sample, draft: Draft) -> str | None:
    return log.find(draft.values.get("user")) or named(
        log.names, *names.USER, unless=names.NOT_AN_ID
    )


def _set_opening(log: Sample, times_s: pl.Series, behaviour: str, draft: Draft) -> None:
    """Take for the click what nearly all users do first, and only once, or ask."""
    if user := _likely_user(log, draft):
        rows = pl.DataFrame(
            {"user": log.clean(user), "what": behaviours_of(log, behaviour), "s": times_s}
        ).drop_nulls()
        firsts = rows.filter(pl.col("s") == pl.min("s").over("user"))
        users = rows["user"].n_unique()
        for value in values_of(log, behaviour) if users else ():
            is_first = firsts.filter(what=value)["user"].n_unique() >= _NEARLY_ALL * users
            if is_first and _NEARLY_ALL * len(rows.filter(what=value)) <= users:
                draft.set("click", value, "Guessed: nearly every user does this first, and once.")
                return
    text = f"Which {kind_of_row(log, behaviour)} is the click, which starts the wait?"
    raise question(text, "click", values_of(log, behaviour))


def _set_user(events: Events, draft: Draft) -> str:
    stated = draft.values.get("user")
    tie = None if "user_alias" in draft.given else events.tied_ids(stated)
    user, why = (stated, "") if stated else (tie[0], "from its name") if tie else events.user()
    draft.set("user", user, f"Guessed {why}.")
    note = "Guessed: some conversions reach their click only through this second id."
    draft.set("user_alias", tie and tie[1], note)
    return user


def _set_item(events: Events, user: str, draft: Draft) -> str | None:
    guess = None if "item" in draft.given else events.item(user)
    item: str | None = draft.set("item", guess, "Guessed: what clicks and conversions are about.")
    if not item and "item" not in draft.given:
        draft.comment("No column names an item on both clicks and conversions.")
        if nested := events.nested_item():
            draft.comment("To follow each item, use these, and a click that has items:")
            draft.offer(f"unnest: {inline(nested[0])}")
            draft.offer(f"item: {inline('.'.join(nested))}")
            draft.offer("blank_ids: ['']")
    return item
