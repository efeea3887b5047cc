"""Holds the guessed click and conversion against the order in which things happened."""

import polars as pl

from gdfm.data_contracts.support.errors import GdfmError
from gdfm.pipelines.draft_spec.behaviours import (
    are_conversions,
    behaviours_of,
    kind_of_row,
    values_of,
)
from gdfm.pipelines.draft_spec.draft import Draft, question
from gdfm.pipelines.draft_spec.sample import Sample
from gdfm.pipelines.draft_spec.trial import Trial

_ENOUGH_ROWS = 10
_FEW = 0.05
_OF_A_MATCH = (
    *("click", "conversion", "user", "item", "click_id", "conversion_click_id"),
    *("click_time", "conversion_time"),
)


def runs_backward(
    log: Sample,
    times_s: pl.Series,
    behaviour: str,
    user: str,
    clicks: list[str],
    is_conversion: pl.Series,
) -> bool:
    """Return whether users convert before they click, and hardly ever afterwards."""
    is_click = behaviours_of(log, behaviour).is_in(clicks)
    rows = pl.DataFrame(
        {"user": log.clean(user), "s": times_s, "clicks": is_click, "converts": is_conversion}
    )
    users = (
        rows.filter(pl.col("clicks") | pl.col("converts"))
        .drop_nulls("user")
        .group_by("user")
        .agg(
            click_s=pl.when("clicks").then("s").min(),
            conversion_s=pl.when("converts").then("s").max(),
        )
    )
    waits_s = users["conversion_s"] - users["click_s"]
    backward = int((waits_s < 0).sum())
    return backward >= _ENOUGH_ROWS and int((waits_s > 0).sum()) < _FEW * backward


def check_some_convert(samples: list[Sample], trial: Trial, draft: Draft) -> None:
    """Ask, if the log has conversions and none of them follows a click by what was guessed."""
    guessed = [field for field in _OF_A_MATCH if field in draft.guesses]
    is_cut = {"start", "complete_until"} & draft.given.keys()
    if trial.clicks["delay_s"].count() or is_cut or not guessed:
        return
    log, behaviour = samples[-1], draft.behaviour
    if behaviour:
        count = int(are_conversions(log, behaviour, draft).sum())
    else:
        count = trial.conversion_rows
    if count >= _ENOUGH_ROWS:
        raise _no_match_question(log, count, guessed, draft)


def _no_match_question(log: Sample, count: int, guessed: list[str], draft: Draft) -> GdfmError:
    choices = ", ".join(f"{field} {draft.values[field]!r}" for field in guessed)
    text = f"None of the {count:,} conversions that were read follows a click, with {choices}."
    if "click" in guessed:
        values = values_of(log, draft.behaviour)
        return question(
            f"{text} Which {kind_of_row(log, draft.behaviour)} is the click?", "click", values
        )
    return question(f"{text} Which columns are the right ones?", guessed[0], [])
