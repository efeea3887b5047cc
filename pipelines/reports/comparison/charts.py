"""The comparison's charts."""

from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from numpy.typing import NDArray

from gdfm.data_contracts.support.times import DAY_S
from gdfm.pipelines.reports.charts import GRID, INK
from gdfm.pipelines.reports.comparison.statistics import ORACLES, SeedResult, sums_from
from gdfm.training.evaluation.summary import METRICS

_MOST_POINTS, _CONVERSIONS_IN_A_POINT = 25, 30


def stretches(runs: dict[str, list[SeedResult]]) -> NDArray[np.int64]:
    """Each one's first window. They hold about as many conversions, so none is empty."""
    conversions = next(iter(runs.values()))[0].windows["conversions"].to_numpy()
    points = max(1, min(_MOST_POINTS, conversions.sum() // _CONVERSIONS_IN_A_POINT))
    before = conversions.cumsum() - conversions
    starts = before.searchsorted(np.arange(points) * conversions.sum() / points)
    return np.unique(starts[starts < len(conversions)])


def over_time(
    runs: dict[str, list[SeedResult]], log_start_s: int, metric: str, figure: Figure
) -> None:
    """As differences from the first method, since all of them swing together from day to day."""
    (first, first_runs), starts = next(iter(runs.items())), stretches(runs)
    days = (first_runs[0].windows["start_s"].to_numpy() - log_start_s) / DAY_S
    middles = np.array([block.mean() for block in np.split(days, starts[1:])])
    curves, axes = {}, figure.subplots()
    for method, seeds in runs.items():
        sums, clicks = sums_from(seeds, metric, starts)
        curves[method] = sums.mean(axis=0) / np.where(clicks, clicks, np.nan)
    for method, style in _styles(runs).items():
        values = curves[method] - (curves[first] if len(runs) > 1 else 0)
        is_known = ~np.isnan(values)
        axes.plot(middles[is_known], values[is_known], marker=".", **style)
    less = f" less {first}'s" if len(runs) > 1 else ""
    axes.set(xlabel="Day of the log", ylabel=f"{METRICS[metric]}{less}")
    axes.grid(axis="y")


def calibration(runs: dict[str, list[SeedResult]], figure: Figure) -> None:
    axes = figure.subplots()
    for method, style in _styles(runs).items():
        tenths = runs[method][0].metrics["reliability"]
        axes.plot(*([t[key] for t in tenths] for key in ("mean_p", "mean_y")), marker=".", **style)
    ends = np.clip(axes.get_xlim(), 0, 1)
    axes.plot(ends, ends, color=GRID, alpha=0.35, linewidth=4, zorder=0, label="calibrated")
    axes.set(xlabel="Predicted rate", ylabel="Observed rate")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    axes.locator_params(nbins=5)


def _styles(runs: dict[str, list[SeedResult]]) -> dict[str, dict[str, Any]]:
    """The references are grey and dashed, so that the colours go to the contenders."""
    references = dict(zip(("pretrain", *ORACLES), (":", "--", "-."), strict=True))
    contenders = [method for method in runs if method not in references]
    styles = {
        method: {"color": colormaps["tab10"](n % 10), "linestyle": "-" if n < 10 else "--"}
        for n, method in enumerate(contenders)
    } | {method: {"color": INK, "linestyle": dashes} for method, dashes in references.items()}
    return {method: styles[method] | {"label": method, "linewidth": 1.3} for method in runs}
