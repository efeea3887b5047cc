"""Recognises what a CRM or a sync tool adds to a table: deletion marks and versions of a row."""

import polars as pl

from gdfm.data_contracts.support.quoting import literal
from gdfm.pipelines.draft_spec import names
from gdfm.pipelines.draft_spec.draft import Draft
from gdfm.pipelines.draft_spec.names import named, ranked, sql_name
from gdfm.pipelines.draft_spec.outcomes import FLAG_VALUES
from gdfm.pipelines.draft_spec.sample import Sample
from gdfm.pipelines.draft_spec.times import TIME_FIELDS, Times, formats_of_column, placeholder_times
from gdfm.pipelines.ingest.computed.planning import names_in_conditions
from gdfm.pipelines.ingest.table import matches

_DELETED = (
    rf"^({names.SYNC_TOOL}|soft|row|record)?(is|marked)?(soft)?(deleted|removed)(flag|yn)?$",
    rf"^({names.SYNC_TOOL}|date|soft)?(deleted?|deletion)(at|on|date|time|timestamp|ts)?(utc)?$",
)
_OWN_ID = ("^(record|hsobject)?id$", names.RECORD_ID)
_CURRENT = "^fivetranactive$"
"""In Fivetran's history mode, a deleted record has no row with this flag."""
_OPERATION, _OPERATIONS = "^op$", frozenset("cirud")
"""Debezium's column of what was done to a row: created or inserted, read, updated or deleted."""
_NEARLY_ALL = 0.98
_MOST_STATUSES = 20


def guess_deleted(kinds: list[Sample], draft: Draft) -> None:
    """Set `deleted` from the columns that mark deletions, unless given SQL sees to those."""
    marks = []
    for log in kinds:
        decided = names_in_conditions(log.reading)
        for name in ranked(log.names, *_DELETED, _CURRENT, _OPERATION, "^(deal|lead)?status$"):
            is_decided = "deleted" in draft.given or matches(name, decided)
            if not is_decided and (mark := _is_deleted(log, name)):
                marks.append(mark)
                draft.spent[name] = "it marks deleted rows"
    note = "Guessed: a row that is marked so deletes its record."
    draft.set("deleted", " or ".join(dict.fromkeys(marks)), note)


def _is_deleted(log: Sample, name: str) -> str | None:
    """Return the condition on a column that marks deletions by a status, a flag or a time."""
    column = sql_name(name)
    if named([name], _CURRENT):
        return f"{column} is false"
    if named([name], _OPERATION):
        return f"lower({column}) = 'd'" if _has_operations(log) else None
    if not named([name], *_DELETED):
        is_a_mark = "deleted" in log.few_values(name, _MOST_STATUSES)
        return f"lower(trim({column})) = 'deleted'" if is_a_mark else None
    is_time = named([name], "(at|on|date|time|timestamp|ts|utc)$|^date")
    if not is_time and log.filled(name).str.to_lowercase().is_in(FLAG_VALUES).all():
        return f"{column} is true"
    if not (is_time or formats_of_column(log, name, None)):
        return None
    blanks = ", ".join(map(literal, placeholder_times(log, name)))
    return f"{column}::varchar not in ({blanks})" if blanks else f"{column} is not null"


def _has_operations(log: Sample) -> bool:
    name = named(log.names, _OPERATION)
    values = log.few_values(name, len(_OPERATIONS)) if name else []
    return bool(values) and _OPERATIONS.issuperset(values)


def is_edited(log: Sample) -> bool:
    """Return whether the table's columns show that its rows are written again."""
    return bool(named(log.names, *names.UPDATED, *_DELETED)) or _has_operations(log)


def record_id(log: Sample, created_s: pl.Series | None, *, is_needed: bool) -> str | None:
    """Return the column that tells the table's records apart, and that their versions share.

    Versions share their `created_s` too. An id that never repeats is taken only if it `is_needed`.
    """
    others = (*names.USER, "id$|key$|email") if is_edited(log) else ()
    for name in ranked(log.names, *_OWN_ID, *others):
        ids = log.clean(name, "key")
        if ids.count() < _NEARLY_ALL * len(ids) or names.is_quantity(name):
            continue
        if (repeats := ids.count() - ids.drop_nulls().n_unique()) == 0:
            if is_needed and named([name], *_OWN_ID):
                return name
        elif created_s is not None:
            rows = pl.DataFrame({"id": ids, "created_s": created_s}).drop_nulls("id")
            if len(rows) - rows.n_unique() >= _NEARLY_ALL * repeats:
                return name
    return None


def guess_updated_time(log: Sample, times: Times, record: str, draft: Draft) -> str | None:
    """Set the column that best tells a record's versions apart, and return it.

    A table's own column is preferred, since a sync tool may copy old rows again.
    """
    candidates = ranked(times, *names.UPDATED, unless="(fivetran|valid)(end|to)$|deleted")
    used = {log.find(draft.values.get(field)) for field in TIME_FIELDS if field != "reported_time"}
    filled = [n for n in candidates if n not in used and times[n].count() >= _NEARLY_ALL * len(log)]
    versions = {n: pl.DataFrame({"id": log[record], "s": times[n]}).n_unique() for n in filled}
    best = named(filled, "^fivetranstart$") or max(versions, key=versions.__getitem__, default=None)
    note = "Guessed: a row is written again when it changes, and the latest version counts."
    return log.find(draft.set("updated_time", best, note))
