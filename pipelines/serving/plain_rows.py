"""Reads a request's few dicts in plain Python, since a table's fixed costs are many times that.

It takes only values that can be read in one way. Any other sends the whole request down the path
of a log, which is the definition, and with which a test compares this one. Both paths then bin
their values with `features.bins.Binning`, and take history from the same `Past`.
"""

import math
import re
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from itertools import chain
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl
from numpy.typing import NDArray

from gdfm.data_contracts.spec.derived import CLOCK_MEANINGS, history_inputs
from gdfm.data_contracts.spec.model import Feature, RawColumn, Spec
from gdfm.data_contracts.support.times import END_OF_TIME_S, ISO, UNIX_UNITS
from gdfm.pipelines.features.bins import Binning, Rule, Wholes, clock_values
from gdfm.pipelines.features.history import BLANK, Hashes, hashed
from gdfm.pipelines.features.spellings import Spelling
from gdfm.pipelines.ingest.categories import canonical_spelling
from gdfm.pipelines.ingest.placeholders import _ZERO_UUIDS
from gdfm.pipelines.ingest.table import MAX_COLUMNS, matches
from gdfm.pipelines.ingest.values import blanks_of
from gdfm.pipelines.serving.inputs import source_column
from gdfm.pipelines.serving.past import Past

_WHOLE, _DECIMAL = re.compile(r"-?[0-9]{1,18}"), re.compile(r"-?[0-9]{1,15}(\.[0-9]+)?")
_WHOLE_FLOAT = re.compile(r"(0|-?[1-9][0-9]{0,14})\.0")
_HASH = re.compile(r"[0-9a-fA-F]{1,8}")
_ISO_TIME = re.compile(
    r"20[0-9]{2}-[0-9]{2}-[0-9]{2}[T ]([01][0-9]|2[0-3]):[0-9]{2}:[0-9]{2}(\.[0-9]{1,6})?"
    r"(Z| UTC|[+-](0[0-9]|1[0-4]):[0-5][0-9])?"
)
_AS_READ = re.compile(r"[!-*,-~][ -*,-~]*+(?<! )(?<![.0]0)")
"""Printable ASCII that no kind trims or respells, unless it is a word for a blank or a flag."""
_FIRST_S = 10**9
_EPOCH, _LOCAL_EPOCH = datetime(1970, 1, 1, tzinfo=UTC), datetime(1970, 1, 1)
_SECOND = timedelta(seconds=1)
_BASES = {"hash": 16}


class _UnusualError(Exception):
    """A request needs the path of a log."""


