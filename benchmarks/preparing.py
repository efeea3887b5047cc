"""`gdfm preprocess` against an earlier commit, in turn, on simulated logs of seven shapes.

It times whole commands, with validation and start-up, and needs 20 GB of disk. The ratio is this
code's time over that commit's, as the median and range of the pairs. "Scans" is our time over what
DuckDB needs to parse every column of the file. The two benchmark logs are prepared under `paper`,
and so keep no reports.
"""

import argparse
import shutil
import subprocess
import sys
from pathlib import Path
from statistics import median

from measuring import CRITEO_ROWS, GDFM, TAOBAO_ROWS, Usage, measure, scan, simulated_log

RELEASE = "f113666"
PACKAGES = ("data_contracts", "pipelines", "sql", "training")
TITLES = {
    "csv": "A CSV of 5M clicks, with 8 numbers and 9 texts",
    "parquet": "The same as Parquet",
    "events": "An event log of 10M rows",
    "days": "160,000 clicks over 546 days",
    "files": "2,000 files of 100 clicks",
    "criteo": "15.9M Criteo rows",
    "taobao": "100M Taobao rows",
}
PUBLISHED_ROWS = {"criteo": CRITEO_ROWS, "taobao": TAOBAO_ROWS}


def checkout(commit: str, folder: Path) -> list[object]:
    """The command of that commit's gdfm, which uses the libraries that are installed now."""
    target = folder / commit / "gdfm"
    target.mkdir(parents=True, exist_ok=True)
    archive = subprocess.check_output(
        ["git", "archive", commit, *PACKAGES], cwd=Path(__file__).parents[1]
    )
    subprocess.run(["tar", "-x", "-C", target], input=archive, check=True)
    return ["env", f"PYTHONPATH={target.parent.resolve()}", GDFM]


def spec_and_log(shape: str, folder: Path, scale: float) -> tuple[object, Path]:
    if shape in PUBLISHED_ROWS:
        return shape, simulated_log(folder, shape, round(PUBLISHED_ROWS[shape] * scale))
    home = folder / f"{shape}-{scale:g}"
    if not (home / "spec.yaml").exists():  # in a child, whose memory the others do not inherit
        measure(sys.executable, Path(__file__).with_name("shapes.py"), shape, home, scale)
    return home / "spec.yaml", home / "raw"


def spread(values: list[float]) -> str:
    ends = f" ({min(values):.2f} to {max(values):.2f})" if len(values) > 1 else ""
    return f"{median(values):.2f}{ends}"


def megabytes(folder: Path) -> float:
    return sum(path.stat().st_size for path in folder.rglob("*.parquet")) / 1e6


def compare(shape: str, earlier: list[object], options: argparse.Namespace) -> str:
    (spec, raw), out = spec_and_log(shape, options.folder, options.scale), options.folder / "out"

    def preprocess(command: list[object]) -> Usage:
        shutil.rmtree(out, ignore_errors=True)
        return measure(*command, "preprocess", spec, raw, "--out", out, "-q")

    then, now, scans = [], [], []
    for _ in range(options.pairs):
        then.append(preprocess(earlier))
        earlier_mb = megabytes(out)
        before = scan(shape, raw) if shape in PUBLISHED_ROWS else None
        now.append(preprocess([GDFM]))
        if before:
            scans.append(2 * now[-1].seconds / (before.seconds + scan(shape, raw).seconds))
    cells = [
        TITLES[shape],
        *(f"{median(usage.seconds for usage in usages):.0f} s" for usages in (then, now)),
        spread([new.seconds / old.seconds for old, new in zip(then, now, strict=True)]),
        spread(scans) if scans else "",
        *(f"{max(usage.peak_gb for usage in usages):.2f} GB" for usages in (then, now)),
        f"{earlier_mb:,.0f} MB",
        f"{megabytes(out):,.0f} MB",
    ]
    shutil.rmtree(out)
    return f"| {' | '.join(map(str, cells))} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=TITLES, default=list(TITLES))
    parser.add_argument("--against", default=RELEASE, metavar="COMMIT")
    parser.add_argument("--pairs", type=int, default=3)
    parser.add_argument("--scale", type=float, default=1, help="of every log, for a trial")
    parser.add_argument("--folder", type=Path, default=Path("data/benchmarks"))
    options = parser.parse_args()
    earlier = checkout(options.against, options.folder)
    print("| Log | Then | Now | Ratio | Scans | Memory then | Now | Disk then | Now |")
    print("| --- " * 9 + "|")
    for shape in options.only:
        print(compare(shape, earlier, options), flush=True)


if __name__ == "__main__":
    main()
