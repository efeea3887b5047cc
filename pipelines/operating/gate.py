"""Compares a new model with the published one, on young clicks that neither has trained on.

Their labels are far from final. But a click that converts at all has done so by its latest reveal
with a chance F, known from recent closed clicks, so a model predicts p · F for that reveal.
"""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import torch

from gdfm.data_contracts.spec.model import Spec
from gdfm.data_contracts.store import Version
from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.steps import step
from gdfm.pipelines.operating.feed import CHANCE_ERRORS, discrepancy, doubts_about_feed
from gdfm.pipelines.operating.rebinning import bins_for
from gdfm.sql.connection import open_dataset
from gdfm.sql.loader import part_tables, render, run
from gdfm.training.networks.inference import evaluate
from gdfm.training.persistence.model import SavedModel

_MOST_CLICKS = 1_000_000
_MOST_SEGMENTS, _VALUES = 5, 10
_PRIOR_CONVERSIONS = 20
_FEW_CONVERSIONS = 20
_LOSS_ERRORS = 2
_CLEARLY_WORSE = 1.1
_CONSTANT = "a constant rate"
_MODELS = ("candidate", "published")


@dataclass(frozen=True)
class Thresholds:
    max_loss_increase: float
    max_miscalibration: float


@step(may_retry=False)
def judge_candidate(
    data: Path,
    candidate: SavedModel,
    published: SavedModel | None,
    thresholds: Thresholds,
    segments: Sequence[str],
) -> dict[str, Any]:
    """With no published model that can score these clicks, the rival is the closed clicks' rate."""
    models = {"candidate": candidate, "published": published}
    after_s = max(model.learned_until_s or 0 for model in models.values() if model)
    young, closed, version = _read(data, after_s)
    spec = version.manifest.spec
    result: dict[str, Any] = {
        "after_s": after_s,
        "clicks": len(young),
        "conversions": int(young["seen"].sum()),
        "rival": "the published model" if published else _CONSTANT,
        "thresholds": asdict(thresholds),
        "failures": [],
        "calibration": [],
    }
    if young.is_empty():
        result["failures"].append(
            "No click that both models have yet to learn from has had a reveal. Raise --holdout."
        )
        return result

    base_rate = (closed["delay_s"].count() + 0.5) / (len(closed) + 1)
    for name, model in models.items():
        is_alike = model and model.spec.classes == spec.classes
        bins = bins_for(model, candidate, young) if model and is_alike else None
        if model and bins is not None:
            features = bins.cast(pl.Int32).to_numpy(order="c")
            p = evaluate(model.scores, features, torch.device("cpu"))[:, 0]
            young = young.with_columns(pl.Series(name, p, pl.Float64))
        else:
            young, result["rival"] = young.with_columns(pl.lit(base_rate).alias(name)), _CONSTANT
    columns = _segment_columns(spec, closed, segments)
    shown = {name: _share_shown(young, closed, column, spec) for name, column in columns.items()}
    overall = (
        sum(shown.values()) / len(shown) if shown else _share_shown(young, closed, pl.lit(0), spec)
    )

    result |= _likelihood(young, np.asarray(overall))
    result["calibration"] = _calibration(young, "all", pl.lit(None, pl.String), overall)
    for name, column in columns.items():
        result["calibration"] += _calibration(young, name, column, shown[name])
    result["failures"] = _failures(result, thresholds)
    everything = result["calibration"][0]
    if published:
        usual = base_rate * float(np.sum(np.asarray(overall)))
        doubts = doubts_about_feed(version, everything, usual, thresholds.max_miscalibration)
        result["failures"] = doubts + result["failures"]
    result["is_weak"] = max(everything["seen"], everything["published"]) < _FEW_CONVERSIONS
    return result


def _read(data: Path, after_s: int) -> tuple[pl.DataFrame, pl.DataFrame, Version]:
    connection, version = open_dataset(data)
    manifest = version.manifest
    spec, until_s = manifest.spec, manifest.complete_until
    closed_s = min(until_s - spec.label_window_s, manifest.parts[-1].last_time_s)

    def clicks(from_s: int, to_s: int) -> pl.DataFrame:
        parts = [p for p in manifest.parts if p.last_time_s >= from_s and p.first_time_s <= to_s]
        stored = part_tables(version.path, parts or manifest.parts[-1:])
        every = 1 + sum(part.rows for part in parts[1:-1]) // _MOST_CLICKS
        query = render("serving/gate_clicks", spec, stored=stored)
        rows: pl.DataFrame = run(
            connection, query, spec, from_s=from_s, to_s=to_s, every=every, until_s=until_s
        ).pl()
        return rows

    with connection:
        young = clicks(after_s + 1, until_s - spec.revealing_times_s[0])
        return young, clicks(closed_s - spec.pretraining_s, closed_s), version


