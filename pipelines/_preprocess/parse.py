"""Turns a block of lines into typed rows, and says what is wrong with each line that is no row."""

import re
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from gdfm.data_contracts._errors import GdfmError
from gdfm.pipelines._preprocess import fields
from gdfm.pipelines._preprocess.layout import Layout
from gdfm.pipelines._preprocess.sources import MAX_LINE_CHARS, Block

_FAULTS = pl.Schema({"line": pl.Int64(), "reason": pl.String(), "detail": pl.String()})


@dataclass(frozen=True)
class Parsed:
    lines: pl.DataFrame
    """`line` and `text` of every line."""
    rows: pl.DataFrame
    """`line` and the raw columns of the well-formed ones."""
    faults: pl.DataFrame
    """`line`, `reason` and `detail` of the malformed ones."""
    blank_lines: int
    heading_lines: int


def parse_block(block: Block, layout: Layout, path: Path) -> Parsed:
    lines = pl.read_lines(block.text, name="text").with_columns(
        line=pl.int_range(pl.len(), dtype=pl.Int64) + block.lines_before + 1
    )
    too_long = lines.filter(pl.col("text").str.len_bytes() > MAX_LINE_CHARS)
    if len(too_long):
        raise GdfmError(
            f"{path}, line {too_long['line'][0]:,}, is longer than the limit of "
            f"{MAX_LINE_CHARS:,} bytes. Is this a log with one row on each line?"
        )
    published = re.escape(layout.separator).join(map(fields.pattern, layout.columns))
    is_body = lines["line"] > layout.heading_lines
    is_cut = lines["line"] == _cut_off_line(block, lines, layout)
    is_clean = lines["text"].str.contains(f"^{published}$") & is_body & ~is_cut
    if is_clean.all():
        return Parsed(lines, _typed(block.text, lines["line"], layout), _FAULTS.to_frame(), 0, 0)

    is_blank = lines["text"].str.strip_chars(fields.PADDING + layout.separator) == ""
    tidied, faults = _tidy(lines.filter(is_body & ~(is_clean | is_blank | is_cut)), layout)
    cut_off = lines.filter(is_body & is_cut & ~is_blank).select(
        "line", reason=pl.lit("cut_off"), detail=pl.lit("the file ends within this row")
    )
    good = pl.concat([lines.filter(is_clean), tidied]).sort("line")
    return Parsed(
        lines,
        _typed(good["text"].str.join("\n").item().encode(), good["line"], layout),
        pl.concat([faults, cut_off]),
        blank_lines=int(is_blank.sum()),
        heading_lines=int((~is_body & ~is_blank).sum()),
    )


def _cut_off_line(block: Block, lines: pl.DataFrame, layout: Layout) -> int:
    """The number of a last line that has no line end and stops early, or else 0."""
    if block.text.endswith(b"\n"):
        return 0
    *others, last = (text.split(layout.separator) for text in lines["text"].tail(200))
    width = len(layout.columns)
    # A hash or a time that lost its last digits is still well formed, but shorter than the rest.
    lengths = {len(row[-1]) for row in others if len(row) == width and row[-1]}
    is_short = (
        layout.columns[-1].kind in ("hash", "time")
        and len(lengths) == 1
        and 0 < len(last[-1]) < min(lengths)
    )
    return int(lines["line"][-1]) if len(last) < width or is_short else 0


def _tidy(lines: pl.DataFrame, layout: Layout) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Split odd lines into those that can be spelled as published, so spelled, and the faults."""
    separator, width = layout.separator, len(layout.columns)
    text = pl.col("text")
    found = text.str.count_matches(separator, literal=True) + 1
    filled = text.str.strip_chars_end(separator + fields.PADDING).str.count_matches(
        separator, literal=True
    )
    fits = (found >= width) & (filled < width)  # spreadsheets add empty columns at the end
    miscounted = lines.filter(~fits).select(
        "line", reason=pl.lit("field_count"), detail=pl.format(f"{{}} fields, not {width}", found)
    )

    split = lines.filter(fits).select("line", text.str.split_exact(separator, width - 1))
    tidied = split.select(
        "line",
        *(
            fields.tidy(text.struct[position], column).alias(column.name)
            for position, column in enumerate(layout.columns)
        ),
    )
    tidied = tidied.with_columns(
        detail=pl.coalesce(
            pl.when(~pl.col(column.name).str.contains(f"^{fields.pattern(column)}$")).then(
                pl.lit(f"{column.name} is '")
                + pl.col(column.name).str.head(40)
                + pl.lit(f"', not {fields.expected(column)}")
            )
            for column in layout.columns
        )
    )
    good = tidied.filter(pl.col("detail").is_null()).select(
        text=pl.concat_str([column.name for column in layout.columns], separator=separator),
        line="line",
    )
    bad = tidied.drop_nulls("detail").select("line", reason=pl.lit("bad_value"), detail="detail")
    return good, pl.concat([miscounted, bad])


def _typed(text: bytes, line: pl.Series, layout: Layout) -> pl.DataFrame:
    schema = {
        column.name: pl.String() if column.kind in ("hash", "choice") else pl.Int64()
        for column in layout.columns
    }
    rows = (
        pl.read_csv(
            text, separator=layout.separator, has_header=False, quote_char=None, schema=schema
        )
        if text
        else pl.DataFrame(schema=schema)
    )
    hashes = pl.col([column.name for column in layout.columns if column.kind == "hash"])
    return rows.with_columns(hashes.str.to_integer(base=16, dtype=pl.UInt32), line).rechunk()
