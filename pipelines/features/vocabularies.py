"""Chooses the values of a category or a list that get bins of their own."""

import math
from collections.abc import Iterable

import polars as pl

from gdfm.data_contracts.spec.model import Feature
from gdfm.pipelines.features.bins import Rule
from gdfm.pipelines.ingest.categories import canonical, elements

MOST_VALUES = 50_000
_SPARE_SHARE = 0.2
_MOST_COUNTED = 1_000_000
_COUNTS = pl.Schema({"value": pl.String(), "n": pl.Int64()})


def count_values(clicks: pl.DataFrame, features: list[Feature]) -> dict[str, pl.DataFrame]:
    counts = {}
    for source, kind in {feature.source: feature.kind for feature in features}.items():
        found = clicks[source].drop_nulls().alias("value").value_counts(name="n").cast(_COUNTS)
        if kind == "list":
            found = found.with_columns(elements(found["value"])).explode(
                "value", empty_as_null=True
            )
        counts[source] = found.with_columns(canonical(found["value"]))
    return counts


def fit_vocabularies(
    features: list[Feature], parts: Iterable[dict[str, pl.DataFrame]]
) -> dict[str, Rule]:
    """`parts` are the counts of the pretraining period."""
    counts = {feature.source: _COUNTS.to_frame() for feature in features}
    for part in parts:
        for source, more in part.items():
            merged = pl.concat([counts[source], more]).group_by("value").agg(pl.sum("n"))
            counts[source] = _top(merged, _MOST_COUNTED) if len(merged) > _MOST_COUNTED else merged
    rules = {}
    for feature in features:
        room = min(MOST_VALUES, feature.bins - 1 - math.ceil(_SPARE_SHARE * feature.bins))
        found = counts[feature.source]
        if len(found) > room:  # most of those seen once will not be seen again
            found = found.filter(pl.col("n") > 1)
        values = _top(found, room)["value"].to_list()
        rules[feature.name] = {"rule": "vocabulary", "bins": feature.bins, "values": values}
    return rules | _list_slots(features, rules)


def _top(counts: pl.DataFrame, most: int) -> pl.DataFrame:
    return counts.sort("n", "value", descending=[True, False]).head(most)


def _list_slots(features: list[Feature], rules: dict[str, Rule]) -> dict[str, Rule]:
    """A list's values are stored once, with its first slot."""
    slots: dict[str, Rule] = {}
    names: dict[str, list[str]] = {}
    for feature in (feature for feature in features if feature.kind == "list"):
        earlier = names.setdefault(feature.source, [])
        slots[feature.name] = rules[feature.name] | {"slot": len(earlier)}
        if earlier:
            del slots[feature.name]["values"]
            slots[feature.name]["values_of"] = earlier[0]
        earlier.append(feature.name)
    return slots
