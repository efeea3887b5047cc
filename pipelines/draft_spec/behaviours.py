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
        converts = _conversion(values[:_MOST_VALUES])
        if (
            2 <= len(values) <= _MOST_VALUES
            and converts
            and (not has_clicks or named(values, names.CLICKS, names.ARRIVALS))
        ):
            telling.append(name)
    return named(telling, names.BEHAVIOUR) or (named(telling) if has_clicks else None)


def behaviours_of(log: Sample, column: str) -> pl.Series:
    return cleaned(log[column]).str.to_lowercase()


def conversion_value(log: Sample, column: str) -> str | None:
    return _conversion(_values(log[column]))


def _conversion(values: list[str]) -> str | None:
    return named(values[::-1], "conv|purchas|buy|bought", names.CONVERTS, unless=names.UNDOING)


def click_value(log: Sample, column: str, item: str | None) -> str | None:
    """With no item, a visit's start is the click, and the rest of the visit its actions."""
    if item is None:
        return named(
            _values(log[column]), names.ARRIVALS, "click", names.CLICKS, unless=names.NOISE
        )
    return named(_about(log, column, item), "click", names.CLICKS, unless=names.NOISE)


def guess_behaviours(
    log: Sample, column: str, draft: Draft, click: str | None = None, item: str | None = None
) -> None:
    """With an `item`, only those that are about one can be actions."""
    values, conversion = _values(log[column]), conversion_value(log, column)
    draft.set("behaviour", column)
    draft.comment(f"Guessed from its values: {', '.join(values)}. Any other value is a bad row.")
    if click:
        draft.set("click", click)
    draft.set("conversion", conversion)
    rest = [value for value in values if value not in (click, conversion)]
    usable = _about(log, column, item) if item else values
    usable = [value for value in rest if value in usable and not named([value], names.NOISE)]
    steps_first = sorted(usable, key=lambda value: not named([value], names.STEPS))
    if actions := action_names({value: value for value in steps_first}):
        draft.set("actions", actions)
    if ignored := [value for value in rest if value not in actions.values()]:
        draft.set("ignore", ignored)


def _about(log: Sample, column: str, item: str) -> list[str]:
    rows = pl.DataFrame({"value": behaviours_of(log, column), "item": cleaned(log[item], "key")})
    shares = dict(rows.group_by("value").agg(pl.col("item").is_not_null().mean()).iter_rows())
    return [value for value in _values(log[column]) if shares[value] > 0.5]


def _values(cells: pl.Series) -> list[str]:
    """The most frequent first."""
    counts = cleaned(cells).drop_nulls().str.to_lowercase().alias("value").value_counts()
    return counts.sort("count", "value", descending=[True, False])["value"].to_list()