def _segment_columns(spec: Spec, closed: pl.DataFrame, names: Sequence[str]) -> dict[str, pl.Expr]:
    """By default those with the fewest values, which have the most clicks for each."""
    ids = {
        name: f"id_{place}" for place, name in enumerate(column.name for column in spec.id_columns)
    }
    if unknown := [name for name in names if name not in ids]:
        raise GdfmError(f"--segments: the dataset keeps no {unknown[0]!r}, only {', '.join(ids)}.")
    values = {
        name: closed[column].n_unique()
        for name, column in ids.items()
        if name not in spec.click_key[:1]
    }
    fewest = sorted((name for name in values if values[name] > 1), key=values.__getitem__)
    return {name: pl.col(ids[name]) for name in names or fewest[:_MOST_SEGMENTS]}


def _share_shown(
    young: pl.DataFrame, closed: pl.DataFrame, segment: pl.Expr, spec: Spec
) -> pl.Series:
    """F of each young click: its segment's, drawn towards the overall one where that is thin."""
    reveals = pl.DataFrame({"delta_s": spec.revealing_times_s})
    delays = (
        closed.drop_nulls("delay_s").select("delay_s", value=segment).join(reveals, how="cross")
    )
    is_shown = pl.col("delay_s") <= pl.col("delta_s")
    usual = delays.group_by("delta_s").agg(usual=(is_shown.sum() + 0.5) / (pl.len() + 1))
    own = delays.group_by("delta_s", "value").agg(shown=is_shown.sum(), conversions=pl.len())
    rows = young.select("delta_s", value=segment).join(
        usual, "delta_s", "left", maintain_order="left"
    )
    rows = rows.join(own, ["delta_s", "value"], "left", nulls_equal=True, maintain_order="left")
    shown, conversions = pl.col("shown").fill_null(0), pl.col("conversions").fill_null(0)
    prior = pl.col("usual").fill_null(0.5) * _PRIOR_CONVERSIONS
    return rows.select((shown + prior) / (conversions + _PRIOR_CONVERSIONS)).to_series()


def _likelihood(young: pl.DataFrame, shown: Any) -> dict[str, Any]:
    seen, losses = young["seen"].to_numpy(), {}
    for name in _MODELS:
        q = (young[name].to_numpy() * shown).clip(1e-9, 1 - 1e-9)
        losses[name] = -np.log(np.where(seen, q, 1 - q))
    gap = losses["candidate"] - losses["published"]
    return {
        "log_loss": {name: float(loss.mean()) for name, loss in losses.items()},
        "standard_error": float(gap.std() / math.sqrt(len(gap))),
    }


def _calibration(
    young: pl.DataFrame, name: str, segment: pl.Expr, shown: Any
) -> list[dict[str, Any]]:
    expected = ((pl.col(model) * pl.col("shown")).sum().alias(model) for model in _MODELS)
    groups = young.with_columns(shown=shown, value=segment).group_by("value")
    table = groups.agg(*expected, clicks=pl.len(), seen=pl.sum("seen"))
    largest = table.sort("clicks", "value", descending=[True, False]).head(_VALUES)
    return [{"segment": name, **row} for row in largest.to_dicts()]


def _failures(result: dict[str, Any], thresholds: Thresholds) -> list[str]:
    """A difference counts only if it is past its threshold, and more than chance explains."""
    failures, (new, old) = [], (result["log_loss"][name] for name in _MODELS)
    if new - old > max(thresholds.max_loss_increase * old, _LOSS_ERRORS * result["standard_error"]):
        failures.append(
            f"Its log loss on early reveals is {new:.4f}, {new / old - 1:.1%} above the rival's "
            f"{old:.4f}. The threshold is {thresholds.max_loss_increase:.1%}."
        )
    for row in result["calibration"]:
        seen, expected = row["seen"], row["candidate"]
        (off, errors), (rival_off, _) = (discrepancy(seen, row[name]) for name in _MODELS)
        row["fails"] = (
            off > max(thresholds.max_miscalibration, _CLEARLY_WORSE * rival_off)
            and errors > CHANCE_ERRORS
        )
        if row["fails"]:
            where = (
                "all clicks" if row["segment"] == "all" else f"{row['segment']} {row['value']!r}"
            )
            failures.append(
                f"For {where} it expects {expected:,.1f} early conversions, and sees {seen:,}. "
                f"The threshold is a ratio of {thresholds.max_miscalibration:g}."
            )
    return failures
