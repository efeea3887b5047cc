"""Turns text into numbers, however a locale or a spreadsheet has written them."""

import polars as pl

from gdfm.data_contracts.support.errors import GdfmError

WHOLE_NUMBER = r"^\+?(-?[0-9]+)(?:[.,](?:0{1,2}|0{4,}))?$"
"""A column with blanks comes back from pandas as 12.0. But 12.000 may mean twelve thousand."""

_ROUND_ID = r"^[1-9]e\+0[5-9]$"  # how R prints 100000
_NUMBER = (
    r"^[+-]?(?:[0-9]*|[1-9][0-9]{{0,2}}(?:[{group}][0-9]{{3}})+)"
    r"(?:[{mark}][0-9]*)?(?:[eE][+-]?[0-9]+)?$"
)
_CURRENCY = r"^([+-]?)[€$£¥₹]\s*|\s*[€$£¥₹]$"
_SPACES = " \u00a0\u202f'"


def currencies_in(text: pl.Series) -> list[str]:
    return text.str.extract("([€$£¥₹])").drop_nulls().unique().sort().to_list()


def to_whole_numbers(text: pl.Series) -> pl.Series:
    return text.str.extract(WHOLE_NUMBER).cast(pl.Int64, strict=False)


def with_round_ids_written_out(text: pl.Series) -> pl.Series:
    spellings = text.filter(text.str.contains(_ROUND_ID)).unique()
    if spellings.is_empty():
        return text
    return text.replace({spelled: str(int(float(spelled))) for spelled in spellings})


def to_numbers(text: pl.Series, decimal: str, separator: str, where: str) -> pl.Series:
    """Return the numbers. Without a `decimal` mark, one that reads in two ways is an error."""

    def read(mark: str, group: str) -> pl.Expr:
        value = pl.col("text").str.replace(_CURRENCY, "$1")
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
