"""Times a command as a whole process."""

import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

GDFM = str(Path(sys.executable).with_name("gdfm"))
CRITEO_ROWS, TAOBAO_ROWS = 15_898_883, 100_150_807
_ENVIRONMENT = dict(os.environ)  # a local Dask cluster would leave its thread and malloc settings

_LAYOUTS = {
    "criteo": ("\t", ["BIGINT"] * 10 + ["VARCHAR"] * 9),
    "taobao": (",", ["BIGINT"] * 3 + ["VARCHAR", "BIGINT"]),
}
# Taking the maximum of every column makes DuckDB parse them all; count(*) would not.
_SCAN = """
import sys, duckdb
path, separator, *types = sys.argv[1:]
columns = {f"c{position}": name for position, name in enumerate(types)}
duckdb.execute(
    "select max(columns(*)) from "
    "read_csv(?, delim = ?, columns = ?, header = false, auto_detect = false)",
    [path, separator, columns],
).fetchall()
"""


@dataclass(frozen=True)
class Usage:
    seconds: float
    peak_gb: float


def measure(*command: object) -> Usage:
    started = time.perf_counter()
    process = subprocess.Popen(
        [str(word) for word in command], stdout=subprocess.DEVNULL, env=_ENVIRONMENT
    )
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, process.args)
    bytes_per_unit = 1 if sys.platform == "darwin" else 1024
    return Usage(time.perf_counter() - started, usage.ru_maxrss * bytes_per_unit / 1e9)


def scan(dataset: str, raw: Path) -> Usage:
    """The least that any reader must do: DuckDB parsing every column."""
    separator, types = _LAYOUTS[dataset]
    return measure(sys.executable, "-c", _SCAN, raw, separator, *types)


def simulated_log(
    folder: Path, dataset: str, rows: int, seed: int = 0, delays: str = "typical", drift: float = 1
) -> Path:
    """Simulate a log, unless an earlier benchmark left it in `folder`."""
    path = folder / f"{dataset}-{rows}-{seed}-{delays}-{drift}.txt"
    if not path.exists():
        world = ("--seed", seed, "--delays", delays, "--drift", drift)
        measure(GDFM, "simulate", dataset, "--rows", rows, *world, "--out", path, "-q")
    return path
