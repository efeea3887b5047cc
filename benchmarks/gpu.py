"""The default model and GDFM on a full-size Criteo stream on one GPU.

It needs only torch, numpy and pyarrow. It has never run on a GPU.
"""

import argparse
import json
import sys
import time
from pathlib import Path

import torch
from baseline import train_plainly
from measuring import CRITEO_ROWS, measure
from synthetic import write_dataset

from gdfm.training.settings import Settings

_GDFM = "--method=gdfm --preset=paper"
_RUNS = (
    "--method=sequential --preset=adaptive",
    *(_GDFM, f"{_GDFM} --set=mixed_precision=false", f"{_GDFM} --set=cuda_graphs=false"),
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a prepared dataset; default: a synthetic one")
    parser.add_argument("--rows", type=int, default=CRITEO_ROWS)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--no-baseline", action="store_true")
    parser.add_argument("--folder", type=Path, default=Path("data/benchmarks"))
    options = parser.parse_args()
    device, run = torch.device(options.device), options.folder / "gpu-run"
    if device.type == "cuda" and not torch.cuda.is_available():
        sys.exit("PyTorch finds no GPU here.")

    data = options.data or write_dataset(options.folder / "synthetic", options.rows)
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else "CPU"
    print(f"{name}, PyTorch {torch.__version__}, {data}")
    for options_of_run in _RUNS:
        usage = measure(
            *(sys.executable, "-m", "gdfm.training", data, "--out", run, "--force", "-q"),
            *("--device", device, *options_of_run.split()),
        )
        metrics = json.loads((run / "metrics.json").read_bytes())
        print(
            f"{options_of_run}: {usage.seconds:.1f} s for the "
            f"whole process, {metrics['stream_steps']:,} stream steps, AUC {metrics['auc']:.4f}, "
            f"{usage.peak_gb:.1f} GB on the host",
            flush=True,
        )
    if not options.no_baseline:
        started = time.perf_counter()
        auc = train_plainly(data, Settings(), device, seed=0)["auc"]
        print(f"plain loop: {time.perf_counter() - started:.1f} s without imports, AUC {auc:.4f}")


if __name__ == "__main__":
    main()
