"""Each recent click's p, from a run.

The score that the run gave a click when it happened is preferred. It knew nothing later, so a
backtest can use it, and reading it needs no torch.
"""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl

from gdfm.data_contracts.store import Version
from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.files import read_json
from gdfm.pipelines.forecasting.inputs.recent import Recent, read_columns
from gdfm.pipelines.forecasting.nowcasting.triangle import Floats, Integers
from gdfm.pipelines.reports.comparison.statistics import ORACLES
from gdfm.training.persistence.names import METRICS_NAME, MODEL_NAME, PREDICTIONS_NAME


@dataclass(frozen=True)
class Scored:
    then: Recent
    """The clicks with the scores that they got when they happened."""
    now: Recent
    """The same, with the final model's scores for the open clicks that got none."""
    method: str


def with_scores(clicks: Recent, version: Version, run: Path, *, is_for_the_past: bool) -> Scored:
    method, has_same_ids = _identify(run, version)
    if method in ORACLES:
        raise GdfmError(f"{run} is of {method}, which knows the future. Give another --run.")
    p = np.full(len(clicks), np.nan)
    if has_same_ids and (run / PREDICTIONS_NAME).is_file():
        p = _read_scores(run / PREDICTIONS_NAME, clicks.click_id)
    elif is_for_the_past:
        raise GdfmError(
            f"--backtest and --as-of need the scores that clicks got at their time, and {run} has "
            f"none of {version.folder}.\nGive --run the folder of a `gdfm train` on this dataset."
        )
    then = replace(clicks, p=p)
    if len(unscored := np.intersect1d(clicks.open, np.flatnonzero(np.isnan(p)), True)):
        p, first = p.copy(), int(unscored[0])
        later = _score(version, run, len(clicks) - first)
        p[first:] = np.where(np.isnan(p[first:]), later, p[first:])
    return Scored(then, replace(clicks, p=p), method)


def _identify(run: Path, version: Version) -> tuple[str, bool]:
    """Return the run's method, and whether its click ids are this dataset's."""
    if not (run / MODEL_NAME).is_file():
        raise GdfmError(
            f"{run} holds no {MODEL_NAME}. Make one with `gdfm train`, or leave out --run."
        )
    try:
        metrics, manifest = read_json(run / METRICS_NAME), version.manifest
        method, learned_until_s = str(metrics["method"]), metrics.get("learned_until_s") or 0
        has_same_ids = manifest.grew_from(metrics["dataset_version_id"])
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise GdfmError(f"{run / METRICS_NAME} is missing or damaged. Train again.") from error
    if learned_until_s > manifest.end_s:
        raise GdfmError(
            f"{run} has learned from a later time than {version.folder} reaches, so its forecast "
            "would know the future.\nTrain on this dataset, or leave out --run."
        )
    return method, has_same_ids


def _read_scores(path: Path, click_id: Integers) -> Floats:
    """Return the stored p of each of these clicks, or NaN where the file has none."""
    wanted = pl.LazyFrame({"click_id": click_id}).with_row_index("place")
    try:
        stored = pl.scan_parquet(path, glob=False, hive_partitioning=False).select("click_id", "p")
        scores = (
            stored.filter(pl.col("click_id") >= click_id.min()).join(wanted, "click_id").collect()
        )
    except pl.exceptions.PolarsError as error:
        raise GdfmError(f"{path} is damaged. Train again.") from error
    p = np.full(len(click_id), np.nan)
    p[scores["place"].to_numpy()] = scores["p"].to_numpy()
    return p


def _score(version: Version, run: Path, count: int) -> Floats:
    """Score the last `count` stored clicks with the run's final model."""
    import torch

    from gdfm.training.networks.inference import evaluate
    from gdfm.training.persistence.model import load_model

    model, manifest, cpu = load_model(run), version.manifest, torch.device("cpu")
    if (model.bins, model.spec.features) != (manifest.bins, manifest.spec.features):
        raise GdfmError(
            f"{run} was trained on other bins than those of {version.folder}. Train on this "
            "dataset, or leave out --run."
        )
    names, scores = [feature.name for feature in model.spec.features], []
    skipped = sum(part.rows for part in manifest.parts) - count
    for part in manifest.parts:
        if skipped < part.rows:
            bins = read_columns(version, [part], "clicks", names).slice(skipped).cast(pl.Int32)
            scores.append(evaluate(model.scores, bins.to_numpy(order="c"), cpu, is_bulk=True))
        skipped = max(0, skipped - part.rows)
    return np.concatenate(scores)[:, 0].astype(np.float64)
