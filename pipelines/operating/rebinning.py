"""The bins that a model of an earlier dataset would give a rebuilt one's clicks."""

import math
import tempfile
from pathlib import Path

import polars as pl

from gdfm.pipelines.engine.local import open_engine
from gdfm.pipelines.features.bins import Rule, binned_features
from gdfm.training.persistence.model import SavedModel


def bins_for(model: SavedModel, own: SavedModel, clicks: pl.DataFrame) -> pl.DataFrame | None:
    """`clicks` has the columns of the gate's query, on the dataset of `own`.

    A number is not stored, so its bin's upper edge stands for it. None if an input is gone.
    """
    features = {(f.source, f.kind): (n, f) for n, f in enumerate(own.spec.features)}
    kept = {(c.name, c.kind): n for n, c in enumerate(own.spec.id_columns)}
    kinds = {column.name: column.kind for column in model.spec.raw_columns}
    if (model.spec.features, model.bins) == (own.spec.features, own.bins):
        return clicks.select(f"bin_{n}" for n in range(len(own.spec.features)))
    inputs = {"click_time_s": clicks["click_time_s"]}
    for feature in (feature for feature in model.spec.features if feature.kind != "clock"):
        source, kind = feature.source, kinds.get(feature.source)
        if model.bins[feature.name]["rule"] == "intervals" and (source, feature.kind) in features:
            place, its = features[source, feature.kind]
            inputs[source] = _numbers(clicks[f"bin_{place}"], own.bins[its.name])
        elif kind and (source, kind) in kept:
            text = clicks[f"id_{kept[source, kind]}"]
            base = {"id": 10, "integer": 10, "hash": 16}.get(kind)
            inputs[source] = text.str.to_integer(base=base) if base else text
        else:
            return None
    rows = pl.DataFrame(inputs)
    with tempfile.TemporaryDirectory() as scratch, open_engine(Path(scratch)) as engine:
        return rows.select(binned_features(engine, rows, model.spec, model.bins))


def _numbers(bins: pl.Series, rule: Rule) -> pl.Series:
    edges = [float(edge) for edge in rule["edges"]]
    values = [None] * rule["first_bin"] + [*edges, math.nextafter(max(edges, default=0), math.inf)]
    return pl.Series(values, dtype=pl.Float64).gather(bins)
