"""A simulated shop whose rates, delays, amounts and refunds are known."""

import numpy as np
import polars as pl

from own_logs import HOUR
from reference import DAY

START = 19_800 * DAY  # Monday, 18 March 2024
TRUTH = pl.DataFrame(
    {
        "campaign": ["quick", "slow", "dear"],
        "rate": [0.10, 0.16, 0.05],
        "delay_s": [HOUR, 20 * HOUR, 5 * HOUR],
        "amount": [20.0, 50.0, 400.0],
        "refunded": [0.05, 0.4, 0.2],
        "cpc": [0.5, 0.5, 4.0],
    }
)
SPEC = {
    "shape": "clicks",
    "click_time": "at",
    "conversion_time": "bought",
    "time_format": "seconds",
    "value": "amount",
    "blank_values": [0],
    "cost": "cpc",
    "refund_time": "refunded",
    "features": {"campaign": "category"},
    "label_window": "7d",
    "pretraining": "5d",
    "stream_window": "1d",
}


def sales_log(days, a_day, seed=0):
    """Amounts are lognormal, a fifth are logged as 0, and a refund takes about a day."""
    rng, size = np.random.default_rng(seed), days * a_day
    its = TRUTH[rng.integers(len(TRUTH), size=size)]
    at = np.sort(rng.integers(START, START + days * DAY, size))
    bought = at + rng.exponential(its["delay_s"]).astype(int)
    is_sold = rng.random(size) < its["rate"].to_numpy()
    is_back = is_sold & (rng.random(size) < its["refunded"].to_numpy())
    worth = (its["amount"].to_numpy() * rng.lognormal(-0.5, 1, size)).round(2)
    log = its.select("campaign", "cpc").hstack(
        pl.DataFrame(
            {
                "at": at,
                "bought": np.where(is_sold, bought, -1),
                "worth": worth * is_sold,
                "amount": worth * is_sold * (rng.random(size) > 0.2),
                "refunded": np.where(is_back, bought + rng.exponential(DAY, size).astype(int), -1),
            }
        )
    )
    return log.with_columns(pl.col("bought", "refunded").replace(-1, None))


def end_of(days):
    return START + days * DAY - 1
