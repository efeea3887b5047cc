"""Adds an outlook up over any grouping of its clicks, with intervals."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gdfm.pipelines.forecasting import intervals
from gdfm.pipelines.forecasting.amounts import Amounts
from gdfm.pipelines.forecasting.outlook import Outlook
from gdfm.pipelines.forecasting.recent import Floats, Integers, Recent, total
from gdfm.pipelines.forecasting.reversals import Reversals

Columns = dict[str, Floats]
Estimate = tuple[Floats, Floats, Floats]
"""The expected figure of each row, and both ends of its 90% interval."""


@dataclass(frozen=True)
class _Rest:
    """What is still to come, by row."""

    mean: Floats
    variance: Floats
    low: Floats
    high: Floats
    chance_of_none: Floats


class Rows:
    """Sums over groups of clicks, where `row` gives the group of each of the `shown` clicks.

    Those must end where the outlook's clicks do, and may start earlier or later.
    """

    def __init__(
        self,
        outlook: Outlook,
        shown: Recent,
        row: Integers,
        size: int,
        *,
        spans_segments: bool = False,
    ) -> None:
        self._outlook, self._shown, self._row, self._size = outlook, shown, row, size
        self._spans_segments = spans_segments
        learned, self._sale_row = outlook.clicks, row[shown.sold]
        skipped = len(learned) - len(shown)
        self._open = slice(learned.open.searchsorted(skipped), None)
        self._open_row = row[learned.open[self._open] - skipped]
        self._open_segment = learned.segment[learned.open[self._open]]
        self._sale_segment = shown.segment[shown.sold]
        self._chance = outlook.chances.chance[self._open]
        self._dispersion = outlook.chances.dispersion[int(spans_segments), self._open]
        self._day_sd = outlook.chances.day_sd[int(spans_segments), self._open]

    def all(self) -> Columns:
        spec = self._shown.spec
        columns = self.counts() | (self.values() if spec.has_value else {})
        if spec.has_cost:
            columns |= {"cost": self._cost()}
            columns |= _returns(columns, "")
        if spec.has_refunds:
            columns |= self._net_counts() | (self._net_values(columns) if spec.has_value else {})
            columns |= _returns(columns, "net_") if spec.has_cost else {}
        return columns

    def counts(self) -> Columns:
        """Return the conversions that stand now, and those that will stand in the end."""
        seen = self._of_sales(None)
        expected, low, high = self._final_count(seen, self._outlook.withdrawals)
        return {
            "clicks": self._clicks,
            "seen": seen,
            "expected": expected,
            "low": low,
            "high": high,
        }

    def values(self, *, fills_blanks: bool = True) -> Columns:
        """Return the value columns. Without `fills_blanks`, a blank amount counts as 0."""
        seen = self._of_sales(np.nan_to_num(self._shown.value))
        names = ("expected_value", "value_low", "value_high")
        if (amounts := self._outlook.amounts) is None:
            unknown = np.where(self._conversions.mean + self._of_sales(None) > 0, np.nan, 0)
            return {"seen_value": seen} | dict.fromkeys(names, unknown)
        rest = self._money(amounts, fills_blanks)
        final = self._final_value(seen, rest, fills_blanks, self._outlook.value_withdrawals)
        return {"seen_value": seen} | dict(zip(names, final, strict=True))

    def as_arrived(self) -> Columns:
        """Return the value so far with its blanks estimated, to compare with the expected one."""
        shown, amounts = self._shown, self._outlook.amounts
        if not shown.spec.has_value:
            return {}
        values = amounts.filled(shown) if amounts else np.nan_to_num(shown.value)
        return {
            "arrived_value": self._of_sales(values),
            "net_arrived_value": self._of_sales((values - self._refunded("value")).clip(min=0)),
        }

    def _refunded(self, column: str) -> Floats:
        """Return the sum of this column over each sale's refunds so far."""
        refunds = self._shown.sale_refunds
        amounts = refunds[column].to_numpy().astype(np.float64)
        return total(refunds["sale"].to_numpy(), amounts, len(self._shown.sold))

    @cached_property
    def _clicks(self) -> Floats:
        return total(self._row, None, self._size)

    @cached_property
    def _conversions(self) -> _Rest:
        mean = self._of_open(self._chance)
        variance = self._of_open(self._dispersion * self._chance)
        variance += self._shared_variance(self._chance)
        none = intervals.chance_of_none(mean, variance)
        return _Rest(mean, variance, *intervals.count_interval(mean, variance), none)

    @cached_property
    def _further(self) -> tuple[Floats, Floats, Floats]:
        """The orders that each sale's click will still add, their value, and its standard error."""
        if not (further := self._outlook.further_orders):
            none = np.zeros(len(self._sale_row))
            return none, none, none
        orders = further.of_sales(self._shown)
        value = orders * further.amount[self._sale_segment]
        return orders, value, value * np.sqrt(further.relative_variance)[self._sale_segment]

    def _money(self, amounts: Amounts, fills_blanks: bool, left: Floats | int = 1) -> _Rest:
        """Return the value of the orders to come, and of the conversions whose amount is blank.

        `left` is the share of each sale that refunds have left so far.
        """
        segment, sale_segment = self._open_segment, self._sale_segment
        amount, count = amounts.later[self._open], self._conversions
        is_blank = np.isnan(self._shown.value) & fills_blanks
        blank = is_blank * amounts.mean[sale_segment] * left
        coming = self._chance * amount * (1 if fills_blanks else amounts.known_share[segment])
        orders, further, further_error = self._further
        further = further * (1 if fills_blanks else amounts.known_share[sale_segment])
        mean = self._of_open(coming) + self._of_sales(blank + further)
        variance = (
            self._of_open(self._dispersion * coming * amount * (1 + amounts.spread[segment]))
            + self._shared_variance(coming)
            + self._of_sales(blank**2 * amounts.spread[sale_segment])
            + self._of_sales(further**2 / (orders + 1e-300) * (1 + amounts.spread[sale_segment]))
            + self._by_segment(
                coming * np.sqrt(amounts.later_variance)[segment],
                blank * np.sqrt(amounts.mean_variance)[sale_segment] + further_error,
            )
        )
        with_amount = (
            count.mean
            if fills_blanks
            else self._of_open(self._chance * amounts.known_share[segment])
        )
        none = intervals.chance_of_none(
            with_amount, with_amount * count.variance / (count.mean + 1e-300)
        )
        none *= (self._of_sales(blank) == 0) * np.exp(-self._of_sales(orders))
        return _Rest(mean, variance, *intervals.money_interval(mean, variance, none), none)

    def _net_counts(self) -> Columns:
        seen = self._of_sales(1 - self._refunded("is_whole"))
        outlook = self._outlook
        expected, low, high = self._final_count(seen, outlook.refunds, outlook.withdrawals)
        return {"net_seen": seen, "net_expected": expected, "net_low": low, "net_high": high}

    def _net_values(self, gross: Columns) -> Columns:
        shown, outlook, taken = self._shown, self._outlook, self._refunded("value")
        seen = self._of_sales(np.nan_to_num(shown.value - taken).clip(min=0))
        names = ("net_expected_value", "net_value_low", "net_value_high")
        if outlook.amounts is None:
            return {"net_seen_value": seen} | dict.fromkeys(names, gross["expected_value"])
        values = outlook.amounts.filled(shown)
        rest = self._money(outlook.amounts, True, 1 - np.minimum(taken, values) / (values + 1e-300))
        final = self._final_value(
            seen, rest, True, outlook.value_refunds, outlook.value_withdrawals
        )
        return {"net_seen_value": seen} | dict(zip(names, final, strict=True))

    def _final_count(self, seen: Floats, *reversals: Reversals | None) -> Estimate:
        """Add the conversions to come to those `seen`, and take off these reversals to come."""
        sales, rest = self._of_sales(None), self._conversions
        highest = np.minimum(self._clicks, sales + rest.high)
        gross = _around(sales + rest.mean, sales + rest.low, highest)
        if not any(reversals):
            return gross
        ones = np.ones(len(self._shown.sold))
        lost = self._reversed(reversals, ones, self._chance, np.ones(len(self._chance)))
        expected = (seen + rest.mean - lost.mean).clip(min=0)
        low, high = _net_interval(expected, lost, *gross)
        return _around(expected, low.round(), high.round())

    def _final_value(
        self, seen: Floats, rest: _Rest, fills_blanks: bool, *reversals: Reversals | None
    ) -> Estimate:
        """Add the value to come to that `seen`, and take off these reversals to come."""
        gross = _around(seen + rest.mean, seen + rest.low, seen + rest.high)
        shown, amounts = self._shown, self._outlook.amounts
        if not (amounts and any(reversals)):
            return gross
        amount = amounts.later[self._open]
        values, coming = amounts.filled(shown), self._chance * amount
        if not fills_blanks:
            values = np.nan_to_num(shown.value)
            coming = coming * amounts.known_share[self._open_segment]
        values = values + self._further[1]
        sizes = amount * (1 + amounts.spread[self._open_segment])
        lost = self._reversed(reversals, values, coming, sizes)
        if self._outlook.withdrawals:  # bounds in whole orders would be too narrow for amounts
            low, high = intervals.money_interval(lost.mean, lost.variance, lost.chance_of_none)
            lost = replace(lost, low=low, high=high)
        expected = (seen + rest.mean - lost.mean).clip(min=0)
        return expected, *_net_interval(expected, lost, *gross)

    def _reversed(
        self, reversals: Iterable[Reversals | None], values: Floats, coming: Floats, sizes: Floats
    ) -> _Rest:
        """Return what will be taken back of sales with these `values`, and of what is `coming`.

        `sizes` is E[x²] / E[x] of each open click's amount x. Each kind of reversal takes its
        share of what those before it leave.
        """
        left, shares = np.ones(len(values)), np.zeros(len(values))
        later_shares, variance = np.zeros(len(coming)), np.zeros(self._size)
        for kind in filter(None, reversals):
            left *= 1 - _last(kind.so_far, len(values))
            taken = left * _last(kind.to_come, len(values))
            later_taken = (1 - later_shares) * _last(kind.of_later_sales, len(coming))
            error = np.sqrt(kind.relative_variance)
            variance += self._by_segment(
                coming * later_taken * error[self._open_segment],
                values * taken * error[self._sale_segment],
            )
            left -= taken
            shares += taken
            later_shares += later_taken
        of_seen, of_later = values * shares, coming * later_shares
        mean = self._of_sales(of_seen) + self._of_open(of_later)
        variance += self._of_sales(of_seen * values * (1 - shares))
        variance += self._of_open(of_later * sizes * (1 - later_shares))
        count = self._of_sales(shares) + self._of_open(self._chance * later_shares)
        size = mean / (count + 1e-300)
        count_variance = variance / (size**2 + 1e-300)
        low, high = intervals.count_interval(count, count_variance)
        none = intervals.chance_of_none(count, count_variance)
        return _Rest(mean, variance, low * size, high * size, none)

    def _cost(self) -> Floats:
        """Return each row's cost. A blank is taken for the mean of its row, or of its segment."""
        shown = self._shown
        assert shown.cost is not None
        is_known = ~np.isnan(shown.cost)
        cost = shown.cost.copy()
        groupings = [(shown.segment, shown.segment_count)]
        groupings += [] if self._spans_segments else [(self._row, self._size)]
        for groups, size in [] if is_known.all() else groupings:
            sums, counts = (
                total(groups[is_known], of, size) for of in (shown.cost[is_known], None)
            )
            is_filled = ~is_known & (counts[groups] > 0)
            cost[is_filled] = (sums / np.maximum(counts, 1))[groups[is_filled]]
        return total(self._row, cost, self._size)

    def _shared_variance(self, amounts: Floats) -> Floats:
        """Return the variance that a row's clicks share: from p, from F, and from day effects."""
        chances = self._outlook.chances
        return (
            self._by_segment(
                amounts * chances.segment_error[self._open], np.zeros(len(self._sale_row))
            )
            + self._of_open(self._day_sd * amounts) ** 2
            + self._of_open(amounts * chances.curve_error[self._open]) ** 2
        )

    def _by_segment(self, of_open: Floats, of_sales: Floats) -> Floats:
        """Return the variance of errors of these sizes, which a segment's clicks have in common."""
        if not self._spans_segments:
            return (self._of_open(of_open) + self._of_sales(of_sales)) ** 2
        segments = self._shown.segment_count
        errors = total(
            self._open_row * segments + self._open_segment, of_open, self._size * segments
        )
        errors += total(self._sale_row * segments + self._sale_segment, of_sales, len(errors))
        return np.asarray((errors.reshape(self._size, segments) ** 2).sum(axis=1))

    def _of_open(self, amounts: Floats) -> Floats:
        return total(self._open_row, amounts, self._size)

    def _of_sales(self, amounts: Floats | None) -> Floats:
        return total(self._sale_row, amounts, self._size)


