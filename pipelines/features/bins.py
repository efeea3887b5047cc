"""Applies the rules of the bins. A stored rule is plain enough to repeat in any language.

`Binning` holds each rule, once. It works on NumPy arrays and lists, which cost little for the one
row of a request. `binned_features` brings a table's columns to it, and has Polars and DuckDB do its
searching and hashing.
"""

import hashlib
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

from gdfm.data_contracts.spec.model import Feature, Spec
from gdfm.data_contracts.support.times import DAY_S, HOUR_S
from gdfm.pipelines.engine.local import Engine, as_arrow
from gdfm.pipelines.ingest.categories import canonical, elements
from gdfm.sql.loader import render

Rule = dict[str, Any]
Wholes = NDArray[np.int64]
Texts = Sequence[str] | pl.Series

_WEEKDAY_OF_1970 = 3
_BULK_TEXTS = 1_000
"""Fewer are hashed in less time than a query takes to start."""


class Binning:
    """One feature's stored rule. Its methods take no blanks: those get `blank_bin`."""

    def __init__(self, rule: Rule) -> None:
        self._rule = rule
        self.blank_bin: int = rule.get("blank_bin", 0)

    def of_numbers(self, numbers: NDArray[Any]) -> Wholes:
        """Return the bins under the rule `intervals` or `modulo`."""
        if self._rule["rule"] == "intervals":
            first_bin: int = self._rule["first_bin"]
            return self._edges_below(numbers) + first_bin
        remainders: Wholes = numbers % self._rule["bins"]
        return remainders

    def of_texts(self, texts: Texts) -> Wholes:
        """Return the bins under the rule `md5`, or of canonical texts under `vocabulary`."""
        if self._rule["rule"] == "md5":
            return self.of_numbers(self._md5(texts))
        bins: Wholes = 1 + self._places_in_vocabulary(texts)
        if len(others := np.flatnonzero(bins == 0)):
            first_spare = 1 + len(self._rule["values"])
            hashes = self._md5(_take(texts, others))
            bins[others] = first_spare + hashes % (self._rule["bins"] - first_spare)
        return bins

    def _edges_below(self, numbers: NDArray[Any]) -> Wholes:
        return self._edges.searchsorted(numbers, side="left")

    def _places_in_vocabulary(self, texts: Texts) -> Wholes:
        """Return each text's place from 0, or -1."""
        return np.array([self._vocabulary.get(text, -1) for text in texts], np.int64)

    def _md5(self, texts: Texts) -> Wholes:
        """Return the first 32 bits of each text's MD5."""
        digests = (hashlib.md5(text.encode(), usedforsecurity=False).digest() for text in texts)
        return np.array([int.from_bytes(digest[:4]) for digest in digests], np.int64)

    @cached_property
    def _edges(self) -> NDArray[Any]:
        return np.array(self._rule["edges"])

    @cached_property
    def _vocabulary(self) -> dict[str, int]:
        return {value: place for place, value in enumerate(self._rule["values"])}


class _BulkBinning(Binning):
    """Searches and hashes several times as fast for many rows, and lets other threads run."""

    def __init__(self, rule: Rule, engine: Engine, spec: Spec) -> None:
        super().__init__(rule)
        self._engine, self._spec = engine, spec

    def _edges_below(self, numbers: NDArray[Any]) -> Wholes:
        values = pl.Series(numbers)
        edges = pl.Series(self._rule["edges"], dtype=values.dtype)
        return edges.search_sorted(values, side="left").to_numpy()

    def _places_in_vocabulary(self, texts: Texts) -> Wholes:
        known = _as_table(self._rule["values"]).with_row_index("place")
        places = _as_table(texts).join(known, "text", "left", maintain_order="left")["place"]
        return places.cast(pl.Int64).fill_null(-1).to_numpy()

    def _md5(self, texts: Texts) -> Wholes:
        if len(texts) < _BULK_TEXTS:
            return super()._md5(texts)
        query, frames = render("marts/hashes", self._spec), {"texts": _as_table(texts)}
        return self._engine.query(query, self._spec, frames)["hash"].cast(pl.Int64).to_numpy()


