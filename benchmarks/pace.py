"""The default model's training time, over Vowpal Wabbit's and over its own on fewer clicks.

Each is a whole process on the prepared dataset. It needs the extra `benchmarks`.
"""

import argparse
import sys
from pathlib import Path

from measuring import GDFM, measure
from real_logs import FOLDER, prepare
from shocks import SPEC, simulate_shock

from gdfm.pipelines import preprocess

_ONE_PASS = """
import sys, pathlib
sys.path.insert(0, sys.argv[1])
from peers import Log, online_logistic_scores
folder = pathlib.Path(sys.argv[2])
online_logistic_scores(Log.of(folder / "data"), folder, rates=[0.1])
"""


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
        peer = measure(sys.executable, "-c", _ONE_PASS, Path(__file__).parent, data.parent)
        print(
            f"Criteo Search: {ours.seconds:.0f} s and {ours.peak_gb:.2f} GB, Vowpal Wabbit "
            f"{peer.seconds:.0f} s and {peer.peak_gb:.2f} GB: {ours.seconds / peer.seconds:.2f}",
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
