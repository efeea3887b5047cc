"""Guesses the column that says what happened, and what each of its values stands for."""

from collections.abc import Sequence

import polars as pl

from gdfm.data_contracts.spec.model import STEP_OF_FILE
from gdfm.data_contracts.support.names import listed
from gdfm.pipelines.draft_spec import names
from gdfm.pipelines.draft_spec.draft import Draft, question
from gdfm.pipelines.draft_spec.names import action_names, named, ranked, sql_name
from gdfm.pipelines.draft_spec.sample import Sample
from gdfm.pipelines.ingest.table import printable

_MOST_VALUES = 50
_MOST_EVENTS = 1_000
"""Of a column whose name says that it holds events."""
_OF_A_CLICK = r"^(?!.*event)(.*(source|medium|channel|campaign|origin|referr|landing|keyword))"
"""These have values such as `Paid Search` and `Website visit`, which are no events."""
_NOT_DONE = r"fail|declin|error|attempt|viewed|clicked|updated|abandon|lost|intent|paywall"


def behaviour_column(log: Sample, draft: Draft, *, has_clicks: bool) -> str | None:
    """Return the column that says what happened, if there is one.

    Among conversions any column may hold the word `sale`, so there its name must fit too.
    """
    if "behaviour" in draft.given or draft.behaviour:
        return log.find(draft.behaviour)
    if stated := _stated(draft, "conversion") + _stated(draft, "click"):
        return next((n for n in log.names if {*stated} & {*values_of(log, n)}), None)
    telling = {}
    for name in log.names:
        values = log.few_values(name, _MOST_EVENTS if named([name], names.EVENT) else _MOST_VALUES)
        if len(values) >= 2 and (conversion := _conversion(values)):
            telling[name] = [value for value in values if value != conversion]
    by_name = ranked(telling, names.EVENT, names.BEHAVIOUR, unless=_OF_A_CLICK)
    if not has_clicks:
        return next(iter(by_name), None)
    any_name = ranked(telling, unless=_OF_A_CLICK)
    plain = [n for n in (*by_name, *any_name) if named(telling[n], names.CLICKS, names.ARRIVALS)]
    plain += [n for n in by_name if named(telling[n], names.LIKE_CLICKS)]
    plain += [n for n in ranked(telling, names.EVENT) if named(telling[n], *names.OPENINGS)]
    if named(log.names, *names.USER, unless=names.NOT_AN_ID):
        plain += ranked(telling, "^event(name|type)?$")
    return next(iter(plain), None)


def have_click_and_conversion(values: list[str]) -> bool:
    conversion = _conversion(values)
    others = [value for value in values if value != conversion]
    return bool(conversion and named(others, names.CLICKS, names.ARRIVALS, *names.OPENINGS))


def name_page_views(log: Sample, draft: Draft) -> None:
    """Fill in the event of a page view or a login, which Segment names only in its `type`."""
    event, kind = named(log.names, "^event(name)?$"), named(log.names, "^type$")
    if event and kind and "track" in log.few_values(kind, 10) and log.clean(event).has_nulls():
        sql = f"coalesce({sql_name(event)}, {sql_name(kind)})"
        draft.compute(event, sql, "Guessed: a call that names no event goes by its type.")


def describe_kinds_of_row(log: Sample) -> str:
    """Return a hint about a column that seems to tell rows apart by unknown values, or ''."""
    for name in ranked(
        log.names, "(event|conversion|activity|action)(name|type|kind)?$|goal|^concept:name"
    ):
        if len(values := log.few_values(name, _MOST_VALUES)) >= 2:
            return printable(
                f"If {name} says what happened, give it as `behaviour`, and say what its values "
                f"stand for, as in --set conversion=VALUE: {listed(values, 8)}."
            )
    return ""


def behaviours_of(log: Sample, column: str) -> pl.Series:
    return log.clean(column).str.to_lowercase()


def conversion_values(log: Sample, column: str, draft: Draft) -> list[str]:
    values = values_of(log, column)
    if stated := _stated(draft, "conversion", among=values):
        return stated
    if guess := _conversion([value for value in values if value not in _all_stated(draft)]):
        return [guess]
    raise question(
        f"Which {kind_of_row(log, column)} is the conversion?", "conversion", values[::-1]
    )


def kind_of_row(log: Sample, column: str) -> str:
    return "step" if column == STEP_OF_FILE else f"value of {column} in {log.table.path}"


