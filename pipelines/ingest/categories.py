"""One spelling for each value of the kinds `category` and `list`."""

import re
import unicodedata

import polars as pl

_POINTED_WHOLE = re.compile(r"(-?[0-9]+)\.0+")
_MAY_CHANGE = r"[^ -~]|\.0+$|^[TtFf][RrAa][UuLl][EeSs][Ee]?$"

_BRACKETED = r"(?s)^(?:\[(.*)\]|\{(.*)\})$"
_QUOTED = r'"(?:[^"\\]|\\.)*"|' + r"'(?:[^'\\]|\\.)*'"
_IN_BRACKETS = rf"{_QUOTED}|[^,\s][^,]*"
_IN_THE_OPEN = r"[^,;|\s][^,;|]*"
_NESTED = r"^[\[{]"
_JSON_TEXT = r'^"(?:[^"\\\x00-\x1f]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*"$'
_NO_ELEMENT = "None"


def canonical_spelling(value: str) -> str:
    """Return a category's one spelling: 123.0 is 123, TRUE is true, and accents are composed."""
    if whole := _POINTED_WHOLE.fullmatch(value):
        return whole[1]
    if value.lower() in ("true", "false"):
        return value.lower()
    return unicodedata.normalize("NFC", value)


def canonical(text: pl.Series) -> pl.Series:
    """Return each value in its canonical spelling. The few that may change are respelled once."""
    candidates = text.filter(text.str.contains(_MAY_CHANGE)).unique().to_list()
    changes = {old: new for old in candidates if (new := canonical_spelling(old)) != old}
    return text.replace(changes) if changes else text


def canonical_lists(text: pl.Series, blank_pattern: str) -> pl.Series:
    """Return JSON arrays of the distinct values in order, and null for nested lists or objects.

    A cell is in brackets as JSON, Python, DuckDB or Postgres write it, or else is split at each
    comma, semicolon and bar.
    """
    cell, token, value = pl.col("cell"), pl.col("token"), pl.col("value")
    inside = pl.coalesce(cell.str.extract(_BRACKETED, 1), cell.str.extract(_BRACKETED, 2))
    tokens = (
        text.unique()
        .to_frame("cell")
        .with_columns(
            token=pl.coalesce(
                inside.str.extract_all(_IN_BRACKETS), cell.str.extract_all(_IN_THE_OPEN)
            ),
            is_bracketed=inside.is_not_null(),
        )
        .explode("token", empty_as_null=True)
    )
    is_bracketed = pl.col("is_bracketed")
    unquoted = pl.when(is_bracketed).then(_unquoted(token)).otherwise(token).str.strip_chars()
    values = tokens.select(unquoted).to_series()
    is_blank = value.str.contains(blank_pattern) | (is_bracketed & (token == _NO_ELEMENT))
    lists = (
        tokens.with_columns(value=canonical(values))
        .with_columns(value=pl.when(~is_blank).then(value))
        .group_by("cell")
        .agg(
            value.drop_nulls().unique().sort(),
            is_nested=(is_bracketed & token.str.contains(_NESTED)).any(),
        )
        .filter(~pl.col("is_nested"))
    )
    as_json = pl.struct(v=value).struct.json_encode().str.strip_prefix('{"v":').str.head(-1)
    spelled = lists.select("cell", json=as_json)
    return text.to_frame("cell").join(spelled, "cell", "left", maintain_order="left")["json"]


def elements(lists: pl.Series) -> pl.Series:
    """Return the values of the lists that `canonical_lists` wrote."""
    return lists.str.json_decode(pl.List(pl.String))


def _unquoted(token: pl.Expr) -> pl.Expr:
    # Half a surrogate pair is no text, so it stays as it is spelled.
    paired = token.str.replace_all(r"(?i)\\\\|\\ud[89ab]..\\ud[c-f]..", "")
    is_json = token.str.contains(_JSON_TEXT) & ~paired.str.contains(r"(?i)\\ud[89a-f]")
    from_json = pl.when(is_json).then(token).str.json_decode(pl.String)
    unescaped = token.str.slice(1).str.head(-1).str.replace_all(r"\\(.)", "$1")
    is_quoted = token.str.contains(f"^(?:{_QUOTED})$")
    return pl.coalesce(from_json, pl.when(is_quoted).then(unescaped), token)
