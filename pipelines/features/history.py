"""The spec's `history`: what had happened with a click's key before the click's second."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray
from polars.selectors import by_name

from gdfm.data_contracts.manifest import Part
from gdfm.data_contracts.spec.derived import history_inputs
from gdfm.data_contracts.spec.model import CLICK, CONVERSION, Spec
from gdfm.data_contracts.spec.naming import delay_name, known_time_name, time_name
from gdfm.data_contracts.store import Version
from gdfm.pipelines.engine.tables import read_table
from gdfm.pipelines.ingest.categories import canonical
from gdfm.pipelines.ingest.placeholders import is_placeholder

_TIME_BITS = 33
"""Times end with the year 2100, so a key's number and a time fit in one word."""
_NO_AGE = 2**_TIME_BITS
_KNOWN, _WITHDRAWN = known_time_name(CONVERSION), "conversion_withdrawn_time_s"

Words = NDArray[np.int64]


def parts_in_reach(spec: Spec, parts: list[Part], first_s: int, last_s: int) -> list[Part]:
    """Those with a click, or a click's action, that can be in the history of these times."""
    reach_s = first_s - spec.history_window_s - spec.label_window_s
    return [part for part in parts if part.last_time_s >= reach_s and part.first_time_s < last_s]


def read_past(spec: Spec, part: Part, locate: Callable[[str], Path]) -> pl.DataFrame:
    """Read a stored part's keys and times, and what its outcomes say of their actions."""
    clicks = read_table(locate(part.files["clicks"]), ["click_time_s", *spec.history])
    outcomes = pl.scan_parquet(locate(part.files["outcomes"]), glob=False, hive_partitioning=False)
    names = [*map(delay_name, spec.actions), *map(known_time_name, spec.actions), _WITHDRAWN]
    return clicks.hstack(outcomes.select(by_name(names, require_all=False)).collect())


def look_up_history(spec: Spec, version: Version, key: str, rows: pl.DataFrame) -> pl.DataFrame:
    """Return one key's inputs for these rows, from the clicks that a dataset has stored."""
    times_s, keys = rows["click_time_s"], key_hashes(spec, rows[key])
    span_s = times_s.sort().gather([0, -1]).to_list()
    pieces = [pl.DataFrame([keys, times_s]).with_columns(is_asked=True, happened=False)]
    parts = version.manifest.parts
    for part in parts_in_reach(spec, parts, *span_s) or parts[:1]:
        past = happenings(spec, read_past(spec, part, version.path), key)
        past = past.filter(pl.col("key").is_in(keys.drop_nulls().implode()))
        pieces.append(past.with_columns(is_asked=False, happened=True))
    return history_of(spec, key, pl.concat(pieces, how="diagonal"))


def key_hashes(spec: Spec, keys: pl.Series) -> pl.Series:
    """Null for a blank and for a placeholder. They are never stored."""
    keys = canonical(keys) if keys.dtype == pl.String else keys
    has_none = is_placeholder(keys, spec)
    hashes = (keys if keys.dtype == pl.String else keys.cast(pl.Int64)).hash()
    return pl.select(key=pl.when(~has_none).then(hashes)).to_series()


def happenings(spec: Spec, clicks: pl.DataFrame, key: str) -> pl.DataFrame:
    """Return the clicks' `key` as a hash, their times, and when their actions became known.

    A conversion that we heard of late, or that was withdrawn, has apart when it stood.
    """
    click_s = pl.col("click_time_s")
    known_s, withdrawn_s = (
        pl.col(name) if name in clicks else pl.lit(None, pl.Int64) for name in (_KNOWN, _WITHDRAWN)
    )
    times_s = {time_name(action): click_s + pl.col(delay_name(action)) for action in spec.actions}
    for action in (action for action in spec.actions[1:] if known_time_name(action) in clicks):
        times_s[time_name(action)] = pl.coalesce(
            known_time_name(action), times_s[time_name(action)]
        )
    conversion = time_name(CONVERSION)
    times_s[conversion] = pl.when(known_s.is_null()).then(times_s[conversion])
    end_s = pl.min_horizontal(known_s, click_s + spec.label_window_s) + spec.history_window_s
    until_s = pl.max_horizontal(known_s, pl.min_horizontal(withdrawn_s, end_s))
    return clicks.select(
        key_hashes(spec, clicks[key]),
        click_s,
        **times_s,
        _stood_from_s=known_s,
        _stood_until_s=pl.when(known_s.is_not_null()).then(until_s),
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

    def words(times_s: pl.Series) -> Words:
        has_one = happened & times_s.is_not_null().to_numpy()
        return np.sort(starts[has_one] + times_s.fill_null(0).to_numpy()[has_one])

    counts, ages = {}, {}
    for event in (CLICK, *spec.actions):
        counts[event], ages[event] = _count_and_age(words(rows[time_name(event)]), since, asked)
    if rows["_stood_from_s"].count():
        from_s, until_s = words(rows["_stood_from_s"]), words(rows["_stood_until_s"])
        standing = from_s.searchsorted(asked) - until_s.searchsorted(asked)
        age = np.where(standing > 0, _count_and_age(from_s, since, asked)[1], _NO_AGE)
        counts[CONVERSION] += standing
        ages[CONVERSION] = np.minimum(ages[CONVERSION], age)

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
    return counts, np.where(counts > 0, now - last, _NO_AGE)
