"""CSV and TSV. DuckDB splits the fields; this module first settles where each row starts and ends.

That gives every row its line number, and keeps one stray quote from swallowing the rows after it.
"""

import re
import uuid
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path

import polars as pl

from gdfm.pipelines.engine.local import Engine
from gdfm.pipelines.ingest.chunks import Chunk, Parsed, fault
from gdfm.pipelines.ingest.heading import Heading, find_heading
from gdfm.pipelines.ingest.sources import Block, numbered_lines
from gdfm.pipelines.ingest.table import Table, cell, check_width, place_of
from gdfm.sql.loader import exact_path

MAX_LINES_IN_A_ROW = 100

_OPENED = ' ?"(?:[^"]|"")*'
_TEXT = pl.col("text")


def open_delimited(
    engine: Engine,
    path: Path,
    first: Block,
    blocks: Iterable[Block],
    expected: Sequence[str],
    header: Sequence[str],
) -> Table:
    first_lines = numbered_lines(first, path)
    heading = find_heading(first.text, path, expected, header)
    check_width(heading.width, path)
    header_text = first_lines["text"][heading.lines - 1] if heading.has_header else ""

    def chunks(wanted: list[str]) -> Iterator[Chunk]:
        places = [place_of(name, heading.names, path) for name in wanted]
        for block, rows, lines, is_last in _rows(blocks, heading, path):
            cut_line = rows["line"][-1] if is_last and not block.text.endswith(b"\n") else 0
            parse = partial(_parse, engine, rows, lines, heading, header_text, places, cut_line)
            yield Chunk(parse, block.text, lines, block.file_bytes)

    return Table(path, heading.names, chunks, heading.separator, heading.has_header)


def _patterns(separator: str) -> tuple[str, str]:
    """Of a row whose quotes are all closed, and of a line that ends within quotes."""
    mark = re.escape(separator)
    field = f'(?:{_OPENED}" *| *(?:[^" {mark}][^{mark}]*)?)'
    return f"^(?:{field}{mark})*{field}$", f"^(?:{field}{mark})*{_OPENED}$"


def _quoted_field(separator: str) -> str:
    """With the separator before it as its one group."""
    return f'(^|{re.escape(separator)}){_OPENED}"'


def _widths(separator: str) -> pl.Expr:
    bare = _TEXT.str.replace_all(_quoted_field(separator), "$1")
    return bare.str.count_matches(separator, literal=True) + 1


def _rows(
    blocks: Iterable[Block], heading: Heading, path: Path
) -> Iterator[tuple[Block, pl.DataFrame, int, bool]]:
    """Each block with its rows, the lines that they take, and whether it is the last."""
    remaining = iter(blocks)
    block, carried = next(remaining, None), None
    while block is not None:
        following = next(remaining, None)
        lines = numbered_lines(block, path)
        lines = lines if carried is None else pl.concat([carried, lines])
        rows, used = lines, len(lines)
        if lines["text"].str.contains('"', literal=True).any():
            rows, used = _join_lines(lines, heading, is_last=following is None)
        yield block, rows, used, following is None
        block, carried = following, lines[used:]


def _join_lines(
    lines: pl.DataFrame, heading: Heading, *, is_last: bool
) -> tuple[pl.DataFrame, int]:
    """Join the lines of quoted fields. A row that may go on in the next block is left for it."""
    closed, opened = map(re.compile, _patterns(heading.separator))
    starts = (
        lines["text"].str.contains(opened.pattern) & (lines["line"] > heading.lines)
    ).arg_true()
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


def _parse(
    engine: Engine,
    texts: pl.DataFrame,
    lines: int,
    heading: Heading,
    header_text: str,
    places: list[int],
    cut_line: int,
) -> Parsed:
    separator = heading.separator
    is_blank = texts["text"].str.strip_chars(f' \t\u00a0"{separator}') == ""
    # Files that were joined end to end repeat their header.
    is_heading = (texts["line"] <= heading.lines) | (
        texts["text"].str.strip_prefix("\ufeff") == header_text
    )
    fates = Counter(
        blank=int(is_blank.sum()),
        heading=int((is_heading & ~is_blank).sum()),
        continued=lines - len(texts),
    )
    rows = texts.filter(~is_blank & ~is_heading)
    if rows["text"].str.contains('"', literal=True).any():
        is_closed = _TEXT.str.contains(_patterns(separator)[0])
        escaped = _TEXT.str.replace_all('\\"', '""', literal=True)  # as Spark writes a quote
        is_escaped = ~is_closed & escaped.str.contains(_patterns(separator)[0])
        rows = rows.with_columns(text=pl.when(is_escaped).then(escaped).otherwise(_TEXT))
        if separator == "\t":  # many tools write tabs without quoting, so there a quote is text
            as_text = _TEXT.str.replace_all('"', '""').str.replace_all("\t", '"\t"')
            rows = rows.with_columns(
                text=pl.when(is_closed).then(_TEXT).otherwise('"' + as_text + '"')
            )
        rows = rows.with_columns(width=pl.when(is_closed).then(_widths(separator)))
    else:
        rows = rows.with_columns(width=_TEXT.str.count_matches(separator, literal=True) + 1)

    width = pl.col("width")
    cells = _split(engine, rows.filter(width == heading.width), heading, places)
    bad = rows.filter(~pl.col("line").is_in(cells["line"].implode()))
    is_cut = (pl.col("line") == cut_line) & (width.fill_null(0) < heading.width)
    is_miscounted = width.fill_null(heading.width) != heading.width
    faults = [
        fault(bad.filter(is_cut), "cut_off", "the file ends within this row"),
        fault(
            bad.filter(~is_cut & is_miscounted),
            "field_count",
            pl.format(f"{{}} fields, not {heading.width}", width),
        ),
        fault(bad.filter(~is_cut & ~is_miscounted), "bad_quotes", "a quote is not closed properly"),
    ]
    return Parsed(cells, texts.lazy(), pl.concat(faults), fates)


def _split(engine: Engine, rows: pl.DataFrame, heading: Heading, places: list[int]) -> pl.DataFrame:
    path = engine.scratch / f"{uuid.uuid4().hex}.csv"
    columns = {"line": "BIGINT"} | {f"f{place}": "VARCHAR" for place in range(heading.width)}
    chosen = "".join(f", f{place} as {cell(position)}" for position, place in enumerate(places))
    try:
        rows.select("line", "text").write_csv(
            path, include_header=False, separator=heading.separator, quote_style="never"
        )
        with engine.cursor() as cursor:
            cells: pl.DataFrame = cursor.sql(
                f"""select line{chosen} from read_csv(
                    $path, columns = $columns, delim = $separator, quote = '"', escape = '"',
                    header = false, auto_detect = false, new_line = '\\n', parallel = false,
                    hive_partitioning = false, ignore_errors = true, max_line_size = 8000000
                )""",
                params={
                    "path": exact_path(path),
                    "columns": columns,
                    "separator": heading.separator,
                },
            ).pl()
    finally:
        path.unlink(missing_ok=True)
    return cells
