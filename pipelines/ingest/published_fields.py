"""How the fields of the benchmark logs are spelled: as published, and as other tools save them."""

import re

import polars as pl

from gdfm.data_contracts.spec.model import RawColumn

PADDING = " \t\u00a0\"'"
"""No field holds a space or a quote of its own, so these are only ever wrapped around one."""

BLANKS = ["na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none", "\\n"]
WHOLE_NUMBER = r"^\+?(-?[0-9]+)(?:[.,](?:0{1,2}|0{4,}))?$"
"""A column with blanks comes back from pandas as 12.0. But 12.000 may mean twelve thousand."""

_SPELLINGS = {
    "time": ("-?[0-9]{1,18}", "a time in whole seconds"),
    "integer": ("-?[0-9]{1,18}", "a whole number"),
    "id": ("[0-9]{1,18}", "a whole number from 0"),
    "hash": ("[0-9a-f]{1,8}", "a hash of up to 8 hexadecimal digits"),
}


def pattern(column: RawColumn) -> str:
    """The field as published. CSV readers take more, and would read 1.5 or 1e3 as an integer."""
    choices = "|".join(map(re.escape, column.choices))
    return f"(?:{choices or _SPELLINGS[column.kind][0]})" + ("?" if column.optional else "")


def expected(column: RawColumn) -> str:
    return f"one of {', '.join(column.choices)}" if column.choices else _SPELLINGS[column.kind][1]


def tidy(field: pl.Expr, column: RawColumn) -> pl.Expr:
    """Undo what saving a file does to a field without changing its meaning."""
    field = field.str.strip_chars(PADDING).str.to_lowercase()
    if column.kind in ("time", "integer", "id"):
        field = field.str.replace(WHOLE_NUMBER, "$1")
    return (
        pl.when(field.is_in(BLANKS)).then(pl.lit("")).otherwise(field) if column.optional else field
    )
