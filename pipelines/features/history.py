"""The spec's `history`: what had happened with a click's key before the click's second.

`Events` works it out, for training and for scoring alike. `StoredHistory` holds a dataset's events.
"""

from collections.abc import Callable, Mapping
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
_STOOD_FROM, _STOOD_UNTIL = "_stood_from_s", "_stood_until_s"

BLANK = -1
"""Stands for a blank among the inputs, none of which is negative."""

Words = NDArray[np.int64]
Hashes = NDArray[np.uint64]


def parts_in_reach(spec: Spec, parts: list[Part], first_s: int, last_s: int) -> list[Part]:
    """List the parts with a click, or a click's action, that can be in these times' history."""
    since_s = first_s - spec.history_window_s
    return [
        part
        for part in parts
        if max(part.last_time_s + spec.label_window_s, part.last_known_s) >= since_s
        and part.first_time_s < last_s
    ]


def read_past(spec: Spec, part: Part, locate: Callable[[str], Path]) -> pl.DataFrame:
    """Read a stored part's keys and times, and what its outcomes say of their actions."""
    clicks = read_table(locate(part.files["clicks"]), ["click_time_s", *spec.history])
    outcomes = pl.scan_parquet(locate(part.files["outcomes"]), glob=False, hive_partitioning=False)
    names = [*map(delay_name, spec.actions), *map(known_time_name, spec.actions), _WITHDRAWN]
    return clicks.hstack(outcomes.select(by_name(names, require_all=False)).collect())


def look_up_history(spec: Spec, version: Version, key: str, rows: pl.DataFrame) -> pl.DataFrame:
    """Return one key's inputs for these rows, from the clicks that a dataset has stored."""
    span_s = rows["click_time_s"].sort().gather([0, -1]).to_list()
    parts = parts_in_reach(spec, version.manifest.parts, *span_s)
    return StoredHistory(spec, key, version, parts, only=rows[key]).of_rows(rows)


def key_hashes(spec: Spec, keys: pl.Series) -> pl.Series:
    """Hash the keys, with null for a blank and for a placeholder. The hashes are never stored."""
    keys = canonical(keys) if keys.dtype == pl.String else keys
    return pl.select(key=pl.when(~is_placeholder(keys, spec)).then(hashed(keys))).to_series()


def hashed(keys: pl.Series) -> pl.Series:
    """Hash keys that are in their canonical spelling."""
    return (keys if keys.dtype in (pl.String, pl.Int64) else keys.cast(pl.Int64)).hash()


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
        **{_STOOD_FROM: known_s, _STOOD_UNTIL: pl.when(known_s.is_not_null()).then(until_s)},
    )


def history_of(spec: Spec, key: str, rows: pl.DataFrame) -> pl.DataFrame:
    """Return the inputs of each row that `is_asked`, from those that `happened`.

    `rows` are `happenings` with those two flags, and hold all that is in reach of their keys.
    """
    has_key = rows["key"].is_not_null().to_numpy()
    keys = rows["key"].fill_null(0).rechunk().to_arrow().dictionary_encode().indices.to_numpy()
    is_asked, happened = rows["is_asked"].to_numpy(), rows["happened"].to_numpy() & has_key
    words = {}
    for name in _event_columns(spec):
        has_one = happened & rows[name].is_not_null().to_numpy()
        words[name] = _words(keys[has_one], rows[name].fill_null(0).to_numpy()[has_one])
    asked = _words(keys[is_asked], rows["click_time_s"].to_numpy()[is_asked])
    return _as_table(Events(spec, key, words).before(asked, has_key[is_asked]))


