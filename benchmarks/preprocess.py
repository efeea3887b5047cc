"""`gdfm preprocess` against a bare typed DuckDB scan of the same simulated file, in pairs."""

import argparse
import shutil
import sys
from pathlib import Path
from statistics import median

from measuring import GDFM, measure, simulated_log

LAYOUTS = {
    "criteo": ("\t", ["BIGINT"] * 10 + ["VARCHAR"] * 9),
    "taobao": (",", ["BIGINT"] * 3 + ["VARCHAR", "BIGINT"]),
}
# Taking the maximum of every column makes DuckDB parse them all; count(*) would not.
SCAN = """
import sys, duckdb
path, separator, *types = sys.argv[1:]
columns = {f"c{position}": name for position, name in enumerate(types)}
duckdb.execute(
    "select max(columns(*)) from "
    "read_csv(?, delim = ?, columns = ?, header = false, auto_detect = false)",
    [path, separator, columns],
).fetchall()
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dataset", choices=LAYOUTS, default="criteo")
    parser.add_argument("--rows", type=int, default=15_898_883)
    parser.add_argument("--protocol", default="paper")
    parser.add_argument("--pairs", type=int, default=5)
    parser.add_argument("--folder", type=Path, default=Path("data/benchmarks"))
    options = parser.parse_args()

    raw = simulated_log(options.folder, options.dataset, options.rows)
    out = options.folder / f"{options.dataset}-prepared"
    separator, types = LAYOUTS[options.dataset]
    scan = (sys.executable, "-c", SCAN, raw, separator, *types)
    preprocess = (GDFM, "preprocess", options.dataset, raw, "--out", out, "-q")
    measure(*scan)  # both sides then read from the page cache

    ratios, peaks = [], []
    for _ in range(options.pairs):
        shutil.rmtree(out, ignore_errors=True)
        bare, full = measure(*scan), measure(*preprocess, "--protocol", options.protocol)
        ratios.append(full.seconds / bare.seconds)
        peaks.append(full.peak_gb)
        print(f"scan {bare.seconds:5.1f} s, preprocess {full.seconds:5.1f} s", flush=True)
    print(
        f"{options.rows:,} simulated {options.dataset} rows, {options.protocol}: median ratio "
        f"{median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f}), peak {max(peaks):.2f} GB"
    )


if __name__ == "__main__":
    main()
