"""Compares the final rate of each arm of a test with that of the control."""

import numpy as np
import polars as pl

from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.names import listed, suggestion
from gdfm.pipelines.forecasting.nowcasting.triangle import Integers
from gdfm.pipelines.forecasting.sums import Rows, Sums, interval
from gdfm.pipelines.ingest.table import printable

_MOST_ROWS = 50_000


def controls_of(segments: pl.DataFrame, value: str) -> Integers:
    """Return each segment's control, or -1. That has `value` in one column, and the rest alike."""
    texts = segments.cast(pl.String)
    matches = [column.name for column in texts if (column == value).any()]
    if len(matches) != 1:
        found = [
            printable(name) for column in texts for name in column.drop_nulls().unique().sort()
        ]
        raise GdfmError(
            f"--control {value!r} is a value of both {' and '.join(matches)}. Group by only one."
            if matches
            else f"--control {value!r} is no value of {' or '.join(texts.columns)}, which has "
            f"{listed(found, 10)}.{suggestion(value, found[:1_000])}"
        )
    numbers = {row: number for number, row in enumerate(texts.iter_rows())}
    wanted = texts.with_columns(pl.Series(matches[0], [value] * len(texts)))
    return np.array([numbers.get(row, -1) for row in wanted.iter_rows()])


def with_lift(table: pl.DataFrame, rows: Rows, sums: Sums, controls: Integers) -> pl.DataFrame:
    """Add the lift to the table of these rows.

    Its interval is of the arms' true rates. So it allows for what is still to come, and for the
    chance by which two equal arms would differ even once all is in.
    """
    assert rows.segment is not None
    if len(rows) > _MOST_ROWS:
        raise GdfmError(
            f"--control compares {len(rows):,} rows, and the limit is {_MOST_ROWS:,}. Give a "
            "coarser --grain, such as `all`."
        )
    clicks, random = table["clicks"].to_numpy().clip(min=1), np.random.default_rng(0)
    rates = np.zeros((len(rows), sums.draws), np.float32)
    for row, drawn in sums.drawn_for(rows):
        count, tries = drawn["conversions"].clip(min=0) + np.zeros(sums.draws), clicks[row, None]
        rates[row] = random.gamma(count + 0.5) / tries
        is_share = (count <= tries).all(axis=1)  # a report may count several for a click
        rates[row[is_share]] = random.beta(count[is_share] + 0.5, (tries - count)[is_share] + 0.5)

    keys = rows.segment * len(rows.periods) + rows.period
    wanted = controls[rows.segment] * len(rows.periods) + rows.period
    control = keys.searchsorted(wanted).clip(max=len(keys) - 1)
    rate = np.where(table["clicks"] > 0, table["expected"].to_numpy() / clicks, np.nan)
    below = np.where((keys[control] == wanted) & (rate[control] > 0), rate[control], np.nan)
    lift = rate / below - 1
    low, high = interval(rates / rates[control].clip(min=1e-30) - 1.0)
    columns = {"lift": lift, "lift_low": np.minimum(low, lift), "lift_high": np.maximum(high, lift)}
    return table.hstack(pl.DataFrame(columns).fill_nan(None))
