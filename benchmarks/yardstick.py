"""`sequential` under `adaptive` against its peers, on four real logs and three simulated shocks.

It needs the extra `benchmarks`. What is in its folder already is not made again.
The intervals are 95%, from a bootstrap over blocks of time, and those of differences are paired.

The bootstrap has 20 blocks. Run it with one thread. `--entries sequential no-crosses
no-orthogonal_rate` and so on show what a part of the model is worth.

The preset had over 100 trials, chosen by the first half of the scored clicks. Those on the three
smaller logs showed the second half too, so that is no clean test. The peers' shapes and rates are
chosen from a few on the first half, except that on Criteo Search the LightGBM with rates by id has
the better of two shapes by its whole AUC.

On the Taobao slice that peer has exact ids, where our spec puts 815 users in 595 bins. We have not
shown that to be why it wins. The log's end also cuts short the labels of the last three scored
days, which is where our mean p is furthest above mean y.
"""

import argparse
import json
from pathlib import Path

import numpy as np
import polars as pl
import torch
from bootstrap import losses, resampled_metrics
from lightgbm_rates import lightgbm_rates_scores
from peers import Log, lightgbm_scores, online_logistic_scores
from real_logs import FOLDER, LOGS, SHOCK_CLICKS_A_DAY, prepare
from shocks import SHOCKS, ratios_by_segment, simulate_shock
from sklearn.metrics import roc_auc_score

from gdfm.training import train

OURS = "sequential"
RUNS = {
    OURS: ("sequential", "adaptive", {}),
    "pretrain": ("pretrain", "adaptive", {}),
    **{f"{method}-tuned": (method, "tuned", {}) for method in ("sequential", "fnw", "esdfm")},
}
PEERS = ("lightgbm-mature", "lightgbm-exposure", "lightgbm-rates", "online-logistic")
_NUMBERS_THAT_TURN_OFF = ("crosses", "orthogonal_rate", "reveals_per_click")
ABLATIONS = {
    **{
        f"no-{key}": ("sequential", "adaptive", {key: False})
        for key in ("linear_part", "follows_level", "delays_learn")
    },
    **{f"no-{key}": ("sequential", "adaptive", {key: 0}) for key in _NUMBERS_THAT_TURN_OFF},
    "no-average": ("sequential", "adaptive", {"average_windows": 1}),
    **{
        method: (method, "adaptive", {}) for method in ("vanilla", "fnw", "esdfm", "gdfm", "oracle")
    },
}


def scores(entry: str, log: Log, folder: Path, options: argparse.Namespace) -> list[np.ndarray]:
    """Of the scored clicks, for each seed. A peer's file suits `gdfm compare --predictions`."""
    if entry in PEERS:
        if not (path := folder / f"{entry}.parquet").exists():
            if entry == "online-logistic":
                p = online_logistic_scores(log, folder)
            elif entry == "lightgbm-rates":
                p = lightgbm_rates_scores(log, options.threads)
            else:
                is_young = entry.endswith("exposure")
                p = lightgbm_scores(log, takes_young_clicks=is_young, threads=options.threads)
            pl.DataFrame({"click_id": log.scored, "p": p}).write_parquet(path)
        return [pl.read_parquet(path)["p"].to_numpy()]
    (method, preset, settings), found = (RUNS | ABLATIONS)[entry], []
    for seed in range(options.seeds if entry == OURS else options.other_seeds):
        run = folder / f"{entry}-seed{seed}"
        train(folder / "data", run, method=method, preset=preset, seed=seed, settings=settings)
        found.append(
            pl.read_parquet(run / "predictions.parquet")["p"][: len(log.scored)].to_numpy()
        )
    return found


def print_table(name: str, log: Log, folder: Path, found: dict[str, list[np.ndarray]]) -> None:
    y, half = log.clicks.label[log.scored] > 0, len(log.first_half)
    print(f"\n{name}: {len(y):,} scored clicks, {y.sum():,} conversions\n")
    columns = ["AUC", "Less ours", "Log loss", "Less ours", "Mean p / y", "Its interval"]
    columns += ["First half", "Second half", "Seconds"]
    columns += ["By segment, a day later"] * (name in SHOCKS)
    print(f"| | {' | '.join(columns)} |\n" + "| --- " * (1 + len(columns)) + "|")
    drawn = {entry: resampled_metrics(y, seeds) for entry, seeds in found.items()}

    def auc_and_loss(seeds: list[np.ndarray], rows: slice) -> tuple[str, str]:
        auc = np.mean([roc_auc_score(y[rows], p[rows]) for p in seeds])
        return f"{auc:.4f}", f"{np.mean([losses(y[rows], p[rows]) for p in seeds]):.5f}"

    def interval(draws: np.ndarray, form: str) -> str:
        return " to ".join(format(end, form) for end in np.nanquantile(draws, [0.025, 0.975]))

    def less_ours(entry: str, metric: str, form: str) -> str:
        if entry == OURS or OURS not in drawn:
            return ""
        return interval(drawn[entry][metric] - drawn[OURS][metric], form)

    for entry, seeds in found.items():
        metrics = folder / f"{entry}-seed0" / "metrics.json"
        auc, loss = auc_and_loss(seeds, slice(None))
        cells = [
            *(entry, auc, less_ours(entry, "auc", "+.4f")),
            *(loss, less_ours(entry, "log_loss", "+.5f")),
            *(f"{np.mean(seeds) / y.mean():.2f}", interval(drawn[entry]["calibration"], ".2f")),
            *(", ".join(auc_and_loss(seeds, rows)) for rows in (slice(half), slice(half, None))),
            f"{json.loads(metrics.read_text())['seconds']:.0f}" if metrics.exists() else "",
        ]
        if name in SHOCKS:
            shock = simulate_shock(name, SHOCK_CLICKS_A_DAY, 0)
            mean = pl.DataFrame({"click_id": log.scored, "p": np.mean(seeds, axis=0)})
            ratios = ratios_by_segment(shock, mean)
            cells.append(f"{min(ratios):.2f} to {max(ratios):.2f}")
        print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=LOGS, default=LOGS)
    entries = [*RUNS, *PEERS]
    parser.add_argument("--entries", nargs="+", choices=[*entries, *ABLATIONS], default=entries)
    parser.add_argument("--seeds", type=int, default=3, help=f"of {OURS}")
    parser.add_argument("--other-seeds", type=int, default=1)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--logs", type=Path, default=Path("../shared/data"))
    parser.add_argument("--folder", type=Path, default=FOLDER)
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    for name in options.only:
        folder = options.folder / name
        log = Log.of(prepare(name, options.logs, folder))
        found = {entry: scores(entry, log, folder, options) for entry in options.entries}
        print_table(name, log, folder, found)


if __name__ == "__main__":
    main()
