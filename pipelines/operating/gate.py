"""Compares a new model with the published one, on young clicks that neither has trained on.

Their labels are far from final. But a click that converts at all has done so by its latest reveal
with a chance F, known from recent closed clicks, so a model predicts p · F for that reveal.

In a short log the pretraining clicks stand in for closed ones. Nobody knows yet what they will end
at, so each model's p is scaled down to what they have reached, within reason.
"""

import math
import tempfile
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import torch
from numpy.typing import NDArray

from gdfm.data_contracts.coverage import is_pretraining_open
from gdfm.data_contracts.likely_delays import likely_delays_s
from gdfm.data_contracts.manifest import Manifest
from gdfm.data_contracts.spec.model import RawColumn, Spec
from gdfm.data_contracts.store import Version
from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.steps import step
from gdfm.data_contracts.withdrawals import will_be_withdrawn
from gdfm.pipelines.engine.local import open_engine
from gdfm.pipelines.features.bins import binned_features
from gdfm.pipelines.operating.feed import CHANCE_ERRORS, discrepancy, feed_failures
from gdfm.sql.connection import open_dataset
from gdfm.sql.life_table import life_table
from gdfm.sql.loader import part_tables, render, run
from gdfm.training.networks.inference import evaluate
from gdfm.training.persistence.model import SavedModel

_MOST_CLICKS = 1_000_000
_MOST_SEGMENTS, _VALUES = 5, 10
_PRIOR_CONVERSIONS = 20
_FEW_CONVERSIONS = 20
_LOSS_ERRORS = 2
_CLEARLY_WORSE = 1.1
_LEAST_REACHED = 0.4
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
    """Compare the candidate with its rival, and return the figures and any `failures`.

    The rival is the published model, or the closed clicks' rate if that cannot score these clicks.
    """
    models = {"candidate": candidate, "published": published}
    after_s = max(model.learned_until_s or 0 for model in models.values() if model)
    young, closed, version = _read_clicks(data, after_s)
    spec = version.manifest.spec
    result: dict[str, Any] = {
        "after_s": after_s,
        "clicks": len(young),
        "conversions": int(young["seen"].sum()),
        "rival": "the published model" if published else _CONSTANT,
        "thresholds": asdict(thresholds),
        "failures": [],
        "feed_failures": [],
        "calibration": [],
    }
    if young.is_empty():
        result["failures"].append(
            "No click that both models have yet to learn from has had a reveal. Raise --holdout."
        )
        return result

    base_rate = (closed["delay_s"].count() + 0.5) / (len(closed) + 1)
    are_open = is_pretraining_open(version.manifest)
    for name, model in models.items():
        if (p := _scores(model, version.manifest, young)) is not None:
            if are_open and (earlier := _scores(model, version.manifest, closed)) is not None:
                p = p * np.clip(base_rate / earlier.mean(), _LEAST_REACHED, 1)
            young = young.with_columns(pl.Series(name, p, pl.Float64))
        else:
            young, result["rival"] = young.with_columns(pl.lit(base_rate).alias(name)), _CONSTANT
    columns = _segment_columns(spec, closed, segments)
    revealed = {
        name: _share_revealed(young, closed, column, spec) for name, column in columns.items()
    }
    overall = (
        sum(revealed.values()) / len(revealed)
        if revealed
        else _share_revealed(young, closed, pl.lit(0), spec)
    )

    result |= _likelihood(young, np.asarray(overall))
    result["calibration"] = _calibration(young, "all", pl.lit(None, pl.String), overall)
    for name, column in columns.items():
        result["calibration"] += _calibration(young, name, column, revealed[name])
    result["failures"] = _failures(result, thresholds)
    everything = result["calibration"][0]
    if published:
        usual = base_rate * float(np.sum(np.asarray(overall)))
        result["feed_failures"] = feed_failures(everything, usual, thresholds.max_miscalibration)
        result["failures"] = result["feed_failures"] + result["failures"]
    result["is_weak"] = max(everything["seen"], everything["published"]) < _FEW_CONVERSIONS
    return result


def _read_clicks(data: Path, after_s: int) -> tuple[pl.DataFrame, pl.DataFrame, Version]:
    """Return a sample of the clicks after `after_s`, one of recent closed clicks, and the data."""
    connection, version = open_dataset(data)
    manifest = version.manifest
    spec, until_s = manifest.spec, manifest.complete_until
    closed_s = min(until_s - spec.label_window_s, manifest.parts[-1].last_time_s)
    closed_s = max(closed_s, spec.stream_start_s - 1)

    def clicks(from_s: int, to_s: int) -> pl.DataFrame:
        parts = [p for p in manifest.parts if p.last_time_s >= from_s and p.first_time_s <= to_s]
        stored = part_tables(version.path, parts or manifest.parts[-1:])
        every = 1 + sum(part.rows for part in parts[1:-1]) // _MOST_CLICKS
        query = render(
            "serving/gate_clicks",
            spec,
            stored=stored,
            raw_inputs=_raw_inputs(manifest),
            has_reports=manifest.has_reports,
        )
        rows: pl.DataFrame = run(
            connection, query, spec, from_s=from_s, to_s=to_s, every=every, until_s=until_s
        ).pl()
        click_id, time_s, shortest_s, delay_s = (
            rows[name].fill_null(-1).to_numpy()
            for name in ("click_id", "click_time_s", "shortest_s", "delay_s")
        )
        stands = (delay_s >= 0) & ~will_be_withdrawn(manifest, click_id, time_s + delay_s)
        likely_s = pl.Series(likely_delays_s(click_id, shortest_s, delay_s))
        rows = rows.with_columns(delay_s=pl.when(pl.Series(stands)).then(likely_s))
        return rows.with_columns(seen=(pl.col("delay_s") <= pl.col("delta_s")).fill_null(False))

    with connection:
        young = clicks(after_s + 1, until_s - spec.revealing_times_s[0])
        return young, clicks(closed_s - spec.pretraining_s, closed_s), version


