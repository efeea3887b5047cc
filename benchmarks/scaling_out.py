"""Two Dask workers and two `torchrun` ranks on this machine, against one process.

With no more cores to use, this shows what sharing the work costs, and not what it gains.
"""

import argparse
import json
import sys
from pathlib import Path

from distributed import LocalCluster
from measuring import CRITEO_ROWS, GDFM, measure, simulated_log

TWO_RANKS = (sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2")


def on_dask(folder: Path, rows: int) -> None:
    raw, data = simulated_log(folder, "criteo", rows), folder / "scaled-out"
    command, hashes = (GDFM, "preprocess", "criteo", raw, "--out", data, "--force", "-q"), []
    with LocalCluster(n_workers=2, threads_per_worker=1, dashboard_address="127.0.0.1:0") as dask:
        for name, options in {"local": (), "Dask": ("--cluster", dask.scheduler_address)}.items():
            print(f"preprocess, {name}: {measure(*command, *options).seconds:.0f} s", flush=True)
            manifest = json.loads((data / "manifest.json").read_bytes())
            hashes.append(list(manifest["file_sha256"].values()))
    print(f"The files are {'the same' if hashes[0] == hashes[1] else 'NOT the same'}.")


def under_torchrun(folder: Path, rows: int, seeds: int) -> None:
    raw, run = simulated_log(folder, "criteo", rows), folder / "run"
    measure(GDFM, "preprocess", "criteo", raw, "--out", raw.with_suffix(""), "-q")
    train = ("-m", "gdfm.training", raw.with_suffix(""), "--out", run, "--force", "-q")
    for seed in range(seeds):
        for launcher in ((sys.executable,), (*TWO_RANKS, "--master-addr=127.0.0.1")):
            usage = measure(*launcher, *train, "--preset=tuned", "--device=cpu", "--seed", seed)
            metrics = json.loads((run / "metrics.json").read_bytes())
            print(
                f"seed {seed}, {metrics['ranks']} rank(s): {usage.seconds:.0f} s, "
                f"AUC {metrics['auc']:.4f}, log loss {metrics['log_loss']:.4f}",
                flush=True,
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=CRITEO_ROWS)
    parser.add_argument("--training-rows", type=int, default=1_000_000)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--folder", type=Path, default=Path("data/benchmarks"))
    options = parser.parse_args()
    on_dask(options.folder, options.rows)
    under_torchrun(options.folder, options.training_rows, options.seeds)


if __name__ == "__main__":
    main()
