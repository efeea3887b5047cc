"""Reads a request's few dicts in plain Python, since a table's fixed costs are many times that.

It takes only values that can be read in one way. Any other sends the whole request down the path
of a log, which is the definition, and with which a test compares this one. Both paths then bin
their values with `features.bins.Binning`.
"""

import math
import re
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import NDArray

from gdfm.data_contracts.spec.model import Feature, RawColumn, Spec
from gdfm.data_contracts.support.times import END_OF_TIME_S, ISO, UNIX_UNITS
from gdfm.pipelines.features.bins import Binning, Rule, Wholes, clock_values
from gdfm.pipelines.features.spellings import Spelling
from gdfm.pipelines.ingest.categories import canonical_spelling
from gdfm.pipelines.ingest.table import matches
from gdfm.pipelines.ingest.values import blanks_of
from gdfm.pipelines.serving.inputs import source_column

_WHOLE, _DECIMAL = re.compile(r"-?[0-9]{1,18}"), re.compile(r"-?[0-9]{1,15}(\.[0-9]+)?")
_HASH = re.compile(r"[0-9a-fA-F]{1,8}")
_ISO_TIME = re.compile(
    r"20[0-9]{2}-[0-9]{2}-[0-9]{2}[T ]([01][0-9]|2[0-3]):[0-9]{2}:[0-9]{2}(\.[0-9]{1,6})?"
    r"(Z|[+-](0[0-9]|1[0-4]):[0-5][0-9])?"
)
_FIRST_S = 10**9


class _UnusualError(Exception):
    """A request needs the path of a log."""


class PlainRows:
    """Gives one model's bins for dicts of plain values."""

    def __init__(
        self, spec: Spec, rules: dict[str, Rule], spellings: Mapping[str, Spelling]
    ) -> None:
        self._time, self._zone = spec.raw_columns[0], ZoneInfo(spec.time_zone)
        self._fields = []
        for feature in spec.features:
            column = source_column(spec, feature)
            spelling = spellings.get(column.source, {})
            self._fields.append(_Field(feature, column, rules[feature.name], spelling))
        self._sources = tuple(field.column.source for field in self._fields)
        self._has_clock = any(feature.kind == "clock" for feature in spec.features)
        read = (*self._sources, self._time.source) if self._has_clock else self._sources
        self._applies = not (
            spec.unnest
            or spec.events_of
            or any(feature.kind == "list" for feature in spec.features)
            or any(matches(name, read) for name in spec.columns)
        )

    def bins(self, clicks: Sequence[Any]) -> NDArray[np.int32] | None:
        """Return the bins as [clicks, features], or None if anything is unusual."""
        keys = tuple(clicks[0]) if self._applies and isinstance(clicks[0], dict) else ()
        if not keys or any(not isinstance(c, dict) or tuple(c) != keys for c in clicks):
            return None
        try:
            return self._bins(clicks, keys)
        except (_UnusualError, ValueError):
            return None

    def _bins(self, clicks: Sequence[dict[str, Any]], keys: tuple[Any, ...]) -> NDArray[np.int32]:
        *field_keys, time_key = _keys_of((*self._sources, self._time.source), keys)
        times_s = None
        if self._has_clock and time_key:
            times_s = np.array([self._local_time_s(click[time_key]) for click in clicks])
        bins = np.empty((len(clicks), len(self._fields)), np.int32)
        for place, (field, key) in enumerate(zip(self._fields, field_keys, strict=True)):
            if times_s is not None and field.feature.kind == "clock":
                bins[:, place] = field.binning.of_numbers(clock_values(field.column.name, times_s))
            elif key is None:
                raise _UnusualError
            else:
                bins[:, place] = field.bins_of([click[key] for click in clicks])
        return bins

    def _local_time_s(self, value: Any) -> int:
        """Return a click's time on the clock of the spec's zone, in seconds since 1970."""
        time_format = self._time.time_format
        if time_format == ISO and type(value) is str and _ISO_TIME.fullmatch(value):
            value = datetime.fromisoformat(value)
        if type(value) is datetime:
            time_s = math.floor(value.replace(tzinfo=value.tzinfo or self._zone).timestamp())
        elif time_format in UNIX_UNITS:
            time_s = _whole(value) // UNIX_UNITS[time_format]
        else:
            raise _UnusualError
        if not _FIRST_S <= time_s < END_OF_TIME_S:
            raise _UnusualError
        moment = datetime.fromtimestamp(time_s, self._zone)
        is_local = type(value) is datetime and value.tzinfo is None
        if is_local and moment.time() != value.time().replace(microsecond=0):  # it was skipped
            raise _UnusualError
        return int(moment.replace(tzinfo=UTC).timestamp())


class _Field:
    """Reads one feature's values as the log's reader would."""

    def __init__(self, feature: Feature, column: RawColumn, rule: Rule, spelling: Spelling) -> None:
        self.feature, self.column, self.binning = feature, column, Binning(rule)
        self._blanks = frozenset(blanks_of(column.kind))
        is_respelled = "places" in spelling or spelling.get("wholes") == "pointed"
        self._takes_wholes = column.kind == "category" or not is_respelled

    def bins_of(self, values: list[Any]) -> Wholes:
        filled = [row for row, value in enumerate(values) if not self._is_blank(value)]
        if len(filled) == len(values):
            return self._bins_of_filled(values)
        bins = np.full(len(values), self.binning.blank_bin)
        if filled:
            bins[filled] = self._bins_of_filled([values[row] for row in filled])
        return bins

    def _is_blank(self, value: Any) -> bool:
        return value is None or (type(value) is str and value.lower() in self._blanks)

    def _bins_of_filled(self, values: list[Any]) -> Wholes:
        if self.feature.kind == "text":
            return self.binning.of_texts([self._text(value) for value in values])
        if self.feature.kind == "category":
            return self.binning.of_texts([canonical_spelling(self._text(v)) for v in values])
        if self.column.kind not in _NUMBER_READERS:
            raise _UnusualError
        read = _NUMBER_READERS[self.column.kind]
        return self.binning.of_numbers(np.array([read(value) for value in values]))

    def _text(self, value: Any) -> str:
        kind = self.column.kind
        if kind not in ("text", "category", "key"):
            raise _UnusualError
        if type(value) is int and self._takes_wholes:
            return str(_whole(value))
        if type(value) is not str or not value.isprintable() or value != value.strip():
            raise _UnusualError
        may_be_rounded = kind != "text" and value[0].isdigit() and "e+" in value.lower()
        if may_be_rounded or "\ufffd" in value or (kind == "key" and value.endswith(".0")):
            raise _UnusualError
        return value


@lru_cache(maxsize=256)
def _keys_of(sources: tuple[str, ...], keys: tuple[Any, ...]) -> list[str | None]:
    """Return the key under which the request has each source, or None."""
    if not all(type(key) is str for key in keys):
        raise _UnusualError
    places = [matches(source, keys) for source in sources]
    if any(others for _, *others in filter(None, places)):
        raise _UnusualError
    return [keys[found[0]] if found else None for found in places]


def _whole(value: Any) -> int:
    if type(value) is str and _WHOLE.fullmatch(value):
        return int(value)
    if type(value) is int and abs(value) < 2**63:
        return value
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
