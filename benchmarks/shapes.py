"""Simulated logs of the shapes that users bring: `shapes.py SHAPE FOLDER SCALE`."""

import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import polars as pl

START_S, DAY_S = 1_704_067_200, 86_400
TEXT_VALUES = [5, 30, 200, 1_000, 5_000, 20_000, 50_000, 200_000, 1_000_000]

CLICKS_SPEC = """
shape: clicks
click_time: clicked_at
conversion_time: bought_at
features: {{{features}}}
label_window: 7d
pretraining: 10d
"""
EVENTS_SPEC = """
shape: events
event_time: time
time_format: seconds
user: user
item: item
behaviour: kind
click: view
conversion: buy
actions: {cart: cart}
features: {item: id, category: id, price: number}
label_window: 3d
pretraining: 5d
"""


def clicks(rows: int, days: int, numbers: int, texts: int) -> tuple[pl.DataFrame, str]:
    """One row for each click, in time order, with skewed texts and a few blanks."""
    rng = np.random.default_rng(0)
    time_s = START_S + np.sort(rng.integers(0, days * DAY_S, rows))
    delay_s = np.where(rng.random(rows) < 0.2, rng.lognormal(9, 2, rows).round(), np.nan)
    log = pl.DataFrame({"clicked_at": time_s, "bought_at": time_s + delay_s})
    log = log.select(pl.from_epoch(pl.all().fill_nan(None).cast(pl.Int64)))

    def with_blanks(values: pl.Series) -> pl.Series:
        return values.set(pl.Series(rng.random(rows) < 0.05), None)

    kinds = {}
    for place in range(numbers):
        values = pl.Series(rng.lognormal(2 + place / 2, 1, rows))
        values = values.round(2) if place % 2 else values.cast(pl.Int64)
        log = log.with_columns(with_blanks(values).alias(f"n{place}"))
        kinds[f"n{place}"] = "number"
    for place, distinct in enumerate(TEXT_VALUES[:texts]):
        words = pl.Series([f"{word:08x}" for word in rng.integers(0, 2**32, distinct)])
        values = words.gather((distinct * rng.random(rows) ** 3).astype(np.int64))
        log = log.with_columns(with_blanks(values).alias(f"t{place}"))
        kinds[f"t{place}"] = "text"
    features = ", ".join(f"{name}: {kind}" for name, kind in kinds.items())
    return log, CLICKS_SPEC.format(features=features)


def write_csv(log: pl.DataFrame, path: Path) -> None:
    log.write_csv(path, datetime_format="%Y-%m-%d %H:%M:%S")


def wide_csv(folder: Path, scale: float) -> str:
    log, spec = clicks(round(5_000_000 * scale), 60, 8, 9)
    write_csv(log, folder / "clicks.csv")
    return spec


def wide_parquet(folder: Path, scale: float) -> str:
    log, spec = clicks(round(5_000_000 * scale), 60, 8, 9)
    log.write_parquet(folder / "clicks.parquet")
    return spec


def events(folder: Path, scale: float) -> str:
    """Views, and the carts and purchases that follow some of them."""
    rng, views = np.random.default_rng(0), round(9_000_000 * scale)
    item = (200_000 * rng.random(views) ** 2).astype(np.int64)
    log = pl.DataFrame(
        {
            "time": START_S + rng.integers(0, 30 * DAY_S, views),
            "user": rng.integers(0, views // 20, views),
            "item": item,
            "category": item % 997,
            "price": (item % 9_973) / 10,
            "kind": "view",
        }
    ).with_columns(user="u" + pl.col("user").cast(pl.String))
    later = []
    for seed, (kind, rows) in enumerate({"cart": views * 7 // 90, "buy": views // 30}.items()):
        delay_s = rng.lognormal(7, 2, rows).astype(np.int64).clip(max=3 * DAY_S)
        chosen = log.sample(rows, seed=seed)
        later.append(chosen.with_columns(pl.col("time") + delay_s, kind=pl.lit(kind)))
    pl.concat([log, *later]).sort("time").write_csv(folder / "events.csv")
    return EVENTS_SPEC


def many_days(folder: Path, scale: float) -> str:
    log, spec = clicks(round(160_000 * scale), 546, 2, 3)
    write_csv(log, folder / "clicks.csv")
    return spec


def many_files(folder: Path, scale: float) -> str:
    files = round(2_000 * scale)
    log, spec = clicks(100 * files, 30, 2, 3)
    for number, rows in enumerate(log.iter_slices(100)):
        write_csv(rows, folder / f"{number:04}.csv")
    return spec


SHAPES: dict[str, Callable[[Path, float], str]] = {
    "csv": wide_csv,
    "parquet": wide_parquet,
    "events": events,
    "days": many_days,
    "files": many_files,
}


if __name__ == "__main__":
    name, folder, scale = sys.argv[1], Path(sys.argv[2]), float(sys.argv[3])
    (folder / "raw").mkdir(parents=True, exist_ok=True)
    spec = SHAPES[name](folder / "raw", scale)
    (folder / "spec.yaml").write_text(spec)  # last, as the sign that the log is whole
