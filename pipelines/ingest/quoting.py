"""Quotes in delimited text. One stray quote must never swallow the rows after it."""

import csv
import re

import polars as pl

from gdfm.pipelines.ingest.heading import Heading

MAX_LINES_IN_A_ROW = 100

_OPENED = ' ?"(?:[^"]|"")*'
_TEXT = pl.col("text")


def has_regular_quotes(text: bytes, separator: str) -> bool:
    """Whether every quote belongs to a quoted field that ends on its own line."""
    if b'"' not in text:
        return True
    whole = pl.Series([text]).cast(pl.String)
    return bool(whole.str.contains(_standard_rows(separator, quoted_char='[^"\n]')).item())


def join_quoted_lines(
    lines: pl.DataFrame, heading: Heading, *, is_last: bool
) -> tuple[pl.DataFrame, int]:
    """The rows that these lines make, and how many lines they use.

    A row that may go on in the next block is left for that block.
    """
    closed, opened = map(re.compile, _patterns(heading.separator))
    is_open = lines["text"].str.contains(opened.pattern) & (lines["line"] > heading.lines)
    starts = is_open.arg_true()
    if starts.is_empty():
        return lines, len(lines)
    texts: list[str | None] = lines["text"].to_list()
    quoted = re.compile(_quoted_field(heading.separator))
    used = len(texts)
    for start in starts:
        if (text := texts[start]) is None:
            continue
        if start + MAX_LINES_IN_A_ROW > len(texts) and not is_last:
            used = start
            break
        for end in range(start + 1, min(start + MAX_LINES_IN_A_ROW, len(texts))):
            piece = texts[end] or ""
            text += f"\n{piece}"
            if '"' not in piece:
                if piece.count(heading.separator) == heading.width - 1:
                    break  # a row of its own, so the quote was a stray
            elif not opened.fullmatch(text):
                width = quoted.sub(r"\1", text).count(heading.separator) + 1
                if closed.fullmatch(text) and width == heading.width:
                    texts[start : end + 1] = [text, *[None] * (end - start)]
                break
    return lines.with_columns(text=pl.Series(texts))[:used].drop_nulls("text"), used


def with_regular_quotes(rows: pl.DataFrame, separator: str) -> pl.DataFrame:
    """Respells each `text` as standard CSV, and adds its `width`: null if a quote is broken."""
    closed, quoted = _patterns(separator)[0], _quoted_field(separator)
    is_closed = _TEXT.str.contains(closed)
    escaped = _TEXT.str.replace_all('\\"', '""', literal=True)  # as Spark writes a quote
    is_escaped = ~is_closed & escaped.str.contains(closed)
    rows = rows.with_columns(text=pl.when(is_escaped).then(escaped).otherwise(_TEXT))
    if separator == "\t":  # many tools write tabs without quoting, so there a quote is text
        as_text = _TEXT.str.replace_all('"', '""').str.replace_all("\t", '"\t"')
        rows = rows.with_columns(text=pl.when(is_closed).then(_TEXT).otherwise('"' + as_text + '"'))
    separators = _TEXT.str.replace_all(quoted, "$1").str.count_matches(separator, literal=True)
    rows = rows.with_columns(
        text=_TEXT.str.replace_all(quoted, "$1$2"), width=pl.when(is_closed).then(separators + 1)
    )
    # What is left is a quote within an unquoted field, as in 5" wide.
    is_odd = rows["width"].is_not_null() & ~rows["text"].str.contains(_standard_rows(separator))
    quoted_anew = [_all_quoted(text, separator) for text in rows["text"].filter(is_odd)]
    if quoted_anew:
        rows = rows.with_columns(rows["text"].scatter(is_odd.arg_true(), quoted_anew))
    return rows


def _all_quoted(row: str, separator: str) -> str:
    [fields] = csv.reader([row], delimiter=separator)
    return separator.join('"' + field.replace('"', '""') + '"' for field in fields)


def _standard_rows(separator: str, quoted_char: str = '[^"]') -> str:
    mark = re.escape(separator)
    field = f'(?:"(?:{quoted_char}|"")*"|[^"\n{mark}]*)'
    return f"^(?:{field}[{mark}\n])*{field}$"


def _patterns(separator: str) -> tuple[str, str]:
    """Of a row whose quotes are all closed, and of a line that ends within quotes."""
    mark = re.escape(separator)
    field = f'(?:{_OPENED}" *| *(?:[^" {mark}][^{mark}]*)?)'
    return f"^(?:{field}{mark})*{field}$", f"^(?:{field}{mark})*{_OPENED}$"


def _quoted_field(separator: str) -> str:
    """Its groups are the separator before the field, and the field without spaces around it."""
    return f'(^|{re.escape(separator)}) ?("(?:[^"]|"")*") *'
