"""Simulated advertisers whose future is known: an A/B test's clicks, and a platform's report."""

from datetime import date

import numpy as np
import polars as pl

DAY_S = 86_400
START = date(2024, 3, 4)
START_S = (START - date(1970, 1, 1)).days * DAY_S
TEST_SPEC = {
    "shape": "clicks",
    "click_time": "at",
    "conversion_time": "bought",
    "time_format": "seconds",
    "features": {"arm": "category"},
    "label_window": "14d",
    "pretraining": "1d",
}
REPORT_SPEC = {
    "shape": "totals",
    "period": "day",
    "reported_time": "pulled",
    "segments": ["campaign"],
    "clicks": "clicks",
    "conversions": "conversions",
    "label_window": "14d",
}


def ab_test(
    seed: int, lift: float, speed: float, arm_days: int, days: int = 40, a_day: int = 5_000
) -> pl.DataFrame:
    """Return the clicks of arm A, and of arm B for the last days, which is `speed` times as fast.

    Delays are lognormal for odd seeds and exponential for even ones. The rates hold within W.
    """
    rng, arms = np.random.default_rng(seed), []
    for arm, its_days, rate, pace in (
        ("A", days, 0.05, 1),
        ("B", arm_days, 0.05 * (1 + lift), speed),
    ):
        size = its_days * a_day
        at = START_S + days * DAY_S - 1 - rng.integers(its_days * DAY_S, size=size)
        delays = rng.lognormal(0.3, 1.3, 2 * size) if seed % 2 else rng.exponential(3, 2 * size)
        delay_s = (delays / pace * DAY_S).astype(int)
        bought = at + delay_s[delay_s <= 14 * DAY_S][:size]
        rows = pl.DataFrame({"arm": arm, "at": at, "bought": bought})
        arms.append(rows.with_columns(pl.when(pl.Series(rng.random(size) < rate)).then("bought")))
    return pl.concat(arms).sort("at")


def arrivals(
    seed: int, days: int = 70, campaigns: int = 12, size: float = 60, lags: int = 15
) -> tuple[np.ndarray, np.ndarray]:
    """Return conversions as [campaigns, days, lags], and the clicks of each campaign and day."""
    rng = np.random.default_rng(seed)
    budget = rng.lognormal(0, 0.7, (campaigns, 1)) * rng.lognormal(0, 0.25, (campaigns, days))
    clicks = (size / 0.05 * budget).round()
    rate = 0.05 * rng.lognormal(0, 0.4, (campaigns, 1)) * rng.lognormal(0, 0.08, clicks.shape)
    shares = np.exp(-np.arange(lags) / (2.5 * rng.lognormal(0, 0.4, (campaigns, 1, 1))))
    mean = (clicks * rate)[..., None] * shares / shares.sum(axis=2, keepdims=True)
    return rng.poisson(mean).astype(float), clicks


def pulls_of(
    new: np.ndarray, clicks: np.ndarray, pulled: np.ndarray | None = None, back: int | None = None
) -> pl.DataFrame:
    """Return the report of the last `back` days, as pulled on the morning after each of these."""
    (campaigns, days, lags), totals = new.shape, new.cumsum(axis=2)
    pulled = np.arange(days) if pulled is None else np.asarray(pulled)
    campaign, pull, age = (
        its.ravel() for its in np.meshgrid(range(campaigns), pulled, range(back or lags))
    )
    campaign, day, age = (its[pull >= age] for its in (campaign, pull - age, age))
    first = START_S // DAY_S
    return pl.DataFrame(
        {
            "day": pl.Series(first + day).cast(pl.Date),
            "pulled": pl.Series(first + day + age + 1).cast(pl.Date),
            "campaign": pl.Series([f"{n:03}" for n in range(campaigns)])[campaign],
            "clicks": clicks[campaign, day],
            "conversions": totals[campaign, day, age.clip(max=lags - 1)],
        }
    )
