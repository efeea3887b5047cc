"""Turns the amounts that stand for none, or cannot be right, into blanks."""

from collections import Counter

import polars as pl

from gdfm.data_contracts.spec.model import COST, REFUND_TIME, REFUND_VALUE, VALUE, Spec

MOST_MONEY = 1e15


def with_blank_amounts(spec: Spec, rows: pl.DataFrame) -> tuple[pl.DataFrame, Counter[str]]:
    """Also returns the counts that the warnings need."""
    counts = Counter[str]()
    for name in (name for name in (VALUE, REFUND_VALUE) if spec.blank_values and name in rows):
        amount = pl.col(name)
        rows = rows.with_columns(pl.when(~amount.is_in(spec.blank_values)).then(amount))
    if spec.has_refunds and REFUND_VALUE in rows:
        amount = pl.col(REFUND_VALUE).abs().clip(upper_bound=MOST_MONEY)
        rows = rows.with_columns(pl.when(amount > 0).then(amount))
        if REFUND_TIME in rows:
            has_no_time = pl.col(REFUND_VALUE).is_not_null() & pl.col(REFUND_TIME).is_null()
            counts["refunds_without_time"] = rows.select(has_no_time.sum()).item()
    for name, plural, is_given in (
        (VALUE, "values", spec.has_value),
        (COST, "costs", spec.has_cost),
    ):
        if is_given and name in rows:
            is_possible = pl.col(name).is_between(0, MOST_MONEY)
            counts[f"impossible_{plural}"] = rows.select((~is_possible).sum()).item()
            rows = rows.with_columns(pl.when(is_possible).then(pl.col(name)))
    return rows, counts
