"""Guesses the column that says what happened, and what each of its values stands for."""

import polars as pl

from gdfm.pipelines.draft_spec import names
from gdfm.pipelines.draft_spec.draft import Draft
from gdfm.pipelines.draft_spec.names import action_names, named
from gdfm.pipelines.draft_spec.sample import Sample
from gdfm.pipelines.ingest.values import cleaned

_MOST_VALUES = 50


def behaviour_column(log: Sample, *, has_clicks: bool) -> str | None:
    """Among conversions any column may hold the word `sale`, so there its name must fit too."""
    telling = []
    for name in log.names:
        values = _values(log[name])
        converts = named(values[:_MOST_VALUES], names.CONVERTS, unless=names.UNDOING)
        if (
            2 <= len(values) <= _MOST_VALUES
            and converts
            and (not has_clicks or named(values, names.CLICKS))
        ):
            telling.append(name)
    return named(telling, names.BEHAVIOUR) or (named(telling) if has_clicks else None)


def guess_behaviours(log: Sample, column: str, draft: Draft, item: str | None) -> None:
    """In an event log, only those that are about an `item` can be clicks or actions."""
    values = usable = _values(log[column])
    if item:
        rows = pl.DataFrame(
            {"value": cleaned(log[column]).str.to_lowercase(), "item": cleaned(log[item])}
        )
        shares = dict(rows.group_by("value").agg(pl.col("item").is_not_null().mean()).iter_rows())
        usable = [value for value in values if shares[value] > 0.5]
    draft.set("behaviour", column)
    draft.comment(f"Guessed from its values: {', '.join(values)}. Any other value is a bad row.")
    click = None
    if item:
        click = named(usable, "click", names.CLICKS) or named(values, names.CLICKS)
        draft.set("click", click)
    rest = [value for value in values if value != click]
    conversion = named(rest[::-1], "conv|purchas|buy|bought", names.CONVERTS, unless=names.UNDOING)
    draft.set("conversion", conversion)
    rest = [value for value in rest if value != conversion]
    actions = action_names({v: v for v in rest if v in usable and not named([v], "impression")})
    if actions:
        draft.set("actions", actions)
    if ignored := [value for value in rest if value not in actions.values()]:
        draft.set("ignore", ignored)


def _values(cells: pl.Series) -> list[str]:
    """The most frequent first."""
    counts = cleaned(cells).drop_nulls().str.to_lowercase().alias("value").value_counts()
    return counts.sort("count", "value", descending=[True, False])["value"].to_list()
