"""`gdfm compare`: trains the runs that a comparison still lacks, and writes it up."""

import csv
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import polars as pl

from gdfm.data_contracts.coverage import why_unscored
from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.options import takes
from gdfm.data_contracts.support.output import claim_output
from gdfm.data_contracts.support.progress import log
from gdfm.data_contracts.support.publishing import publish_together
from gdfm.data_contracts.support.steps import step
from gdfm.pipelines.options import Compare
from gdfm.pipelines.reports.comparison.descriptions import describe_method, describe_outside_scores
from gdfm.pipelines.reports.comparison.outside import judge_outside_scores
from gdfm.pipelines.reports.comparison.page import render_page
from gdfm.pipelines.reports.comparison.statistics import ORACLES, SeedResult, conclusion, summarise
from gdfm.pipelines.reports.comparison.tables import as_latex, as_markdown, results_table
from gdfm.training.evaluation.summary import METRICS
from gdfm.training.methods import METHODS, find_method
from gdfm.training.methods.base import Method
from gdfm.training.optimize.pretraining import Setup
from gdfm.training.optimize.starting import pretrain_model
from gdfm.training.persistence.resuming import finished_metrics, identify, preset_of
from gdfm.training.run import check_can_train, make_setup, run_method

_MOST_SEEDS = 100


@takes(Compare)
def compare(options: Compare) -> list[dict[str, Any]]:
    """Train `methods` with seeds 0 to `seeds` − 1, and return each method's row of the table."""
    methods, seeds, folder = options.methods, options.seeds, Path(options.out).expanduser()
    chosen = _choose(methods, options.references)
    if not 1 <= seeds <= _MOST_SEEDS:
        raise GdfmError(f"--seeds must be from 1 to {_MOST_SEEDS}, not {seeds}.")
    preset = options.preset or preset_of(sorted((folder / "runs").glob("*")))
    common = make_setup(Path(options.data), 0, preset, options.device, options.settings)
    if isinstance(methods, str) and methods.strip().lower() == "all" and common.spec.classes:
        chosen = [method for method in chosen if method.takes_classes]
    for method in chosen:
        check_can_train(common, method)
    if cause := why_unscored(common.dataset.manifest):
        raise GdfmError(f"{common.dataset.root} is too short to compare methods on. {cause}")

    runs: dict[str, list[SeedResult]] = {method.name: [] for method in chosen}
    descriptions = {method.name: describe_method(method) for method in chosen}
    outside = {}
    for name, file in (options.predictions or {}).items():
        if name in {*runs, *METHODS}:
            raise GdfmError(f"--predictions: {name!r} is a method's name. Choose another.")
        outside[name] = [judge_outside_scores(common.dataset, name, file)]
        descriptions[name] = describe_outside_scores(Path(file).name)
    with claim_output(folder, "comparison") as scratch:
        for seed in range(seeds):
            setup = replace(common, seed=seed)
            pretrained = cache(partial(pretrain_model, setup))
            for method in chosen:
                run = folder / "runs" / f"{method.name}-seed{seed}"
                metrics = None if options.force else finished_metrics(run, identify(setup, method))
                log.info(
                    "%s, seed %s%s", method.name, seed, ": finished earlier" if metrics else ""
                )
                metrics = metrics or run_method(setup, method, run, pretrained)
                runs[method.name].append(
                    SeedResult(metrics, pl.read_parquet(run / "windows.parquet", glob=False))
                )
        runs |= outside
        write_comparison(common, runs, descriptions, scratch, folder)
    log.info("%s", conclusion(runs))
    return summarise(runs)


@step(may_retry=True)
def write_comparison(
    setup: Setup,
    runs: dict[str, list[SeedResult]],
    descriptions: dict[str, str],
    scratch: Path,
    out: Path,
) -> None:
    with (scratch / "results.csv").open("w", newline="") as file:
        writer = csv.DictWriter(
            file, ["method", "seed", *METRICS], extrasaction="ignore", lineterminator="\n"
        )
        writer.writeheader()
        writer.writerows(run.metrics for seeds in runs.values() for run in seeds)
    table = results_table(setup.spec.name, runs)
    texts = {
        "results.md": as_markdown(table),
        "results.tex": as_latex(table),
        "index.html": render_page(setup, runs, descriptions, out),
    }
    for name, text in texts.items():
        (scratch / name).write_text(text, encoding="utf-8")
    publish_together(scratch, out, ["results.csv", *texts])


def _choose(methods: str | Sequence[str | type[Method]], references: bool) -> list[type[Method]]:
    if isinstance(methods, str):
        is_all = methods.strip().lower() == "all"
        methods = list(METHODS) if is_all else [name for name in methods.split(",") if name.strip()]
    if not methods:
        raise GdfmError(f"--methods is empty. Choose from: {', '.join(METHODS)}.")
    chosen: dict[str, type[Method]] = {}
    for reference in dict.fromkeys(["pretrain", *methods, *ORACLES] if references else methods):
        method = find_method(reference)
        if chosen.setdefault(method.name, method) is not method:
            raise GdfmError(f"Two of the methods are named {method.name!r}. Rename one.")
    return list(chosen.values())
