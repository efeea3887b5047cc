"""What each part of the tuned preset is worth, to GDFM and to Sequential, on the tuning log.

That log has 1M clicks, and a shape of delay, a drift and a seed that no other benchmark uses. With
one seed, differences under about 0.001 mean little.
"""

import argparse
from pathlib import Path

from measuring import simulated_log

from gdfm.pipelines import preprocess
from gdfm.training import train

SEED, HASH_WIDTH = 100, 32
# A hash width, and changes to the preset.
TRIALS = [
    (HASH_WIDTH, {}),
    (1, {}),
    (HASH_WIDTH, {"embedding_std": 1}),
    (HASH_WIDTH, {"average_windows": 1}),
    (HASH_WIDTH, {"average_windows": 24}),
    (HASH_WIDTH, {"beta": 4}),
    (HASH_WIDTH, {"learning_rate": 3e-3}),
    (HASH_WIDTH, {"action_model_learns": True}),
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--methods", nargs="+", default=["gdfm", "sequential"])
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--folder", type=Path, default=Path("data/benchmarks"))
    options = parser.parse_args()

    raw = simulated_log(options.folder, "criteo", options.rows, SEED, "quick", drift=1.3)
    for method in options.methods:
        for width, changes in TRIALS:
            data = options.folder / f"tuning-{options.rows}-{width}"
            if not data.exists():
                preprocess("criteo", raw, data, protocol="strict", hash_width=width)
            run = options.folder / f"tuning-{method}"
            metrics = train(data, run, method=method, preset="tuned", seed=SEED, settings=changes)
            print(
                f"{method}, hash width {width}, {changes or 'tuned'}: "
                f"AUC {metrics['auc']:.4f}, log loss {metrics['log_loss']:.4f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
