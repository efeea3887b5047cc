"""Adds an outlook up over any grouping of its clicks, with intervals."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gdfm.pipelines.forecasting import intervals
from gdfm.pipelines.forecasting.amounts import Amounts
from gdfm.pipelines.forecasting.outlook import Outlook, filled_values
from gdfm.pipelines.forecasting.recent import Floats, Recent, Whole, total
from gdfm.pipelines.forecasting.refunds import Losses

Columns = dict[str, Floats]


@dataclass(frozen=True)
class _Rest:
    """What is still to come, by row."""

    mean: Floats
    variance: Floats
    low: Floats
    high: Floats


class Rows:
    """Sums over groups of clicks. `shown` must end where the outlook's clicks do."""

    def __init__(
        self,
        outlook: Outlook,
        shown: Recent,
        row: Whole,
        size: int,
        *,
        spans_segments: bool = False,
    ) -> None:
        self._outlook, self._shown, self._row, self._size = outlook, shown, row, size
        self._spans_segments = spans_segments
        learned, self._sale_row = outlook.clicks, row[shown.sold]
        skipped = shown.first_click_id - learned.first_click_id
        self._open = slice(learned.open.searchsorted(skipped), None)
        self._sales = slice(learned.sold.searchsorted(skipped), None)
        self._open_row = row[learned.open[self._open] - skipped]
        self._open_segment = learned.segment[learned.open[self._open]]
        self._sale_segment = shown.segment[shown.sold]
        self._chance = outlook.chances.chance[self._open]
        self._noise = outlook.chances.total_noise if spans_segments else outlook.chances.noise

    def all(self) -> Columns:
        spec = self._shown.spec
        columns = self.counts() | (self.values() if spec.has_value else {})
        if spec.has_cost:
            columns |= {"cost": self._cost()}
            columns |= _returns(columns, "")
        if spec.has_refunds:
            columns |= self._net_counts(columns) | (
                self._net_values(columns) if spec.has_value else {}
            )
            columns |= _returns(columns, "net_") if spec.has_cost else {}
        return columns

    def counts(self) -> Columns:
        clicks, seen = total(self._row, None, self._size), self._of_sales(None)
        rest = self._conversions
        expected = seen + rest.mean
        low, high = _around(expected, seen + rest.low, np.minimum(clicks, seen + rest.high))
        return {"clicks": clicks, "seen": seen, "expected": expected, "low": low, "high": high}

    def values(self, *, fills_blanks: bool = True) -> Columns:
        """Without `fills_blanks`, it is of the amounts that will be in the log."""
        seen = self._of_sales(np.nan_to_num(self._shown.value))
        if (amounts := self._outlook.amounts) is None:
            unknown = np.where(self._conversions.mean + self._of_sales(None) > 0, np.nan, 0)
            return {"seen_value": seen} | dict.fromkeys(
                ("expected_value", "value_low", "value_high"), unknown
            )
        rest = self._money(amounts, fills_blanks)
        low, high = _around(seen + rest.mean, seen + rest.low, seen + rest.high)
        return {
            "seen_value": seen,
            "expected_value": seen + rest.mean,
            "value_low": low,
            "value_high": high,
        }

    def as_arrived(self) -> Columns:
        """The value so far with its blanks estimated, so that only late money sets it apart."""
        shown, amounts = self._shown, self._outlook.amounts
        if not shown.spec.has_value:
            return {}
        values = filled_values(shown, amounts) if amounts else np.nan_to_num(shown.value)
        return {
            "arrived_value": self._of_sales(values),
            "net_arrived_value": self._of_sales((values - self._taken()).clip(min=0)),
        }

    def _taken(self) -> Floats:
        """Of each sale by refunds so far, and infinite for all of an unknown amount."""
        shown = self._shown
        sale = shown.sold.searchsorted(shown.refunds["click_id"].to_numpy() - shown.first_click_id)
        return total(sale, shown.refunds["value"].fill_null(np.inf).to_numpy(), len(shown.sold))

    @cached_property
    def _conversions(self) -> _Rest:
        mean = self._of_open(self._chance)
        variance = self._noise.clumping * mean + self._shared_variance(self._chance)
        return _Rest(mean, variance, *intervals.count_interval(mean, variance))

    def _money(self, amounts: Amounts, fills_blanks: bool, left: Floats | int = 1) -> _Rest:
        """`left` is the share of each sale that refunds have left so far."""
        segment, sale_segment = self._open_segment, self._sale_segment
        amount, count = amounts.later[self._open], self._conversions
        is_blank = np.isnan(self._shown.value) & fills_blanks
        blank = is_blank * amounts.mean[sale_segment] * left
        coming = self._chance * amount * (1 if fills_blanks else amounts.known_share[segment])
        mean = self._of_open(coming) + self._of_sales(blank)
        variance = (
            self._noise.clumping * self._of_open(coming * amount * (1 + amounts.spread[segment]))
            + self._shared_variance(coming)
            + self._of_sales(blank**2 * amounts.spread[sale_segment])
            + self._by_segment(
                coming * np.sqrt(amounts.later_doubt)[segment],
                blank * np.sqrt(amounts.doubt)[sale_segment],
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
        none *= self._of_sales(blank) == 0
        return _Rest(mean, variance, *intervals.money_interval(mean, variance, none))

    def _net_counts(self, gross: Columns) -> Columns:
        losses, refunds = self._outlook.losses, self._shown.refunds
        assert losses
        seen = gross["seen"] - self._of_refunds(refunds["is_whole"].to_numpy().astype(np.float64))
        lost = self._lost(
            losses, np.ones(len(self._shown.sold)), self._chance, np.ones(len(self._chance))
        )
        expected = gross["expected"] - gross["seen"] + seen - lost.mean
        low, high = _net_interval(expected, lost, gross["expected"], gross["low"], gross["high"])
        low, high = _around(expected, low.round(), high.round())
        return {"net_seen": seen, "net_expected": expected, "net_low": low, "net_high": high}

    def _net_values(self, gross: Columns) -> Columns:
        shown, amounts, losses = self._shown, self._outlook.amounts, self._outlook.value_losses
        taken = self._taken()
        seen = self._of_sales(np.nan_to_num(shown.value - taken).clip(min=0))
        names = ("net_expected_value", "net_value_low", "net_value_high")
        if not (amounts and losses):
            return {"net_seen_value": seen} | dict.fromkeys(names, gross["expected_value"])
        values, amount = filled_values(shown, amounts), amounts.later[self._open]
        squares = amount**2 * (1 + amounts.spread[self._open_segment])
        lost = self._lost(losses, values, self._chance * amount, squares / (amount + 1e-300))
        rest = self._money(amounts, True, 1 - np.minimum(taken, values) / (values + 1e-300))
        most = seen + rest.mean
        expected = (most - lost.mean).clip(min=0)
        bounds = _net_interval(
            expected, lost, most, *_around(most, seen + rest.low, seen + rest.high)
        )
        return {"net_seen_value": seen} | dict(zip(names, (expected, *bounds), strict=True))

    def _lost(self, losses: Losses, values: Floats, coming: Floats, sizes: Floats) -> _Rest:
        """To refunds that are still to come, of sales with these `values` and of later ones."""
        shares = losses.to_come[self._sales]
        shares = np.append(np.zeros(len(values) - len(shares)), shares)  # older clicks are closed
        later_shares = losses.of_later_sales[self._open]
        of_seen, of_later, doubt = values * shares, coming * later_shares, np.sqrt(losses.doubt)
        mean = self._of_sales(of_seen) + self._of_open(of_later)
        variance = (
            self._of_sales(of_seen * values * (1 - shares))
            + self._of_open(of_later * sizes * (1 - later_shares))
            + self._by_segment(
                of_later * doubt[self._open_segment], of_seen * doubt[self._sale_segment]
            )
        )
        count = self._of_sales(shares) + self._of_open(self._chance * later_shares)
        size = mean / (count + 1e-300)
        low, high = intervals.count_interval(count, variance / (size**2 + 1e-300))
        return _Rest(mean, variance, low * size, high * size)

    def _cost(self) -> Floats:
        """A blank is taken for the mean of its row, or else of its segment."""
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
        """From errors in p and F, and from swings, which do not average out over a row's clicks."""
        chances = self._outlook.chances
        return (
            self._by_segment(amounts * chances.doubt[self._open], np.zeros(len(self._sale_row)))
            + (self._noise.swing * self._of_open(amounts)) ** 2
            + self._of_open(amounts * chances.guessed[self._open]) ** 2
        )

    def _by_segment(self, of_open: Floats, of_sales: Floats) -> Floats:
        """The variance of errors of these sizes, which each segment has in common."""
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

    def _of_refunds(self, amounts: Floats) -> Floats:
        places = self._shown.refunds["click_id"].to_numpy() - self._shown.first_click_id
        return total(self._row[places], amounts, self._size)


def _around(expected: Floats, low: Floats, high: Floats) -> tuple[Floats, Floats]:
    return np.minimum(low, expected), np.maximum(high, expected)


def _net_interval(
    net: Floats, lost: _Rest, gross: Floats, low: Floats, high: Floats
) -> tuple[Floats, Floats]:
    """The two errors are about independent, so their distances add as squares."""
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