class Events:
    """The clicks and actions of one key's values. Each is a word: its value's number, and its time.

    Sorted, a value's events lie together in time order, so two binary searches count them.
    """

    def __init__(self, spec: Spec, key: str, words: dict[str, Words]) -> None:
        """Take over the words of each time column of `happenings`, and sort them."""
        self._window_s, self._kinds = spec.history_window_s, (CLICK, *spec.actions)
        self._inputs, self._words = history_inputs([key], spec.actions), words
        for events in words.values():
            events.sort()

    def before(self, asked: Words, has_key: NDArray[np.bool_]) -> dict[str, Words]:
        """Return the inputs of the clicks with these words, by name."""
        order = asked.argsort()  # in order, the searches run through the events once
        now = asked[order]
        since = now - np.minimum(now & (2**_TIME_BITS - 1), self._window_s)
        counts, ages = {}, {}
        for kind in self._kinds:
            counts[kind], ages[kind] = _count_and_age(self._words[time_name(kind)], since, now)
        if len(from_s := self._words[_STOOD_FROM]):
            standing = from_s.searchsorted(now) - self._words[_STOOD_UNTIL].searchsorted(now)
            age = np.where(standing > 0, _count_and_age(from_s, since, now)[1], _NO_AGE)
            counts[CONVERSION] += standing
            ages[CONVERSION] = np.minimum(ages[CONVERSION], age)

        place = np.empty_like(order)
        place[order] = np.arange(len(order))
        inputs = {}
        for wanted in self._inputs:
            values = counts[wanted.events[0]]
            if wanted.is_age:
                values = np.minimum.reduce([ages[kind] for kind in wanted.events])
                values[values > self._window_s] = BLANK
            inputs[wanted.name] = np.where(has_key, values[place], BLANK)
        return inputs


class StoredHistory:
    """One key's events in some parts of a dataset, at 8 bytes for each event and for each value."""

    def __init__(
        self,
        spec: Spec,
        key: str,
        version: Version,
        parts: list[Part],
        only: pl.Series | None = None,
    ) -> None:
        """Read the events of all the key's values, or of `only` these."""
        self._spec, self._key = spec, key
        is_wanted = pl.col("key").is_not_null()
        if only is not None:
            is_wanted = pl.col("key").is_in(key_hashes(spec, only).drop_nulls().implode())
        pieces: dict[str, list[pl.DataFrame]] = {name: [] for name in _event_columns(spec)}
        for part in parts or version.manifest.parts[:1]:
            past = happenings(spec, read_past(spec, part, version.path), key)
            past = past.filter(is_wanted).sort("key")  # which makes numbering them quick
            for name, of_column in pieces.items():
                of_column.append(past.select("key", time_s=name).drop_nulls())
        # A value's number is its place among the hashes.
        hashes = pl.concat(piece["key"] for piece in pieces[time_name(CLICK)])
        self._hashes: Hashes = hashes.sort().unique(maintain_order=True).to_numpy().copy()
        words = {
            name: np.concatenate([self._words_of(piece) for piece in of_column])
            for name, of_column in pieces.items()
        }
        self._events = Events(spec, key, words)

    def of_rows(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Return the inputs of rows that have the key and `click_time_s`."""
        keys, times_s = key_hashes(self._spec, rows[self._key]), rows["click_time_s"].to_numpy()
        has_key = keys.is_not_null().to_numpy()
        return _as_table(self.of_hashes(keys.fill_null(0).to_numpy(), has_key, times_s))

    def of_hashes(
        self, hashes: Hashes, has_key: NDArray[np.bool_], times_s: Words
    ) -> dict[str, Words]:
        """Return the inputs of clicks whose keys are `hashed`, by name."""
        numbers = self._hashes.searchsorted(hashes)
        is_new = numbers == self._hashes.searchsorted(hashes, side="right")
        numbers[is_new] = len(self._hashes)  # a number that has no events
        return self._events.before(_words(numbers, times_s), has_key)

    def _words_of(self, events: pl.DataFrame) -> Words:
        numbers = self._hashes.searchsorted(events["key"].to_numpy())
        return _words(numbers, events["time_s"].to_numpy())


def _event_columns(spec: Spec) -> list[str]:
    return [*map(time_name, (CLICK, *spec.actions)), _STOOD_FROM, _STOOD_UNTIL]


def _words(numbers: Words, times_s: Words) -> Words:
    return (numbers.astype(np.int64) << _TIME_BITS) + times_s


def _count_and_age(events: Words, since: Words, now: Words) -> tuple[Words, Words]:
    """Count the events from `since` to before `now`, and give the last one's age or `_NO_AGE`."""
    ends = events.searchsorted(now)
    counts = ends - events.searchsorted(since)
    last = events[ends - 1] if len(events) else now
    return counts, np.where(counts > 0, now - last, _NO_AGE)


def _as_table(inputs: Mapping[str, Words]) -> pl.DataFrame:
    every = pl.all()
    return pl.DataFrame(inputs).select(pl.when(every != BLANK).then(every).cast(pl.Int32))
