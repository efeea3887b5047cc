"""The numbers of a comparison, and what they show."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from gdfm.data_contracts.support.names import listed
from gdfm.training.evaluation.summary import METRICS, POOLED

ORACLES = ("oracle", "oracle-replay")
BLOCKS = 20
_RESAMPLES = 4_000
_FEWEST_CONVERSIONS, _FEWEST_WINDOWS = 100, 10

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class SeedResult:
    metrics: dict[str, Any]
    windows: pl.DataFrame


def summarise(runs: dict[str, list[SeedResult]]) -> list[dict[str, Any]]:
    """Return each method's mean, deviation over seeds and relative performance, by metric.

    The `pooled` metrics and the ends of their `intervals` are means over seeds.
    """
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
            "scored_conversions": int(seeds[0].windows["conversions"].sum()),
            "pooled": {
                name: _mean([run.metrics["pooled"][name] for run in seeds]) for name in METRICS
            },
            "intervals": {
                name: _mean([run.metrics.get("intervals", {}).get(name) for run in seeds])
                for name in POOLED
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
    """Return (method − pretrain) / (better oracle − pretrain), or None if no oracle gains."""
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
    """Return Σ clicks · metric by seed, and Σ clicks, for blocks that start at these windows."""
    values = np.stack([run.windows[metric].cast(pl.Float64).to_numpy() for run in seeds])
    clicks = seeds[0].windows["clicks"].to_numpy() * ~np.isnan(values[0])
    sums = np.add.reduceat(np.nan_to_num(values) * clicks, starts, axis=1)
    return sums, np.add.reduceat(clicks, starts).astype(float)


def paired_interval(
    first: list[SeedResult], second: list[SeedResult], metric: str
) -> tuple[float, ...] | None:
    """Return the mean of first − second and its 95% interval, or None with too few windows.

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


def has_one_seed(runs: dict[str, list[SeedResult]]) -> bool:
    """Tell whether nothing was trained twice, so that no interval covers training's randomness."""
    return all(len(seeds) == 1 for seeds in runs.values())


def conclusion(runs: dict[str, list[SeedResult]]) -> str:
    """Say in a sentence which method is best by log loss, which every window has.

    The oracles know the future, so they are left out. From one seed, it says only which led.
    """
    usable = {name: seeds for name, seeds in runs.items() if name not in ORACLES}
    windows = next(iter(runs.values()))[0].windows
    conversions = int(windows["conversions"].sum())
    if conversions < _FEWEST_CONVERSIONS or len(windows) < _FEWEST_WINDOWS:
        return (
            f"This log is too small to rank the methods: {conversions:,} conversion(s) in "
            f"{len(windows):,} window(s) were scored, and it takes at least {_FEWEST_CONVERSIONS} "
            f"in {_FEWEST_WINDOWS}."
        )
    if len(usable) < 2:
        return "There is nothing to rank: it takes two methods that could be used live."
    losses = {
        name: sum(run.metrics["log_loss"] for run in seeds) / len(seeds)
        for name, seeds in usable.items()
    }
    best, *others = sorted(losses, key=losses.__getitem__)
    if has_one_seed(runs):
        return (
            f"One seed cannot rank the methods. In this run {best} had the lowest log loss, "
            f"{1 - losses[best] / losses[others[0]]:.2%} below that of {others[0]}, but another "
            "random start may change the order. To find out, run again with --seeds 3 or more."
        )
    leads = {
        name: paired_interval(runs[name], runs[best], "log_loss") or (0, 0, 0) for name in others
    }
    level = [name for name in others if leads[name][1] <= 0]
    rival = (level or others)[0]
    mean, low, high = (lead / losses[rival] for lead in leads[rival])
    lead = f"{mean:.2%} below that of {rival} (95% interval {low:.2%} to {high:.2%})"
    if not level:
        return f"{best} is best here: its log loss is {lead}{', the next' * (len(others) > 1)}."
    if level == others:
        return (
            f"This log is too small to rank these methods, or they are alike: {best} leads with a "
            f"log loss {lead}, which may be chance."
        )
    behind = listed([name for name in others if name not in level], 6)
    return (
        f"{best} leads, but cannot be told apart from {listed(level, 6)}: its log loss is {lead}. "
        f"It is ahead of {behind}."
    )


def _mean(values: list[Any]) -> Any:
    """Average numbers, or lists of them place by place. The mean is None if any of them is."""
    return None if None in values else np.mean(values, axis=0).tolist()


def _spread(seeds: list[SeedResult], name: str) -> dict[str, float | None]:
    values = pl.Series([run.metrics[name] for run in seeds], dtype=pl.Float64).to_frame("value")
    return values.select(mean=pl.mean("value"), deviation=pl.std("value")).row(0, named=True)
