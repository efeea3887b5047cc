"""The comparison as one page that opens offline."""

from functools import partial
from pathlib import Path

from gdfm.pipelines.datasets.published import published_results
from gdfm.pipelines.reports.about import about
from gdfm.pipelines.reports.charts import drawn
from gdfm.pipelines.reports.comparison import charts
from gdfm.pipelines.reports.comparison.conclusion import conclusion
from gdfm.pipelines.reports.comparison.statistics import (
    BLOCKS,
    SeedResult,
    paired_interval,
    summarise,
)
from gdfm.pipelines.reports.pages import render_template
from gdfm.training.evaluation.summary import METRICS
from gdfm.training.optimize.pretraining import Setup


def render_page(setup: Setup, runs: dict[str, list[SeedResult]], out: Path) -> str:
    baseline = "gdfm" if "gdfm" in runs else next(iter(runs))
    return render_template(
        "comparison.html",
        setup=setup,
        manifest=setup.dataset.manifest,
        example=runs[baseline][0].metrics,
        titles=METRICS,
        rows=summarise(runs),
        published=published_results(setup.dataset.manifest),
        baseline=baseline,
        blocks=BLOCKS,
        intervals={
            method: {name: paired_interval(seeds, runs[baseline], name) for name in METRICS}
            for method, seeds in runs.items()
            if method != baseline
        },
        about=about(setup.dataset.manifest, out, setup.dataset.root),
        conclusion=conclusion(runs),
        conversions=runs[baseline][0].windows["conversions"].sum(),
        over_time={
            metric: drawn(
                partial(charts.over_time, runs, setup.spec.valid_from_s, metric), 7.5, 3.4
            )
            for metric in ("log_loss", "auc")
            if len(charts.stretches(runs)) > 1
        },
        calibration=drawn(partial(charts.calibration, runs), 6.5, 4),
    )
