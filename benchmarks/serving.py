"""`gdfm serve` over HTTP on loopback, with the default model and history. The log is simulated.

One client keeps its connection open and sends one request at a time. Each request is followed by
a `/ping`, whose time is what HTTP alone costs on this machine.
"""

import argparse
import http.client
import json
import re
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import polars as pl
import psutil
from measuring import GDFM

from gdfm.pipelines import append, preprocess
from gdfm.training import train

START_S, DAY_S, DAYS = 1_704_067_200, 86_400, 45
CATEGORIES = {"product": 100_000, "brand": 5_000, "campaign": 300, "site": 2_000, "country": 30}
CATEGORIES |= {"device": 4, "browser": 12, "medium": 8, "department": 200, "audience": 1_000}
SPEC = {
    "shape": "clicks",
    "click_time": "clicked_at",
    "conversion_time": "bought_at",
    "value": "amount",
    "features": dict.fromkeys(CATEGORIES, "category") | {"price": "number", "position": "number"},
    "time_features": ["hour", "weekday"],
    "history": ["user", "product"],
    "label_window": "7d",
    "pretraining": "8d",
    "stream_window": "6h",
}
MEMORY_READINGS = 10


def simulated_clicks(clicks: int) -> pl.DataFrame:
    rng = np.random.default_rng(0)
    times_s = START_S + np.sort(rng.integers(DAYS * DAY_S, size=clicks))
    sizes = CATEGORIES | {"user": clicks // 3}
    ids = {name: (size * rng.random(clicks) ** 3).astype(int) for name, size in sizes.items()}
    bought_s = times_s + rng.exponential(DAY_S / 2, clicks).astype(int)
    is_sale = rng.random(clicks) < 0.02 + 0.02 * (ids["campaign"] % 4)
    is_sale &= bought_s < times_s[-1]
    price = rng.lognormal(3, 1, clicks).round(2)
    return pl.DataFrame(ids).select(
        *(pl.format(name + "-{}", name).alias(name) for name in ids),
        clicked_at=pl.from_epoch(pl.Series(times_s)).dt.to_string("%Y-%m-%d %H:%M:%S"),
        bought_at=pl.when(pl.Series(is_sale)).then(pl.from_epoch(pl.Series(bought_s))),
        amount=pl.when(pl.Series(is_sale)).then(pl.Series(price)),
        price=pl.Series(price),
        position=pl.Series(rng.integers(1, 9, clicks)),
    )


def prepare(folder: Path, clicks: int) -> None:
    """Train on the first days, and append the others, all of which are in reach of history."""
    log = simulated_clicks(clicks)
    preprocess(SPEC, log, folder / "data", until="10d")
    train(folder / "data", folder / "run")
    append(folder / "data", [], until=f"{DAYS}d")
    requests = log.sample(min(clicks, 100_000), seed=0, shuffle=True).drop("bought_at", "amount")
    now = pl.lit(log["clicked_at"][-1])
    requests.with_columns(clicked_at=now).write_parquet(folder / "requests.parquet")


@contextmanager
def serving(run: Path) -> Iterator[tuple[http.client.HTTPConnection, psutil.Process]]:
    command = [GDFM, "serve", str(run), "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            port = int(re.findall(r"127\.0\.0\.1:(\d+)", server.stdout.readline())[0])
            yield http.client.HTTPConnection("127.0.0.1", port), psutil.Process(server.pid)
        finally:
            server.terminate()


def milliseconds(connection: http.client.HTTPConnection, body: bytes | None) -> float:
    """Time a request for scores, or without a body a ping."""
    method, path = ("POST", "/invocations") if body else ("GET", "/ping")
    started = time.perf_counter()
    connection.request(method, path, body, {"Content-Type": "application/json"})
    response = connection.getresponse()
    content = response.read()
    elapsed_s = time.perf_counter() - started
    if response.status != 200:
        raise RuntimeError(content.decode())
    return 1_000 * elapsed_s


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clicks", type=int, default=2_000_000, help="in the log")
    parser.add_argument("--requests", type=int, default=100_000, help="of one row")
    parser.add_argument("--batches", type=int, default=200, help="requests of 1,000 rows")
    parser.add_argument("--folder", type=Path, default=Path("data/benchmarks/serving"))
    options = parser.parse_args()
    folder = options.folder / str(options.clicks)
    if not (folder / "requests.parquet").exists():
        prepare(folder, options.clicks)
    clicks = pl.read_parquet(folder / "requests.parquet")

    print("| Rows | Requests | Median | 99th percentile | Server's CPU | Ratio to `/ping` |")
    print("| --- | --- | --- | --- | --- | --- |")
    with serving(folder / "run") as (connection, server):
        resident_mb = []
        for rows, requests in ((1, options.requests), (1_000, options.batches)):
            scoring_ms, ping_ms, before = [], [], server.cpu_times()
            for number in range(requests):
                records = clicks.slice(number * rows % (len(clicks) - rows), rows).to_dicts()
                body = json.dumps({"dataframe_records": records}).encode()
                scoring_ms.append(milliseconds(connection, body))
                ping_ms.append(milliseconds(connection, None))
                if rows == 1 and (number + 1) % max(1, requests // MEMORY_READINGS) == 0:
                    resident_mb.append(server.memory_info().rss / 1e6)
            after = server.cpu_times()
            cpu_ms = 1_000 * (after.user + after.system - before.user - before.system) / requests
            median, slow = np.percentile(scoring_ms, [50, 99])
            ping_median, ping_slow = np.percentile(ping_ms, [50, 99])
            print(
                f"| {rows:,} | {requests:,} | {median:.2f} ms | {slow:.2f} ms | {cpu_ms:.2f} ms "
                f"| {median / ping_median:.1f}, and {slow / ping_slow:.1f} at the 99th |"
            )
    readings = ", ".join(f"{mb:.1f}" for mb in resident_mb)
    print(f"\nResident MB after each tenth of the one-row requests: {readings}")


if __name__ == "__main__":
    main()
