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
from gdfm.pipelines.forecasting.recent import Floats, Recent, read_columns
from gdfm.training.persistence.names import METRICS_NAME, MODEL_NAME, PREDICTIONS_NAME

_PEEKING = ("oracle", "oracle-replay")


@dataclass(frozen=True)
class Scored:
    then: Recent
    """With the scores that the clicks got when they happened."""
    now: Recent
    """And with the model's for the open clicks that got none."""
    method: str


def with_scores(clicks: Recent, version: Version, run: Path, *, is_for_backtest: bool) -> Scored:
    method, is_its_own = _identify(run, version)
    if method in _PEEKING:
        raise GdfmError(f"{run} is of {method}, which knows the future. Give another --run.")
    p = np.full(len(clicks), np.nan)
    if is_its_own and (run / PREDICTIONS_NAME).is_file():
        _read_scores(run / PREDICTIONS_NAME, clicks.first_click_id, p)
    elif is_for_backtest:
        raise GdfmError(
            f"A backtest needs the scores that clicks got at their time, and {run} has none of "
            f"{version.folder}.\nGive --run the folder of a `gdfm train` on this very dataset."
        )
    then = replace(clicks, p=p)
    if len(unscored := clicks.open[np.isnan(p[clicks.open])]):
        p, first = p.copy(), int(unscored[0])
        later = _score(version, run, clicks.first_click_id + first)
        p[first:] = np.where(np.isnan(p[first:]), later, p[first:])
    return Scored(then, replace(clicks, p=p), method)


def _identify(run: Path, version: Version) -> tuple[str, bool]:
    """Its method, and whether its click ids are this dataset's."""
    if not (run / MODEL_NAME).is_file():
        raise GdfmError(
            f"{run} holds no {MODEL_NAME}. Make one with `gdfm train`, or leave out --run."
        )
    try:
        metrics, manifest = read_json(run / METRICS_NAME), version.manifest
        method, learned_until_s = str(metrics["method"]), metrics.get("learned_until_s") or 0
        is_its_own = manifest.grew_from(metrics["dataset_version_id"])
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise GdfmError(f"{run / METRICS_NAME} is missing or damaged. Train again.") from error
    if learned_until_s > manifest.complete_until:
        raise GdfmError(
            f"{run} has learned from a later time than {version.folder} reaches, so its forecast "
            "would know the future.\nTrain on this dataset, or leave out --run."
        )
    return method, is_its_own


def _read_scores(path: Path, first_click_id: int, p: Floats) -> None:
    place = pl.col("click_id") - first_click_id
    try:
        stored = pl.scan_parquet(path, glob=False, hive_partitioning=False)
        scores = stored.filter(pl.col("click_id") >= first_click_id).select(place, "p").collect()
        p[scores["click_id"].to_numpy()] = scores["p"].to_numpy()
    except (pl.exceptions.PolarsError, IndexError) as error:
        raise GdfmError(f"{path} is damaged. Train again.") from error


def _score(version: Version, run: Path, first_click_id: int) -> Floats:
    """Of the stored clicks from this one on."""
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
    for part in manifest.parts:
        if (skipped := max(0, first_click_id - part.first_click_id)) < part.rows:
            bins = read_columns(version, [part], "clicks", names).slice(skipped).cast(pl.Int32)
            scores.append(evaluate(model.scores, bins.to_numpy(order="c"), cpu, is_bulk=True))
    return np.concatenate(scores)[:, 0].astype(np.float64)