class PlainRows:
    """Gives one model's bins for dicts of plain values."""

    def __init__(
        self, spec: Spec, rules: dict[str, Rule], spellings: Mapping[str, Spelling], past: Past
    ) -> None:
        self._time, self._zone, self._past = spec.raw_columns[0], ZoneInfo(spec.time_zone), past
        self._fields = []
        for feature in spec.features:
            column = source_column(spec, feature)
            spelling = spellings.get(column.source, {})
            self._fields.append(_Field(feature, column, rules[feature.name], spelling))
        self._keys = [
            _Key(spec, column, spellings.get(column.source, {}))
            for column in spec.raw_columns
            if column.name in spec.history
        ]
        self._has_clock = any(feature.kind == "clock" for feature in spec.features)
        self._sources = tuple(reader.column.source for reader in (*self._fields, *self._keys))
        if self._has_clock or self._keys:
            self._sources += (self._time.source,)
        self._applies = not (
            spec.unnest
            or spec.events_of
            or any(feature.kind == "list" for feature in spec.features)
            or any(matches(name, self._sources) for name in spec.columns)
        )

    def bins(self, clicks: Sequence[Any]) -> NDArray[np.int32] | None:
        """Return the bins as [clicks, features], or None if anything is unusual."""
        if not (self._applies and all(isinstance(click, dict) for click in clicks)):
            return None
        try:
            return self._bins(self._columns(clicks), len(clicks))
        except (_UnusualError, ValueError):
            return None

    def prepare(self) -> None:
        """Index the vocabularies, which the first request would otherwise wait for."""
        for field in self._fields:
            if field.feature.kind == "category":
                field.bins_of(["any"])

    def _columns(self, clicks: Sequence[dict[Any, Any]]) -> dict[str, list[Any]]:
        """Return the values of each source that any click has. The others leave it blank."""
        names = tuple(dict.fromkeys(chain.from_iterable(clicks)))
        if len(names) > MAX_COLUMNS:
            raise _UnusualError
        found = _names_of(self._sources, names)
        for field in self._fields:
            name = found.get(field.column.source)
            if name and field.feature.is_derived and not all(name in click for click in clicks):
                raise _UnusualError
        return {source: [click.get(name) for click in clicks] for source, name in found.items()}

    def _bins(self, columns: dict[str, list[Any]], clicks: int) -> NDArray[np.int32]:
        derived = self._derived_inputs(columns)
        bins = np.empty((clicks, len(self._fields)), np.int32)
        for place, field in enumerate(self._fields):
            source = field.column.source
            if field.feature.is_derived and source in derived:
                bins[:, place] = field.bins_of_derived(derived[source])
            elif source in columns:
                bins[:, place] = field.bins_of(columns[source])
            else:
                raise _UnusualError
        return bins

    def _derived_inputs(self, columns: dict[str, list[Any]]) -> dict[str, Wholes]:
        """Work out the clock, and the history that was not passed, if the clicks have times."""
        keys = [key for key in self._keys if columns.keys().isdisjoint(key.inputs)]
        if not (self._time.source in columns and (keys or self._has_clock)):
            return {}
        times = map(self._time_and_clock_s, columns[self._time.source])
        times_s, local_times_s = map(np.array, zip(*times, strict=True))
        inputs = {name: clock_values(name, local_times_s) for name in CLOCK_MEANINGS}
        if any(key.column.source not in columns for key in keys):
            raise _UnusualError
        for key in keys:
            hashes, has_key = key.hashes_of(columns[key.column.source])
            history = self._past.histories(int(times_s.min()))[key.column.name]
            inputs |= history.of_hashes(hashes, has_key, times_s)
        return inputs

    def _time_and_clock_s(self, value: Any) -> tuple[int, int]:
        """Return a click's Unix time, and its time on the clock of the spec's zone."""
        time_format = self._time.time_format
        if time_format == ISO and type(value) is str and _ISO_TIME.fullmatch(value):
            value = datetime.fromisoformat(value.replace(" UTC", "Z"))
        if type(value) is datetime:
            since_1970 = value - (_EPOCH if value.tzinfo else _LOCAL_EPOCH)
            time_s = since_1970 // _SECOND - (0 if value.tzinfo else self._offset_s(value))
        elif time_format in UNIX_UNITS:
            time_s = _whole(value) // UNIX_UNITS[time_format]
        else:
            raise _UnusualError
        may_count_from_0 = time_format == "seconds" and type(value) is not datetime
        if not (0 if may_count_from_0 else _FIRST_S) <= time_s < END_OF_TIME_S:
            raise _UnusualError
        offset_s = self._offset_s(datetime.fromtimestamp(time_s, self._zone))
        is_local = type(value) is datetime and value.tzinfo is None
        if is_local and offset_s != self._offset_s(value):  # the clocks skipped it
            raise _UnusualError
        return time_s, time_s + offset_s

    def _offset_s(self, clock: datetime) -> int:
        return (self._zone.utcoffset(clock) or timedelta()) // _SECOND


class _Column:
    """Reads one column's values as the log's reader would."""

    def __init__(self, column: RawColumn, spelling: Spelling, *, is_canonical: bool) -> None:
        self.column, self._blanks = column, frozenset(blanks_of(column.kind))
        self._is_canonical, self._read_number = is_canonical, _NUMBER_READERS.get(column.kind)
        is_respelled = "places" in spelling or spelling.get("wholes") == "pointed"
        self._takes_wholes = column.kind == "category" or not is_respelled

    def texts(self, values: list[Any]) -> list[Any]:
        """Return the values as text, with None for a blank."""
        if self.column.kind not in ("text", "category", "key"):
            raise _UnusualError
        is_as_read, words = _AS_READ.fullmatch, self._blanks | {"true", "false"}
        return [
            value
            if type(value) is str and is_as_read(value) and value.lower() not in words
            else self._text(value)
            for value in values
        ]

    def numbers(self, values: list[Any]) -> list[Any]:
        """Return the values as numbers, with None for a blank."""
        if (read := self._read_number) is None:
            raise _UnusualError
        return [None if self._is_blank(value) else read(value) for value in values]

    def _is_blank(self, value: Any) -> bool:
        return value is None or (type(value) is str and value.lower() in self._blanks)

    def _text(self, value: Any) -> str | None:
        kind = self.column.kind
        if type(value) is str and value.isprintable():
            value = value.strip()
        if self._is_blank(value):
            return None
        if type(value) is bool and kind == "category":
            return str(value).lower()
        if (type(value) is int and self._takes_wholes) or (
            type(value) is float and kind == "category"
        ):
            return str(_whole(value))
        if type(value) is not str or not value.isprintable():
            raise _UnusualError
        may_be_rounded = kind != "text" and value[0].isdigit() and "e+" in value.lower()
        if may_be_rounded or "\ufffd" in value or (kind == "key" and value.endswith(".0")):
            raise _UnusualError
        return canonical_spelling(value) if self._is_canonical else value


