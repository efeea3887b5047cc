"""Fits the rules that `bins.py` applies."""

from collections.abc import Iterable
from typing import Any

import polars as pl

from gdfm.data_contracts.spec.derived import EDGES
from gdfm.data_contracts.spec.model import Feature, Spec
from gdfm.data_contracts.support.steps import step
from gdfm.pipelines.engine.local import Engine
from gdfm.pipelines.engine.spill import KeyRange, Run, read_range
from gdfm.pipelines.features.bins import Rule
from gdfm.pipelines.features.vocabularies import count_values, fit_vocabularies

_PAPER_BLANK = -1
_DIGITS = 6


@step(may_retry=True)
def fit_bins(
    engine: Engine, spec: Spec, protocol: str, clicks: list[Run], minutes: list[KeyRange]
) -> dict[str, Rule]:
    rules = {feature.name: _unfitted(feature) for feature in spec.features}
    before_stream = spec.stream_start_s // 60 - 1
    early = [
        KeyRange(part.first, min(part.last, before_stream), part.rows)
        for part in minutes
        if part.first <= before_stream
    ]

    def read(part: KeyRange, features: list[Feature]) -> pl.DataFrame:
        return read_range(clicks, part, list(dict.fromkeys(f.source for f in features)))

    if named := [feature for feature in spec.features if feature.kind in ("category", "list")]:
        counts = engine.map(lambda part: count_values(read(part, named), named), early)
        rules |= fit_vocabularies(named, counts)
    if not (numbers := [feature for feature in spec.features if feature.kind == "number"]):
        return rules
    if protocol == "strict":
        return rules | _quantiles(numbers, engine.map(lambda p: _tallies(read(p, numbers)), early))
    extremes = engine.map(lambda part: _extremes(read(part, numbers)), minutes)
    return rules | _equal_widths(numbers, extremes)


def _unfitted(feature: Feature) -> Rule:
    if feature.kind in EDGES:
        return _intervals(feature, EDGES[feature.kind], 1, 0)
    return {"rule": "md5" if feature.kind == "text" else "modulo", "bins": feature.bins}


def _extremes(frame: pl.DataFrame) -> pl.DataFrame:
    values = pl.all().fill_null(_PAPER_BLANK)
    return pl.concat([frame.select(values.min()), frame.select(values.max())])


def _equal_widths(features: list[Feature], frames: Iterable[pl.DataFrame]) -> dict[str, Rule]:
    """Over the whole log, closed on the right as in the authors' release, with blanks as -1."""
    extremes, rules = pl.concat(frames), {}
    for feature in features:
        lowest, *_, highest = sorted(extremes[feature.source])
        # An integer exceeds an edge exactly when it exceeds its floor, so no rounding can creep in.
        edges = [lowest + (highest - lowest) * k // feature.bins for k in range(1, feature.bins)]
        rules[feature.name] = _intervals(feature, edges, 0, sum(e < _PAPER_BLANK for e in edges))
    return rules


def _tallies(frame: pl.DataFrame) -> dict[str, pl.DataFrame]:
    return {
        column.name: _tally([column.drop_nulls().alias("value").value_counts(name="n")])
        for column in frame
    }


def _quantiles(
    features: list[Feature], parts: Iterable[dict[str, pl.DataFrame]]
) -> dict[str, Rule]:
    """Of the pretraining period. Bin 0 is for blanks, and equal quantiles share a bin."""
    tallies: dict[str, pl.DataFrame] = {}
    for part in parts:
        for name, tally in part.items():
            tallies[name] = _tally([tallies[name], tally]) if name in tallies else tally
    rules = {}
    for feature in features:
        tally = tallies.get(feature.source, pl.DataFrame(schema={"value": pl.Int64, "n": pl.Int64}))
        slots, n = feature.bins - 1, pl.col("n")
        # A value is an edge if the running share reaches a new multiple of 1 / slots with it.
        reached = (n.cum_sum() * slots // n.sum()).clip(upper_bound=slots - 1)
        edges = tally.filter(reached > reached.shift(fill_value=0))["value"].to_list()
        rules[feature.name] = _intervals(feature, edges, 1, 0)
    return rules


def _tally(pieces: list[pl.DataFrame]) -> pl.DataFrame:
    """Fractions that agree in their first digits count as the largest, to keep the tally small."""
    value, joined = pl.col("value"), pl.concat(pieces).cast({"n": pl.Int64})
    alike = value.round_sig_figs(_DIGITS) if joined.schema["value"].is_float() else value
    return joined.group_by(alike=alike).agg(value.max(), pl.sum("n")).drop("alike").sort("value")


def _intervals(feature: Feature, edges: list[Any], first_bin: int, blank_bin: int) -> Rule:
    return {
        "rule": "intervals",
        "bins": feature.bins,
        "first_bin": first_bin,
        "blank_bin": blank_bin,
        "edges": edges,
    }
