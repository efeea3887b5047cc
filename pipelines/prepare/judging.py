"""Types a batch of chunks, and tells its good rows from those that go to quarantine.

Within a batch, `line` counts over all the dataset's input, so that small files can share the work.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

import polars as pl

from gdfm.data_contracts.spec.model import REFUND_TIME, Spec
from gdfm.data_contracts.spec.naming import has_click_ids
from gdfm.data_contracts.support.errors import GdfmError
from gdfm.pipelines.engine.local import Engine
from gdfm.pipelines.ingest.reading import LogFile
from gdfm.pipelines.ingest.rows import are_conversions, sources_of
from gdfm.pipelines.ingest.table import Filled, Parsed, cell, describe_fault, without_lines
from gdfm.pipelines.prepare.inputs import Piece
from gdfm.pipelines.prepare.losses import are_totals, count_broken_conversions
from gdfm.pipelines.prepare.settling_times import (
    has_recurring_times,
    with_actions_after_clicks,
    with_recurring_times_settled,
)
from gdfm.pipelines.prepare.splitting import click_rows
from gdfm.pipelines.prepare.vanishing import FileFields
from gdfm.sql.loader import render, render_rule

_LINE = pl.col("line")


@dataclass(frozen=True)
class Judged:
    rows: pl.DataFrame
    """The good ones, with `input_row`."""
    rejected: pl.DataFrame | None
    """The columns of the quarantine, and `input_row`."""
    fates: Counter[str]
    summary: Counter[str]
    absent: frozenset[str]
    fields: list[FileFields]
    """Of each piece."""
    unknown_behaviours: Counter[str]
    lost: Counter[str]
    """The conversions in each file's bad rows."""


def judge_rows(
    engine: Engine, spec: Spec, pieces: list[Piece], closed_until_s: int, before_s: int | None
) -> Judged | None:
    """The pieces must all hold clicks, or all hold actions.

    `before_s` is the time of the row before them. Returns None if that is needed and not given.
    """
    cells = [_new_cells(spec, piece) for piece in pieces]
    typed = list(_typed(spec, list(zip(pieces, cells, strict=True))))
    rows = pl.concat((parsed.rows for parsed in typed), how="diagonal")
    if has_recurring_times(rows):
        if before_s is None:
            return None
        rows = with_recurring_times_settled(rows, before_s)
    rows = with_actions_after_clicks(spec, rows)
    impossible = _impossible(engine, spec, rows, pieces[0].file.holds_actions, closed_until_s)
    faults = pl.concat([*(parsed.faults for parsed in typed), impossible]).sort("line")
    good = without_lines(rows, impossible["line"])

    fates = sum((parsed.fates for parsed in cells), Counter[str]())
    summary = sum((parsed.tallies for parsed in (*cells, *typed)), Counter[str]())
    summary["read_conversions"] = int(are_conversions(spec, good).sum())
    rejected, unknown = None, sum((parsed.unknown_behaviours for parsed in typed), Counter[str]())
    lost = Counter[str]()
    if len(faults):
        by_file = list(_with_texts(spec, faults, pieces, cells))
        rejected = pl.concat(its for _, its in by_file)
        lines = [rows["line"].filter(are_conversions(spec, rows)), *(p.conversions for p in typed)]
        is_conversion = pl.col("input_row").is_in(pl.concat(lines).implode())
        lost.update(rejected.filter(is_conversion, pl.col("reason") != "late_click")["source"])
        for file, its in by_file:
            lost[file.path] += count_broken_conversions(spec, file, its)
        summary["quarantined_conversions"] = lost.total()
        fates.update(quarantined=len(rejected), totals=len(faults) - len(rejected))
    return Judged(
        good.rename({"line": "input_row"}),
        rejected,
        fates,
        summary,
        frozenset.intersection(*(parsed.absent for parsed in cells)),
        [_fields(spec, piece, parsed) for piece, parsed in zip(pieces, cells, strict=True)],
        unknown if rejected is not None and len(rejected) else Counter(),
        lost,
    )


def _fields(spec: Spec, piece: Piece, parsed: Parsed) -> FileFields:
    """Only JSON Lines tells of the fields that the spec does not read."""
    fields, rows = parsed.fields, len(parsed.rows)
    if fields is None:
        columns = spec.action_columns if piece.file.holds_actions else spec.raw_columns
        sources = [] if spec.has_fixed_layout or not rows else sources_of(columns)
        lines, fields = parsed.rows["line"], {}
        for place, source in enumerate(sources):
            if values := parsed.rows[cell(place)].count():
                is_filled = parsed.rows[cell(place)].is_not_null()
                first, last = is_filled.arg_max() or 0, -1 - (is_filled.reverse().arg_max() or 0)
                fields[source] = Filled(values, lines[first], lines[last])
    return FileFields(piece.file, rows if parsed.fields is None else piece.chunk.lines, fields)


