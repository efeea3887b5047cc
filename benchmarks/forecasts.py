"""Forecasts on two real logs: their backtests, the expected value of a click, and their speed.

It shares its datasets and runs with yardstick.py, and makes those that are missing.

Each of the last 30 closed days is forecast at its midnight. Coverage is that of the 90% interval,
for days with 10 or more expected conversions, days with fewer, a segment's last 7 days, and the
grand total. There are only 30 grand totals, and they overlap, so their coverage is rough.

`expected_value` is judged on the clicks after day 60, by a model that ends there, against p times
the mean amount. It can gain only where amounts differ by feature, as among Criteo's advertisers.
"""

import argparse
import io
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import torch
from real_logs import FOLDER, prepare
from shocks import DAY_S, SPEC, START_S

from gdfm.data_contracts.store import read_manifest
from gdfm.pipelines import forecast, preprocess
from gdfm.pipelines.reports.query import write_query
from gdfm.sql import connect
from gdfm.training import train
from gdfm.training.networks.inference import evaluate
from gdfm.training.persistence.model import load_model

SEGMENTS = {"criteo_search": "partner_id", "ga4_funnel": "medium"}
_BLOCKS, _RESAMPLES, _ROUNDS = 20, 4_000, 9
_KINDS_OF_ROW = ("large", "small", "week", "total")
_HELD_OUT_FROM = "60d"
_CLICKS_A_DAY, _AGES_DAYS = 20_000, (60, 360)


def print_backtests(name: str, data: Path, run: Path, out: Path) -> None:
    for its_run in (run, None):
        made = forecast(data, out, run=its_run, by=[SEGMENTS[name]], backtest=30)
        for measure, its in made["accuracy"].items():
            cells = [
                *(name, measure, "with a run" if its_run else "delays alone"),
                *(f"{its[key]:.2%}" for key in ("seen_error", "scaled_error", "error")),
                f"{its['error'] / its['scaled_error']:.3f}",
                *(f"{its[f'{n}_coverage']:.1%} of {its[f'{n}_rows']}" for n in _KINDS_OF_ROW),
            ]
            print(f"| {' | '.join(cells)} |", flush=True)


def print_values(name: str, data: Path, early_run: Path) -> None:
    """On the clicks after the end of the run's dataset. Blank amounts have no truth."""
    model, early = load_model(early_run), read_manifest(early_run.with_name("data"))
    views = connect(early_run.with_name("data"))
    [(mean,)] = views.sql("select avg(value) from clicks").fetchall()
    is_later = f"click_time_s > {early.complete_until}"
    has_truth = "(label = 0 or value is not null)"
    clicks = connect(data).sql(f"from clicks where {is_later} and {has_truth}").pl()
    bins = clicks.select(feature.name for feature in model.spec.features).cast(pl.Int32)
    p, value = evaluate(model.scores, bins.to_numpy(order="c"), torch.device("cpu")).T[:2]
    truth, guesses = clicks["value"].fill_null(0).to_numpy(), {"ours": value, "p x mean": p * mean}
    draws = np.random.default_rng(0).integers(_BLOCKS, size=(_RESAMPLES, _BLOCKS))
    for title, loss in (("squared error", _squared), ("Poisson deviance", _deviance)):
        ours, plain = (
            np.array([block.mean() for block in np.array_split(loss(truth, guess), _BLOCKS)])
            for guess in guesses.values()
        )
        low, high = np.quantile(ours[draws].sum(1) / plain[draws].sum(1), [0.025, 0.975])
        print(f"{name}, {title}: {ours.sum() / plain.sum():.3f} ({low:.3f} to {high:.3f})")
    for title, guess in guesses.items():
        top = truth[np.argsort(-guess)[: len(truth) // 10]].sum() / truth.sum()
        print(f"{name}, {title}: its top tenth of {len(truth):,} clicks has {top:.1%} of the value")


def _squared(truth: np.ndarray, guess: np.ndarray) -> np.ndarray:
    return (truth - guess) ** 2


def _deviance(truth: np.ndarray, guess: np.ndarray) -> np.ndarray:
    return 2 * (truth * np.log(np.where(truth > 0, truth, 1) / guess) - truth + guess)


def print_ratio(title: str, work: Callable[[], object], base: Callable[[], object]) -> None:
    def seconds(call: Callable[[], object]) -> float:
        started = time.perf_counter()
        call()
        return time.perf_counter() - started

    pairs = [(seconds(work), seconds(base)) for _ in range(1 + _ROUNDS)][1:]  # one imports
    ratios, medians = [a / b for a, b in pairs], np.median(pairs, axis=0)
    print(
        f"{title}: {medians[0]:.3f} s over {medians[1]:.3f} s, {statistics.median(ratios):.2f} "
        f"({min(ratios):.2f} to {max(ratios):.2f})"
    )


def steady_log(folder: Path, days: int) -> Path:
    if not (data := folder / f"steady-{days}d").exists():
        random, size = np.random.default_rng(0), days * _CLICKS_A_DAY
        delay_s = random.exponential(20_000, size).round()
        clicks = {name: random.integers(50, size=size).astype(str) for name in SPEC["features"]} | {
            "time": START_S + np.sort(random.integers(days * DAY_S, size=size)),
            "delay": np.where(random.random(size) < 0.05, delay_s, -1),
        }
        preprocess(SPEC, pl.DataFrame(clicks), data)
    return data


def print_speeds(folder: Path, data: Path, run: Path, out: Path) -> None:
    by = SEGMENTS["criteo_search"]
    base = partial(write_query, data, "delay_by_segment", by, "csv", io.StringIO())
    print_ratio("Delays alone, over the query", partial(forecast, data, out, by=[by]), base)
    print_ratio("With a run, over the query", partial(forecast, data, out, by=[by], run=run), base)
    by = next(iter(SPEC["features"]))
    young, old = (partial(forecast, steady_log(folder, days), out, by=[by]) for days in _AGES_DAYS)
    print_ratio(f"A simulated log of {_AGES_DAYS[1]} days, over one of {_AGES_DAYS[0]}", old, young)


def trained(data: Path) -> Path:
    if not (run := data.with_name("sequential-seed0")).exists():
        train(data, run, method="sequential", preset="adaptive", seed=0)
    return run


def main() -> None:
    parts = ("backtests", "values", "speeds")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--logs", type=Path, default=Path("../shared/data"))
    parser.add_argument("--folder", type=Path, default=FOLDER)
    options = parser.parse_args()
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch) / "forecast.parquet"
        for name in SEGMENTS:
            run = trained(data := prepare(name, options.logs, options.folder / name))
            if "backtests" in options.only:
                print_backtests(name, data, run, out)
            if "values" in options.only:
                early = prepare(
                    name, options.logs, options.folder / f"{name}-early", _HELD_OUT_FROM
                )
                print_values(name, data, trained(early))
            if "speeds" in options.only and name == "criteo_search":
                print_speeds(options.folder, data, run, out)


if __name__ == "__main__":
    main()
