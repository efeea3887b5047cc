"""`gdfm preprocess` of 10M simulated events, with `history` and without, in turn."""

import argparse
import shutil
from pathlib import Path
from statistics import median

from measuring import GDFM, Usage, measure
from preparing import spec_and_log, spread


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=3)
    parser.add_argument("--scale", type=float, default=1, help="of the log, for a trial")
    parser.add_argument("--folder", type=Path, default=Path("data/benchmarks"))
    options = parser.parse_args()
    plain, raw = spec_and_log("events", options.folder, options.scale)
    spec, out = options.folder / "history.yaml", options.folder / "out"

    def preprocess(more: str) -> Usage:
        spec.write_text(Path(str(plain)).read_text() + more)
        shutil.rmtree(out, ignore_errors=True)
        return measure(GDFM, "preprocess", spec, raw, "--out", out, "-q")

    print("| History | Without | With | Ratio | Peak memory |\n" + "| --- " * 5 + "|")
    for keys in ("user", "user, item"):
        pairs = [(preprocess(""), preprocess(f"history: [{keys}]")) for _ in range(options.pairs)]
        seconds = [
            f"{median(usage.seconds for usage in its):.0f} s" for its in zip(*pairs, strict=True)
        ]
        ratio = spread([more.seconds / less.seconds for less, more in pairs])
        peak_gb = max(more.peak_gb for _, more in pairs)
        print(f"| {keys} | {' | '.join(seconds)} | {ratio} | {peak_gb:.2f} GB |", flush=True)
    shutil.rmtree(out)


if __name__ == "__main__":
    main()