def _new_cells(spec: Spec, piece: Piece) -> Parsed:
    parsed = piece.chunk.split()
    rows, faults, left_out = parsed.rows, parsed.faults, parsed.left_out
    all_rows = len(rows) + len(faults) + len(left_out)
    if piece.lines_read_before:
        first_new = (piece.lines_read_before + 1) * spec.rows_per_line
        rows, faults = rows.filter(first_new <= _LINE), faults.filter(first_new <= _LINE)
        left_out = left_out.filter(first_new <= left_out)
    read_before = all_rows - len(rows) - len(faults) - len(left_out)
    fates = parsed.fates + Counter(read_before=read_before, left_out=len(left_out))
    offset = piece.lines_of_earlier_files * spec.rows_per_line
    return replace(
        parsed, rows=_shifted(rows, offset), faults=_shifted(faults, offset), fates=fates
    )


def _shifted(rows: pl.DataFrame, offset: int) -> pl.DataFrame:
    return rows.with_columns(rows["line"] + offset) if offset and len(rows) else rows


def _typed(spec: Spec, batch: list[tuple[Piece, Parsed]]) -> Iterator[Parsed]:
    """Chunks are typed together while all goes well. A fault is found in its own file alone."""
    (piece, cells), *others = batch
    if not others:
        parsed = piece.file.typed(cells, spec)
        _check_some_row_fits(spec, piece, parsed)
        yield parsed
        return
    if all(
        other.file.dialect == piece.file.dialect
        and (its.rows.schema, its.dialects) == (cells.rows.schema, cells.dialects)
        and (len(its.rows) or not (len(its.faults) or spec.has_fixed_layout))
        for other, its in batch
    ):
        rows = pl.concat((its.rows for _, its in batch), rechunk=True)
        joined = Parsed(rows, dialects=cells.dialects)
        with suppress(GdfmError):
            if (parsed := piece.file.typed(joined, spec)).faults.is_empty():
                yield replace(parsed, faults=pl.concat(its.faults for _, its in batch))
                return
    yield from _typed(spec, batch[: len(batch) // 2])
    yield from _typed(spec, batch[len(batch) // 2 :])


def _check_some_row_fits(spec: Spec, piece: Piece, parsed: Parsed) -> None:
    """A user's file may be empty in a quiet hour, or hold one bad row. A published log may not."""
    if not piece.is_first or piece.lines_read_before or len(parsed.rows) or len(parsed.left_out):
        return
    if spec.has_fixed_layout or len(parsed.faults) > 1:
        path, cause = piece.file.path, "It has only a heading."
        offset = piece.lines_of_earlier_files * spec.rows_per_line
        if len(faults := _shifted(parsed.faults, -offset)):
            cause = f"The first is {describe_fault(faults, path, spec.rows_per_line)}."
        kind = f"a {spec.name} log" if spec.has_fixed_layout else "its spec says"
        raise GdfmError(f"{path} does not read as {kind}: no row fits. {cause}")


def _impossible(
    engine: Engine, spec: Spec, rows: pl.DataFrame, holds_actions: bool, closed_until_s: int
) -> pl.DataFrame:
    """The well-formed rows that cannot be kept."""
    faults = engine.query(render_rule("rejects", spec), spec, {"parsed": rows})
    # With a click id, a later row of a stored click is how its conversion gets here.
    can_update = spec.shape == "clicks" and has_click_ids(spec)
    if closed_until_s < 0 or holds_actions or can_update:
        return faults
    if spec.shape == "clicks" and REFUND_TIME in rows and "conversion_id" in spec.sale_columns:
        rows = rows.filter(pl.col(REFUND_TIME).is_null())  # a refund finds its sale by that id
    clicks = {"clicks": click_rows(spec, rows).select("line", "click_time_s")}
    query = render("staging/late_clicks", spec)
    late = engine.query(query, spec, clicks, closed_until_s=closed_until_s)
    return pl.concat([faults, late]).unique("line", keep="first")


def _with_texts(
    spec: Spec, faults: pl.DataFrame, pieces: list[Piece], cells: list[Parsed]
) -> Iterator[tuple[LogFile, pl.DataFrame]]:
    """Each piece's bad rows, but for its totals."""
    for piece, parsed in zip(pieces, cells, strict=True):
        lines = pl.concat([parsed.rows["line"], parsed.faults["line"]])
        if len(lines) and len(own := faults.filter(_LINE.is_between(lines.min(), lines.max()))):
            row = own["line"] - piece.lines_of_earlier_files * spec.rows_per_line
            text = pl.Series("text", parsed.texts_of(row), pl.String)
            line, source = row // spec.rows_per_line, pl.lit(piece.file.path)
            own = own.with_columns(line, text, input_row=_LINE, source=source)
            yield piece.file, own.filter(~are_totals(spec, own))
