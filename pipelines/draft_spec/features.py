"""Guesses which of the other columns are features, of what kind and with how many bins."""

import math
import re
from itertools import count
from typing import Any

import polars as pl

from gdfm.data_contracts.spec.fields import MAX_FEATURES
from gdfm.data_contracts.support.errors import GdfmError
from gdfm.pipelines.draft_spec.draft import Draft
from gdfm.pipelines.draft_spec.roles import Roles
from gdfm.pipelines.draft_spec.sample import Sample
from gdfm.pipelines.draft_spec.times import as_times
from gdfm.pipelines.draft_spec.trial import Trial
from gdfm.pipelines.ingest.numbers import to_numbers, to_whole_numbers
from gdfm.pipelines.ingest.values import cleaned

_QUANTITY = re.compile(
    r"(?i)price|amount|cost|bid\b|count$|total|score|rating|depth|position|rank|duration|width|height"
    r"|quantity|qty|days|seconds|(^|[\W_])(age|n|num)($|[\W_])"
)
_NUMBER_BINS = 32
_BINS_PER_ID, _MOST_BINS = 4, 150_000
_FEWEST_CONVERSIONS = 5
_FEW_VALUES = 10


def guess_features(roles: Roles, log: Sample, trial: Trial, draft: Draft) -> None:
    spec, shape = trial.spec, draft.values["shape"]
    taken = {column.source for column in spec.raw_columns}
    taken -= set(roles.keys[0]) if shape == "events" else set()
    converted = trial.clicks["delay_s"].is_not_null()
    features: dict[str, tuple[Any, str]] = {}
    left_out = []
    for name in (name for name in log.names if name not in taken):
        values = cleaned(log[name].gather(trial.clicks["input_row"]), "text")
        kind = _kind(name, cleaned(values).drop_nulls(), log, draft, is_key=name in roles.keys[0])
        reason = _why_not(name, values, converted, kind, log)
        if reason or len(features) == MAX_FEATURES:
            left_out.append(f"Left out {name}: {reason or 'there are too many features'}.")
            continue
        distinct = values.drop_nulls().n_unique()
        bins = (
            _NUMBER_BINS
            if kind == "number"
            else _prime_from(min(_MOST_BINS, 50 + _BINS_PER_ID * distinct))
        )
        seen = f"{'at least ' if log.share < 1 else ''}{distinct:,} values"
        features[name] = {"kind": kind, "bins": bins}, seen
    if not features:
        raise GdfmError(
            f"{log.table.path} has no column that describes a click, so a model has nothing to learn "
            f"from. {' '.join(left_out[:5])}"
        )
    draft.gap()
    draft.section(
        "features",
        features,
        "Keep only what is known at click time. Kinds are guessed: a number has an order, an id is "
        "a whole number without one, and text is anything else.",
    )
    for note in left_out:
        draft.comment(f"  {note}")


def _kind(name: str, values: pl.Series, log: Sample, draft: Draft, *, is_key: bool) -> str:
    if values.is_empty() or values.str.contains("^0[0-9]").any():
        return "text"
    if to_whole_numbers(values).count() == len(values):
        return "number" if _QUANTITY.search(name) and not is_key else "id"
    readings = {mark: to_numbers(values, mark, "", name) for mark in ".,"}
    most = max(numbers.count() for numbers in readings.values())
    is_long_id = values.str.contains("^[0-9]{16,}$").any()
    if (
        most < 0.999 * len(values)
        or is_key
        or is_long_id
        or re.search(r"(?i)version|[\W_]id$", name)
    ):
        return "text"
    marks = [mark for mark, numbers in readings.items() if numbers.count() == most]
    has_commas = log.table.dialect.separator == ";" or values.str.contains(",", literal=True).any()
    if len(marks) == 1 and has_commas and "decimal" not in draft.values:
        draft.set("decimal", marks[0], f"Guessed from {name}.")
    return "number"


def _why_not(
    name: str, values: pl.Series, converted: pl.Series, kind: str, log: Sample
) -> str | None:
    if values.n_unique() <= 1:
        return "it is the same for every click"
    if _gives_label_away(values, converted):
        return "it tells whether the click converted, which is not known at click time"
    if as_times(log, name, None) is not None:
        return "it is a time"
    filled = values.drop_nulls()
    if kind != "number" and len(filled) >= 100 and filled.n_unique() > 0.9 * len(filled):
        return "nearly every click has its own value"
    return "a session does not recur" if re.search(r"(?i)session(.?id)?$", name) else None


def _gives_label_away(values: pl.Series, converted: pl.Series) -> bool:
    """Whether other clicks have a few values, such as 0 and blank, and many conversions another."""
    rows = pl.DataFrame({"value": values, "converted": converted})
    counts = rows.group_by("value").agg(
        ones=pl.sum("converted"), zeros=(~pl.col("converted")).sum()
    )
    of_conversions = counts.filter(pl.col("zeros") <= 0.02 * pl.col("ones"))
    telling, conversions = int(of_conversions["ones"].sum()), int(converted.sum())
    return 0 < len(counts) - len(of_conversions) <= _FEW_VALUES and telling >= max(
        _FEWEST_CONVERSIONS, conversions / 10
    )


def _prime_from(least: int) -> int:
    """Ids often follow a pattern, which a prime number of bins spreads evenly."""
    return next(n for n in count(least) if all(n % d for d in range(2, math.isqrt(n) + 1)))
