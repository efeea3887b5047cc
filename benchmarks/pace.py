"""The default model's training time, over Vowpal Wabbit's and over its own on fewer clicks.

Ours is the whole command. Vowpal Wabbit's is one pass with the writing of its text, and without
start-up or reading the dataset. It needs the extra `benchmarks`.
"""

import argparse
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from measuring import GDFM, measure
from peers import Log, online_logistic_scores
from real_logs import FOLDER, prepare
from shocks import SPEC, simulate_shock

from gdfm.pipelines import preprocess


def peer_seconds(data: Path) -> float:
    log, started = Log.of(data), time.perf_counter()
    online_logistic_scores(log, data.parent, rates=[0.1])
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["peer", "growth"])
    parser.add_argument("--pairs", type=int, default=2)
    parser.add_argument("--logs", type=Path, default=Path("../shared/data"))
    parser.add_argument("--folder", type=Path, default=FOLDER)
    options = parser.parse_args()

    def training(data: Path):
        return measure(GDFM, "train", data, "--out", data.with_name("timed"), "--force", "-q")

    for _ in range(options.pairs * (options.only != "growth")):
        data = prepare("criteo_search", options.logs, options.folder / "criteo_search")
        ours = training(data)
        # Apart, since a child's peak memory starts at its parent's.
        with ProcessPoolExecutor(1, get_context("spawn")) as apart:
            peer_s = apart.submit(peer_seconds, data).result()
        print(
            f"Criteo Search: {ours.seconds:.0f} s and {ours.peak_gb:.2f} GB, Vowpal Wabbit "
            f"{peer_s:.0f} s: {ours.seconds / peer_s:.2f}",
            flush=True,
        )
    if options.only != "peer":
        usages = []
        for clicks_a_day in (15_000, 150_000):
            if not (data := options.folder / f"growth-{clicks_a_day}" / "data").exists():
                preprocess(SPEC, simulate_shock("jump", clicks_a_day, 0).clicks.drop("rate"), data)
            usages.append(training(data))
            print(f"{clicks_a_day:,} simulated clicks a day: {usages[-1]}", flush=True)
        print(f"Ten times the clicks: {usages[1].seconds / usages[0].seconds:.2f} times as long")


if __name__ == "__main__":
    main()
