"""Finds the segments whose conversions come later or sooner than the rest, beyond chance.

Each conversion gets a rank from 0 to 1: the share of conversions that are quicker, among those that
could have shown by its click's age. So ranks are even at every age, and a new campaign does not
look quick just because its slow conversions are to come. A segment differs if its mean rank does.
"""

from dataclasses import dataclass
from typing import Any

import duckdb
import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy.special import ndtri

from gdfm.data_contracts.manifest import Manifest
from gdfm.data_contracts.support.quoting import identifier

FEWEST_CONVERSIONS = 10
FALSE_ALARMS = 0.01
"""The chance that a log without differences shows any, over all its columns and values."""
_LEAST_SHIFT = 0.04
"""Of the mean rank. A smaller one may be sure on a large log, but changes no decision."""


@dataclass(frozen=True)
class Ranked:
    """The conversions that `where` picks, in the order of their clicks."""

    where: str
    delay_s: NDArray[Any]
    rank: NDArray[np.float64]
    buyer: pl.Series
    """One's conversions are not independent of each other."""
    steps_s: NDArray[Any]
    shares: NDArray[np.float64]
    """Of all conversions that come by each of those delays."""

    def delay_at(self, shares: NDArray[Any]) -> NDArray[Any]:
        return np.asarray(self.steps_s.take(self.shares.searchsorted(shares - 1e-9), mode="clip"))


def rank_conversions(connection: duckdb.DuckDBPyConnection, manifest: Manifest) -> Ranked:
    """Where the log's rules move conversions in time, it is by their delays as logged."""
    spec = manifest.spec
    delay = "raw_delay_s" if spec.events_of else "delay_s"
    end_s = manifest.parts[-1].last_time_s if spec.events_of else manifest.complete_until
    where = f"{delay} >= 0"
    person = spec.events_of or (spec.click_key[0] if spec.shape == "events" else None)
    person = person or next((k for k in spec.history if _is_a_person(connection, k, where)), None)
    rows = connection.sql(
        f"select {delay} as delay_s, {end_s} - click_time_s as watched_s, "
        f"{identifier(person or 'click_id')} as buyer from delays where {where} order by click_id"
    ).pl()
    delay_s = rows["delay_s"].to_numpy()
    watched_s = np.maximum(rows["watched_s"].to_numpy(), delay_s)
    steps_s, step, counts = np.unique(delay_s, return_inverse=True, return_counts=True)
    # Lynden-Bell's estimate, which needs no conversion rate to be the same at every age.
    could_show = counts.cumsum() - np.sort(watched_s).searchsorted(steps_s)
    earlier = np.maximum(1 - counts / could_show, 0.5 / could_show)
    shares = np.append(earlier[:0:-1].cumprod()[::-1], 1.0)[: len(steps_s)]
    middles = (shares + np.append(0, shares)[:-1]) / 2
    rank = middles[step] / shares[steps_s.searchsorted(watched_s, "right") - 1]
    return Ranked(where, delay_s, rank, rows["buyer"], steps_s, shares)


def _is_a_person(connection: duckdb.DuckDBPyConnection, name: str, where: str) -> bool:
    """A history may also be a campaign's, which has many more conversions."""
    query = f"select 5 * count(distinct {identifier(name)}) > count(*) from delays where {where}"
    return bool(connection.sql(query).fetchall()[0][0])


def rank_values(connection: duckdb.DuckDBPyConnection, ranked: Ranked, name: str) -> pl.DataFrame:
    """For each value of a column: its mean rank less the others', that `shift`'s standard error,
    and the delays that its ranks stand for.
    """
    query = f"select {identifier(name)} as value from delays where {ranked.where} order by click_id"
    rank, count, everyone = pl.col("rank"), pl.col("ranked"), len(ranked.rank)
    rows: pl.DataFrame = connection.sql(query).pl()
    rows = rows.with_columns(rank=ranked.rank, buyer=ranked.buyer)
    rows = rows.with_columns(off=rank - rank.mean())
    buyers = rows.group_by("value", "buyer").agg(pl.sum("off"))
    squares = buyers.group_by("value").agg(squares=(pl.col("off") ** 2).sum())
    values = rows.group_by("value").agg(
        pl.sum("off"),
        ranked=pl.len(),
        median=rank.quantile(0.5, "lower"),
        p90=rank.quantile(0.9, "higher"),
    )
    others = (1 - count / everyone).clip(lower_bound=1e-9)
    variance = pl.max_horizontal("squares", count * ranked.rank.var()) * others
    values = values.join(squares, "value", nulls_equal=True)
    return values.select(
        "value",
        count,
        shift=pl.col("off") / count / others,
        error=variance.sqrt() / count / others,
        is_tested=(count >= FEWEST_CONVERSIONS) & (everyone - count >= FEWEST_CONVERSIONS),
        median_s=ranked.delay_at(values["median"].to_numpy()),
        p90_s=ranked.delay_at(values["p90"].to_numpy()),
    )


def with_findings(columns: dict[str, pl.DataFrame]) -> dict[str, pl.DataFrame]:
    """Adds `sure_shift`: the least that a value's shift can be, and 0 unless it is a finding."""
    tests = max(1, sum(int(values["is_tested"].sum()) for values in columns.values()))
    size = pl.col("shift").abs()
    least = size + ndtri(FALSE_ALARMS / 2 / tests) * pl.col("error")
    is_found = pl.col("is_tested") & (size >= _LEAST_SHIFT) & (least > 0)
    sure = pl.when(is_found).then(least).otherwise(0.0)
    return {name: values.with_columns(sure_shift=sure) for name, values in columns.items()}