def are_conversions(log: Sample, column: str, draft: Draft) -> pl.Series:
    values = conversion_values(log, column, draft)
    return behaviours_of(log, column).is_in(values).fill_null(False)


def _conversion(values: list[str]) -> str | None:
    return named(
        values[::-1],
        "won$",
        "^(?!.*start)(.*(conv|purchas|buy|bought))",
        "order(completed|placed)|(completed|placed)order",
        names.BUYS,
        "subscri|upgrade|paid|pay.*(succe|complet|confirm)|funded|deposit|^ftd$|enrolled|^confirmation",
        names.CONVERTS,
        unless=f"{names.UNDOING}|{_NOT_DONE}",
    )


def click_values(log: Sample, column: str, item: str | None, draft: Draft) -> list[str]:
    """Return the behaviours that are a click. With no item, that is a visit's start."""
    if stated := _stated(draft, "click", among=values_of(log, column)):
        return stated
    values = _about(log, column, item) if item else values_of(log, column)
    patterns = ["click", names.CLICKS, names.LIKE_CLICKS, *names.OPENINGS]
    if not item:  # a click on a button inside the product brings nobody in
        patterns = [
            names.ARRIVALS,
            "^(ad|item|product)?click|(ad|item|product)click",
            *patterns[1:],
        ]
    taken = [*conversion_values(log, column, draft), *_all_stated(draft)]
    return ranked(
        (value for value in values if value not in taken), *patterns, "click", unless=names.NOISE
    )[:1]


def guess_behaviours(
    log: Sample,
    column: str,
    draft: Draft,
    clicks: Sequence[str] = (),
    item: str | None = None,
    *,
    takes_actions: bool = True,
) -> None:
    """Set what each behaviour stands for. With an `item`, an action must be about one."""
    values, conversions = values_of(log, column), conversion_values(log, column, draft)
    if column != STEP_OF_FILE:
        draft.set("behaviour", column, "Guessed: the column that says what happened.")
    note = f"Guessed from its values: {listed(values, _MOST_VALUES)}. Any other value is a bad row."
    draft.set("click", next(iter(clicks), None), note)
    draft.set("conversion", conversions[0], "" if clicks else note)
    rest = [value for value in values if value not in (*clicks, *conversions, *_all_stated(draft))]
    lost = ranked(rest, "lost$|disqualified")
    rest = _without(rest, draft.set("lost", lost, "Guessed: these say that a lead is lost."))
    refunds = ranked(rest, names.REFUNDS, unless="request|view|click|page|polic|returning")
    rest = _without(rest, draft.set("refund", refunds, "Guessed: these take a conversion back."))
    usable = _about(log, column, item) if item else values
    usable = [v for v in rest if takes_actions and v in usable and not named([v], names.NOISE)]
    steps_first = sorted(usable, key=lambda value: not named([value], names.STEPS))
    actions = action_names({v: v for v in steps_first}, has_lost="lost" in draft.values)
    draft.set("actions", actions, "Guessed: other things that follow a click.")
    ignored = rest if "actions" in draft.given else _without(rest, [*actions.values()])
    if log.clean(column, "choice").has_nulls():
        ignored.append("")
    draft.set("ignore", ignored, "Guessed: these rows are left out.")


def _without(values: list[str], others: list[str] | None) -> list[str]:
    return [value for value in values if value not in (others or ())]


def _stated(draft: Draft, field: str, among: list[str] | None = None) -> list[str]:
    """Return a field's values so far, in lower case. The log must have one of them."""
    values = draft.values.get(field, ())
    stated = [value.strip().lower() for value in ([values] if isinstance(values, str) else values)]
    if stated and among is not None and not {*stated} & {*among}:
        raise question(f"{field}: no row that was read is {stated[0]!r}.", field, among)
    return stated


def _all_stated(draft: Draft) -> list[str]:
    fields = ("click", "conversion", "lost", "refund", "ignore")
    stated = [value for field in fields for value in _stated(draft, field)]
    for values in (draft.given.get("actions") or {}).values():
        stated += [
            str(v).strip().lower() for v in ([values] if isinstance(values, str) else values)
        ]
    return stated


def _about(log: Sample, column: str, item: str) -> list[str]:
    rows = pl.DataFrame({"value": behaviours_of(log, column), "item": log.clean(item, "key")})
    shares = dict(rows.group_by("value").agg(pl.col("item").is_not_null().mean()).iter_rows())
    return [value for value in values_of(log, column) if shares[value] > 0.5]


def values_of(log: Sample, column: str) -> list[str]:
    return log.few_values(column, _MOST_EVENTS)
