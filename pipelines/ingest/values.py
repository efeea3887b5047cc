"""Types the text of a user's column, and says what a value should have been where it cannot."""

from dataclasses import dataclass

import polars as pl

from gdfm.data_contracts.spec.model import RawColumn, Spec
from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.times import ISO
from gdfm.pipelines.ingest.published_fields import BLANKS, WHOLE_NUMBER
from gdfm.pipelines.ingest.table import Table
from gdfm.pipelines.ingest.times import describe_format, fitting_formats, to_seconds

_ALSO_NAMES = ("na", "nat", "none")  # a country, a name and a plan, so as text they are no blanks
_NO_ID = ("(not set)", "undefined")
_ROUND_ID = r"^[1-9]e\+0[5-9]$"  # how R prints 100000
_ROUNDED = r"^[0-9](?:[.,][0-9]+)?[eE]\+[0-9]{2}$"
_NUMBER = (
    r"^[+-]?(?:[0-9]*|[1-9][0-9]{{0,2}}(?:[{group}][0-9]{{3}})+)"
    r"(?:[{mark}][0-9]*)?(?:[eE][+-]?[0-9]+)?$"
)
_SPACES = " \u00a0\u202f'"


@dataclass(frozen=True)
class Typed:
    text: pl.Series
    """Trimmed, and null where blank."""
    values: pl.Series
    """Null where blank or bad."""
    expected: str


def blanks_of(kind: str) -> list[str]:
    """The spellings of a blank in a column of this kind, in lower case."""
    blanks = [
        blank for blank in BLANKS if kind not in ("text", "choice") or blank not in _ALSO_NAMES
    ]
    return ["", *blanks, *_NO_ID * (kind == "key")]


def cleaned(cells: pl.Series, kind: str = "") -> pl.Series:
    blanks = blanks_of(kind)
    text = pl.col("cell").str.strip_chars()
    is_blank = text.str.contains(f"(?i)^(?:{'|'.join(map(pl.escape_regex, blanks))})$")
    return cells.to_frame("cell").select(pl.when(~is_blank).then(text)).to_series()


def typed(cells: pl.Series, column: RawColumn, spec: Spec, table: Table) -> Typed:
    text = cleaned(cells, column.kind)
    if (
        column.kind in ("integer", "key")
        and (round_ids := text.filter(text.str.contains(_ROUND_ID))).len()
    ):
        text = text.replace({spelled: str(int(float(spelled))) for spelled in round_ids.unique()})
    if column.kind == "time":
        return _times(text, column, spec, table)
    if column.kind == "number":
        decimal = spec.decimal if table.separator or spec.decimal == "." else ""
        numbers = to_numbers(text, decimal, table.separator, f"{table.path}: {column.source}")
        return Typed(text, numbers, "a number")
    if column.kind in ("integer", "id"):
        numbers = text.str.extract(WHOLE_NUMBER).cast(pl.Int64, strict=False)
        return Typed(text, numbers, "a whole number (the kind `text` takes any id)")
    if column.kind == "hash":
        digits = text.str.extract("^([0-9a-fA-F]{1,8})$")
        return Typed(
            text, digits.str.to_integer(base=16, dtype=pl.UInt32), "up to 8 hexadecimal digits"
        )

    value = pl.col("value")
    if column.kind == "choice":
        value, expected = value.str.to_lowercase(), f"one of {', '.join(column.choices)}"
        is_good = value.is_in(column.choices)
    else:
        is_good, expected = ~value.str.contains("\ufffd", literal=True), "UTF-8 text"
    if column.kind == "key":
        is_good &= ~value.str.contains(_ROUNDED)
        expected = "an id in UTF-8 that no spreadsheet has rounded"
        value = value.str.replace(r"^([0-9]+)\.0$", "$1")  # as pandas saves ids among blanks
    return Typed(
        text, text.to_frame("value").select(pl.when(is_good).then(value)).to_series(), expected
    )


def to_numbers(text: pl.Series, decimal: str, separator: str, where: str) -> pl.Series:
    """With no `decimal` mark stated, a value that could be read in two ways is an error."""

    def read(mark: str, group: str) -> pl.Expr:
        value = pl.col("text")
        bare = value.str.replace_all(f"[{group}]", "").str.replace(mark, ".", literal=True)
        fits = value.str.contains(_NUMBER.format(mark=mark, group=group))
        number = bare.cast(pl.Float64, strict=False)
        return pl.when(fits & number.is_finite()).then(number)

    readings = text.to_frame("text").select(
        point=read(".", f",{_SPACES}"), comma=read(",", f".{_SPACES}")
    )
    point, comma = readings["point"], readings["comma"]
    if decimal:
        return point if decimal == "." else comma
    may_use_commas = separator == ";" or (point.is_null() & comma.is_not_null()).any()
    unclear = text.filter((point != comma) & (text.str.contains(",") | may_use_commas))
    if len(unclear):
        raise GdfmError(
            f"{where} holds {unclear[0]!r}, which reads as two different numbers.\n"
            'Give the spec its decimal mark: `decimal: "."` or `decimal: ","`.'
        )
    return point.fill_null(comma)


def _times(text: pl.Series, column: RawColumn, spec: Spec, table: Table) -> Typed:
    text = text.str.replace_all("[\u00a0\u202f]", " ")  # as some locales print times
    if column.optional and spec.blank_times:
        text = text.replace([*spec.blank_times, *(f"{b}.0" for b in spec.blank_times)], None)
    time_format = ISO if table.is_timestamp(column.source) else column.time_format
    seconds = to_seconds(text, time_format, spec.time_zone)
    expected = describe_format(time_format)
    failed = text.filter(seconds.is_null()).drop_nulls()
    if 2 * len(failed) > text.count():
        if column.optional and failed.n_unique() == 1 < len(failed):
            expected += f"; if it stands for none, set blank_times: [{failed[0][:40]!r}]"
        elif others := [f for f in fitting_formats(failed.head(5_000)) if f != time_format]:
            expected += f"; set time_format to {' or '.join(map(repr, others))}"
    elif len(failed) and spec.time_zone != "UTC":
        expected += f" that exists in {spec.time_zone}"
    return Typed(text, seconds, expected)
