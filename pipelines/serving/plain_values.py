"""Reads the plain values of a request as the log's reader would, and refuses any other."""

import math
import re
from datetime import UTC, datetime, timedelta
from itertools import islice
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl
from numpy.typing import NDArray

from gdfm.data_contracts.spec.derived import history_inputs
from gdfm.data_contracts.spec.model import Feature, RawColumn, Spec
from gdfm.data_contracts.support.times import END_OF_TIME_S, ISO, UNIX_UNITS
from gdfm.pipelines.features.bins import Binning, Rule, Wholes
from gdfm.pipelines.features.history import BLANK, Hashes, hashed
from gdfm.pipelines.features.spellings import Spelling
from gdfm.pipelines.ingest.categories import canonical_spelling
from gdfm.pipelines.ingest.placeholders import ZERO_UUIDS
from gdfm.pipelines.ingest.values import blanks_of

_WHOLE, _DECIMAL = re.compile(r"-?[0-9]{1,18}"), re.compile(r"-?[0-9]{1,15}(\.[0-9]+)?")
_WHOLE_FLOAT = re.compile(r"(0|-?[1-9][0-9]{0,14})\.0")
_HASH = re.compile(r"[0-9a-fA-F]{1,8}")
_ISO_TIME = re.compile(
    r"20[0-9]{2}-[0-9]{2}-[0-9]{2}([T ]([01][0-9]|2[0-3]):[0-9]{2}(:[0-9]{2}(\.[0-9]{1,9})?)?"
    r"(Z| UTC|[+-](0[0-9]|1[0-4])(:?[0-5][0-9])?)?)?"
)
_FORMAT_IN_DIGITS = re.compile(r"(?=.*%Y)(?=.*%m)(?=.*%d)(%[Ymd][-/.]?){3}([ T]%H:%M(:%S)?)?")
_BETWEEN_ELEMENTS = re.compile(r"[,;|]")
_AS_READ = re.compile(r"[!-*,-~][ -*,-~]*+(?<! )(?<![.0]0)")
"""Printable ASCII that no kind trims or respells, unless it is a word for a blank or a flag."""
_FIRST_S = 10**9
_EPOCH, _LOCAL_EPOCH = datetime(1970, 1, 1, tzinfo=UTC), datetime(1970, 1, 1)
_SECOND = timedelta(seconds=1)
_BASES = {"hash": 16}


class UnusualError(Exception):
    """A request needs the path of a log."""


class Clock:
    """Reads the clicks' times."""

    def __init__(self, spec: Spec) -> None:
        self.column, self._zone = spec.raw_columns[0], ZoneInfo(spec.time_zone)
        self._is_in_digits = bool(_FORMAT_IN_DIGITS.fullmatch(self.column.time_format))

    def times_s(self, values: list[Any]) -> tuple[Wholes, Wholes]:
        """Return the Unix times, and the same on the clock of the spec's zone."""
        unix_s, local_s = zip(*map(self._time_and_clock_s, values), strict=True)
        return np.array(unix_s), np.array(local_s)

    def _time_and_clock_s(self, value: Any) -> tuple[int, int]:
        """Return a click's Unix time, and its time on the clock of the spec's zone."""
        time_format = self.column.time_format
        if time_format == ISO and type(value) is str and _ISO_TIME.fullmatch(value):
            value = datetime.fromisoformat(value.replace(" UTC", "Z"))
        elif self._is_in_digits and type(value) is str:
            text, value = value, datetime.strptime(value, time_format)
            if value.strftime(time_format) != text:  # parsers differ in what else they allow
                raise UnusualError
        if type(value) is datetime:
            since_1970 = value - (_EPOCH if value.tzinfo else _LOCAL_EPOCH)
            time_s = since_1970 // _SECOND - (0 if value.tzinfo else self._offset_s(value))
        elif time_format in UNIX_UNITS:
            time_s = _whole(value) // UNIX_UNITS[time_format]
        else:
            raise UnusualError
        may_count_from_0 = time_format == "seconds" and type(value) is not datetime
        if not (0 if may_count_from_0 else _FIRST_S) <= time_s < END_OF_TIME_S:
            raise UnusualError
        offset_s = self._offset_s(datetime.fromtimestamp(time_s, self._zone))
        is_local = type(value) is datetime and value.tzinfo is None
        if is_local and offset_s != self._offset_s(value):  # the clocks skipped it
            raise UnusualError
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
        if self.column.kind not in ("text", "category", "key", "list"):
            raise UnusualError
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
            raise UnusualError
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
            raise UnusualError
        may_be_rounded = kind != "text" and value[0].isdigit() and "e+" in value.lower()
        if may_be_rounded or "\ufffd" in value or (kind == "key" and value.endswith(".0")):
            raise UnusualError
        return canonical_spelling(value) if self._is_canonical else value


