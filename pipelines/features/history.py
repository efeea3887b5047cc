"""The spec's `history`: what had happened with a click's key before the click's second."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from gdfm.data_contracts.manifest import Part
from gdfm.data_contracts.spec.derived import history_inputs
from gdfm.data_contracts.spec.model import CLICK, Spec
from gdfm.data_contracts.spec.naming import delay_name, time_name
from gdfm.pipelines.ingest.categories import canonical
from gdfm.pipelines.ingest.placeholders import is_placeholder

_TIME_BITS = 33
"""Times end with the year 2100, so a key's number and a time fit in one word."""

Words = NDArray[np.int64]


def parts_in_reach(spec: Spec, parts: list[Part], first_s: int, last_s: int) -> list[Part]:
    """Those with a click, or a click's action, that can be in the history of these times."""
    reach_s = first_s - spec.history_window_s - spec.label_window_s
    return [part for part in parts if part.last_time_s >= reach_s and part.first_time_s < last_s]


def read_past(spec: Spec, part: Part, locate: Callable[[str], Path]) -> pl.DataFrame:
    """A stored part's keys, and the times of its clicks and of their actions."""

    def read(table: str, columns: list[str]) -> pl.DataFrame:
        path = locate(part.files[table])
        return pl.read_parquet(path, columns=columns, glob=False, hive_partitioning=False)

    clicks = read("clicks", ["click_time_s", *spec.history])
    delays = read("outcomes", [delay_name(action) for action in spec.actions])
    return clicks.with_columns(
        (delays[delay_name(action)] + clicks["click_time_s"]).alias(time_name(action))
        for action in spec.actions
    )


def key_hashes(spec: Spec, keys: pl.Series) -> pl.Series:
    """Null for a blank and for a placeholder. They are never stored."""
    keys = canonical(keys) if keys.dtype == pl.String else keys
    has_none = is_placeholder(keys, spec)
    hashes = (keys if keys.dtype == pl.String else keys.cast(pl.Int64)).hash()
    return pl.select(key=pl.when(~has_none).then(hashes)).to_series()


def happenings(spec: Spec, clicks: pl.DataFrame, key: str) -> pl.DataFrame:
    """The clicks' `key` as a hash, their times, and those of their actions that came within W."""
    click_s = pl.col("click_time_s")
    actions = (pl.col(time_name(action)).cast(pl.Int64) for action in spec.actions)
    return clicks.select(
        key_hashes(spec, clicks[key]),
        click_s,
        *(pl.when(time_s - click_s <= spec.label_window_s).then(time_s) for time_s in actions),
    )


def history_of(spec: Spec, key: str, rows: pl.DataFrame) -> pl.DataFrame:
    """The inputs of each row that `is_asked`, from those that `happened`.

    `rows` are `happenings` with those two flags, and hold all that is in reach of their keys.
    """
    has_key = rows["key"].is_not_null().to_numpy()
    keys = rows["key"].fill_null(0).rechunk().to_arrow().dictionary_encode().indices.to_numpy()
    starts = keys.astype(np.int64) << _TIME_BITS
    is_asked, happened = rows["is_asked"].to_numpy(), rows["happened"].to_numpy() & has_key

    # Sorted, a key's events lie together in time order, and the search runs through them once.
    asked = (starts + rows["click_time_s"].to_numpy())[is_asked]
    order = asked.argsort()
    asked = asked[order]
    since = asked - np.minimum(asked & (2**_TIME_BITS - 1), spec.history_window_s)

    counts, ages = {}, {}
    for event in (CLICK, *spec.actions):
        times_s = rows[time_name(event)]
        has_one = happened & times_s.is_not_null().to_numpy()
        words = np.sort(starts[has_one] + times_s.fill_null(0).to_numpy()[has_one])
        counts[event], ages[event] = _count_and_age(words, since, asked)

    place = np.empty_like(order)
    place[order] = np.arange(len(order))
    inputs = []
    for wanted in history_inputs([key], spec.actions):
        values = counts[wanted.events[0]]
        if wanted.is_age:
            values = np.minimum.reduce([ages[event] for event in wanted.events])
        is_known = has_key[is_asked] & (not wanted.is_age or values[place] <= spec.history_window_s)
        value = pl.when(pl.Series(is_known)).then(pl.Series(values[place]))
        inputs.append(value.cast(pl.Int32).alias(wanted.name))
    return pl.select(inputs)


def _count_and_age(events: Words, since: Words, now: Words) -> tuple[Words, Words]:
    """Of the events from `since` to before `now`. With none, the age is past any window."""
    ends = events.searchsorted(now)
    counts = ends - events.searchsorted(since)
    last = np.append(0, events)[ends]
    return counts, np.where(counts > 0, now - last, 2**_TIME_BITS)
