"""Guesses the column that says what happened, and what each of its values stands for."""

import polars as pl

from gdfm.data_contracts.support.names import listed
from gdfm.pipelines.draft_spec import names
from gdfm.pipelines.draft_spec.draft import Draft
from gdfm.pipelines.draft_spec.names import action_names, named, ranked
from gdfm.pipelines.draft_spec.sample import Sample
from gdfm.pipelines.ingest.table import printable
from gdfm.pipelines.ingest.values import cleaned

_MOST_VALUES = 50


def behaviour_column(log: Sample, *, has_clicks: bool) -> str | None:
    """Return the column that says what happened, if there is one.

    Among conversions any column may hold the word `sale`, so there its name must fit too.
    """
    telling = {}
    for name in log.names:
        values = _values(log[name])
        if 2 <= len(values) <= _MOST_VALUES and (conversion := _conversion(values)):
            telling[name] = [value for value in values if value != conversion]
    by_name = ranked(telling, names.BEHAVIOUR)
    if not has_clicks:
        return next(iter(by_name), None)
    plain = [n for n in (*by_name, *telling) if named(telling[n], names.CLICKS, names.ARRIVALS)]
    return next(iter(plain + [n for n in by_name if named(telling[n], names.LIKE_CLICKS)]), None)


def describe_kinds_of_row(log: Sample) -> str:
    """Return a hint about a column that seems to tell rows apart by unknown values, or ''."""
    for name in ranked(log.names, "(event|conversion|activity|action)(name|type|kind)?$|goal"):
        if 2 <= len(values := _values(log[name])) <= _MOST_VALUES:
            return printable(
                f"If {name} says what happened, give it as `behaviour`, and say what its values "
                f"stand for: {listed(values, 8)}."
            )
    return ""


def behaviours_of(log: Sample, column: str) -> pl.Series:
    return cleaned(log[column]).str.to_lowercase()


def conversion_value(log: Sample, column: str) -> str | None:
    return _conversion(_values(log[column]))


def _conversion(values: list[str]) -> str | None:
    return named(
        values[::-1],
        "conv|purchas|buy|bought",
        f"{names.BUYS}|won$",
        names.CONVERTS,
        unless=names.UNDOING,
    )


def click_value(log: Sample, column: str, item: str | None) -> str | None:
    """Return the behaviour that is the click. With no item, that is a visit's start."""
    values = _about(log, column, item) if item else _values(log[column])
    patterns = ["click", names.CLICKS, names.LIKE_CLICKS]
    if not item:
        patterns.insert(0, names.ARRIVALS)
    conversion = conversion_value(log, column)
    others = (value for value in values if value != conversion)
    return named(others, *patterns, unless=names.NOISE)


def guess_behaviours(
    log: Sample, column: str, draft: Draft, click: str | None = None, item: str | None = None
) -> None:
    """Set what each behaviour stands for. With an `item`, an action must be about one."""
    values, conversion = _values(log[column]), conversion_value(log, column)
    draft.set("behaviour", column)
    draft.comment(f"Guessed from its values: {', '.join(values)}. Any other value is a bad row.")
    if click:
        draft.set("click", click)
    draft.set("conversion", conversion)
    rest = [value for value in values if value not in (click, conversion)]
    if refunds := ranked(rest, names.REFUNDS, unless="request|view|click|page|polic|returning"):
        draft.set("refund", refunds, "Guessed: these take a conversion back.")
        rest = [value for value in rest if value not in refunds]
    usable = _about(log, column, item) if item else values
    usable = [value for value in rest if value in usable and not named([value], names.NOISE)]
    steps_first = sorted(usable, key=lambda value: not named([value], names.STEPS))
    if actions := action_names({value: value for value in steps_first}):
        draft.set("actions", actions)
    ignored = [value for value in rest if value not in actions.values()]
    if cleaned(log[column], "choice").has_nulls():
        ignored.append("")
    if ignored:
        draft.set("ignore", ignored)


def _about(log: Sample, column: str, item: str) -> list[str]:
    rows = pl.DataFrame({"value": behaviours_of(log, column), "item": cleaned(log[item], "key")})
    shares = dict(rows.group_by("value").agg(pl.col("item").is_not_null().mean()).iter_rows())
    return [value for value in _values(log[column]) if shares[value] > 0.5]


def _values(cells: pl.Series) -> list[str]:
    """Return the distinct values in lower case, the most frequent first."""
    counts = cleaned(cells).drop_nulls().str.to_lowercase().alias("value").value_counts()
    return counts.sort("count", "value", descending=[True, False])["value"].to_list()
