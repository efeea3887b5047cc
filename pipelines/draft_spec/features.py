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
from gdfm.pipelines.draft_spec.leaks import restatements, told_share
from gdfm.pipelines.draft_spec.money import as_amounts
from gdfm.pipelines.draft_spec.names import has_word, named, ranked
from gdfm.pipelines.draft_spec.roles import Roles
from gdfm.pipelines.draft_spec.sample import Sample
from gdfm.pipelines.draft_spec.times import formats_of_column
from gdfm.pipelines.draft_spec.trial import Trial
from gdfm.pipelines.ingest.numbers import to_whole_numbers
from gdfm.pipelines.ingest.table import matches, printable
from gdfm.pipelines.ingest.values import cleaned
from gdfm.pipelines.validation.leaks import LEAKING_SHARE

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
_ENOUGH_VALUES = 20_000
_FEW_CHANGES = 0.02
_OF_A_DEAL = (
    r"stage|probab|forecast|weighted|expected|clos(e|ed|ing)|converted|lost|reason|fiscal|modif"
    r"|updated|activit|^(hs)?(deal|lead|opportunity|loan|application|current|trial)?(status|score)$"
    r"|^(hs|notes)?(last|latest|next|recent)(?!name)|^(days|time)(in|to|since|open)|rotten|overdue"
    r"|^(hs)?(num(ber)?(of)?)(associated|contact|notes|times|sales|calls|emails|meetings|touch)"
    r"|(notes|files|messages|products|followers|participants|push)count|^(is)?(active|archived)$"
    r"|^(amount|value|dealvalue|mrr|arr|acv|tcv)|^(deal|opportunity)age|salescycle|lineitem"
)
"""In a table whose rows are edited, these are kept up to date."""
_WORDS_OF_A_DEAL = r"won|win|rating|outcome|decision|approved|funded|churn(ed)?|cancell?ed"


def guess_features(roles: Roles, log: Sample, trial: Trial, draft: Draft) -> None:
    keys, clicks = roles.keys[0], trial.clicks
    taken = {log.find(column.source) for column in trial.spec.raw_columns if column.kind != "flag"}
    if draft.values["shape"] == "clicks":
        taken.update(log.find(draft.values.get(field)) for field in ("value", "refund_value"))
    taken -= set(keys) if draft.values["shape"] == "events" else set()
    columns = {
        name: log.clean(name, "text").gather(clicks["input_row"])
        for name in log.names
        if name not in taken
    }
    history = keys if draft.values["shape"] == "events" else _user_column(columns, clicks)
    if "history" in draft.given:
        history = [log.find(name) or name for name in draft.given["history"]]
    clock = _time_features(clicks["click_time_s"])
    draft.gap()
    if stated := draft.given.get("features"):
        if isinstance(stated, list):
            _set_kinds(log, stated, clicks, [*keys, *history], draft)
        draft.set("features", None)
        clock = [name for name in clock if not matches(name, list(draft.values["features"]))]
    else:
        later = restatements(columns, trial) | _known_later(roles, log, columns, clicks, draft)
        columns = {} if "features" in draft.given else columns
        _set_features(log, columns, clicks, [*keys], history, later, bool(clock), draft)
    if not (draft.values.get("features") or clock or history):  # training needs some feature
        clock = ["hour"]
    draft.set("time_features", clock, "Of the click, in time_zone.")
    note = "For each of these: its earlier clicks and actions, and the time since the last."
    draft.set("history", history, note)


def _set_kinds(
    log: Sample, stated: list[str], clicks: pl.DataFrame, ids: list[str], draft: Draft
) -> None:
    """Set the features that the user has listed, each with its guessed kind."""
    features = {}
    for given in stated:
        if not (name := log.find(given)):
            raise GdfmError(printable(f"features: {given!r} is no column of the clicks."))
        filled = log.clean(name).gather(clicks["input_row"]).drop_nulls()
        kind = "category" if name in ids else _guess_kind(name, filled, log, draft)
        features[name] = _feature(kind, filled, log.share)
    draft.section("features", features, "Guessed: the kind of each given feature.")


