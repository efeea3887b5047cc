"""Every method on one drifting simulated Criteo log."""

import argparse
import json
from pathlib import Path

from measuring import GDFM, measure, simulated_log


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--preset", default="paper")
    parser.add_argument("--folder", type=Path, default=Path("data/benchmarks"))
    options = parser.parse_args()

    raw, data = simulated_log(options.folder, "criteo", options.rows), options.folder / "methods"
    measure(GDFM, "preprocess", "criteo", raw, "--out", data, "-q")
    print("| Method | AUC | PR-AUC | Log loss | Stream steps | Seconds | Peak GB |")
    for method in ("pretrain", "vanilla", "gdfm", "oracle"):
        run = options.folder / f"run-{method}"
        usage = measure(
            GDFM, "train", data, "--method", method, "--preset", options.preset, "--out", run, "-q"
        )
        metrics = json.loads((run / "metrics.json").read_bytes())
        scores = " | ".join(f"{metrics[name]:.4f}" for name in ("auc", "pr_auc", "log_loss"))
        print(
            f"| {method} | {scores} | {metrics['stream_steps']:,} | {usage.seconds:.0f} "
            f"| {usage.peak_gb:.2f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
