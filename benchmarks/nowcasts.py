"""Forecasts from daily totals: the German nowcast hub's score, Criteo Search, size, and lift.

hub: On each of 159 days from 2021-11-22, it forecasts the 7-day sums that end 0 to 28 days back.
The score is that of Wolffram et al. (2023): twice the mean quantile loss at seven levels. The
model's settings come from Criteo Search, simulations, and the German data from before those days.
Our copy of the data has no downward corrections, and its sums are about 0.4% below the scored
truth.

criteo: The log of clicks is summed into the report of each morning, and backtested over 30 days.

lift: Each arm has 5,000 clicks a day, the control a rate of 5%, and the label window is 14 days.
"""

import argparse
from concurrent.futures import ProcessPoolExecutor
from datetime import date, timedelta
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
from advertisers import DAY_S, REPORT_SPEC, START_S, TEST_SPEC, ab_test, arrivals, pulls_of
from measuring import GDFM, measure

from gdfm.pipelines import forecast, init, preprocess

HUB_DAYS = date(2021, 11, 22), date(2022, 4, 29)
LEVELS = np.array([0.025, 0.1, 0.25, 0.5, 0.75, 0.9, 0.975])
_HORIZONS, _SUMMED_DAYS = 29, 7
TESTS = {
    "Only twice as fast, 3 days old": (0.03, 2, 3),
    "Only twice as fast, 7 days old": (0.03, 2, 7),
    "Only half as fast, 5 days old": (0, 0.5, 5),
    "Equal, 5 days old": (0, 1, 5),
    "30% better, 7 days old": (0.3, 1, 7),
    "30% better, 30 days old": (0.3, 1, 30),
}
"""The true lift, the speed and the age of arm B."""


def hub_quantiles(data: Path, day: date, out: Path) -> pl.DataFrame:
    """Return quantiles of the 7-day sums that end 0 to 28 days back, as forecast that day."""
    since, file = day - timedelta(_HORIZONS + _SUMMED_DAYS - 2), out / "draws.parquet"
    forecast(data, out / "f.csv", by=["age_group"], as_of=str(day), since=str(since), draws=file)
    draws = pl.read_parquet(file).sort("age_group", "period", "draw")
    groups = draws["age_group"].unique(maintain_order=True).to_list()
    counts = draws["conversions"].to_numpy().reshape(len(groups), -1, draws["draw"].n_unique())
    sums = np.lib.stride_tricks.sliding_window_view(counts, _SUMMED_DAYS, axis=1).sum(axis=3)
    ends = [str(day - timedelta(back)) for back in range(_HORIZONS)][::-1]
    return pl.concat(
        pl.DataFrame({"date": ends, "age_group": group, "q": np.quantile(its, LEVELS, axis=1).T})
        for group, its in zip([*groups, "00+"], [*sums, sums.sum(axis=0)], strict=True)
    )


def print_hub(logs: Path, out: Path, every: int) -> None:
    raw, (first, last) = logs / "germany_admissions.parquet", HUB_DAYS
    preprocess(init(raw, out / "germany.yaml"), raw, out / "germany")
    days = pl.date_range(first, last, f"{every}d", eager=True)
    made = pl.concat(hub_quantiles(out / "germany", day, out) for day in days)
    both = made.join(pl.read_csv(logs / "germany_admissions_truth.csv"), ["date", "age_group"])
    assert len(both) == len(made)
    for title, rows in (
        ("National", both["age_group"] == "00+"),
        ("By age", both["age_group"] != "00+"),
    ):
        q, y = (
            both.filter(rows)["q"].to_numpy(),
            both.filter(rows)["last_7_days"].to_numpy()[:, None],
        )
        score = (2 * ((y < q) - LEVELS) * (q - y)).mean()
        held = [((q[:, [n]] <= y) & (y <= q[:, [-1 - n]])).mean() for n in (2, 1, 0)]
        print(
            f"{title}: {score:.1f}. The 50%, 80% and 95% intervals held",
            *(f"{h:.0%}" for h in held),
        )


