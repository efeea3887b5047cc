"""Keeps a spreadsheet from running a table's text as a formula."""

import polars as pl

from gdfm.pipelines.reports.formats import FORMULA_STARTS

_STARTS = f"^([{''.join(map(pl.escape_regex, FORMULA_STARTS))}])"
_NUMBER = r"^-[0-9]+(\.[0-9]+)?$"


def as_plain_text(rows: pl.DataFrame) -> pl.DataFrame:
    """A negative number is no formula, and may be an id to join on."""
    text = pl.col(pl.String)
    safe = (
        pl.when(text.str.contains(_NUMBER)).then(text).otherwise(text.str.replace(_STARTS, "'$1"))
    )
    return rows.with_columns(safe).rename(
        lambda name: f"'{name}" if name.startswith(FORMULA_STARTS) else name
    )
