"""The model and the forecast with no options, where sales come late: simulated, and real.

A simulated log has 8 weeks of clicks at a rate of 0.1, and no upload times unless its name says so.
Its row has the range over seeds of the final p and of the last three days' forecast, each over the
truth, and the days whose 90% interval held.

Criteo Search gets simulated upload times, and is backtested by advertiser over 28 days. Its cells
have the error, and the coverage where 10 or more conversions are expected and where fewer are.
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
import torch
import yaml
from lagging_log import DAY_S, FEEDS, HOUR_S, RATE, START_S, WEEK_S, Feed, steady, uploads
from real_logs import EXAMPLES

from gdfm.pipelines import Predictor, forecast, preprocess
from gdfm.training import train

_CRITEO_FEEDS = {
    "Prompt": None,
    "Withheld for 24 hours": steady(DAY_S),
    "Uploaded weekly": uploads(WEEK_S, 9 * HOUR_S),
}


def judge(
    feed: Feed, clicks_a_day: int, seed: int, folder: Path, *, trains: bool = True
) -> tuple[float, float, float]:
    """Return p and the last three days' forecast over the truth, and the share of days held."""
    spec, log, clicks = feed.draw(clicks_a_day, seed)
    preprocess(spec, log, folder / "data")
    p = np.nan
    if trains:
        train(folder / "data", folder / "run")
        p = Predictor(folder / "run").score(log[0].tail(1_000))["p"].mean()
    days = forecast(folder / "data", folder / "forecast.csv")["forecast"].tail(3)
    by_day = clicks.group_by(day=(pl.col("clicked_at") - START_S) // DAY_S).agg(pl.sum("label"))
    truth = by_day.sort("day")["label"].tail(3)
    held = (days["low"] <= truth) & (truth <= days["high"])
    return p / RATE, days["expected"].sum() / truth.sum(), held.mean()


def print_simulated(clicks_a_day: int, seeds: int, trains: bool) -> None:
    for name, feed in FEEDS.items():
        figures = []
        for seed in range(seeds):
            with TemporaryDirectory() as folder:
                figures.append(judge(feed, clicks_a_day, seed, Path(folder), trains=trains))
        p, expected, held = np.array(figures).T
        spans = " | ".join(f"{its.min():.2f} to {its.max():.2f}" for its in (p, expected))
        print(f"| {name} | {spans} | {round(3 * held.sum())} of {3 * seeds} |", flush=True)


def print_criteo(logs: Path, trains: bool) -> None:
    """The log is cut where its clicks end, so each feed has only what it had reported by then."""
    spec = yaml.safe_load((EXAMPLES / "criteo_search.yaml").read_text())
    log, delay = pl.read_parquet(logs / "criteo_search.parquet"), spec["conversion_delay"]
    sold_s = (log["click_timestamp"] + log[delay]).to_numpy()
    for name, reporting in _CRITEO_FEEDS.items():
        its_spec, its_log = spec, log
        if reporting:
            its_spec = spec | {"reported_time": "uploaded"}
            uploaded = pl.when(pl.col(delay) >= 0).then(pl.Series(reporting(sold_s, None)))
            its_log = log.with_columns(uploaded=uploaded)
        with TemporaryDirectory() as folder:
            data, run, out = (Path(folder, file) for file in ("data", "run", "forecast.csv"))
            preprocess(its_spec, its_log, data, until=log["click_timestamp"].max())
            cells = [name]
            if trains:
                metrics = train(data, run)
                cells += [f"{metrics['calibration']:.3f}", f"{metrics['pooled']['auc']:.4f}"]
            for its_run in (None, run)[: 1 + trains]:
                made = forecast(data, out, run=its_run, by=["partner_id"], backtest=28)
                cells += [
                    f"{its['error']:.1%}, {its['large_coverage']:.0%}, {its['small_coverage']:.0%}"
                    for its in made["accuracy"].values()
                ]
        print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    parts = ("simulated", "criteo")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--logs", type=Path, default=Path("../shared/data"))
    parser.add_argument("--clicks", type=int, default=4_000, help="a day")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--no-training", action="store_true")
    options = parser.parse_args()
    torch.set_num_threads(1)
    if "simulated" in options.only:
        print_simulated(options.clicks, options.seeds, not options.no_training)
    if "criteo" in options.only:
        print_criteo(options.logs, not options.no_training)


if __name__ == "__main__":
    main()
