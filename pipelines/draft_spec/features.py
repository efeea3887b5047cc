"""Guesses which other columns are features, of what kind and size, and what to derive."""

import re
from typing import Any

import polars as pl

from gdfm.data_contracts.spec.derived import CLOCK_MEANINGS
from gdfm.data_contracts.spec.fields import MAX_FEATURES
from gdfm.data_contracts.spec.model import MAX_ALL_BINS
from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.times import DAY_S
from gdfm.pipelines.draft_spec import names
from gdfm.pipelines.draft_spec.draft import Draft
from gdfm.pipelines.draft_spec.money import as_amounts
from gdfm.pipelines.draft_spec.names import has_word, ranked
from gdfm.pipelines.draft_spec.roles import Roles
from gdfm.pipelines.draft_spec.sample import Sample
from gdfm.pipelines.draft_spec.times import as_times
from gdfm.pipelines.draft_spec.trial import Trial
from gdfm.pipelines.ingest.numbers import to_whole_numbers
from gdfm.pipelines.ingest.values import cleaned
from gdfm.pipelines.validation.leaks import LEAKING_SHARE, certain_share

_NUMBER_BINS = 32
_BINS_PER_VALUE, _SPARE_BINS = 4, 1_000
"""Values that come after pretraining are hashed, and should seldom meet."""
_MOST_BINS = min(150_000, MAX_ALL_BINS // MAX_FEATURES)
_ENOUGH_CLICKS = 100
_FEW_NAMES = 3
_SURE_CONVERSIONS = 30
_LEAK = "it tells whether the click converted, which is not known at click time"

_LIST_NAME = r"tags|labels|keywords|interests|categories|genres|topics|segments|ids|list"
_SMALL_COUNTS = 12


def guess_features(roles: Roles, log: Sample, trial: Trial, draft: Draft) -> None:
    keys, clicks = roles.keys[0], trial.clicks
    taken = {column.source for column in trial.spec.raw_columns if column.kind != "flag"}
    taken.update(log.clocks.values())
    if draft.values["shape"] == "clicks":
        taken.update(draft.values.get(field, "") for field in ("value", "refund_value"))
    taken -= set(keys) if draft.values["shape"] == "events" else set()
    columns = {
        name: cleaned(log[name].gather(clicks["input_row"]), "text")
        for name in log.names
        if name not in taken
    }
    history = keys if draft.values["shape"] == "events" else _user_column(columns, clicks)
    clock = _time_features(clicks["click_time_s"])
    features: dict[str, tuple[Any, str]] = {}
    left_out = []
    for name, values in columns.items():
        filled = cleaned(values).drop_nulls()
        kind = "category" if name in (*keys, *history) else _guess_kind(name, filled, log, draft)
        reason = _reason_to_leave_out(name, values, clicks, kind, log)
        if not reason and name in history[:1] and _share_of_own_values(filled) > 0.5:
            reason = "few users come back, and history describes those who do"
        if not reason and clock and name.strip().lower() in CLOCK_MEANINGS:
            reason = "time_features has it"
        if reason or len(features) == MAX_FEATURES:
            left_out.append((name, reason or "there are too many features"))
        else:
            features[name] = _feature(kind, values, log.share)
    if not features and history:  # a spec needs one
        features[history[0]] = _feature("category", columns[history[0]], log.share)
        left_out = [(name, reason) for name, reason in left_out if name != history[0]]
    if not features:
        raise GdfmError(
            f"{log.table.path} has no column that describes a click, so a model has nothing to "
            f"learn from. {' '.join(_notes(left_out)[:5])}"
        )
    draft.gap()
    draft.section(
        "features",
        features,
        "Keep only what is known at click time. Kinds are guessed: a number has an order, a "
        "category has none, and a list is several categories.",
    )
    for note in _notes(left_out):
        draft.comment(note, indent=2)
    if clock:
        draft.set("time_features", clock, "Of the click, in time_zone.")
    if history:
        note = "For each of these: its earlier clicks and actions, and the time since the last."
        draft.set("history", history, note)


def _feature(kind: str, values: pl.Series, sampled_share: float) -> tuple[dict[str, Any], str]:
    distinct = values.drop_nulls().n_unique()
    wanted = min(_MOST_BINS, _SPARE_BINS + _BINS_PER_VALUE * distinct)
    bins = _NUMBER_BINS if kind == "number" else round(wanted, 2 - len(str(wanted)))
    seen = f"{'at least ' if sampled_share < 1 else ''}{distinct:,} values"
    return {"kind": kind, "bins": bins}, seen


def _notes(left_out: list[tuple[str, str]]) -> list[str]:
    by_reason: dict[str, list[str]] = {}
    for name, reason in left_out:
        by_reason.setdefault(reason, []).append(name)
    return [
        note
        for reason, columns in by_reason.items()
        for note in (
            [f"Left out {name}: {reason}." for name in columns]
            if len(columns) <= _FEW_NAMES
            else [f"Left out {', '.join(columns)}. For each, {reason}."]
        )
    ]


def _user_column(columns: dict[str, pl.Series], clicks: pl.DataFrame) -> list[str]:
    """Return the column that says who clicked, if some click again."""
    for name in ranked(columns, *names.USER, "^ip(address)?$", unless=names.NOT_AN_ID):
        ids = cleaned(columns[name], "key")
        is_an_id = (
            not names.is_quantity(name) and ids.n_unique() > min(_ENOUGH_CLICKS, len(ids) / 100) + 5
        )
        recurs = ids.count() and _share_of_own_values(ids.drop_nulls()) < 0.999
        if is_an_id and recurs and not _gives_label_away(ids.is_null(), clicks):
            return [name]
    return []


def _time_features(times_s: pl.Series) -> list[str]:
    """Return the time features whose cycle the log goes through at least twice."""
    days = (times_s // DAY_S).n_unique()
    features = []
    if days > 2 and (times_s % DAY_S).n_unique() > 2:
        features.append("hour")
    if days >= 14:
        features.append("weekday")
    return features


def _reason_to_leave_out(
    name: str, values: pl.Series, clicks: pl.DataFrame, kind: str, log: Sample
) -> str | None:
    filled = values.drop_nulls()
    if values.n_unique() <= 1:
        return f"it is {'the same' if len(filled) else 'blank'} for every click"
    if _gives_label_away(values, clicks):
        return _LEAK
    if kind == "number" and _rules_conversions_out(values, clicks):
        return "no click with its usual value converts, as if it counted later conversions"
    if has_word(name, names.AFTERWARDS) and not has_word(name, names.BEFOREHAND):
        return "by its name, it may be updated after the click"
    if as_times(log, name, None) is not None or (
        has_word(name, names.CALENDAR) and _follows_the_clock(values, clicks)
    ):
        return "it is a time, whose values do not come again"
    if filled.str.contains(r"^\[\s*[\[{]").any():
        return "it is a list of objects, from which `columns` can take a value"
    if kind == "category" and len(filled) >= _ENOUGH_CLICKS and _share_of_own_values(filled) > 0.9:
        return "nearly every click has its own value"
    return "a session does not recur" if re.search(r"(?i)session(.?id)?$", name) else None


def _share_of_own_values(filled: pl.Series) -> float:
    return filled.n_unique() / max(1, len(filled))


def _gives_label_away(values: pl.Series, clicks: pl.DataFrame) -> bool:
    rows = pl.DataFrame({"value": values, "converted": clicks["delay_s"].is_not_null()})
    counts = rows.group_by("value").agg(ones=pl.sum("converted"), clicks=pl.len()).sort("value")
    ones, both = (counts[name].cast(pl.Int64).to_numpy() for name in ("ones", "clicks"))
    return certain_share(ones, both - ones) >= LEAKING_SHARE


def _rules_conversions_out(values: pl.Series, clicks: pl.DataFrame) -> bool:
    is_usual, converted = (
        values.eq_missing(values.mode().sort()[0]),
        clicks["delay_s"].is_not_null(),
    )
    expected = is_usual.sum() * converted.sum() / len(values)
    return expected >= _SURE_CONVERSIONS and not (is_usual & converted).any()


def _follows_the_clock(values: pl.Series, clicks: pl.DataFrame) -> bool:
    """Return whether each value has a stretch of the log to itself, as a month has."""
    rows = pl.DataFrame({"value": values, "time_s": clicks["click_time_s"]})
    span = pl.max("time_s") - pl.min("time_s")
    stretches_s = rows.group_by("value").agg(span)["time_s"].sum()
    return bool(stretches_s <= 1.1 * rows.select(span).item())


def _guess_kind(name: str, values: pl.Series, log: Sample, draft: Draft) -> str:
    """Return the kind of feature of values without blanks. This may set the draft's `decimal`."""
    if values.is_empty():
        return "category"
    if _are_lists(name, values):
        return "list"
    if values.str.contains("^0[0-9]|^[0-9]{16,}$").any():
        return "category"
    if (wholes := to_whole_numbers(values)).count() == len(values):
        is_count = not names.has_word(name, names.LABEL) and _fall_like_counts(wholes)
        return "number" if names.is_quantity(name) or is_count else "category"
    is_label = re.search(r"(?i)version|[\W_]id$", name)
    return "category" if is_label or as_amounts(name, values, log, draft) is None else "number"


def _are_lists(name: str, values: pl.Series) -> bool:
    if values.str.contains(r"(?s)^\[.*\]$").sum() > 0.9 * len(values):
        return True
    marks = "[,;|]" if names.has_word(name, _LIST_NAME) else r"[|]"
    distinct = values.unique()
    parts = distinct.str.replace_all(marks, "|").str.split("|")
    elements = parts.explode(empty_as_null=True).str.strip_chars()
    # Names such as `brand|DE|exact` are made of parts too, but always of as many.
    is_varied = parts.list.len().n_unique() > 1 and 5 * (parts.list.len() > 1).sum() > len(parts)
    return is_varied and 2 * elements.n_unique() <= len(elements)


def _fall_like_counts(wholes: pl.Series) -> bool:
    """Return whether the values start at about 0 with no gap, and grow rarer after their peak."""
    counts = wholes.filter(wholes >= 0).alias("value").value_counts(name="n").sort("value")
    values, rows = counts.head(_SMALL_COUNTS)
    if len(values) < 5 or values[-1] > len(values):
        return False
    after_peak = rows[rows.arg_max() or 0 :]
    falls = (after_peak.diff() < 0).sum()
    is_steep = 4 * after_peak[-1] < after_peak[0]
    return len(after_peak) >= 4 and is_steep and falls >= 0.8 * (len(after_peak) - 1)