def _scores(
    model: SavedModel | None, manifest: Manifest, clicks: pl.DataFrame
) -> NDArray[np.float32] | None:
    """Return the model's p, or None if it cannot score these clicks."""
    if not model or model.spec.classes != manifest.spec.classes:
        return None
    if (bins := _bins_for(model, manifest, clicks)) is None:
        return None
    features = bins.cast(pl.Int32).to_numpy(order="c")
    return evaluate(model.scores, features, torch.device("cpu"))[:, 0]


def _raw_inputs(manifest: Manifest) -> list[RawColumn]:
    """List the raw columns whose values are stored for every click."""
    spec = manifest.spec
    stored = set(spec.ids)
    if manifest.has_raw_values:
        stored |= {feature.source for feature in spec.features if feature.kind == "number"}
    return [column for column in spec.raw_columns if column.name in stored]


def _bins_for(model: SavedModel, manifest: Manifest, clicks: pl.DataFrame) -> pl.DataFrame | None:
    """Return the clicks' bins under the model's own rules, or None if an input is not stored.

    A stored bin serves where its rule is the model's too, as that of a history feature always is.
    """
    spec, bins, differing = manifest.spec, {}, []
    for feature in model.spec.features:
        has_same_rule = model.bins.get(feature.name) == manifest.bins.get(feature.name)
        has_same_clock = feature.kind != "clock" or model.spec.time_zone == spec.time_zone
        if feature in spec.features and has_same_rule and has_same_clock:
            bins[feature.name] = clicks[f"bin_{spec.features.index(feature)}"]
        else:
            differing.append(feature)
    kinds = {column.name: column.kind for column in model.spec.raw_columns}
    inputs = {
        column.name: f"raw_{place}"
        for place, column in enumerate(_raw_inputs(manifest))
        if kinds.get(column.name) == column.kind
    }
    if any(feature.kind != "clock" and feature.source not in inputs for feature in differing):
        return None
    if differing:
        rows = clicks.select("click_time_s", *(pl.col(n).alias(s) for s, n in inputs.items()))
        with tempfile.TemporaryDirectory() as scratch, open_engine(Path(scratch)) as engine:
            binned = binned_features(
                engine, rows, replace(model.spec, features=differing), model.bins
            )
            bins |= rows.select(binned).to_dict()
    return pl.DataFrame({feature.name: bins[feature.name] for feature in model.spec.features})


def _segment_columns(spec: Spec, closed: pl.DataFrame, names: Sequence[str]) -> dict[str, pl.Expr]:
    """Choose the columns to check calibration by: by default, those with the fewest values."""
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


def _share_revealed(
    young: pl.DataFrame, closed: pl.DataFrame, segment: pl.Expr, spec: Spec
) -> pl.Series:
    """Return F for each young click: its segment's, shrunk towards that of all segments."""
    reveals_s = pl.Series(spec.revealing_times_s)
    conversions = closed.drop_nulls("delay_s")
    exits = conversions.with_columns(
        delay_s=reveals_s.gather(reveals_s.search_sorted(conversions["delay_s"], "left")),
        events=1,
        leaving=1,
    )

    def shrunk(segment: pl.Expr, prior: pl.Series | float, strength: float) -> pl.Series:
        curves = life_table(exits.select("delay_s", "events", "leaving", segment=segment))
        sizes = curves.group_by("segment").agg(size=pl.max("at_risk"))
        shares = (
            sizes.join(reveals_s.to_frame("delay_s"), how="cross")
            .join(curves, ["segment", "delay_s"], "left", nulls_equal=True)
            .sort("delay_s")
            .with_columns(pl.col("event_share").forward_fill().over("segment"))
        )
        rows = young.select(segment=segment, delay_s="delta_s").join(
            shares, ["segment", "delay_s"], "left", nulls_equal=True, maintain_order="left"
        )
        share, size = rows["event_share"].fill_null(0), rows["size"].fill_null(0)
        return (share * size + prior * strength) / (size + strength)

    return shrunk(segment, shrunk(pl.lit(0), 0.5, 1), _PRIOR_CONVERSIONS)


def _likelihood(young: pl.DataFrame, revealed: Any) -> dict[str, Any]:
    seen, losses = young["seen"].to_numpy(), {}
    for name in _MODELS:
        q = (young[name].to_numpy() * revealed).clip(1e-9, 1 - 1e-9)
        losses[name] = -np.log(np.where(seen, q, 1 - q))
    gap = losses["candidate"] - losses["published"]
    return {
        "log_loss": {name: float(loss.mean()) for name, loss in losses.items()},
        "standard_error": float(gap.std() / math.sqrt(len(gap))),
    }


def _calibration(
    young: pl.DataFrame, name: str, segment: pl.Expr, revealed: Any
) -> list[dict[str, Any]]:
    expected = ((pl.col(model) * pl.col("revealed")).sum().alias(model) for model in _MODELS)
    groups = young.with_columns(revealed=revealed, value=segment).group_by("value")
    table = groups.agg(*expected, clicks=pl.len(), seen=pl.sum("seen"))
    largest = table.sort("clicks", "value", descending=[True, False]).head(_VALUES)
    return [{"segment": name, **row} for row in largest.to_dicts()]


def _failures(result: dict[str, Any], thresholds: Thresholds) -> list[str]:
    """List the differences that are past their threshold, and larger than chance explains."""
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
