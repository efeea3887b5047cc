"""The orders that a click will still add to its first one, and what they are worth.

They are a second delayed event, as refunds are: the clock starts at the conversion, and stops W
after the click.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl

from gdfm.pipelines.forecasting.curve import Curve, after_later_sales, fit_second_curve
from gdfm.pipelines.forecasting.recent import Floats, Recent, total
from gdfm.pipelines.forecasting.reversals import segment_factors


@dataclass(frozen=True)
class FurtherOrders:
    """Its arrays are by segment."""

    curve: Curve
    """The further orders of one sale, by the time since it."""
    factor: Floats
    relative_variance: Floats
    amount: Floats
    """What one is worth."""

    def of_sales(self, clicks: Recent) -> Floats:
        """Return the number still to come after each sale."""
        left_s = clicks.spec.label_window_s - clicks.delay_s
        to_come = self.curve(left_s) - self.curve(clicks.watched_since_sale_s)
        return np.asarray(self.factor[clicks.segment[clicks.sold]] * to_come)

    def value_of_later_sales(self, clicks: Recent, delays: Curve) -> Floats:
        """Return the value that they will add to each open click's conversion, if it has one."""
        orders = after_later_sales(self.curve, delays, clicks.age_s[clicks.open])
        return np.asarray(orders * (self.factor * self.amount)[clicks.segment[clicks.open]])


def expected_further_orders(clicks: Recent, first_amount: Floats) -> FurtherOrders | None:
    """Fit them, given each segment's mean amount of a first order. None if no click has any."""
    sales = clicks.sales.select("place", first_s="delay_s").with_row_index("sale")
    further = clicks.orders.filter(~pl.col("place").is_first_distinct()).join(sales, "place")
    if not (known := further["value"].is_not_null().to_numpy()).any():
        return None
    sale, watched_s = further["sale"].to_numpy(), clicks.watched_since_sale_s
    segment, size = clicks.segment[clicks.sold], clicks.segment_count
    after_s = (further["delay_s"] - further["first_s"]).to_numpy().clip(0, watched_s[sale])
    window_s = clicks.spec.label_window_s
    curve = fit_second_curve(window_s, watched_s, np.ones(len(watched_s)), (sale, after_s))
    factor, variance = segment_factors(
        total(segment[sale], None, size), total(segment, curve(watched_s), size)
    )
    usual = first_amount[segment[sale[known]]].sum() + 1e-300
    return FurtherOrders(
        curve, factor, variance, first_amount * float(further["value"].sum()) / usual
    )