class Field(_Column):
    """Bins one feature's values."""

    def __init__(self, feature: Feature, column: RawColumn, rule: Rule, spelling: Spelling) -> None:
        super().__init__(column, spelling, is_canonical=feature.kind != "text")
        self.feature, self._binning = feature, Binning(rule)
        self._is_text = feature.kind in ("text", "category", "list")
        self.slot: int = rule.get("slot", 0)

    def bins_of(self, values: list[Any]) -> Wholes:
        read = self.texts(values) if self._is_text else self.numbers(values)
        if None not in read:
            return self._bins_of_filled(read)
        bins = np.full(len(read), self._binning.blank_bin)
        if filled := [row for row, value in enumerate(read) if value is not None]:
            bins[filled] = self._bins_of_filled([read[row] for row in filled])
        return bins

    def bins_of_lists(self, values: list[Any]) -> list[list[int]]:
        """Return each list's distinct bins, ascending."""
        lists = [self._elements(value) for value in values]
        bins = iter(self.bins_of([element for elements in lists for element in elements]).tolist())
        return [sorted({*islice(bins, len(elements))} - {0}) for elements in lists]

    def _elements(self, value: Any) -> list[str]:
        if self._is_blank(value):
            return []
        if type(value) is str and not value.lstrip().startswith(("[", "{")):
            return _BETWEEN_ELEMENTS.split(value)
        if type(value) is list and all(type(element) is str for element in value):
            return value
        raise UnusualError

    def bins_of_derived(self, values: Wholes) -> Wholes:
        bins = self._binning.of_numbers(values)
        bins[values == BLANK] = self._binning.blank_bin
        return bins

    def _bins_of_filled(self, values: list[Any]) -> Wholes:
        if self._is_text:
            return self._binning.of_texts(values)
        return self._binning.of_numbers(np.array(values))


class Key(_Column):
    """Hashes the values of one key of history, as `features.history.key_hashes` does a table's."""

    def __init__(self, spec: Spec, column: RawColumn, spelling: Spelling) -> None:
        super().__init__(column, spelling, is_canonical=True)
        self.inputs = [wanted.name for wanted in history_inputs([column.name], spec.actions)]
        self._no_texts = {*ZERO_UUIDS, *map(str.lower, spec.blank_ids)}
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


def _whole(value: Any) -> int:
    if type(value) is str and _WHOLE.fullmatch(value):
        return int(value)
    if type(value) is int and abs(value) < 2**63:
        return value
    if type(value) is float and _WHOLE_FLOAT.fullmatch(str(value)):
        return int(value)  # as pandas has ids among blanks
    raise UnusualError


def _number(value: Any) -> float:
    if type(value) is str and _DECIMAL.fullmatch(value):
        return float(value)
    if type(value) is float and math.isfinite(value):
        return value
    return float(_whole(value))


def _hexadecimal(value: Any) -> int:
    if type(value) is str and _HASH.fullmatch(value):
        return int(value, 16)
    raise UnusualError


_NUMBER_READERS = {"number": _number, "integer": _whole, "id": _whole, "hash": _hexadecimal}
