"""CSV and TSV, split into fields by Polars. Every row keeps its line number.

A block in which each line is one regular row goes to Polars as it is. Any other is first sorted,
line by line, into rows, headings, blanks and faults. One stray quote never swallows the rows after
it.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, pairwise

import numpy as np
import polars as pl

from gdfm.pipelines.ingest.blocks import NOT_PACKED, Block
from gdfm.pipelines.ingest.heading import Heading, fields_of, zone_in_titles
from gdfm.pipelines.ingest.table import (
    PADDING,
    Chunk,
    Dialect,
    Parsed,
    Table,
    Wanted,
    cell,
    check_width,
    fault,
    matches,
    place_of,
    texts_among,
)

_TEXT, _WIDTH = pl.col("text"), pl.col("width")
_WHOLE_TYPES: dict[str, pl.DataType] = dict.fromkeys(("integer", "id", "unix_time"), pl.Int64())
_NUMBER_TYPES = _WHOLE_TYPES | dict.fromkeys(("number", "delay"), pl.Float64())
"""Beside semicolons, 1.234 may be a thousand, so fractions are read as text there."""

MAX_LINES_IN_A_ROW = 5_000

_OPENED = ' ?"(?:[^"]|"")*'


@dataclass(frozen=True)
class _Layout:
    heading: Heading
    header_text: str
    is_plain: bool
    places: list[int]
    """Of the wanted columns."""
    numbers: dict[int, pl.DataType]
    """The places of those that are usually plain numbers, with their type."""
    cut_line: int = 0
    """The file's last line, if it has no line end."""
    is_surely_cut: bool = False


def open_delimited(
    path: str,
    first: Block,
    rest: Iterable[Block],
    heading: Heading,
    *,
    is_plain: bool = False,
    ends_early: Callable[[bytes], bool] = lambda text: False,
) -> Table:
    """Return a CSV or TSV file as a table.

    `ends_early` tells a last line that is cut off although it has all its fields.
    """
    check_width(heading.width, path)
    titles = first.text.split(b"\n", heading.lines)[: heading.lines]
    header_text = titles.pop() if heading.has_header else b""
    zone_title, zone = zone_in_titles([] if is_plain else [title.decode() for title in titles])
    dialect = Dialect(heading.separator, is_plain, frozenset(), zone_title.strip(",;|\t "), zone)

    def chunks(wanted: Wanted) -> Iterator[Chunk]:
        places = [place_of(name, heading.names, path) for name in wanted]
        types = _NUMBER_TYPES if heading.separator != ";" else _WHOLE_TYPES
        numbers = {
            p: types[kind] for p, kind in zip(places, wanted.values(), strict=True) if kind in types
        }
        layout = _Layout(heading, header_text.decode(), is_plain, places, numbers)
        carried = None
        for block, following in pairwise(chain([first], rest, [None])):
            assert block
            if following is None and not block.text.endswith(b"\n"):
                last_line = block.lines_before + block.lines
                layout = replace(layout, cut_line=last_line, is_surely_cut=ends_early(block.text))
            if carried is None and (is_plain or has_regular_quotes(block.text, heading.separator)):
                split, used = partial(_split_block, block, layout), block.lines
            else:
                lines = block.numbered_lines()
                lines = lines if carried is None else pl.concat([carried, lines])
                rows, used = join_quoted_lines(lines, heading, is_last=following is None)
                split = partial(_split_lines, rows, used, layout)
                carried = lines[used:] if used < len(lines) else None
            yield Chunk(split, block.text, used, block.file_bytes, len(block.text))

    salvage = partial(_salvage, heading)
    return Table(path, heading.names, chunks, dialect, heading.has_header, salvage=salvage)


def _salvage(heading: Heading, texts: pl.Series, name: str) -> list[pl.Series]:
    """Return the field at the column's place, counted from the left and from the right."""
    fields = texts.str.split(heading.separator)
    return [
        fields.list.get(index, null_on_oob=True).str.strip_chars(PADDING)
        for place in matches(name, heading.names)
        for index in (place, place - heading.width)
    ]


def _split_block(block: Block, layout: _Layout) -> Parsed:
    heading_lines = max(0, layout.heading.lines - block.lines_before)
    *above, body = block.text.split(b"\n", heading_lines)
    rows, cells = block.lines - heading_lines, None
    repeats_header = layout.heading.has_header and layout.header_text.encode() in body
    if rows > 0 and not (repeats_header or layout.is_surely_cut):
        cells = _regular_cells(body, rows, layout)
    if cells is None:
        return _split_lines(block.numbered_lines(), block.lines, layout)
    first_line = block.lines_before + heading_lines + 1
    line = pl.Series("line", np.arange(first_line, first_line + rows))
    blank = sum(not text.decode().strip(_blank_chars(layout)) for text in above)
    fates = Counter(blank=blank, heading=heading_lines - blank)
    return Parsed(cells.hstack([line]), block.texts_of, fates=fates)


def _regular_cells(text: bytes, rows: int, layout: _Layout) -> pl.DataFrame | None:
    """Return the cells, or None unless each line is a row with the right number of fields.

    Polars refuses a row with too many, but pads one with too few. So the separators are counted.
    """
    codes = np.frombuffer(text, np.uint8)
    is_separator = codes == ord(layout.heading.separator)
    if not layout.is_plain and b'"' in text:
        is_separator &= ~np.logical_xor.accumulate(codes == ord('"'))
    if np.count_nonzero(is_separator) != rows * (layout.heading.width - 1):
        return None
    try:
        cells = _read_cells(text, layout)
    except pl.exceptions.PolarsError:
        return None
    return cells if len(cells) == rows and not _has_blank_row(cells) else None


