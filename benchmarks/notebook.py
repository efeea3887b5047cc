"""Times a new Python process that takes a frame of 100,000 simulated clicks to a forecast.

The time covers starting Python, all imports, reading the frame from Parquet, drafting the spec,
preparing, validating and forecasting. Each run is paired with a process that only reads the frame.
"""

import argparse
import statistics
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl

DAY_S, START_S = 86_400, 1_704_067_200
READ = "import {library}; frame = {library}.read_parquet('log.parquet')"
FORECAST = (
    "; from gdfm import Log"
    "; Log(frame, click_time='time', conversion_time='bought').forecast(by=['campaign'])"
)


def simulated_log(clicks: int) -> pl.DataFrame:
    rng = np.random.default_rng(0)
    time_s, campaign = np.sort(rng.integers(0, 60 * DAY_S, clicks)), rng.integers(0, 8, clicks)
    bought_s = time_s + rng.lognormal(10.5, 1.5, clicks).astype(int)
    is_seen = pl.Series((rng.random(clicks) < 0.03 + 0.01 * campaign) & (bought_s <= time_s[-1]))
    return pl.select(
        time=pl.from_epoch(pl.Series(START_S + time_s)),
        campaign=pl.Series([f"campaign {number}" for number in campaign]),
        device=pl.Series(rng.choice(["phone", "desktop", "tablet"], clicks)),
        price=pl.Series(rng.lognormal(3, 1, clicks).round(2)),
        bought=pl.when(is_seen).then(pl.from_epoch(pl.Series(START_S + bought_s))),
        revenue=pl.when(is_seen).then(pl.Series(rng.lognormal(4, 1, clicks).round(2))),
    )


def seconds(program: str, folder: str) -> float:
    """Return the time from starting Python until the program has its result."""
    command = [sys.executable, "-c", f"{program}; import time; print(time.time())"]
    start = time.time()
    done = subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True)
    return float(done.stdout) - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clicks", type=int, default=100_000)
    parser.add_argument("--runs", type=int, default=7)
    arguments = parser.parse_args()
    with TemporaryDirectory() as folder:
        simulated_log(arguments.clicks).write_parquet(Path(folder) / "log.parquet")
        for library in ("polars", "pandas"):
            read = READ.format(library=library)
            seconds(read + FORECAST, folder)  # so that the modules are compiled
            pairs = [
                (seconds(read + FORECAST, folder), seconds(read, folder))
                for _ in range(arguments.runs)
            ]
            whole = [its for its, _ in pairs]
            print(
                f"{library}: {statistics.median(whole):.2f} s ({min(whole):.2f} to "
                f"{max(whole):.2f}), {statistics.median(a / b for a, b in pairs):.1f} times as "
                "long as only reading the frame"
            )


if __name__ == "__main__":
    main()