class _Field(_Column):
    """Bins one feature's values."""

    def __init__(self, feature: Feature, column: RawColumn, rule: Rule, spelling: Spelling) -> None:
        super().__init__(column, spelling, is_canonical=feature.kind == "category")
        self.feature, self._binning = feature, Binning(rule)
        self._is_text = feature.kind in ("text", "category")

    def bins_of(self, values: list[Any]) -> Wholes:
        read = self.texts(values) if self._is_text else self.numbers(values)
        if None not in read:
            return self._bins_of_filled(read)
        bins = np.full(len(read), self._binning.blank_bin)
        if filled := [row for row, value in enumerate(read) if value is not None]:
            bins[filled] = self._bins_of_filled([read[row] for row in filled])
        return bins

    def bins_of_derived(self, values: Wholes) -> Wholes:
        bins = self._binning.of_numbers(values)
        bins[values == BLANK] = self._binning.blank_bin
        return bins

    def _bins_of_filled(self, values: list[Any]) -> Wholes:
        if self._is_text:
            return self._binning.of_texts(values)
        return self._binning.of_numbers(np.array(values))


class _Key(_Column):
    """Hashes the values of one key of history, as `features.history.key_hashes` does a table's."""

    def __init__(self, spec: Spec, column: RawColumn, spelling: Spelling) -> None:
        super().__init__(column, spelling, is_canonical=True)
        self.inputs = [wanted.name for wanted in history_inputs([column.name], spec.actions)]
        self._no_texts = {*_ZERO_UUIDS, *map(str.lower, spec.blank_ids)}
        given, base = pl.Series(spec.blank_ids, dtype=pl.String), _BASES.get(column.kind, 10)
        self._no_numbers = {None, *given.str.to_integer(base=base, strict=False)}

    def hashes_of(self, values: list[Any]) -> tuple[Hashes, NDArray[np.bool_]]:
        """Return the hashes, and which of them stand for neither a blank nor a placeholder."""
        if self._read_number:
            keys = self.numbers(values)
            has_key = [key not in self._no_numbers for key in keys]
        else:
            keys = self.texts(values)
            has_key = [key is not None and key.lower() not in self._no_texts for key in keys]
        hashes = hashed(pl.Series("key", keys, pl.Int64 if self._read_number else pl.String))
        return hashes.to_numpy(), np.array(has_key)


@lru_cache(maxsize=256)
def _names_of(sources: tuple[str, ...], names: tuple[Any, ...]) -> dict[str, str]:
    """Return the name under which the request has each source, if it has."""
    if not all(type(name) is str for name in names):
        raise _UnusualError
    places = {source: found for source in sources if (found := matches(source, names))}
    if any(len(found) > 1 for found in places.values()):
        raise _UnusualError
    return {source: names[found[0]] for source, found in places.items()}


def _whole(value: Any) -> int:
    if type(value) is str and _WHOLE.fullmatch(value):
        return int(value)
    if type(value) is int and abs(value) < 2**63:
        return value
    if type(value) is float and _WHOLE_FLOAT.fullmatch(str(value)):
        return int(value)  # as pandas has ids among blanks
    raise _UnusualError


def _number(value: Any) -> float:
    if type(value) is str and _DECIMAL.fullmatch(value):
        return float(value)
    if type(value) is float and math.isfinite(value):
        return value
    return float(_whole(value))


def _hexadecimal(value: Any) -> int:
    if type(value) is str and _HASH.fullmatch(value):
        return int(value, 16)
    raise _UnusualError


_NUMBER_READERS = {"number": _number, "integer": _whole, "id": _whole, "hash": _hexadecimal}