def _set_features(
    log: Sample,
    columns: dict[str, pl.Series],
    clicks: pl.DataFrame,
    keys: list[str],
    history: list[str],
    later: dict[str, str],
    has_clock: bool,
    draft: Draft,
) -> None:
    features: dict[str, tuple[Any, str]] = {}
    left_out = []
    for name, values in columns.items():
        if name in later:
            left_out.append((name, later[name]))
            continue
        filled = log.clean(name).gather(clicks["input_row"]).drop_nulls()
        kind = "category" if name in (*keys, *history) else _guess_kind(name, filled, log, draft)
        reason = _reason_to_leave_out(name, values, clicks, kind, log)
        if not reason and name in history[:1] and _share_of_own_values(filled) > 0.5:
            reason = "few users come back, and history describes those who do"
        if not reason and has_clock and name.strip().lower() in CLOCK_MEANINGS:
            reason = "time_features has it"
        if reason or len(features) == MAX_FEATURES:
            left_out.append((name, reason or "there are too many features"))
        else:
            features[name] = _feature(kind, values, log.share)
    note = (
        "Keep only what is known at click time. Kinds are guessed: a number has an order, a "
        "category has none, and a list is several categories."
    )
    if features:
        draft.section("features", features, note)
    else:
        draft.comment("No column describes a click, so there are no `features`.")
    for note in _notes(left_out):
        draft.comment(note, indent=2)


def _known_later(
    roles: Roles, log: Sample, columns: dict[str, pl.Series], clicks: pl.DataFrame, draft: Draft
) -> dict[str, str]:
    """Return the columns that are written after the click, each with the reason to think so."""
    reasons = {name: draft.spent[name] for name in columns if name in draft.spent}
    for name in ranked(columns, f"^({names.SYNC_TOOL})"):
        reasons.setdefault(name, "a sync tool has added it")
    if not roles.is_edited:
        return reasons
    converted = clicks["delay_s"].is_not_null()
    lost = log.find(draft.values.get("lost_time"))
    is_lost = (
        log.clean(lost).gather(clicks["input_row"]).is_not_null() if lost else converted.clear()
    )
    for name, values in columns.items():
        if name in reasons:
            continue
        if named([name], _OF_A_DEAL, unless=names.OF_THE_PAST) or has_word(name, _WORDS_OF_A_DEAL):
            reasons[name] = "by its name, it changes as the lead moves on"
        elif roles.keys[0] and _changes_between_versions(log[name], log[roles.keys[0][0]]):
            reasons[name] = "it changes between the rows of one lead"
        elif _never_convert(values.is_null(), converted):
            reasons[name] = "no lead without it converts, as if it were filled in later"
        elif lost and _gives_away(values, is_lost):
            reasons[name] = "it tells whether the lead was lost"
    return reasons


def _changes_between_versions(cells: pl.Series, ids: pl.Series) -> bool:
    rows = pl.DataFrame({"id": ids, "cell": cells}).filter(ids.is_duplicated() & ids.is_not_null())
    leads = rows["id"].n_unique()
    return rows.n_unique() - leads > max(_FEW_NAMES, _FEW_CHANGES * leads)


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
    if formats_of_column(log, name, None) or (
        has_word(name, names.CALENDAR) and _follows_the_clock(values, clicks)
    ):
        return "it is a time, whose values do not come again"
    if filled.str.contains(r"^\[\s*[\[{]").any():
        return "it is a list of objects, from which `columns` can take a value"
    if kind == "category" and len(filled) >= _ENOUGH_CLICKS and _share_of_own_values(filled) > 0.9:
        return "nearly every click has its own value"
    if (
        has_word(name, "name|email|phone")
        and len(filled) >= _ENOUGH_CLICKS
        and _share_of_own_values(filled) > 0.5
    ):
        return "it names one person or deal"
    return "a session does not recur" if re.search(r"(?i)session(.?id)?$", name) else None


def _share_of_own_values(filled: pl.Series) -> float:
    return filled.n_unique() / max(1, len(filled))


def _gives_label_away(values: pl.Series, clicks: pl.DataFrame) -> bool:
    return _gives_away(values, clicks["delay_s"].is_not_null())


def _gives_away(values: pl.Series, label: pl.Series) -> bool:
    return told_share(values, label) >= LEAKING_SHARE


def _rules_conversions_out(values: pl.Series, clicks: pl.DataFrame) -> bool:
    is_usual = values.eq_missing(values.mode().sort()[0])
    return _never_convert(is_usual, clicks["delay_s"].is_not_null())


def _never_convert(rows: pl.Series, converted: pl.Series) -> bool:
    expected = int(rows.sum()) * int(converted.sum()) / len(rows)
    return expected >= _SURE_CONVERSIONS and not (rows & converted).any()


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
    values = values.gather_every(1 + len(values) // _ENOUGH_VALUES)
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
