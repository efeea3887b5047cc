"""`predict`, from a raw file to a file of scores, against the bare network on bins in memory.

Start-up is left out. The bare network is its plain layers, at their best batch size.
"""

import argparse
import time
from functools import partial
from pathlib import Path
from statistics import median

import torch
from measuring import simulated_log

from gdfm.pipelines import predict, preprocess
from gdfm.sql import connect
from gdfm.training import train
from gdfm.training.persistence.model import load_model


def seconds(work, *arguments) -> float:
    started = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - started


@torch.no_grad()
def bare(network: torch.nn.Module, bins: torch.Tensor, batch_size: int) -> None:
    for batch in bins.split(batch_size):
        network(batch)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=2_000_000)
    parser.add_argument("--pairs", type=int, default=5)
    parser.add_argument("--folder", type=Path, default=Path("data/benchmarks"))
    options = parser.parse_args()
    raw, data = simulated_log(options.folder, "criteo", options.rows), options.folder / "to-predict"
    preprocess("criteo", raw, data, protocol="strict")
    features = connect(data).sql("select columns('_bin$')::integer from clicks").pl()
    bins = torch.from_numpy(features.to_numpy(order="c", writable=True))

    for preset in ("paper", "tuned"):
        run = options.folder / f"to-predict-{preset}"
        train(data, run, method="pretrain", preset=preset, device="cpu")
        network = load_model(run).scores
        speeds = {
            size: seconds(bare, network, bins[:300_000], size) for size in (512, 2_048, 8_192)
        }
        best = min(speeds, key=speeds.get)
        scoring = partial(predict, run, raw, options.folder / "scores.parquet", device="cpu")
        pairs = [
            (seconds(bare, network, bins, best), seconds(scoring)) for _ in range(options.pairs)
        ]
        shares = [alone / whole for alone, whole in pairs]
        print(
            f"{preset}: bare {len(bins) / median(p[0] for p in pairs):,.0f} rows/s in batches of "
            f"{best}, predict {len(bins) / median(p[1] for p in pairs):,.0f}, median share "
            f"{median(shares):.2f} ({min(shares):.2f} to {max(shares):.2f})"
        )


if __name__ == "__main__":
    main()
