"""Bins a request's few dicts in plain Python, since a table's fixed costs are many times that.

It takes only values that can be read in one way. Any other sends the whole request down the path
of a log, which is the definition, and with which a test compares this one.
"""

import hashlib
import math
import re
import unicodedata
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import lru_cache
from typing import Any
from zoneinfo import ZoneInfo

from gdfm.data_contracts.spec.model import Feature, RawColumn, Spec
from gdfm.data_contracts.support.times import END_OF_TIME_S, ISO, UNIX_UNITS
from gdfm.pipelines.features.bins import Rule
from gdfm.pipelines.features.spellings import Spelling
from gdfm.pipelines.ingest.table import matches
from gdfm.pipelines.ingest.values import blanks_of
from gdfm.pipelines.serving.inputs import derived_column

_WHOLE, _DECIMAL = re.compile(r"-?[0-9]{1,18}"), re.compile(r"-?[0-9]{1,15}(\.[0-9]+)?")
_HASH, _POINTED = re.compile(r"[0-9a-fA-F]{1,8}"), re.compile(r"(-?[0-9]+)\.0+")
_ISO_TIME = re.compile(
    r"20[0-9]{2}-[0-9]{2}-[0-9]{2}[T ]([01][0-9]|2[0-3]):[0-9]{2}:[0-9]{2}(\.[0-9]{1,6})?"
    r"(Z|[+-](0[0-9]|1[0-4]):[0-5][0-9])?"
)
_FIRST_S = 10**9


class _UnusualError(Exception):
    pass


class PlainRows:
    def __init__(
        self, spec: Spec, rules: dict[str, Rule], spellings: Mapping[str, Spelling]
    ) -> None:
        self._time, self._zone = spec.raw_columns[0], ZoneInfo(spec.time_zone)
        raw = {column.name: column for column in spec.raw_columns}
        self._fields = []
        for feature in spec.features:
            column = raw.get(feature.source) or derived_column(feature.source)
            spelling = spellings.get(column.source, {})
            self._fields.append(_Field(feature, column, rules[feature.name], spelling))
        self._sources = tuple(field.column.source for field in self._fields)
        self._has_clock = any(feature.kind == "clock" for feature in spec.features)
        read = [*self._sources, *[self._time.source] * self._has_clock]
        self._applies = not (
            spec.unnest
            or spec.events_of
            or any(feature.kind == "list" for feature in spec.features)
            or any(matches(name, read) for name in spec.columns)
        )

    def bins(self, clicks: Sequence[Any]) -> list[list[int]] | None:
        """None if anything is unusual."""
        try:
            keys = tuple(clicks[0]) if self._applies and isinstance(clicks[0], dict) else ()
            if not keys or any(not isinstance(c, dict) or tuple(c) != keys for c in clicks):
                return None
            *names, time = _keys_of((*self._sources, self._time.source), keys)
            return [self._row(click, names, time) for click in clicks]
        except (_UnusualError, ValueError):
            return None

    def _row(self, click: dict[str, Any], names: list[str | None], time: str | None) -> list[int]:
        moment, bins = self._moment(click[time]) if self._has_clock and time else None, []
        for field, name in zip(self._fields, names, strict=True):
            if moment and field.feature.kind == "clock":
                bins.append(moment.hour if field.column.name == "click_hour" else moment.weekday())
            elif name is None:
                raise _UnusualError
            else:
                bins.append(field.bin_of(click[name]))
        return bins

    def _moment(self, value: Any) -> datetime:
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
        return moment


class _Field:
    def __init__(self, feature: Feature, column: RawColumn, rule: Rule, spelling: Spelling) -> None:
        self.feature, self.column, self._rule = feature, column, rule
        self._blanks = frozenset(blanks_of(column.kind))
        self._places = {value: place for place, value in enumerate(rule.get("values", ()), 1)}
        is_respelled = "places" in spelling or spelling.get("wholes") == "pointed"
        self._takes_wholes = column.kind == "category" or not is_respelled

    def bin_of(self, value: Any) -> int:
        rule, kind = self._rule, self.column.kind
        if value is None or (type(value) is str and value.lower() in self._blanks):
            return int(rule.get("blank_bin", 0))
        if rule["rule"] == "intervals":
            number = _number(value) if kind == "number" else _whole(value)
            return int(rule["first_bin"] + bisect_left(rule["edges"], number))
        if self.feature.kind == "text":
            return int(_md5(self._text(value)) % rule["bins"])
        if self.feature.kind == "category":
            text, first_spare = _canonical(self._text(value)), 1 + len(rule["values"])
            return self._places.get(text) or first_spare + _md5(text) % (rule["bins"] - first_spare)
        if kind == "hash" and type(value) is str and _HASH.fullmatch(value):
            return int(int(value, 16) % rule["bins"])
        if kind in ("id", "integer"):
            return int(_whole(value) % rule["bins"])
        raise _UnusualError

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


def _canonical(text: str) -> str:
    if whole := _POINTED.fullmatch(text):
        return whole[1]
    return text.lower() if text.lower() in ("true", "false") else unicodedata.normalize("NFC", text)


def _md5(text: str) -> int:
    return int.from_bytes(hashlib.md5(text.encode(), usedforsecurity=False).digest()[:4])
