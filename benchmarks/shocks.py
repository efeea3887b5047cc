"""Simulated logs with a known rate, which jumps, has a sale, or gains campaigns.

They have four segments. The sale lasts three days, and also makes delays four times as short.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl

START_S, DAY_S = 1_704_067_200, 86_400
DAYS, SHOCK_DAY, SALE_DAYS = 36, 20, 3
SHOCKS = ("jump", "sale", "campaigns")
SPEC = {
    "shape": "clicks",
    "click_time": "time",
    "time_format": "seconds",
    "conversion_delay": "delay",
    "features": {"segment": "category", "campaign": "category", "site": "category"},
    "label_window": "7d",
    "revealing_times": ["0s", "15min", "1h", "6h", "1d", "3d"],
    "pretraining": "7d",
    "stream_window": "1h",
    "start": START_S,
}

_SEGMENT_RATES = np.array([0.02, 0.04, 0.08, 0.15])
_SEGMENT_DELAYS_S = np.array([20_000, 2_000, 8_000, 4_000])
_CAMPAIGNS = 30


@dataclass(frozen=True)
class Shock:
    clicks: pl.DataFrame
    """In time order, with the true `rate`."""
    judged: pl.Expr
    """The clicks of the second day after the change."""


def simulate_shock(kind: str, clicks_a_day: int, seed: int) -> Shock:
    rng, rows = np.random.default_rng(seed), DAYS * clicks_a_day
    day = np.sort(rng.random(rows)) * DAYS
    segment, site = rng.integers(0, len(_SEGMENT_RATES), rows), rng.integers(0, 200, rows)
    campaign, is_after = rng.integers(0, _CAMPAIGNS, rows), day >= SHOCK_DAY
    if kind == "campaigns":  # a third are replaced
        campaign += _CAMPAIGNS * (is_after & (campaign < _CAMPAIGNS // 3))
    effects = rng.normal(0, 0.35, 2 * _CAMPAIGNS)[campaign] + rng.normal(0, 0.15, 200)[site]
    rate, usual_s = _SEGMENT_RATES[segment] * np.exp(effects), _SEGMENT_DELAYS_S[segment]
    change_day = SHOCK_DAY
    if kind == "jump":
        rate = rate * np.where(is_after, 2, 1)
    if kind == "sale":
        change_day += SALE_DAYS
        is_sale = is_after & (day < change_day)
        rate, usual_s = rate * np.where(is_sale, 2.5, 1), usual_s / np.where(is_sale, 4, 1)
    rate, delay_s = rate.clip(max=0.95), usual_s * rng.lognormal(0, 2, rows)
    clicks = pl.DataFrame(
        {
            "time": START_S + (day * DAY_S).astype(np.int64),
            "delay": np.where(rng.random(rows) < rate, delay_s.clip(max=7 * DAY_S), -1).round(),
            "segment": segment,
            "campaign": campaign,
            "site": site,
            "rate": rate,
        }
    )
    return Shock(clicks, (pl.col("time") - START_S) // DAY_S == change_day + 1)


def ratios_by_segment(shock: Shock, predictions: pl.DataFrame) -> list[float]:
    """Mean p over the true rate."""
    scored = shock.clicks.with_row_index("click_id").filter(shock.judged)
    scored = scored.join(predictions.cast({"click_id": pl.UInt32}), "click_id")
    ratios = scored.group_by("segment").agg(pl.sum("p") / pl.sum("rate")).sort("segment")
    return ratios["p"].to_list()
