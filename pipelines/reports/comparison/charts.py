"""The comparison's charts, as SVG images that a page can embed."""

from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure

from gdfm.data_contracts.support.times import DAY_S
from gdfm.pipelines.reports.charts import embed
from gdfm.pipelines.reports.comparison.statistics import ORACLES, SeedResult, block_sums
from gdfm.training.evaluation.summary import METRICS

_POINTS = 25


def over_time(runs: dict[str, list[SeedResult]], log_start_s: int) -> str:
    """As differences from the first method, since all of them swing together from day to day."""
    figure = Figure(figsize=(10.5, 6.4), layout="constrained")
    first, first_runs = next(iter(runs.items()))
    days = (first_runs[0].windows["start_s"].to_numpy() - log_start_s) / DAY_S
    middles = [block.mean() for block in np.array_split(days, min(_POINTS, len(days)))]
    for (level, lead), metric in zip(
        figure.subplots(2, 2, sharex=True).T, ("auc", "log_loss"), strict=True
    ):
        curves = {}
        for method, seeds in runs.items():
            sums, clicks = block_sums(seeds, metric, _POINTS)
            curves[method] = sums.mean(axis=0) / np.where(clicks, clicks, np.nan)
        for method, style in _styles(runs).items():
            level.plot(middles, curves[method], **style)
            lead.plot(middles, curves[method] - curves[first], **style)
        level.set_ylabel(METRICS[metric])
        lead.set(xlabel="Day of the log", ylabel=f"{METRICS[metric]} minus {first}'s")
    return embed(figure)


def calibration(runs: dict[str, list[SeedResult]]) -> str:
    figure = Figure(figsize=(7.5, 4.4), layout="constrained")
    axes = figure.subplots()
    for method, style in _styles(runs).items():
        tenths = runs[method][0].metrics["reliability"]
        axes.plot(*([t[key] for t in tenths] for key in ("mean_p", "mean_y")), marker=".", **style)
    low, high = axes.get_xlim()
    axes.plot([low, high], [low, high], color="0.85", linewidth=4, zorder=0, label="calibrated")
    axes.set(xlabel="Mean predicted rate", ylabel="Observed rate")
    return embed(figure)


def _styles(runs: dict[str, list[SeedResult]]) -> dict[str, dict[str, Any]]:
    """The references are grey and dashed, so that the colours go to the contenders."""
    references = dict(zip(("pretrain", *ORACLES), (":", "--", "-."), strict=True))
    contenders = [method for method in runs if method not in references]
    styles = {
        method: {"color": colormaps["tab10"](n % 10), "linestyle": "-" if n < 10 else "--"}
        for n, method in enumerate(contenders)
    } | {method: {"color": "0.3", "linestyle": dashes} for method, dashes in references.items()}
    return {method: styles[method] | {"label": method, "linewidth": 1.3} for method in runs}
