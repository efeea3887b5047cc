"""A small simulated shop in service: its logs by hour, and a dataset, a run and models."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
import torch

from gdfm.pipelines import preprocess, refresh

from helpers import SMALL_NETWORK
from own_logs import HOUR, START

RATES = np.array([0.05, 0.15, 0.3])
SPEC = {
    "shape": "joined",
    "click_id": "click",
    "click_time": "at",
    "conversion_time": "bought",
    "conversion_id": "order",
    "time_format": "seconds",
    "features": {
        "site": {"kind": "category", "bins": 8},
        "user": {"kind": "category", "bins": 100},
        "price": {"kind": "number", "bins": 4},
    },
    "label_window": "4h",
    "revealing_times": ["5min", "30min", "2h"],
    "pretraining": "6h",
}
CLICK = {"site": "s2", "user": "someone", "price": 3.5}


def hour_of_log(hour, rate=1.0, clicks=600):
    rng = np.random.default_rng(hour)
    at, site = (
        START + hour * HOUR + np.sort(rng.integers(HOUR, size=clicks)),
        rng.integers(3, size=clicks),
    )
    log = pl.DataFrame(
        {
            "click": [f"c{hour}x{n}" for n in range(clicks)],
            "at": at,
            "site": [f"s{n}" for n in site],
            "user": [f"person{n:02}@example.com" for n in rng.integers(40, size=clicks)],
            "price": rng.uniform(0, 9, clicks).round(2),
            "bought": at + rng.exponential(600, clicks).astype(int),
        }
    )
    sales = log.filter(rng.random(clicks) < rate * RATES[site])
    return log.drop("bought"), sales.select("click", "bought", order="order-" + pl.col("click"))


@dataclass
class Shop:
    folder: Path

    def __getattr__(self, name):
        if name not in ("data", "incoming", "run", "models"):
            raise AttributeError(name)
        return self.folder / name

    @property
    def live(self):
        return {"run": self.run, "models": self.models}

    def log(self, hours, rate=1.0, name=None):
        self.incoming.mkdir(exist_ok=True)
        tables = zip(*(hour_of_log(hour, rate) for hour in hours), strict=True)
        for kind, pieces in zip(("clicks", "sales"), tables, strict=True):
            pl.concat(pieces).write_csv(self.incoming / f"{name or hours[0]:0>3}-{kind}.csv")

    def refresh(self, **options):
        return refresh(self.data, self.incoming, **self.live, **options)

    def start(self, spec=SPEC):
        self.log(range(14))
        preprocess(spec, self.incoming, self.data, until="13h")
        self.refresh(settings=SMALL_NETWORK)
        return self


def decoded(path):
    """All that a file says, as text."""
    if path.suffix == ".parquet":
        return repr(pl.read_parquet(path, glob=False, hive_partitioning=False).rows())
    if path.suffix == ".pt":
        return repr(torch.load(path, weights_only=True))
    if path.suffix == ".json":
        return repr(json.loads(path.read_bytes()))
    return path.read_bytes().decode(errors="replace")


def files_naming(ids, *folders):
    paths = [path for folder in folders for path in folder.rglob("*") if path.is_file()]
    return [path for path in paths if any(map(decoded(path).__contains__, ids))]
