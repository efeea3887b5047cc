"""`Predictor` on one dict at a time, against the release, in turn. The log is simulated."""

import argparse
import subprocess
import sys
from pathlib import Path
from statistics import median

from preparing import RELEASE, checkout, spread

from gdfm.pipelines import preprocess, simulate
from gdfm.training import train

_TIMING = """
import statistics, sys, time, torch
from gdfm.pipelines import Predictor
torch.set_num_threads(1)
run, log, *names = sys.argv[1:]
model, seconds = Predictor(run), []
for line in open(log).readlines()[:200]:
    click = dict(zip(names, line.rstrip("\\n").split("\\t")))
    started = time.perf_counter()
    model.score([click])
    seconds.append(time.perf_counter() - started)
print(statistics.median(seconds))
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=3)
    parser.add_argument("--folder", type=Path, default=Path("data/benchmarks/one-row"))
    options = parser.parse_args()
    log = simulate("criteo", options.folder / "log.txt", rows=30_000)
    manifest = preprocess("criteo", log, options.folder / "data", protocol="strict")
    names = [column["source"] for column in manifest["spec"]["raw_columns"]]
    earlier = checkout(RELEASE, options.folder)[:-1]

    def milliseconds(preset: str, prefix: list[object]) -> float:
        command = [*prefix, sys.executable, "-c", _TIMING, options.folder / preset, log, *names]
        return 1_000 * float(subprocess.check_output(command))

    for preset in ("paper", "tuned", "adaptive"):
        train(options.folder / "data", options.folder / preset, method="pretrain", preset=preset)
        known = "tuned" if preset == "adaptive" else preset  # the release cannot load that one
        pairs = [
            (milliseconds(known, earlier), milliseconds(preset, [])) for _ in range(options.pairs)
        ]
        then, now = (median(pair[n] for pair in pairs) for n in (0, 1))
        print(
            f"| `{preset}` | {then:.0f} ms | {now:.2f} ms | {spread([a / b for a, b in pairs])} |"
        )


if __name__ == "__main__":
    main()
