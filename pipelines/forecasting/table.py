"""The tables that a forecast writes: its rows by period and segment, and their draws."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from gdfm.data_contracts.support.errors import GdfmError
from gdfm.pipelines.forecasting.sums import Rows, Sums

MOST_DRAWN_ROWS, _ROWS_IN_A_PIECE = 200_000_000, 1_000
_COUNTS = ("clicks", "seen", "net_seen", "final")


def labelled(figures: pl.DataFrame, rows: Rows, segments: pl.DataFrame) -> pl.DataFrame:
    """Put the period and the segment before the figures, and sort by them."""
    keys = _keys(rows, segments, figures.columns)
    return keys.hstack(whole_counts(figures.drop("blanks", strict=False))).sort(
        keys.columns, nulls_last=True
    )


def whole_counts(figures: pl.DataFrame) -> pl.DataFrame:
    """Make integers of the counts, unless a report has fractions of a conversion."""
    counts = [figures[name].round(6) for name in _COUNTS if name in figures]
    return figures.with_columns(
        its if (its % 1 != 0).any() else its.cast(pl.Int64) for its in counts
    )


def draws_of(sums: Sums, rows: Rows, segments: pl.DataFrame) -> Iterator[pl.DataFrame]:
    """Yield the draws of these rows, in pieces."""
    if (count := len(rows) * sums.draws) > MOST_DRAWN_ROWS:
        raise GdfmError(
            f"--draws would write {count:,} rows, and the limit is {MOST_DRAWN_ROWS:,}. Give a "
            "coarser --grain, a later --since, or fewer columns to --by."
        )
    for row, drawn in sums.drawn_for(rows):
        keys = _keys(rows, segments, ["draw", *drawn])
        for first in range(0, len(row), _ROWS_IN_A_PIECE):
            some = slice(first, first + _ROWS_IN_A_PIECE)
            shape = len(row[some]), sums.draws
            columns = {"draw": np.arange(sums.draws), **{n: its[some] for n, its in drawn.items()}}
            values = {name: np.broadcast_to(its, shape).ravel() for name, its in columns.items()}
            yield keys[row[some].repeat(sums.draws)].hstack(pl.DataFrame(values))


def _keys(rows: Rows, segments: pl.DataFrame, taken: list[str]) -> pl.DataFrame:
    """Return each row's period and segment. A name that clashes gets `raw_`."""
    names = {name: f"raw_{name}" for name in segments.columns if name.lower() in {*taken, "period"}}
    values = [] if rows.segment is None else [its[rows.segment] for its in segments.rename(names)]
    return pl.DataFrame([rows.periods.names[rows.period], *values])
