"""An hourly append on day 360 against one on day 120 of a steady, simulated log, in pairs.

The log has the `joined` shape and a label window W of 14 days.

An append writes the open clicks' outcomes and the newest part again. Small days share a part of up
to 500,000 clicks, so there the cost rises until that part is full. It also looks for the new ids
among those of W and 90 days, so up to that age the cost grows with the log.
"""

import argparse
import shutil
import time
from itertools import pairwise
from pathlib import Path
from statistics import median

import numpy as np
import polars as pl
from measuring import GDFM, measure

from gdfm.pipelines import append, preprocess

HOUR, DAY = 3_600, 86_400
SPEC = """
shape: joined
click_id: id
click_time: time
conversion_time: sold
conversion_id: order
time_format: seconds
features: {campaign: text, site: id, price: number}
label_window: 14d
pretraining: 10d
"""


def write_log(folder: Path, clicks_a_day: int, days: list[int]) -> None:
    """Write Parquet files up to noon of each of `days`, and the hour after that apart."""
    rng, ends_s = np.random.default_rng(0), [(day - 1) * DAY + 12 * HOUR for day in days]
    cuts_s = sorted({*range(0, max(days) * DAY, 10 * DAY), *ends_s, *(s + HOUR for s in ends_s)})
    waiting, next_id = pl.DataFrame(schema=dict.fromkeys(("id", "sold", "order"), pl.Int64)), 0
    for from_s, to_s in pairwise(cuts_s):
        size = clicks_a_day * (to_s - from_s) // DAY
        clicks = pl.DataFrame(
            {
                "id": np.arange(size) + next_id,
                "time": np.sort(rng.integers(from_s, to_s, size)),
                "campaign": rng.zipf(1.3, size) % 5_000,
                "user": rng.integers(0, 10 * clicks_a_day, size),
                "site": rng.integers(0, 300, size),
                "price": rng.lognormal(3, 1, size).round(2),
            }
        )
        bought, next_id = clicks.sample(fraction=0.1, seed=from_s), next_id + size
        delay_s = rng.lognormal(10, 2, len(bought)).astype(np.int64)
        new = bought.select("id", sold=pl.col("time") + delay_s, order="id")
        sales = pl.concat([waiting, new]).filter(pl.col("sold") - from_s < 60 * DAY)
        waiting = sales.filter(pl.col("sold") >= to_s)
        clicks.write_parquet(folder / f"{from_s}-clicks.parquet")
        sales.filter(pl.col("sold") < to_s).write_parquet(folder / f"{from_s}-sales.parquet")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clicks-a-day", type=int, default=10_000)
    parser.add_argument("--days", type=int, nargs=2, default=[120, 360])
    parser.add_argument("--pairs", type=int, default=3)
    parser.add_argument("--folder", type=Path, default=Path("data/benchmarks"))
    parser.add_argument("--history", action="store_true", help="of the user and the campaign")
    options = parser.parse_args()
    folder, (young, old) = options.folder / "appending", options.days
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    write_log(folder, options.clicks_a_day, options.days)
    (folder / "spec.yaml").write_text(SPEC + "history: [user, campaign]\n" * options.history)
    noon_s = {day: (day - 1) * DAY + 12 * HOUR for day in options.days}

    def files(from_s: int, to_s: int) -> list[Path]:
        paths = sorted(folder.glob("*.parquet"))
        return [path for path in paths if from_s <= int(path.name.split("-")[0]) < to_s]

    for day, end_s in noon_s.items():
        preprocess(folder / "spec.yaml", files(0, end_s), folder / f"day-{day}", until=end_s - 1)

    def next_hour(day: int) -> tuple[Path, list[Path], int]:
        shutil.rmtree(folder / "copy", ignore_errors=True)
        data = shutil.copytree(folder / f"day-{day}", folder / "copy")
        return data, files(noon_s[day], noon_s[day] + HOUR), noon_s[day] + HOUR - 1

    def as_command(day: int) -> float:
        data, raw, until = next_hour(day)
        return measure(GDFM, "append", data, *raw, "--until", until, "-q").seconds

    def as_call(day: int) -> float:
        (data, raw, until), started = next_hour(day), time.perf_counter()
        append(data, raw, until=until)
        return time.perf_counter() - started

    for name, seconds in (("whole command", as_command), ("without start-up", as_call)):
        pairs = [(seconds(young), seconds(old)) for _ in range(options.pairs)]
        ratios = [late / early for early, late in pairs]
        print(
            f"{name}: day {young} {median(p[0] for p in pairs):.1f} s, day {old} "
            f"{median(p[1] for p in pairs):.1f} s, median ratio {median(ratios):.2f} "
            f"({min(ratios):.2f} to {max(ratios):.2f})"
        )


if __name__ == "__main__":
    main()
