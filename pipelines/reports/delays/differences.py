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
from gdfm.sql.life_table import life_table

FEWEST_CONVERSIONS = 10
FALSE_ALARMS = 0.01
"""The chance that a log without differences shows any, over all its columns and values."""
_LEAST_SHIFT = 0.04
"""A smaller shift of the mean rank may be significant on a large log, but changes no decision."""


@dataclass(frozen=True)
class Ranked:
    """The conversions that `where` picks, in the order of their clicks."""

    where: str
    delay_s: NDArray[Any]
    watched_s: NDArray[Any]
    rank: NDArray[np.float64]
    buyer: pl.Series
    """Who made each conversion. One buyer's conversions are not independent of each other."""
    steps_s: NDArray[Any]
    shares: NDArray[np.float64]
    """The share of all conversions that come by each of `steps_s`."""

    def delay_at(self, shares: NDArray[Any]) -> NDArray[Any]:
        return np.asarray(self.steps_s.take(self.shares.searchsorted(shares - 1e-9), mode="clip"))


def rank_conversions(connection: duckdb.DuckDBPyConnection, manifest: Manifest) -> Ranked:
    """Rank each conversion by its delay, as logged if the log's rules move conversions in time."""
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
    steps_s, step = np.unique(delay_s, return_inverse=True)
    shares = shares_by_delay(delay_s, watched_s)
    middles = (shares + np.append(0, shares)[:-1]) / 2
    rank = middles[step] / shares[steps_s.searchsorted(watched_s, "right") - 1]
    return Ranked(where, delay_s, watched_s, rank, rows["buyer"], steps_s, shares)


def shares_by_delay(delay_s: NDArray[Any], watched_s: NDArray[Any]) -> NDArray[np.float64]:
    """Return the share of all conversions that come by each distinct delay, in rising order.

    This is the life table in reversed time (Lynden-Bell), so it needs no conversion rate to be the
    same at every age. A conversion enters at its click's age, and leaves at its delay.
    """
    entries = pl.DataFrame({"delay_s": -watched_s - 1}).with_columns(events=0, leaving=-1.0)
    exits = pl.DataFrame({"delay_s": -delay_s}).with_columns(events=1, leaving=1.0)
    # Half a conversion that never leaves keeps every share above 0.
    prior = pl.DataFrame({"delay_s": 1, "events": 0, "leaving": 0.5})
    table = life_table(pl.concat([entries, exits, prior], how="vertical_relaxed"))
    share_quicker = 1 - table["event_share"].to_numpy()[::-1]
    return np.append(share_quicker, 1.0)[1:]


def _is_a_person(connection: duckdb.DuckDBPyConnection, name: str, where: str) -> bool:
    """Tell a person's history key from a campaign's, which has many more conversions."""
    query = f"select 5 * count(distinct {identifier(name)}) > count(*) from delays where {where}"
    return bool(connection.sql(query).fetchall()[0][0])


def values_of(connection: duckdb.DuckDBPyConnection, ranked: Ranked, name: str) -> pl.DataFrame:
    """Return the `value` that each ranked conversion has in a column."""
    query = f"select {identifier(name)} as value from delays where {ranked.where} order by click_id"
    values: pl.DataFrame = connection.sql(query).pl()
    return values


def rank_values(connection: duckdb.DuckDBPyConnection, ranked: Ranked, name: str) -> pl.DataFrame:
    """Return, for each value of a column, its mean rank less the others' (`shift`), the standard
    error of that, and the delays that its ranks stand for.
    """
    rank, count, everyone = pl.col("rank"), pl.col("ranked"), len(ranked.rank)
    rows = values_of(connection, ranked, name)
    rows = rows.with_columns(rank=ranked.rank, buyer=ranked.buyer)
    rows = rows.with_columns(off=rank - rank.mean())
    buyers = rows.group_by("value", "buyer").agg(pl.sum("off"))
    squares = buyers.group_by("value").agg(squares=(pl.col("off") ** 2).sum())
    values = rows.group_by("value").agg(
        pl.sum("off"),
        ranked=pl.len(),
        median=rank.quantile(0.5, "lower"),
        p80=rank.quantile(0.8, "higher"),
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
        p80_s=ranked.delay_at(values["p80"].to_numpy()),
        p90_s=ranked.delay_at(values["p90"].to_numpy()),
    )


def with_findings(columns: dict[str, pl.DataFrame]) -> dict[str, pl.DataFrame]:
    """Add `sure_shift`: the least that a value's shift can be, and 0 unless it is a finding."""
    tests = max(1, sum(int(values["is_tested"].sum()) for values in columns.values()))
    size = pl.col("shift").abs()
    least = size + ndtri(FALSE_ALARMS / 2 / tests) * pl.col("error")
    is_found = pl.col("is_tested") & (size >= _LEAST_SHIFT) & (least > 0)
    sure = pl.when(is_found).then(least).otherwise(0.0)
    return {name: values.with_columns(sure_shift=sure) for name, values in columns.items()}
