"""Fits bins and applies them. A stored rule is plain enough to repeat in any language.

modulo     bin = id mod bins, and 0 for a blank
md5        bin = the first 8 hexadecimal digits of the text's MD5, mod bins, and 0 for a blank
intervals  bin = first_bin + the number of edges below the value, and blank_bin for a blank
"""

from collections.abc import Iterable
from typing import Any

import polars as pl
import pyarrow as pa

from gdfm.data_contracts.spec.model import Feature, Spec
from gdfm.data_contracts.support.steps import step
from gdfm.pipelines.engine.local import Engine, as_arrow
from gdfm.pipelines.engine.spill import KeyRange, Run, read_range
from gdfm.sql.loader import render

Rule = dict[str, Any]

_PAPER_BLANK = -1
_DIGITS = 6


@step(may_retry=True)
def fit_bins(
    engine: Engine, spec: Spec, protocol: str, clicks: list[Run], minutes: list[KeyRange]
) -> dict[str, Rule]:
    rules: dict[str, Rule] = {
        f.name: {"rule": "md5" if f.kind == "text" else "modulo", "bins": f.bins}
        for f in spec.features
    }
    numbers = [feature for feature in spec.features if feature.kind == "number"]
    if not numbers:
        return rules

    def read(part: KeyRange) -> pl.DataFrame:
        return read_range(clicks, part, [feature.source for feature in numbers])

    if protocol == "strict":
        early = [part for part in minutes if part.first * 60 < spec.stream_start_s]
        return rules | _quantiles(numbers, engine.map(lambda p: _tallies(read(p)), early))
    return rules | _equal_widths(numbers, engine.map(lambda p: _extremes(read(p)), minutes))


def binned_features(
    engine: Engine, rows: pl.DataFrame, spec: Spec, rules: dict[str, Rule]
) -> list[pl.Expr]:
    hashes = _hashes(engine, spec, [rows[f.source] for f in spec.features if f.kind == "text"])
    return [
        _binned(
            pl.lit(hashes[feature.source]) if feature.kind == "text" else pl.col(feature.source),
            rules[feature.name],
            rows.schema[feature.source],
        ).alias(feature.name)
        for feature in spec.features
    ]


def _hashes(engine: Engine, spec: Spec, columns: list[pl.Series]) -> dict[str, pl.Series]:
    """MD5 is slow and texts recur, so each distinct one is hashed once."""
    if not columns:
        return {}
    encoded = {
        column.name: as_arrow(column.rechunk().to_frame())[0].chunk(0).dictionary_encode()
        for column in columns
    }
    texts = pl.Series("text", pa.chunked_array([codes.dictionary for codes in encoded.values()]))
    distinct = engine.query(render("marts/hashes", spec), spec, {"texts": texts.to_frame()})["hash"]
    hashes, start = {}, 0
    for name, codes in encoded.items():
        hashes[name] = distinct.slice(start, len(codes.dictionary)).gather(pl.Series(codes.indices))
        start += len(codes.dictionary)
    return hashes


def _binned(value: pl.Expr, rule: Rule, dtype: pl.DataType) -> pl.Expr:
    if rule["rule"] != "intervals":
        bins: pl.Expr = (value % rule["bins"]).fill_null(0)
        return bins
    below = pl.lit(pl.Series(rule["edges"], dtype=dtype)).search_sorted(value, side="left")
    return pl.when(value.is_null()).then(rule["blank_bin"]).otherwise(below + rule["first_bin"])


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
