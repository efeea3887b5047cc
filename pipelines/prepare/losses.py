"""Looks into bad rows: which are only totals, and which of the broken ones held a conversion."""

import polars as pl

from gdfm.data_contracts.spec.model import CONVERSION, LOGGED_DELAY, RawColumn, Spec
from gdfm.data_contracts.support.errors import GdfmError
from gdfm.pipelines.ingest.reading import LogFile
from gdfm.pipelines.ingest.values import typed

_TOTALS = (
    r"(?i)(?:^[\s\"',;|]*|^\{.*\":\")"
    r"(?:(?:grand |sub-?)?totals?|sum|summe|gesamt(?:summe|ergebnis)?|total général|合[计計])"
    r"(?::[^,;|\t\"]*)?[\"' ]*(?:[,;|\t}]|$)"
)
_TIME = r"[0-9]:[0-9]{2}|[0-9]{10}|[0-9]{4}-[0-9]{2}-[0-9]|[0-9][./][0-9]{1,2}[./][0-9]{2}"
_MOST_TOTALS = 20
"""A row with a time, or one among many, is rather of a brand or a metric called Total."""
_BROKEN = ("field_count", "bad_quotes", "bad_json", "cut_off")


def are_totals(spec: Spec, rejected: pl.DataFrame) -> pl.Series:
    is_unreadable = rejected["reason"].is_in(["bad_value", *_BROKEN]) & (not spec.has_fixed_layout)
    text = rejected["text"]
    are_so = (text.str.contains(_TOTALS) & ~text.str.contains(_TIME)).fill_null(
        False
    ) & is_unreadable
    return are_so & (are_so.sum() <= _MOST_TOTALS)


def count_broken_conversions(spec: Spec, file: LogFile, rejected: pl.DataFrame) -> int:
    """Of the rows that could not even be split, those that still show a conversion."""
    texts = rejected.filter(pl.col("reason").is_in(_BROKEN))["text"]
    columns = {c.name: c for c in (spec.action_columns if file.holds_actions else spec.raw_columns)}
    telling = [name for name in ("behaviour", "conversion_time_s", LOGGED_DELAY) if name in columns]
    if texts.is_empty() or not telling:
        return len(texts) * file.holds_actions
    shows = pl.repeat(False, len(texts), eager=True)
    for values in _readings(spec, file, texts, columns[telling[0]]):
        if telling[0] == "behaviour":
            shows |= values.is_in(spec.behaviours_of(CONVERSION)).fill_null(False)
        elif telling[0] == LOGGED_DELAY:
            shows |= (values > 0).fill_null(False)
        elif clicks_s := _readings(spec, file, texts, columns["click_time_s"]):
            # Shifted fields may put the click's own time there.
            shows |= (values > pl.select(pl.min_horizontal(clicks_s)).to_series()).fill_null(False)
    return int(shows.sum())


def _readings(spec: Spec, file: LogFile, texts: pl.Series, column: RawColumn) -> list[pl.Series]:
    try:
        guesses = file.salvage(texts, column.source)
        return [typed(cells, column, spec, file.dialect, file.path).values for cells in guesses]
    except GdfmError:  # a stray field that reads as two numbers
        return []
