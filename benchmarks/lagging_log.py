"""Simulated clicks with a known rate, whose sales reach us in different rhythms."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import polars as pl

HOUR_S, DAY_S, WEEK_S = 3_600, 86_400, 604_800
START_S = 1_704_067_200
"""A Monday at midnight."""
RATE, WINDOW_S = 0.1, 14 * DAY_S
SPEC = {
    "shape": "joined",
    "click_id": "id",
    "click_time": "clicked_at",
    "conversion_time": "ordered_at",
    "value": "amount",
    "features": {"campaign": "category"},
    "label_window": "14d",
    "pretraining": "14d",
    "stream_window": "12h",
}

Reporting = Callable[[np.ndarray, np.random.Generator], np.ndarray]
"""From the times of sales to the times at which they are reported."""


def steady(lag_s: int) -> Reporting:
    return lambda sold_s, _: sold_s + lag_s


def uploads(every_s: int, at_s: int, cut_off_s: int = 0) -> Reporting:
    """Each upload has the sales up to `cut_off_s` before it."""
    first_s = START_S + at_s
    return lambda sold_s, _: first_s - (first_s - sold_s - cut_off_s) // every_s * every_s


def scattered(mean_s: int) -> Reporting:
    return lambda sold_s, rng: sold_s + rng.exponential(mean_s, len(sold_s)).astype(int)


def from_day(day: int, later: Reporting) -> Reporting:
    """The history comes at once on that day."""
    return lambda sold_s, rng: np.maximum(later(sold_s, rng), START_S + day * DAY_S)


def partly_prompt(share: float, others: Reporting) -> Reporting:
    return lambda sold_s, rng: np.where(
        rng.random(len(sold_s)) < share, sold_s, others(sold_s, rng)
    )


def in_office_hours(sold_s: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Move what lies outside Monday to Friday, 9:00 to 17:00, into the next working day."""
    day, time_s = np.divmod(sold_s - START_S, DAY_S)
    is_open = (day % 7 < 5) & (time_s >= 9 * HOUR_S) & (time_s < 17 * HOUR_S)
    day = day + (time_s >= 17 * HOUR_S)
    day += np.where(day % 7 < 5, 0, 7 - day % 7)
    booked_s = START_S + day * DAY_S + rng.integers(9 * HOUR_S, 17 * HOUR_S, len(day))
    return np.where(is_open, sold_s, booked_s)


@dataclass(frozen=True)
class Feed:
    reporting: Reporting
    end_s: int = 56 * DAY_S
    """How long after the start the log is exported."""
    has_upload_time: bool = False
    has_fast_clock: bool = False
    has_only_dates: bool = False
    keeps_office_hours: bool = False

    def draw(self, clicks_a_day: int, seed: int) -> tuple[dict, list[pl.DataFrame], pl.DataFrame]:
        """Return the spec, the log as it was exported, and every click with its final label."""
        rng, size = np.random.default_rng(seed), clicks_a_day * self.end_s // DAY_S
        clicked_s = START_S + np.sort(rng.integers(self.end_s, size=size))
        delay_s = np.minimum(rng.lognormal(np.log(4 * HOUR_S), 1.5, size), 6 * DAY_S).astype(int)
        if self.keeps_office_hours:
            delay_s = in_office_hours(clicked_s + delay_s, rng) - clicked_s
        clicks = pl.DataFrame(
            {
                "id": [f"c{n}" for n in range(size)],
                "clicked_at": clicked_s,
                "campaign": rng.choice(list("abcd"), size),
                "label": rng.random(size) < RATE,
                "ordered_at": clicked_s + delay_s,
                "uploaded_at": self.reporting(clicked_s + delay_s, rng),
                "amount": rng.integers(20, 200, size),
            }
        )
        is_known = pl.col("uploaded_at") < START_S + self.end_s
        sales = clicks.filter("label", is_known).select("id", "ordered_at", "uploaded_at", "amount")
        if self.has_fast_clock:
            newest = pl.col("ordered_at") == pl.max("ordered_at")
            sales = sales.with_columns(pl.col("ordered_at") + newest * DAY_S)
        sales = sales.with_columns(pl.from_epoch("ordered_at"), pl.from_epoch("uploaded_at"))
        if self.has_only_dates:
            sales = sales.with_columns(pl.col("ordered_at").dt.date())
        log = [
            clicks.select("id", pl.from_epoch("clicked_at"), "campaign"),
            sales if self.has_upload_time else sales.drop("uploaded_at"),
        ]
        return (
            SPEC | ({"reported_time": "uploaded_at"} if self.has_upload_time else {}),
            log,
            clicks,
        )


_WEEKLY, _NIGHTLY = uploads(WEEK_S, 9 * HOUR_S), uploads(DAY_S, 6 * HOUR_S, 6 * HOUR_S)
_JUST_AFTER_S = 56 * DAY_S + 10 * HOUR_S
FEEDS = {
    "Prompt": Feed(steady(0)),
    "30 hours behind": Feed(steady(30 * HOUR_S)),
    "Weekly, just before an upload, with its time": Feed(_WEEKLY, has_upload_time=True),
    "One sale is dated a day ahead": Feed(steady(0), has_fast_clock=True),
    "3 hours behind": Feed(steady(3 * HOUR_S)),
    "5 days behind": Feed(steady(5 * DAY_S)),
    "30 hours behind, with upload times": Feed(steady(30 * HOUR_S), has_upload_time=True),
    "30 hours behind, and one sale a day ahead": Feed(steady(30 * HOUR_S), has_fast_clock=True),
    "Weekly, just after, with its time": Feed(_WEEKLY, _JUST_AFTER_S, has_upload_time=True),
    "Weekly, just before": Feed(_WEEKLY),
    "Weekly, just after": Feed(_WEEKLY, _JUST_AFTER_S),
    "Nightly, just before": Feed(_NIGHTLY, 56 * DAY_S + 5 * HOUR_S),
    "Nightly, just after, with its time": Feed(
        _NIGHTLY, 56 * DAY_S + 7 * HOUR_S, has_upload_time=True
    ),
    "Every two weeks, just before": Feed(uploads(2 * WEEK_S, 9 * HOUR_S)),
    "Weekly, just before, and 5% at once": Feed(partly_prompt(0.05, _WEEKLY)),
    "All on day 55, then prompt, with upload times": Feed(
        from_day(55, steady(0)), has_upload_time=True
    ),
    "Office hours, on Monday at 10:00": Feed(steady(0), _JUST_AFTER_S, keeps_office_hours=True),
    "Office hours, on Thursday at 16:00": Feed(
        steady(0), 59 * DAY_S + 16 * HOUR_S, keeps_office_hours=True
    ),
    "Each about a day late, with upload times": Feed(scattered(DAY_S), has_upload_time=True),
    "Each about a day late": Feed(scattered(DAY_S)),
    "Only dates, exported at noon": Feed(steady(0), 56 * DAY_S + 12 * HOUR_S, has_only_dates=True),
    "Only dates, 30 hours behind": Feed(steady(30 * HOUR_S), has_only_dates=True),
}