def clock_values(source: str, local_time_s: Wholes) -> Wholes:
    """Return the hour, or the weekday from Monday as 0, of times on the local clock."""
    if source == "click_hour":
        return local_time_s % DAY_S // HOUR_S
    return (local_time_s // DAY_S + _WEEKDAY_OF_1970) % 7


def clock_input(source: str, click_time_s: pl.Series, zone: str) -> pl.Series:
    """Return `click_hour` or `click_weekday` of these clicks."""
    return pl.Series(source, clock_values(source, _local_time_s(click_time_s, zone)))


def binned_features(
    engine: Engine, rows: pl.DataFrame, spec: Spec, rules: dict[str, Rule]
) -> list[pl.Expr]:
    """Return each feature's bins for these rows, as a column with the feature's name.

    `rows` have the features' sources, but those of the clock may come as `click_time_s`.
    """
    lists: dict[str, pl.Series] = {}

    def binned(feature: Feature) -> pl.Series:
        rule, source = rules[feature.name], feature.source
        binning = _BulkBinning(rule, engine, spec)
        if feature.kind == "list":
            if source not in lists:
                lists[source] = _list_bins(binning, rows[source])
            return lists[source].list.get(rule["slot"], null_on_oob=True).fill_null(0)
        if feature.kind in ("text", "category"):
            return _text_bins(binning, rows[source], is_category=feature.kind == "category")
        if feature.kind == "clock" and source not in rows:
            return _number_bins(binning, clock_input(source, rows["click_time_s"], spec.time_zone))
        return _number_bins(binning, rows[source])

    return [pl.lit(binned(feature)).alias(feature.name) for feature in spec.features]


def _number_bins(binning: Binning, values: pl.Series) -> pl.Series:
    numbers = values if values.dtype.is_float() else values.cast(pl.Int64)
    bins = pl.Series(binning.of_numbers(numbers.fill_null(0).to_numpy()))
    return bins.set(values.is_null(), binning.blank_bin) if values.has_nulls() else bins


def _text_bins(binning: Binning, values: pl.Series, *, is_category: bool) -> pl.Series:
    distinct, places = _distinct(values)
    bins = binning.of_texts(canonical(distinct) if is_category else distinct)
    return pl.Series(bins.astype(np.int32)).gather(places).fill_null(binning.blank_bin)


def _list_bins(binning: Binning, lists: pl.Series) -> pl.Series:
    """Return each list's distinct bins, ascending, which puts its most frequent values first."""
    distinct, places = _distinct(lists)
    values = elements(distinct).to_frame("value").with_row_index()
    values = values.explode("value", empty_as_null=True)
    values = values.with_columns(bin=_text_bins(binning, values["value"], is_category=True))
    bins = values.group_by("index").agg(pl.col("bin").unique().sort()).sort("index")
    return bins["bin"].gather(places)


def _distinct(texts: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Return the distinct texts, which are binned once each, and every row's place among them."""
    codes: pa.DictionaryArray = as_arrow(texts.rechunk().to_frame())[0].chunk(0).dictionary_encode()
    return pl.Series("text", codes.dictionary, pl.String), pl.Series(codes.indices)


def _local_time_s(time_s: pl.Series, zone: str) -> Wholes:
    moments = (time_s * 1_000).cast(pl.Datetime("ms", "UTC")).dt.convert_time_zone(zone)
    return moments.dt.replace_time_zone(None).dt.epoch("s").to_numpy()


def _take(texts: Texts, places: NDArray[np.intp]) -> Texts:
    if isinstance(texts, pl.Series):
        return texts.gather(places)
    return [texts[place] for place in places.tolist()]


def _as_table(texts: Texts) -> pl.DataFrame:
    return pl.Series("text", texts, pl.String).to_frame()
