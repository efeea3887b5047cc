"""Reads the two benchmark logs, whose fields are few, unquoted and strictly spelled."""

import re
from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import polars as pl

from gdfm.data_contracts.spec.model import Spec
from gdfm.data_contracts.support.errors import GdfmError
from gdfm.pipelines.ingest import published_fields as fields
from gdfm.pipelines.ingest.chunks import Chunk, Parsed, fault
from gdfm.pipelines.ingest.published_layout import Layout, detect_layout
from gdfm.pipelines.ingest.sources import Block, numbered_lines, read_blocks


def read_published_log(path: Path, spec: Spec) -> Iterator[Chunk]:
    layout = None
    for block in read_blocks(path, spec):
        layout = layout or detect_layout(block.text, path, spec)
        yield Chunk(partial(_parse, block, layout, path), block.text, block.lines, block.file_bytes)
    if layout is None:
        raise GdfmError(f"{path} is empty. Download or export the log again.")


def _parse(block: Block, layout: Layout, path: Path) -> Parsed:
    lines = numbered_lines(block, path)
    published = re.escape(layout.separator).join(map(fields.pattern, layout.columns))
    is_body = lines["line"] > layout.heading_lines
    is_cut = lines["line"] == _cut_off_line(block, lines, layout)
    is_clean = lines["text"].str.contains(f"^{published}$") & is_body & ~is_cut
    if is_clean.all():
        return Parsed(_typed(block.text, lines["line"], layout), lines.lazy())

    is_blank = lines["text"].str.strip_chars(fields.PADDING + layout.separator) == ""
    tidied, faults = _tidy(lines.filter(is_body & ~(is_clean | is_blank | is_cut)), layout)
    cut_off = fault(
        lines.filter(is_body & is_cut & ~is_blank), "cut_off", "the file ends within this row"
    )
    good = pl.concat([lines.filter(is_clean), tidied]).sort("line")
    return Parsed(
        _typed(good["text"].str.join("\n").item().encode(), good["line"], layout),
        lines.lazy(),
        pl.concat([faults, cut_off]),
        Counter(blank=int(is_blank.sum()), heading=int((~is_body & ~is_blank).sum())),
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
    miscounted = fault(
        lines.filter(~fits), "field_count", pl.format(f"{{}} fields, not {width}", found)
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
    bad = fault(tidied.drop_nulls("detail"), "bad_value", pl.col("detail"))
    return good, pl.concat([miscounted, bad])


def _typed(text: bytes, line: pl.Series, layout: Layout) -> pl.DataFrame:
    schema = {
        column.name: pl.String() if column.kind == "hash" else pl.Int64()
        for column in layout.columns
    } | {column.name: pl.Enum(column.choices) for column in layout.columns if column.choices}
    rows = (
        pl.read_csv(
            text, separator=layout.separator, has_header=False, quote_char=None, schema=schema
        )
        if text
        else pl.DataFrame(schema=schema)
    )
    hashes = pl.col([column.name for column in layout.columns if column.kind == "hash"])
    return rows.with_columns(hashes.str.to_integer(base=16, dtype=pl.UInt32), line).rechunk()
