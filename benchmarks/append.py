"""Appending day 120 against appending day 60 of one steady, simulated log, in pairs."""

import argparse
import shutil
import time
from pathlib import Path
from statistics import median

import numpy as np
import polars as pl
from measuring import GDFM, measure

from gdfm.pipelines import append, preprocess

DAY = 86_400
SPEC = """
shape: joined
click_id: id
click_time: time
conversion_time: sold
conversion_id: order
time_format: seconds
features: {campaign: text, site: id, price: number}
label_window: 30d
pretraining: 10d
"""


def write_days(folder: Path, clicks_a_day: int) -> None:
    rng, sales = np.random.default_rng(0), []
    for day in range(120):
        clicks = pl.DataFrame(
            {
                "id": np.arange(clicks_a_day) + day * clicks_a_day,
                "time": np.sort(rng.integers(0, DAY, clicks_a_day)) + day * DAY,
                "campaign": rng.zipf(1.3, clicks_a_day) % 5_000,
                "user": rng.integers(0, 10 * clicks_a_day, clicks_a_day),
                "site": rng.integers(0, 300, clicks_a_day),
                "price": rng.lognormal(3, 1, clicks_a_day).round(2),
            }
        )
        clicks.write_csv(folder / f"{day:03}-clicks.csv")
        bought = clicks.sample(fraction=0.1, seed=day)
        delay_s = rng.lognormal(10, 2, len(bought)).astype(np.int64)
        sales.append(bought.select("id", sold=pl.col("time") + delay_s, order="id"))
        today = pl.concat(sales).filter(pl.col("sold") // DAY == day)
        today.write_csv(folder / f"{day:03}-sales.csv")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clicks-a-day", type=int, default=100_000)
    parser.add_argument("--pairs", type=int, default=5)
    parser.add_argument("--folder", type=Path, default=Path("data/benchmarks"))
    parser.add_argument("--history", action="store_true", help="of the user and the campaign")
    options = parser.parse_args()
    folder = options.folder / f"days-{options.clicks_a_day}"
    if not folder.exists():
        folder.mkdir(parents=True)
        write_days(folder, options.clicks_a_day)
    (folder / "spec.yaml").write_text(SPEC + "history: [user, campaign]\n" * options.history)

    def files(first: int, last: int) -> list[Path]:
        return [path for day in range(first, last) for path in sorted(folder.glob(f"{day:03}-*"))]

    for day in (60, 120):
        preprocess(
            folder / "spec.yaml",
            files(0, day - 1),
            folder / f"before-{day}",
            until=(day - 1) * DAY - 1,
        )

    def fresh_copy(day: int) -> Path:
        shutil.rmtree(folder / "copy", ignore_errors=True)
        return shutil.copytree(folder / f"before-{day}", folder / "copy")

    def as_command(day: int) -> float:
        return measure(
            GDFM, "append", fresh_copy(day), *files(day - 1, day), "--until", day * DAY - 1, "-q"
        ).seconds

    def as_call(day: int) -> float:
        data, started = fresh_copy(day), time.perf_counter()
        append(data, files(day - 1, day), until=day * DAY - 1)
        return time.perf_counter() - started

    for name, seconds in (("whole command", as_command), ("without start-up", as_call)):
        seconds(60)
        pairs = [(seconds(60), seconds(120)) for _ in range(options.pairs)]
        ratios = [late / early for early, late in pairs]
        print(
            f"{name}: day 60 {median(p[0] for p in pairs):.1f} s, day 120 "
            f"{median(p[1] for p in pairs):.1f} s, median ratio {median(ratios):.2f} "
            f"({min(ratios):.2f} to {max(ratios):.2f})"
        )


if __name__ == "__main__":
    main()
