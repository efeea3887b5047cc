"""Sequential against GDFM, with one preset for all, on logs that tuning never saw.

The logs are simulated, drifting Criteo logs with two shapes of delay, under `strict` and with a
hash width of 32. The gap is the share of the AUC from pretrain to the better oracle that a method
closes.
"""

import argparse
import subprocess
from pathlib import Path

import polars as pl
from measuring import GDFM, measure, simulated_log
from sklearn.metrics import roc_auc_score

from gdfm.sql import connect


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--delays", nargs="+", default=["typical", "slow"])
    parser.add_argument("--rows", type=int, default=2_000_000)
    parser.add_argument("--folder", type=Path, default=Path("data/benchmarks"))
    parser.add_argument("--preset", default="tuned")
    parser.add_argument("--methods", default="gdfm,sequential")
    parser.add_argument("--seeds", default="3")
    options = parser.parse_args()

    for delays in options.delays:
        seed = {"typical": 1, "slow": 2}.get(delays, 3)
        raw = simulated_log(options.folder, "criteo", options.rows, seed, delays)
        data, out = raw.with_suffix(""), options.folder / f"comparison-{delays}-{options.preset}"
        if not data.exists():
            wide = ("--protocol", "strict", "--hash-width", 32)
            measure(GDFM, "preprocess", "criteo", raw, *wide, "--out", data, "-q")
        print(f"\n{options.rows:,} simulated clicks, {delays} delays", flush=True)
        chosen = [
            "--methods",
            options.methods,
            "--preset",
            options.preset,
            "--seeds",
            options.seeds,
        ]
        subprocess.run([GDFM, "compare", data, *chosen, "--out", out, "-q"], check=True)
        if {"gdfm", "sequential"} <= set(options.methods.split(",")):
            print_gap_by_campaign_age(data, out)


def print_gap_by_campaign_age(data: Path, comparison: Path) -> None:
    """Where the oracle's lead comes from, in pooled AUC with the first seed."""
    with connect(data) as connection:
        clicks = connection.sql(
            """select click_id, delay_s is not null as label,
                      avg((click_time_s < 864000)::integer) over (partition by campaign) as early
               from delays"""
        ).pl()
    methods = ("pretrain", "gdfm", "sequential", "oracle")
    for method in methods:
        scores = pl.read_parquet(comparison / "runs" / f"{method}-seed0" / "predictions.parquet")
        clicks = clicks.join(scores.rename({"p": method}), on="click_id")
    is_new = pl.col("early") < 0.05  # a steady campaign has a sixth of its clicks in pretraining
    for title, rows in (("New", clicks.filter(is_new)), ("Steady", clicks.filter(~is_new))):
        start, gdfm, sequential, end = (roc_auc_score(rows["label"], rows[m]) for m in methods)
        print(
            f"{title} campaigns ({len(rows) / len(clicks):.0%} of clicks): "
            f"sequential is {end - sequential:.4f} behind the oracle and gdfm {end - gdfm:.4f}, "
            f"of a gap of {end - start:.4f}"
        )


if __name__ == "__main__":
    main()
