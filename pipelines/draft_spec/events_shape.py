"""Guesses the roles in an event log."""

from gdfm.pipelines.draft_spec import outcomes
from gdfm.pipelines.draft_spec.behaviours import (
    are_conversions,
    behaviours_of,
    click_values,
    guess_behaviours,
)
from gdfm.pipelines.draft_spec.draft import Draft, inline, question
from gdfm.pipelines.draft_spec.keys import Events, guess_blank_ids
from gdfm.pipelines.draft_spec.roles import Roles, other_ids, set_shape
from gdfm.pipelines.draft_spec.sample import Sample
from gdfm.pipelines.draft_spec.times import Times, late_reports


def guess_events(log: Sample, times: Times, when: str, behaviour: str, draft: Draft) -> Roles:
    set_shape("events", f"an event log, whose column {behaviour} says what happened", log, draft)
    is_conversion = are_conversions(log, behaviour, draft)
    if not click_values(log, behaviour, None, draft):
        text = (
            f"Which value of {behaviour} in {log.table.path} is the click, which starts the wait?"
        )
        raise question(text, "click", log.few_values(behaviour, 1_000))
    candidates = [name for name in log.names if name not in (*times, behaviour)]
    events = Events(log, behaviour, candidates, draft)
    draft.set("event_time", when, "Guessed: when each event happened.")
    user, why = (draft.values["user"], "") if "user" in draft.values else events.user()
    draft.set("user", user, f"Guessed {why}.")
    item = _set_item(events, user, draft)
    guess_behaviours(log, behaviour, draft, click_values(log, behaviour, item, draft), item)
    note = f"A conversion goes to the user's last click on {'that item' if item else 'anything'}"
    draft.set("attribution", "last", f"{note}, or `first`.")
    late_reports(log, times, when, draft)
    keys = [log.find(key) or key for key in (user, item) if key]
    is_used = ~behaviours_of(log, behaviour).is_in(draft.values.get("ignore", []))
    ids = [log.clean(key, "key").filter(is_used) for key in keys]
    guess_blank_ids(ids, other_ids(log, draft), draft)
    outcomes.point_at_status(log, is_conversion, draft)
    return Roles([log], [keys])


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
