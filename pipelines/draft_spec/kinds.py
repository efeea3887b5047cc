"""Guesses what kind of feature a column is."""

import re

import polars as pl

from gdfm.pipelines.draft_spec import names
from gdfm.pipelines.draft_spec.draft import Draft
from gdfm.pipelines.draft_spec.sample import Sample
from gdfm.pipelines.ingest.numbers import to_numbers, to_whole_numbers
from gdfm.pipelines.ingest.values import cleaned

_LIST_NAME = r"tags|labels|keywords|interests|categories|genres|topics|segments|ids|list"
_SMALL_COUNTS = 12


def guess_kind(name: str, values: pl.Series, log: Sample, draft: Draft) -> str:
    """`values` have no blanks. A guess at the decimal mark goes into the draft."""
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


def as_amounts(name: str, cells: pl.Series, log: Sample, draft: Draft) -> pl.Series | None:
    """None unless nearly all are numbers. A guess at the decimal mark goes into the draft."""
    values = cleaned(cells)
    readings = {mark: to_numbers(values, mark, "", name) for mark in ".,"}
    most = max(numbers.count() for numbers in readings.values())
    if most < 0.999 * values.count():
        return None
    marks = [mark for mark, numbers in readings.items() if numbers.count() == most]
    has_commas = log.table.dialect.separator == ";" or values.str.contains(",", literal=True).any()
    if len(marks) == 1 and has_commas and "decimal" not in draft.values:
        draft.set("decimal", marks[0], f"Guessed from {name}.")
    return readings[marks[0]]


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
    """Whether they start at about 0 with no gap, and grow ever rarer after their peak."""
    counts = wholes.filter(wholes >= 0).alias("value").value_counts(name="n").sort("value")
    values, rows = counts.head(_SMALL_COUNTS)
    if len(values) < 5 or values[-1] > len(values):
        return False
    after_peak = rows[rows.arg_max() or 0 :]
    falls = (after_peak.diff() < 0).sum()
    is_steep = 4 * after_peak[-1] < after_peak[0]
    return len(after_peak) >= 4 and is_steep and falls >= 0.8 * (len(after_peak) - 1)
