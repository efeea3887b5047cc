"""LightGBM on `gdfm training-set`, on simulated logs whose rate has just doubled.

    python benchmarks/training_set.py [--clicks-a-day N] [--seeds N]

Each figure is a mean p, or a sum of weights, over the true rate.

Usual delays have medians of 30 minutes to 6 hours by segment, and slow ones are 8 times as long.
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import lightgbm
import polars as pl
from shocks import DAY_S, SHOCK_DAY, SPEC, START_S, simulate_shock

from gdfm.pipelines import preprocess, training_set
from gdfm.training import train

DAY = ((pl.col("click_time_s") - START_S) // DAY_S).alias("day")
# As in docs/own-model.md.
PARAMETERS = {"objective": "binary", "num_leaves": 7, "min_data_in_leaf": 200, "verbose": -1}
PARAMETERS |= {"lambda_l2": 100, "cat_smooth": 100}


def jump_log(clicks_a_day: int, seed: int, slowness: int) -> pl.DataFrame:
    """Return the log in which the rate doubles, with delays that are so many times as long."""
    delay = pl.col("delay")
    slower = pl.when(delay >= 0).then((delay * slowness).clip(0, 7 * DAY_S)).otherwise(delay)
    return simulate_shock("jump", clicks_a_day, seed).clicks.with_columns(delay=slower)


def end_s(days_after: int) -> int:
    return START_S + (SHOCK_DAY + days_after) * DAY_S - 1


def newest_day_ratio(table: pl.DataFrame, truth: pl.DataFrame) -> float:
    """Fit LightGBM, and return its mean p over the true rate on the table's last day."""
    features = table.select(pl.col("segment", "campaign", "site").cast(pl.Int64), "click_time_s")
    rows = lightgbm.Dataset(
        features.to_numpy(),
        table["label"].to_numpy(),
        weight=table["weight"].to_numpy(),
        categorical_feature=[0, 1, 2],
    )
    model = lightgbm.train(PARAMETERS | {"num_threads": 1}, rows, 100)
    is_newest = table.select((DAY.max() == DAY) & pl.col("click_id").is_first_distinct())[:, 0]
    p = model.predict(features.filter(is_newest).to_numpy(), num_threads=1)
    return float(p.sum() / truth["rate"].gather(table["click_id"].filter(is_newest)).sum())


def weights_by_day(table: pl.DataFrame, truth: pl.DataFrame) -> pl.Series:
    """Return each day's weight of label 1 over the conversions that it has in the end."""
    final = truth.group_by(day=(pl.col("time") - START_S) // DAY_S).agg(
        final=(pl.col("delay") >= 0).sum()
    )
    days = table.filter(label=1).group_by(DAY).agg(pl.sum("weight")).join(final, "day").sort("day")
    return days["weight"] / days["final"]


def measure(folder: Path, clicks_a_day: int, seed: int, slowness: int) -> list[dict]:
    truth, data, run = jump_log(clicks_a_day, seed, slowness), folder / "data", folder / "run"
    preprocess(SPEC, truth.drop("rate"), data, until=end_s(6), conversions_until=end_s(6))
    train(data, run, method="sequential", seed=seed)
    found = []
    for days_after in (1, 2, 5):
        for weights, options in (("no run", {}), ("run", {"run": run})):
            training_set(data, folder / "table.parquet", as_of=end_s(days_after), **options)
            table = pl.read_parquet(folder / "table.parquet")
            by_day = weights_by_day(table, truth)
            case = {"slowness": slowness, "days_after": days_after, "weights": weights}
            sums = {"newest_day": by_day[-1], "worst_day": (by_day - 1).abs().max()}
            found.append(case | {"lightgbm": newest_day_ratio(table, truth)} | sums)
        so_far = table.unique("click_id", keep="first", maintain_order=True)
        plain = newest_day_ratio(so_far.with_columns(weight=1.0), truth)
        found.append(case | {"weights": "labels so far", "lightgbm": plain})
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clicks-a-day", type=int, default=10_000)
    parser.add_argument("--seeds", type=int, default=3)
    options, found = parser.parse_args(), []
    for seed in range(options.seeds):
        for slowness in (1, 8):
            with TemporaryDirectory() as folder:
                found += measure(Path(folder), options.clicks_a_day, seed, slowness)
        print(f"After {seed + 1} seed(s):")
        show(found)


def show(found: list[dict]) -> None:
    figures = pl.DataFrame(found).group_by("slowness", "days_after", "weights", maintain_order=True)
    with pl.Config(tbl_rows=-1, tbl_cols=-1, tbl_width_chars=200, float_precision=3):
        print(
            figures.agg(
                pl.mean("lightgbm"),
                lowest=pl.min("lightgbm"),
                highest=pl.max("lightgbm"),
                newest_day=pl.mean("newest_day"),
                worst_day=pl.max("worst_day"),
            ),
            flush=True,
        )


if __name__ == "__main__":
    main()
