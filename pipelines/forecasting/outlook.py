"""Fits every part of the forecast to what was known at one moment."""

from dataclasses import dataclass, replace

from gdfm.data_contracts.withdrawals import WITHDRAWAL_MEMORY_S
from gdfm.pipelines.forecasting.amounts import Amounts, amounts_of
from gdfm.pipelines.forecasting.conversions import Chances, chances_of
from gdfm.pipelines.forecasting.further_orders import FurtherOrders, expected_further_orders
from gdfm.pipelines.forecasting.recent import Recent, learning_start_s
from gdfm.pipelines.forecasting.reversals import (
    Reversals,
    expected_refunds,
    expected_withdrawals,
    longest_withdrawal_lag_s,
)


@dataclass(frozen=True)
class Outlook:
    """All that is expected of the recent clicks. A part is None if the data has none of it."""

    clicks: Recent
    """The clicks that it learned from, which include all open ones."""
    chances: Chances
    """The chances that a conversion is reported, whether or not it is withdrawn later."""
    amounts: Amounts | None
    further_orders: FurtherOrders | None
    refunds: Reversals | None
    value_refunds: Reversals | None
    withdrawals: Reversals | None
    value_withdrawals: Reversals | None


def outlook_at(log: Recent, now_s: int) -> Outlook:
    last_s = int(log.time_s[log.time_s.searchsorted(now_s, "right") - 1])
    start_s = learning_start_s(log.spec, last_s, log.watermark_at(now_s))
    clicks = log.between(start_s, now_s)
    reported = clicks.before_withdrawals()
    chances = chances_of(reported)
    amounts = amounts_of(reported.before_further_orders(), chances.slot_s)
    further = expected_further_orders(clicks, amounts.mean) if amounts else None
    if amounts and further:
        later = amounts.later + further.value_of_later_sales(reported, chances.curve)
        amounts = replace(amounts, later=later)

    refunds = value_refunds = None
    if log.spec.has_refunds:
        refunds = expected_refunds(clicks, chances.curve)
        if amounts:
            value_refunds = expected_refunds(clicks, chances.curve, amounts.filled(clicks))

    withdrawals = value_withdrawals = None
    if lag_s := longest_withdrawal_lag_s(log.between(start_s - WITHDRAWAL_MEMORY_S, now_s)):
        older = log.between(start_s - lag_s, now_s)
        withdrawals = expected_withdrawals(older, lag_s)
        if amounts:
            values = amounts.filled(older.before_withdrawals())
            value_withdrawals = expected_withdrawals(older, lag_s, values)
    return Outlook(
        clicks, chances, amounts, further, refunds, value_refunds, withdrawals, value_withdrawals
    )
