"""Sequential against GDFM, with the tuned preset for all, on logs that tuning never saw."""

import argparse
import subprocess
from pathlib import Path

from measuring import GDFM, measure, simulated_log


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--delays", nargs="+", default=["typical", "slow"])
    parser.add_argument("--rows", type=int, default=2_000_000)
    parser.add_argument("--folder", type=Path, default=Path("data/benchmarks"))
    options = parser.parse_args()

    for delays in options.delays:
        seed = {"typical": 1, "slow": 2}.get(delays, 3)
        raw = simulated_log(options.folder, "criteo", options.rows, seed, delays)
        data, out = raw.with_suffix(""), options.folder / f"comparison-{delays}"
        if not data.exists():
            wide = ("--protocol", "strict", "--hash-width", 32)
            measure(GDFM, "preprocess", "criteo", raw, *wide, "--out", data, "-q")
        print(f"\n{options.rows:,} simulated clicks, {delays} delays", flush=True)
        subprocess.run(
            [GDFM, "compare", data, "--methods", "gdfm,sequential", "--out", out, "-q"], check=True
        )


if __name__ == "__main__":
    main()
