"""The comparison as one page with charts, which opens offline."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from numpy.typing import NDArray

from gdfm.data_contracts.support.times import DAY_S
from gdfm.pipelines.reports.about import about
from gdfm.pipelines.reports.charts import GRID, INK, drawn
from gdfm.pipelines.reports.comparison.published import published_results
from gdfm.pipelines.reports.comparison.statistics import (
    BLOCKS,
    ORACLES,
    SeedResult,
    conclusion,
    has_one_seed,
    paired_interval,
    summarise,
    sums_from,
)
from gdfm.pipelines.reports.comparison.tables import results_table
from gdfm.pipelines.reports.pages import render_template
from gdfm.training.evaluation.summary import METRICS, POOLED, format_pooled
from gdfm.training.optimize.pretraining import Setup

_MOST_POINTS, _CONVERSIONS_IN_A_POINT = 25, 30


def render_page(
    setup: Setup, runs: dict[str, list[SeedResult]], descriptions: dict[str, str], out: Path
) -> str:
    baseline = "gdfm" if "gdfm" in runs else next(iter(runs))
    return render_template(
        "comparison.html",
        setup=setup,
        manifest=setup.dataset.manifest,
        example=runs[baseline][0].metrics,
        titles=METRICS,
        rows=summarise(runs),
        table=results_table(setup.spec.name, runs),
        pooled_titles=POOLED,
        format_pooled=format_pooled,
        descriptions=descriptions,
        has_one_seed=has_one_seed(runs),
        published=published_results(setup.dataset.manifest),
        baseline=baseline,
        blocks=BLOCKS,
        intervals={
            method: {name: paired_interval(seeds, runs[baseline], name) for name in METRICS}
            for method, seeds in runs.items()
            if method != baseline
        },
        about=about(setup.dataset.manifest.inputs, out, setup.dataset.root),
        conclusion=conclusion(runs),
        conversions=runs[baseline][0].windows["conversions"].sum(),
        over_time={
            metric: drawn(partial(_draw_over_time, runs, setup.spec.valid_from_s, metric), 7.5, 3.4)
            for metric in ("log_loss", "auc")
            if len(_point_starts(runs)) > 1
        },
        calibration=drawn(partial(_draw_calibration, runs), 6.5, 4),
    )


def _point_starts(runs: dict[str, list[SeedResult]]) -> NDArray[np.int64]:
    """Return the first window of each point of a chart. All have about as many conversions."""
    conversions = next(iter(runs.values()))[0].windows["conversions"].to_numpy()
    points = max(1, min(_MOST_POINTS, conversions.sum() // _CONVERSIONS_IN_A_POINT))
    before = conversions.cumsum() - conversions
    starts = before.searchsorted(np.arange(points) * conversions.sum() / points)
    return np.unique(starts[starts < len(conversions)])


def _draw_over_time(
    runs: dict[str, list[SeedResult]], log_start_s: int, metric: str, figure: Figure
) -> None:
    """Draw differences from the first method, since all of them move together from day to day."""
    (first, first_runs), starts = next(iter(runs.items())), _point_starts(runs)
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


def _draw_calibration(runs: dict[str, list[SeedResult]], figure: Figure) -> None:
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