def _last(shares: Floats, count: int) -> Floats:
    """Return the last `count` shares. Clicks older than those that were fitted get 0."""
    return np.append(np.zeros(count), shares)[len(shares) :]


def _around(expected: Floats, low: Floats, high: Floats) -> Estimate:
    """Widen an interval where it does not hold the expected figure."""
    return expected, np.minimum(low, expected), np.maximum(high, expected)


def _net_interval(
    net: Floats, lost: _Rest, gross: Floats, low: Floats, high: Floats
) -> tuple[Floats, Floats]:
    """Return the interval of gross less lost. Their errors are about independent."""
    kept = (net / (gross + 1e-300)).clip(0, 1)
    below = np.hypot(kept * (gross - low), (lost.high - lost.mean).clip(min=0))
    above = np.hypot(kept * (high - gross), (lost.mean - lost.low).clip(min=0))
    return (net - below).clip(min=0), np.minimum(net.clip(min=0) + above, high)


def _returns(columns: Columns, net: str) -> Columns:
    def ratio(above: Floats, below: Floats) -> Floats:
        return above / np.where(below > 0, below, np.nan)

    returns = {f"{net}cost_per_conversion": ratio(columns["cost"], columns[f"{net}expected"])}
    if "expected_value" in columns:
        returns[f"{net}return_on_cost"] = ratio(columns[f"{net}expected_value"], columns["cost"])
    return returns