def criteo_report(raw: Path) -> pl.DataFrame:
    """Return the report by advertiser that would have been pulled each morning."""
    log, delay_s = pl.read_parquet(raw), pl.col("time_delay_for_conversion")
    day = pl.col("click_timestamp") // DAY_S
    lag = pl.when(delay_s.is_between(0, 14 * DAY_S)).then(
        (pl.col("click_timestamp") + delay_s) // DAY_S - day
    )
    amount = pl.col("SalesAmountInEuro").clip(lower_bound=0)
    by_day = log.group_by(campaign="partner_id", day=day)
    pulls = pl.concat(
        by_day.agg(
            clicks=pl.len(), conversions=(lag <= age).sum(), value=amount.filter(lag <= age).sum()
        ).with_columns(pulled=pl.col("day") + age + 1)
        for age in range(15)
    )
    pulls = pulls.filter(pl.col("pulled") <= pl.max("day") + 1)
    return pulls.with_columns(pl.col("day", "pulled").cast(pl.Date))


def print_criteo(logs: Path, out: Path) -> None:
    preprocess(
        REPORT_SPEC | {"value": "value"},
        criteo_report(logs / "criteo_search.parquet"),
        out / "criteo",
    )
    made = forecast(out / "criteo", out / "f.csv", by=["campaign"], backtest=30)
    for name, its in made["accuracy"].items():
        held = (
            f"{kind} {its[f'{kind}_coverage']:.0%}" for kind in ("large", "small", "week", "total")
        )
        errors = (f"{its[key]:.1%}" for key in ("seen_error", "scaled_error", "error"))
        print(f"Criteo's {name}:", *errors, f"{its['error'] / its['scaled_error']:.3f}", *held)


def lift_of(test: tuple[float, float, int], seed: int, out: Path) -> tuple[float, float, float]:
    with TemporaryDirectory(dir=out) as folder:
        preprocess(TEST_SPEC, ab_test(seed, *test), folder, until=START_S + 40 * DAY_S - 1)
        since = START_S + (40 - test[2]) * DAY_S
        made = forecast(folder, out / "f.csv", by=["arm"], grain="all", since=since, control="A")
    return made["forecast"].select("lift", "lift_low", "lift_high").row(1)


def print_lift(out: Path, seeds: int) -> None:
    for title, test in TESTS.items():
        lift, low, high = np.array([lift_of(test, seed, out) for seed in range(seeds)]).T
        held, found = ((low <= test[0]) & (test[0] <= high)).mean(), (low > 0).mean()
        span = f"{low.mean():+.0%} to {high.mean():+.0%}"
        print(
            f"| {title} | {test[0]:+.0%} | {lift.mean():+.0%} | {span} | {held:.0%} | {found:.0%}",
            flush=True,
        )


def prepare_large_report(window: int, data: Path) -> None:
    report = pulls_of(*arrivals(0, 90, 1_000, 10, window + 1))
    report = report.with_columns(value=40 * pl.col("conversions"), cost=pl.col("clicks") / 2)
    spec = REPORT_SPEC | {"label_window": f"{window}d", "value": "value", "cost": "cost"}
    preprocess(spec, report, data)


def print_size(out: Path) -> None:
    """A process inherits the peak memory of its parent, so this one must stay small."""
    for window in (30, 90):
        with ProcessPoolExecutor(1, get_context("spawn")) as other:
            other.submit(prepare_large_report, window, data := out / f"{window}d").result()
        words = ["forecast", data, "--by", "campaign", "--since", "start", "--out", out / "f.csv"]
        print(f"1,000 segments, 90 daily pulls, W of {window} days:", measure(GDFM, *words))


def main() -> None:
    parts = ("hub", "criteo", "lift", "size")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--logs", type=Path, default=Path("../shared/data"))
    parser.add_argument(
        "--every", type=int, default=1, help="score only each Nth of the hub's days"
    )
    parser.add_argument("--seeds", type=int, default=60, help="for each test of lift")
    options = parser.parse_args()
    with TemporaryDirectory() as folder:
        if "size" in options.only:
            print_size(Path(folder))
        if "hub" in options.only:
            print_hub(options.logs, Path(folder), options.every)
        if "criteo" in options.only:
            print_criteo(options.logs, Path(folder))
        if "lift" in options.only:
            print_lift(Path(folder), options.seeds)


if __name__ == "__main__":
    main()
