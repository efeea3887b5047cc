"""Applies the rules of the bins. A stored rule is plain enough to repeat in any language."""

from typing import Any

import polars as pl
import pyarrow as pa

from gdfm.data_contracts.spec.model import Feature, Spec
from gdfm.pipelines.engine.local import Engine, as_arrow
from gdfm.pipelines.ingest.categories import canonical, elements
from gdfm.sql.loader import render

Rule = dict[str, Any]


def binned_features(
    engine: Engine, rows: pl.DataFrame, spec: Spec, rules: dict[str, Rule]
) -> list[pl.Expr]:
    """`rows` have the features' sources, but those of the clock may come as `click_time_s`."""
    hashes = _hashes(engine, spec, [rows[f.source] for f in spec.features if f.kind == "text"])
    lists: dict[str, pl.Series] = {}

    def binned(feature: Feature) -> pl.Expr:
        rule, source = rules[feature.name], feature.source
        if feature.kind == "category":
            return pl.lit(_category_bins(engine, spec, rows[source], rule))
        if feature.kind == "list":
            if source not in lists:
                lists[source] = _list_bins(engine, spec, rows[source], rule)
            return pl.lit(lists[source].list.get(rule["slot"], null_on_oob=True).fill_null(0))
        if rule["rule"] == "intervals":
            return _interval(pl.col(source), rule, rows.schema[source])
        value = pl.lit(hashes[source]) if feature.kind == "text" else pl.col(source)
        if feature.kind == "clock" and source not in rows:
            value = _clock(source, spec.time_zone)
        bins: pl.Expr = (value % rule["bins"]).fill_null(0)
        return bins

    return [binned(feature).alias(feature.name) for feature in spec.features]


def _interval(value: pl.Expr, rule: Rule, dtype: pl.DataType) -> pl.Expr:
    below = pl.lit(pl.Series(rule["edges"], dtype=dtype)).search_sorted(value, side="left")
    return pl.when(value.is_null()).then(rule["blank_bin"]).otherwise(below + rule["first_bin"])


def _clock(source: str, zone: str) -> pl.Expr:
    moment = (pl.col("click_time_s") * 1_000).cast(pl.Datetime("ms", "UTC"))
    local = moment.dt.convert_time_zone(zone).dt.replace_time_zone(None).dt
    return local.hour() if source == "click_hour" else local.weekday() - 1


def _category_bins(engine: Engine, spec: Spec, values: pl.Series, rule: Rule) -> pl.Series:
    codes = _encoded(values)
    distinct = canonical(pl.Series("text", codes.dictionary, pl.String))
    known = pl.Series("text", rule["values"], pl.String).to_frame().with_row_index("bin", 1)
    bins = distinct.to_frame().join(known, "text", "left", maintain_order="left")["bin"]
    if len(others := bins.is_null().arg_true()):
        first_spare = 1 + len(known)
        hashes = _md5(engine, spec, distinct.gather(others))
        bins = bins.scatter(others, hashes % (rule["bins"] - first_spare) + first_spare)
    return bins.gather(pl.Series(codes.indices)).fill_null(0)


def _list_bins(engine: Engine, spec: Spec, lists: pl.Series, rule: Rule) -> pl.Series:
    """Each list's distinct bins, ascending, which puts its most frequent values first."""
    codes = _encoded(lists)
    values = elements(pl.Series("value", codes.dictionary, pl.String)).to_frame()
    values = values.with_row_index().explode("value", empty_as_null=True)
    values = values.with_columns(bin=_category_bins(engine, spec, values["value"], rule))
    distinct = values.group_by("index").agg(pl.col("bin").unique().sort()).sort("index")
    return distinct["bin"].gather(pl.Series(codes.indices))


def _hashes(engine: Engine, spec: Spec, columns: list[pl.Series]) -> dict[str, pl.Series]:
    """MD5 is slow and texts recur, so each distinct one is hashed once."""
    if not columns:
        return {}
    encoded = {column.name: _encoded(column) for column in columns}
    texts = pl.Series(pa.chunked_array([codes.dictionary for codes in encoded.values()]))
    distinct, hashes, start = _md5(engine, spec, texts), {}, 0
    for name, codes in encoded.items():
        hashes[name] = distinct.slice(start, len(codes.dictionary)).gather(pl.Series(codes.indices))
        start += len(codes.dictionary)
    return hashes


def _md5(engine: Engine, spec: Spec, texts: pl.Series) -> pl.Series:
    frames = {"texts": texts.to_frame("text")}
    return engine.query(render("marts/hashes", spec), spec, frames)["hash"]


def _encoded(column: pl.Series) -> pa.DictionaryArray:
    return as_arrow(column.rechunk().to_frame())[0].chunk(0).dictionary_encode()
