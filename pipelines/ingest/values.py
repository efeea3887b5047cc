"""Types one column, and says what a value should have been where it cannot.

Most cells are spelled in the usual way, which one quick cast reads. Only the others are trimmed and
tried against every spelling that the kind allows.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl

from gdfm.data_contracts.spec.model import COST, REFUND_VALUE, VALUE, RawColumn, Spec
from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.times import DELAY_UNITS_S, END_OF_TIME_S, ISO, UNIX_UNITS
from gdfm.pipelines.ingest.categories import canonical, canonical_lists
from gdfm.pipelines.ingest.numbers import (
    currencies_in,
    to_numbers,
    to_whole_numbers,
    with_round_ids_written_out,
)
from gdfm.pipelines.ingest.table import PADDING, Dialect, printable
from gdfm.pipelines.ingest.times import describe_format, fitting_formats, to_seconds, usual_seconds
from gdfm.pipelines.ingest.vague_times import latest_readings, units_of, wall_clocks

_BLANKS = ["na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none", "\\n"]
_ALSO_NAMES = ("na", "nat", "none")  # a country, a name and a plan, so as text they are no blanks
_NO_ID = ("(not set)", "undefined")
_ROUNDED = r"^[0-9](?:[.,][0-9]+)?[eE]\+[0-9]{2}$"
_USUAL_TEXT = {"text": "^[!-~](?:[ -~]*[!-~])?$", "key": "^[!-*,-~]+$"}
_FLAGS = dict.fromkeys(("true", "t", "yes", "y"), 1) | dict.fromkeys(("false", "f", "no", "n"), 0)
_NO_CELLS = pl.DataFrame(schema={"row": pl.UInt32, "text": pl.String})

Reader = Callable[[pl.Series], pl.Series]
"""From cells to values, which are null where it cannot read them."""


@dataclass(frozen=True)
class Typed:
    values: pl.Series
    """Null where blank or unreadable."""
    unreadable: pl.DataFrame
    """The `row` and the trimmed `text` of each cell that is neither a value nor blank."""
    expected: str
    units_s: pl.Series | None = None
    """Of times that name only their day, hour or minute."""
    latest_s: pl.Series | None = None
    """The last second that each may mean, where it may mean several."""


def blanks_of(kind: str) -> list[str]:
    """Return the spellings of a blank in a column of this kind, in lower case."""
    if kind in ("text", "choice", "category", "list"):
        return ["", *(blank for blank in _BLANKS if blank not in _ALSO_NAMES)]
    return ["", *_BLANKS, *_NO_ID] if kind == "key" else ["", *_BLANKS]


def cleaned(cells: pl.Series, kind: str = "") -> pl.Series:
    """Return the cells trimmed, and null where blank."""
    text = cells.str.strip_chars()
    return only_where(text, ~_is_blank(text, kind))


def only_where(values: pl.Series, condition: pl.Series) -> pl.Series:
    """Return the values, with nulls where the condition is false."""
    return values if condition.all() else values.zip_with(condition, values.clear(1))


def typed(cells: pl.Series, column: RawColumn, spec: Spec, dialect: Dialect, source: str) -> Typed:
    def read(usual: Reader, other: Reader, expected: str) -> Typed:
        return _read(cells, column.kind, dialect, usual, other, expected)

    if cells.dtype == pl.Duration and column.kind != "delay":  # the delay's column, used again
        cells = cells.to_physical().cast(pl.String)
    match column.kind:
        case "time" if dialect.is_plain:  # the log's rules judge which are valid
            return read(_integers, to_whole_numbers, "a time in whole seconds")
        case "time":
            return _times(_without_placeholders(cells, column, spec), column, spec, dialect, source)
        case "delay":
            return _delays(cells, column, spec, dialect, source)
        case "number":
            is_money = column.name in (VALUE, COST, REFUND_VALUE) and cells.dtype == pl.String
            if is_money and len(signs := currencies_in(cells)) > 1:
                raise GdfmError(
                    f"{source}: {column.source} has amounts in {' and '.join(signs)}, which cannot "
                    "be added up.\nBring them to one currency under the spec's `columns`."
                )
            return _numbers(cells, spec, dialect, f"{source}: {column.source}")
        case "id" if dialect.is_plain:
            return read(
                lambda cells: _from_zero(_integers(cells)),
                lambda text: _from_zero(to_whole_numbers(text)),
                "a whole number from 0",
            )
        case "integer" | "id":
            hint = "" if dialect.is_plain else " (the kind `text` takes any id)"
            return read(_integers, _other_integers, f"a whole number{hint}")
        case "hash":
            return read(_hashes, _hashes, "up to 8 hexadecimal digits")
        case "flag":
            return read(lambda cells: _integers(cells) > 0, _other_flags, "a flag such as 1 or 0")
        case "choice":
            choices = pl.Enum(column.choices)
            if "" in column.choices:
                cells = cleaned(cells, "choice").fill_null("")
            return read(
                lambda cells: cells.cast(choices, strict=False),
                lambda text: text.str.to_lowercase().cast(choices, strict=False),
                f"one of {', '.join(filter(None, column.choices))}",
            )
        case "key":
            return read(_usual_keys, _other_keys, "an id in UTF-8 that no spreadsheet has rounded")
        case "list":
            lists = read(lambda cells: cells.clear(len(cells)), _lists, "a list of plain values")
            return replace(lists, values=only_where(lists.values, lists.values != "[]"))
        case "category":
            text = read(_usual_categories, _other_categories, "UTF-8 text, or an unrounded id")
            return replace(text, values=canonical(text.values))
    return read(partial(_usual_text, kind="text"), _whole_text, "UTF-8 text")


def _read(
    cells: pl.Series, kind: str, dialect: Dialect, usual: Reader, other: Reader, expected: str
) -> Typed:
    values = usual(cells)
    if values.null_count() == cells.null_count():
        return Typed(values, _NO_CELLS, expected)
    rows = (values.is_null() & cells.is_not_null()).arg_true()
    text = cells.gather(rows).cast(pl.String)
    text = cleaned(text.str.strip_chars(PADDING) if dialect.is_plain else text, kind)
    rest = pl.DataFrame({"row": rows, "text": text}).drop_nulls()
    if rest.is_empty():
        return Typed(values, rest, expected)
    more = other(rest["text"])
    return Typed(values.scatter(rest["row"], more), rest.filter(more.is_null()), expected)


def _is_blank(text: pl.Series, kind: str) -> pl.Series:
    return text.str.contains(_blank_pattern(kind))


def _blank_pattern(kind: str) -> str:
    return f"(?i)^(?:{'|'.join(map(pl.escape_regex, blanks_of(kind)))})$"


def _lists(text: pl.Series) -> pl.Series:
    return canonical_lists(_whole_text(text), _blank_pattern("list"))


def _integers(cells: pl.Series) -> pl.Series:
    return cells.cast(pl.Int64, strict=False)


def _other_integers(text: pl.Series) -> pl.Series:
    return to_whole_numbers(with_round_ids_written_out(text))


def _from_zero(numbers: pl.Series) -> pl.Series:
    return only_where(numbers, numbers >= 0)


def _hashes(text: pl.Series) -> pl.Series:
    numbers = text.str.to_integer(base=16, dtype=pl.UInt32, strict=False)
    return only_where(numbers, (text.str.len_bytes() <= 8) & ~text.str.starts_with("+"))


def _other_flags(text: pl.Series) -> pl.Series:
    as_words = text.str.to_lowercase().replace_strict(_FLAGS, default=None, return_dtype=pl.Int64)
    return as_words.fill_null(to_whole_numbers(text)) > 0


def _usual_text(cells: pl.Series, kind: str) -> pl.Series:
    """Keep the cells that are printable ASCII, with no space at either end, and no blank."""
    usual = (
        cells
        if _has_only_word_bytes(cells)
        else only_where(cells, cells.str.contains(_USUAL_TEXT[kind]))
    )
    may_be_blank = cells.str.len_bytes() <= max(map(len, blanks_of(kind)))
    return only_where(usual, ~_is_blank(cells, kind)) if may_be_blank.any() else usual


def _has_only_word_bytes(cells: pl.Series) -> bool:
    """Return whether all text is ASCII from the comma up, five times faster than a pattern."""
    *_, content = cells.rechunk().to_arrow().buffers()
    codes = np.frombuffer(content or b"", np.uint8)
    return bool(codes.min(initial=ord(",")) >= ord(",") and codes.max(initial=0) <= ord("~"))


def _whole_text(text: pl.Series) -> pl.Series:
    return only_where(text, ~text.str.contains("\ufffd", literal=True))


def _usual_keys(cells: pl.Series) -> pl.Series:
    may_have_zeros = cells.str.ends_with(".0") | cells.str.ends_with("0000")
    return only_where(_usual_text(cells, "key"), ~may_have_zeros)


def _usual_categories(cells: pl.Series) -> pl.Series:
    return only_where(_usual_text(cells, "text"), ~cells.str.contains("+", literal=True))


def _other_categories(text: pl.Series) -> pl.Series:
    whole = _whole_text(with_round_ids_written_out(text))
    return only_where(whole, ~whole.str.contains(_ROUNDED))


def _other_keys(text: pl.Series) -> pl.Series:
    """pandas saves an id among blanks as 7.0, and a database a NUMERIC one as 7.000000000."""
    return _other_categories(text).str.replace(r"^([0-9]+)\.(?:0|0{4,})$", "$1")


def _numbers(cells: pl.Series, spec: Spec, dialect: Dialect, where: str) -> Typed:
    # A decimal comma is of delimited text only: JSON and Parquet always have a point.
    decimal = spec.decimal if dialect.separator or spec.decimal == "." else ""
    may_group_by_points = decimal == "," or (not decimal and dialect.separator == ";")

    def usual(cells: pl.Series) -> pl.Series:
        if may_group_by_points and cells.dtype == pl.String:
            cells = only_where(cells, ~cells.str.contains(r"\." if decimal else r"\.[0-9]{3}"))
        if decimal == ",":
            cells = cells.str.replace(",", ".", literal=True)
        numbers = cells.cast(pl.Float64, strict=False)
        return only_where(numbers, numbers.is_finite())

    def other(text: pl.Series) -> pl.Series:
        if not decimal and text.str.contains(r"[.,]").any():
            # One decimal comma makes every 1.234 of the column ambiguous.
            to_numbers(cleaned(cells.cast(pl.String)), decimal, dialect.separator, where)
        return to_numbers(text, decimal, dialect.separator, where)

    return _read(cells, "number", dialect, usual, other, "a number")


def _without_placeholders(cells: pl.Series, column: RawColumn, spec: Spec) -> pl.Series:
    if not (column.optional and spec.blank_times):
        return cells
    placeholders = [*spec.blank_times, *(f"{blank}.0" for blank in spec.blank_times)]
    return only_where(cells, ~_plain_spaces(cells.str.strip_chars()).is_in(placeholders))


def _plain_spaces(text: pl.Series) -> pl.Series:
    return text.str.replace_all("[\u00a0\u202f]", " ")  # as some locales print times


def _times(cells: pl.Series, column: RawColumn, spec: Spec, dialect: Dialect, source: str) -> Typed:
    is_timestamp = dialect.is_timestamp(column.source) or cells.dtype == pl.Datetime
    time_format = ISO if is_timestamp else column.time_format
    zone, expected = dialect.time_zone or spec.time_zone, describe_format(time_format)
    is_zone_in_doubt = dialect.zone_title and not dialect.time_zone and zone == "UTC"
    if is_zone_in_doubt and wall_clocks(cells, time_format).count():
        raise GdfmError(
            f"{source} has the title {printable(dialect.zone_title[:200])!r}, and times that name "
            "no zone.\nWrite its zone there as in `Time zone: America/New_York`, which holds for "
            "that file alone. If all files share one, set the spec's time_zone; Etc/UTC says UTC."
        )
    read = _read(
        cells,
        "time",
        dialect,
        lambda cells: usual_seconds(cells, time_format, zone),
        lambda text: to_seconds(_plain_spaces(text), time_format, zone),
        expected,
    )
    failed = _plain_spaces(read.unreadable["text"]) if len(read.unreadable) else pl.Series()
    if len(failed) > read.values.count():
        if column.optional and failed.n_unique() == 1 < len(failed):
            expected += f"; if it stands for none, set blank_times: [{failed[0][:40]!r}]"
        elif others := [f for f in fitting_formats(failed.head(5_000)) if f != time_format]:
            expected += f"; set time_format to {' or '.join(map(repr, others))}"
    elif len(failed) and zone != "UTC":
        expected += f" that exists in {zone}"
    units_s, latest_s = units_of(cells, time_format), None
    if time_format not in UNIX_UNITS and (units_s is not None or zone != "UTC"):
        latest_s = latest_readings(cells, read.values, units_s, time_format, zone)
    return Typed(read.values, read.unreadable, expected, units_s, latest_s)


def _delays(
    cells: pl.Series, column: RawColumn, spec: Spec, dialect: Dialect, source: str
) -> Typed:
    """Return the delays in whole seconds, rounded down. A negative delay is no conversion."""
    unit, where = column.time_format, f"{source}: {column.source}"
    # A placeholder of 9999 stands for 9999.00 too.
    placeholders = pl.Series(spec.blank_times, dtype=pl.String).cast(pl.Float64, strict=False)
    if cells.dtype == pl.Duration:  # Parquet's own type, which needs no delay_unit
        placeholders = (placeholders * float(DELAY_UNITS_S[unit] * 1_000_000)).round()
        unit, read = "microseconds", _numbers(cells.dt.total_microseconds(), spec, dialect, where)
    else:
        read = _numbers(_without_placeholders(cells, column, spec), spec, dialect, where)
    delays = only_where(read.values, ~read.values.is_in(placeholders.drop_nulls().implode()))
    size = DELAY_UNITS_S[unit]
    # As floats, 4.35 minutes are 260.99999999999994 seconds.
    seconds = (_from_zero(delays) * size.numerator / size.denominator).round(9).floor()
    seconds = seconds.clip(upper_bound=END_OF_TIME_S).cast(pl.Int64)
    return Typed(seconds, read.unreadable, f"a number of {unit}")
