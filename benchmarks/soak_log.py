"""The simulated log of soak.py, as daily folders with local times, and what happens when."""

import datetime as dt
from dataclasses import dataclass
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl

ZONE = "Europe/Berlin"
CAMPAIGNS = [f"campaign {n}" for n in range(6)]
RATES = np.array([0.02, 0.04, 0.06, 0.1, 0.14, 0.2])
SPEC = {
    "shape": "joined",
    "click_id": "click",
    "click_time": "at",
    "conversion_time": "bought",
    "time_zone": ZONE,
    "features": {
        "campaign": {"kind": "category", "bins": 16},
        "shopper": {"kind": "category", "bins": 2_000},
        "price": "number",
    },
    "time_features": ["hour"],
    "label_window": "3d",
    "revealing_times": ["15min", "1h", "6h", "1d"],
    "pretraining": "4d",
    "stream_window": "2h",
}
RENAMED_SPEC = SPEC | {"columns": {"campaign": "coalesce(campaign, ad_group)"}}
_DELAYS_S = np.array([900, 30_000, 3_000, 10_000, 1_500, 5_000])
_SHOPPERS = 1_000


@dataclass(frozen=True)
class Year:
    clicks_a_day: int
    first: dt.date = dt.date(2025, 1, 1)
    days: int = 365
    late_day: int = 40
    """Its clicks come two days late."""
    rename: int = 120
    dead_days: range = range(160, 163)
    """Their conversions come only afterwards."""
    sale: range = range(200, 203)
    deletion: int = 250
    kills: range = range(11, 365, 12)

    @classmethod
    def short(cls, clicks_a_day: int) -> "Year":
        """Around the autumn's change of clock."""
        events = (9, 12, range(14, 15), range(17, 19), 20, range(13, 22, 3))
        return cls(clicks_a_day, dt.date(2025, 10, 10), 22, *events)

    @property
    def around_dead_days(self) -> range:
        """Those, and as many after them and one more."""
        return range(self.dead_days.start, self.dead_days.stop + len(self.dead_days) + 1)

    def date(self, day: int) -> dt.date:
        return self.first + dt.timedelta(day)

    def end_s(self, day: int) -> int:
        return (
            int(dt.datetime.combine(self.date(day + 1), dt.time(), ZoneInfo(ZONE)).timestamp()) - 1
        )

    def lift(self, day: int) -> float:
        return 2 if day in self.sale else 1

    def deliver(self, folder: Path, day: int) -> None:
        """Writes the files that come at the end of this day."""
        (its := folder / str(self.date(day))).mkdir(parents=True)
        for of in {self.late_day: [], self.late_day + 2: [self.late_day, day]}.get(day, [day]):
            clicks = self._clicks(of).drop("bought").with_columns(_local("at"))
            name = "ad_group" if of >= self.rename else "campaign"
            clicks.rename({"campaign": name}).write_csv(its / f"clicks-{self.date(of)}.csv")
        if day not in self.dead_days:
            since = self.dead_days[0] if day - 1 in self.dead_days else day
            log = pl.concat(map(self._clicks, range(max(0, since - 5), day + 1)))
            sales = log.filter(
                pl.col("bought").is_between(self.end_s(since - 1) + 1, self.end_s(day))
            )
            sales.sort("bought").select("click", _local("bought")).write_csv(its / "sales.csv")

    def _clicks(self, day: int) -> pl.DataFrame:
        rng, size = np.random.default_rng(day), self.clicks_a_day
        at = np.sort(rng.integers(self.end_s(day - 1), self.end_s(day), size)) + 1
        campaign = rng.integers(len(CAMPAIGNS), size=size)
        # Those who ask to be forgotten do not come back: their later sales could find no click.
        shopper = rng.integers(0 if day < self.deletion - 3 else 50, _SHOPPERS, size)
        is_sold = rng.random(size) < RATES[campaign] * self.lift(day)
        bought = at + rng.exponential(_DELAYS_S[campaign]).astype(int)
        return pl.DataFrame(
            {
                "click": [f"{day}-{n}" for n in range(size)],
                "at": at,
                "campaign": np.array(CAMPAIGNS)[campaign],
                "shopper": [f"shopper-{n:04}" for n in shopper],
                "price": rng.uniform(1, 9, size).round(2),
                "bought": np.where(is_sold, bought, -1),
            }
        )


def _local(name: str) -> pl.Expr:
    moment = pl.from_epoch(name).dt.replace_time_zone("UTC").dt.convert_time_zone(ZONE)
    return moment.dt.strftime("%Y-%m-%d %H:%M:%S")
