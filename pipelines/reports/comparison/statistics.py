"""The numbers of a comparison."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from gdfm.training.evaluation.summary import METRICS

ORACLES = ("oracle", "oracle-replay")
BLOCKS = 20
_RESAMPLES = 4_000

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class SeedResult:
    metrics: dict[str, Any]
    windows: pl.DataFrame


def summarise(runs: dict[str, list[SeedResult]]) -> list[dict[str, Any]]:
    """Per method, each metric's mean, deviation over seeds and relative performance."""
    rows = {
        method: {
            "method": method,
            "protocol": seeds[0].metrics["protocol"],
            "seeds": len(seeds),
            **{name: _spread(seeds, name) for name in METRICS},
            **{
                name: _spread(seeds, name)["mean"]
                for name in ("calibration", "stream_steps", "seconds")
            },
        }
        for method, seeds in runs.items()
    }
    for name in METRICS:
        means = {method: row[name]["mean"] for method, row in rows.items()}
        for method, relative in relative_performance(means, name).items():
            rows[method][name]["relative"] = relative
    return list(rows.values())


def relative_performance(means: dict[str, Any], metric: str) -> dict[str, float | None]:
    """(method − pretrain) / (the better oracle − pretrain). None if no oracle beats pretrain."""
    sign, start = -1 if metric == "log_loss" else 1, means.get("pretrain")
    if start is None:
        return dict.fromkeys(means)
    gap = max((sign * (means[name] - start) for name in ORACLES if name in means), default=0)
    return {
        name: sign * (mean - start) / gap + 0.0 if gap > 0 else None for name, mean in means.items()
    }


def block_sums(seeds: list[SeedResult], metric: str, blocks: int) -> tuple[Floats, Floats]:
    windows = len(seeds[0].windows)
    blocks = min(blocks, windows)
    return sums_from(seeds, metric, np.arange(blocks) * windows // blocks)


def sums_from(seeds: list[SeedResult], metric: str, starts: NDArray[Any]) -> tuple[Floats, Floats]:
    """Over the blocks that start at these windows: Σ clicks · metric by seed, and Σ clicks."""
    values = np.stack([run.windows[metric].cast(pl.Float64).to_numpy() for run in seeds])
    clicks = seeds[0].windows["clicks"].to_numpy() * ~np.isnan(values[0])
    sums = np.add.reduceat(np.nan_to_num(values) * clicks, starts, axis=1)
    return sums, np.add.reduceat(clicks, starts).astype(float)


def paired_interval(
    first: list[SeedResult], second: list[SeedResult], metric: str
) -> tuple[float, ...] | None:
    """The mean of first − second and its 95% interval, or None with too few scored windows.

    The two are paired by seed and window. The bootstrap resamples seeds, and blocks of windows,
    since neighbouring windows are not independent.
    """
    (ours, clicks), (theirs, _) = (block_sums(seeds, metric, BLOCKS) for seeds in (first, second))
    differences, clicks = (ours - theirs)[:, clicks > 0], clicks[clicks > 0]
    if len(clicks) < 2:
        return None
    rng = np.random.default_rng(0)
    seed_draws, block_draws = (
        rng.multinomial(size, np.full(size, 1 / size), _RESAMPLES) for size in differences.shape
    )
    totals = np.einsum("rs,sb,rb->r", seed_draws, differences, block_draws) / len(differences)
    low, high = np.quantile(totals / (block_draws @ clicks), [0.025, 0.975])
    return float(differences.mean(axis=0).sum() / clicks.sum()), float(low), float(high)


def _spread(seeds: list[SeedResult], name: str) -> dict[str, float | None]:
    values = pl.Series([run.metrics[name] for run in seeds], dtype=pl.Float64).to_frame("value")
    return values.select(mean=pl.mean("value"), deviation=pl.std("value")).row(0, named=True)
