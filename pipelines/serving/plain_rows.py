"""Reads a request's few dicts in plain Python, since a table's fixed costs are many times that.

It takes only values that can be read in one way. Any other sends the whole request down the path
of a log, which is the definition, and with which a test compares this one. Both paths then bin
their values with `features.bins.Binning`, and take history from the same `Past`.
"""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gdfm.data_contracts.spec.derived import CLOCK_MEANINGS
from gdfm.data_contracts.spec.model import Spec
from gdfm.pipelines.features.bins import Rule, Wholes, clock_values
from gdfm.pipelines.features.spellings import Spelling
from gdfm.pipelines.ingest.table import MAX_COLUMNS, matches
from gdfm.pipelines.serving.inputs import flat_records, source_column
from gdfm.pipelines.serving.past import Past
from gdfm.pipelines.serving.plain_values import Clock, Field, Key, UnusualError


class PlainRows:
    """Gives one model's bins for dicts of plain values."""

    def __init__(
        self, spec: Spec, rules: dict[str, Rule], spellings: Mapping[str, Spelling], past: Past
    ) -> None:
        self._spec, self._clock, self._past = spec, Clock(spec), past
        self._fields = []
        for feature in spec.features:
            column = source_column(spec, feature)
            spelling = spellings.get(column.source, {})
            self._fields.append(Field(feature, column, rules[feature.name], spelling))
        self._keys = [
            Key(spec, column, spellings.get(column.source, {}))
            for column in spec.raw_columns
            if column.name in spec.history
        ]
        self._has_clock = any(feature.kind == "clock" for feature in spec.features)
        self._sources = tuple(reader.column.source for reader in (*self._fields, *self._keys))
        if self._has_clock or self._keys:
            self._sources += (self._clock.column.source,)
        self._has_objects = any("." in source for source in self._sources)
        self._applies = not (
            spec.unnest
            or spec.events_of
            or any(matches(name, self._sources) for name in spec.columns)
        )

    def bins(self, clicks: Sequence[Any]) -> NDArray[np.int32] | None:
        """Return the bins as [clicks, features], or None if anything is unusual."""
        if not (self._applies and all(isinstance(click, dict) for click in clicks)):
            return None
        try:
            return self._bins(self._columns(clicks), len(clicks))
        except (UnusualError, ValueError):
            return None

    def prepare(self) -> None:
        """Index the vocabularies, which the first request would otherwise wait for."""
        for field in self._fields:
            if field.feature.kind == "category":
                field.bins_of(["any"])

    def _columns(self, clicks: Sequence[Mapping[Any, Any]]) -> dict[str, list[Any]]:
        """Return the values of each source that any click has. The others leave it blank."""
        if self._has_objects:
            clicks = flat_records(clicks, self._spec)
        names = tuple(dict.fromkeys(chain.from_iterable(clicks)))
        if len(names) > MAX_COLUMNS:
            raise UnusualError
        found = _names_of(self._sources, names)
        for field in self._fields:
            name = found.get(field.column.source)
            if name and field.feature.is_derived and not all(name in click for click in clicks):
                raise UnusualError
        return {source: [click.get(name) for click in clicks] for source, name in found.items()}

    def _bins(self, columns: dict[str, list[Any]], clicks: int) -> NDArray[np.int32]:
        derived = self._derived_inputs(columns)
        bins = np.empty((clicks, len(self._fields)), np.int32)
        lists: dict[str, list[list[int]]] = {}
        for place, field in enumerate(self._fields):
            source = field.column.source
            if field.feature.is_derived and source in derived:
                bins[:, place] = field.bins_of_derived(derived[source])
            elif source not in columns:
                raise UnusualError
            elif field.feature.kind == "list":
                if source not in lists:  # its first slot has the vocabulary
                    lists[source] = field.bins_of_lists(columns[source])
                slot = field.slot
                bins[:, place] = [
                    found[slot] if slot < len(found) else 0 for found in lists[source]
                ]
            else:
                bins[:, place] = field.bins_of(columns[source])
        return bins

    def _derived_inputs(self, columns: dict[str, list[Any]]) -> dict[str, Wholes]:
        """Work out the clock, and the history that was not passed, if the clicks have times."""
        keys = [key for key in self._keys if columns.keys().isdisjoint(key.inputs)]
        if not (self._clock.column.source in columns and (keys or self._has_clock)):
            return {}
        times_s, local_times_s = self._clock.times_s(columns[self._clock.column.source])
        inputs = {name: clock_values(name, local_times_s) for name in CLOCK_MEANINGS}
        if any(key.column.source not in columns for key in keys):
            raise UnusualError
        for key in keys:
            hashes, has_key = key.hashes_of(columns[key.column.source])
            history = self._past.histories(int(times_s.min()))[key.column.name]
            inputs |= history.of_hashes(hashes, has_key, times_s)
        return inputs


@lru_cache(maxsize=256)
def _names_of(sources: tuple[str, ...], names: tuple[Any, ...]) -> dict[str, str]:
    """Return the name under which the request has each source, if it has."""
    if not all(type(name) is str for name in names):
        raise UnusualError
    places = {source: found for source in sources if (found := matches(source, names))}
    if any(len(found) > 1 for found in places.values()):
        raise UnusualError
    return {source: names[found[0]] for source, found in places.items()}