def _has_blank_row(cells: pl.DataFrame) -> bool:
    """Return whether some row has nothing in any of these columns."""
    for name in cells.columns:
        is_filled = cells[name].is_not_null()
        if cells[name].dtype == pl.String:
            is_filled &= cells[name].str.contains(f"[^{PADDING},;|]")
        if is_filled.all():
            return False
        cells = cells.filter(~is_filled)
    return True


def _blank_chars(layout: _Layout) -> str:
    return (PADDING if layout.is_plain else ' \t\u00a0"') + layout.heading.separator


def _split_lines(texts: pl.DataFrame, lines: int, layout: _Layout) -> Parsed:
    heading = layout.heading
    is_blank = texts["text"].str.strip_chars(_blank_chars(layout)) == ""
    # Files that were joined end to end repeat their header.
    is_header = texts["text"].str.strip_prefix("\ufeff") == layout.header_text
    is_heading = (texts["line"] <= heading.lines) | is_header
    fates = Counter(
        blank=int(is_blank.sum()),
        heading=int((is_heading & ~is_blank).sum()),
        continued=lines - len(texts),
    )
    rows = _with_widths(texts.filter(~is_blank & ~is_heading), layout)

    is_short = _WIDTH.fill_null(0) < heading.width
    is_cut = (pl.col("line") == layout.cut_line) & (is_short | layout.is_surely_cut)
    miscounted = pl.format(f"{{}} fields, not {heading.width}", _WIDTH)
    faults = [
        fault(rows.filter(is_cut), "cut_off", "the file ends within this row"),
        fault(rows.filter(~is_cut, heading.width != _WIDTH), "field_count", miscounted),
        fault(
            rows.filter(~is_cut, _WIDTH.is_null()), "bad_quotes", "a quote is not closed properly"
        ),
    ]
    good = rows.filter(~is_cut, heading.width == _WIDTH)
    cells = pl.DataFrame(
        schema={cell(position): pl.String for position in range(len(layout.places))}
    )
    if len(good):
        body = good["text"].str.join("\n").cast(pl.Binary).item()
        cells = _read_cells(body, layout)
    return Parsed(
        cells.hstack([good["line"]]), partial(texts_among, texts), pl.concat(faults), fates
    )


def _with_widths(rows: pl.DataFrame, layout: _Layout) -> pl.DataFrame:
    separator = layout.heading.separator
    if layout.is_plain:  # spreadsheets add empty columns at the end
        mark = re.escape(separator)
        fields = f"(?:[^{mark}]*{mark}){{{layout.heading.width - 1}}}[^{mark}]*"
        rows = rows.with_columns(_TEXT.str.replace(f"^({fields}){mark}[{mark}{PADDING}]*$", "$1"))
    elif rows["text"].str.contains('"', literal=True).any():
        return with_regular_quotes(rows, separator)
    return rows.with_columns(width=_TEXT.str.count_matches(separator, literal=True) + 1)


def _read_cells(text: bytes, layout: _Layout) -> pl.DataFrame:
    """Return the cells, typed if all numbers fit their type (1.5 is no integer), else as text."""
    text = NOT_PACKED + (text if text.endswith(b"\n") else text + b"\n")

    def read(types: dict[int, pl.DataType]) -> pl.DataFrame:
        # Every column is read, or Polars would not look at how many fields a row has.
        fields = pl.read_csv(
            text,
            has_header=False,
            skip_lines=1,
            separator=layout.heading.separator,
            quote_char=None if layout.is_plain else '"',
            schema={
                f"f{place}": types.get(place, pl.String) for place in range(layout.heading.width)
            },
        )
        return pl.DataFrame({cell(n): fields[f"f{place}"] for n, place in enumerate(layout.places)})

    if layout.numbers:
        with suppress(pl.exceptions.PolarsError):
            return read(layout.numbers)
    return read({})


def has_regular_quotes(text: bytes, separator: str) -> bool:
    """Return whether every quote belongs to a quoted field that ends on its own line."""
    if b'"' not in text:
        return True
    whole = pl.Series([text]).cast(pl.String)
    return bool(whole.str.contains(_standard_rows(separator, quoted_char='[^"\n]')).item())


def join_quoted_lines(
    lines: pl.DataFrame, heading: Heading, *, is_last: bool
) -> tuple[pl.DataFrame, int]:
    """Return the rows that these lines make, and how many lines they use.

    A row that may go on in the next block is left for that block.
    """
    closed, opened = map(re.compile, _row_patterns(heading.separator))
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
    """Respell each `text` as standard CSV, and add its `width`: null if a quote is broken."""
    closed, quoted = _row_patterns(separator)[0], _quoted_field(separator)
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
    fields = fields_of(row, separator)
    return separator.join('"' + field.replace('"', '""') + '"' for field in fields)


def _standard_rows(separator: str, quoted_char: str = '[^"]') -> str:
    mark = re.escape(separator)
    field = f'(?:"(?:{quoted_char}|"")*"|[^"\n{mark}]*)'
    return f"^(?:{field}[{mark}\n])*{field}$"


def _row_patterns(separator: str) -> tuple[str, str]:
    """Return the patterns of a row with all quotes closed, and of a line that ends in quotes."""
    mark = re.escape(separator)
    field = f'(?:{_OPENED}" *| *(?:[^" {mark}][^{mark}]*)?)'
    return f"^(?:{field}{mark})*{field}$", f"^(?:{field}{mark})*{_OPENED}$"


def _quoted_field(separator: str) -> str:
    """Return a pattern whose groups are a separator and the trimmed quoted field after it."""
    return f'(^|{re.escape(separator)}) ?("(?:[^"]|"")*") *'
