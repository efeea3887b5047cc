"""Types a batch of chunks, and tells its good rows from those that go to quarantine.

Within a batch, `line` counts over all the dataset's input, so that small files can share the work.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

import polars as pl

from gdfm.data_contracts.spec.model import Spec
from gdfm.data_contracts.spec.naming import has_click_ids
from gdfm.data_contracts.support.errors import GdfmError
from gdfm.pipelines.engine.local import Engine
from gdfm.pipelines.ingest.table import Parsed, describe_fault, without_lines
from gdfm.pipelines.prepare.inputs import Piece
from gdfm.pipelines.prepare.splitting import click_rows
from gdfm.sql.loader import render, render_rule

_LINE = pl.col("line")


@dataclass(frozen=True)
class Judged:
    rows: pl.DataFrame
    """The good ones, with `input_row`."""
    rejected: pl.DataFrame | None
    """The columns of the quarantine, and `input_row`."""
    fates: Counter[str]
    absent: frozenset[str]


def judge_rows(engine: Engine, spec: Spec, pieces: list[Piece], closed_until_s: int) -> Judged:
    """The pieces must all hold clicks, or all hold actions."""
    cells = [_new_cells(piece) for piece in pieces]
    typed = list(_typed(spec, list(zip(pieces, cells, strict=True))))
    rows = pl.concat(parsed.rows for parsed in typed)
    impossible = _impossible(engine, spec, rows, pieces[0].file.holds_actions, closed_until_s)
    faults = pl.concat([*(parsed.faults for parsed in typed), impossible]).sort("line")
    return Judged(
        without_lines(rows, impossible["line"]).rename({"line": "input_row"}),
        _with_texts(faults, pieces, cells) if len(faults) else None,
        sum((parsed.fates for parsed in cells), Counter(quarantined=len(faults))),
        frozenset.intersection(*(parsed.absent for parsed in cells)),
    )


def _new_cells(piece: Piece) -> Parsed:
    parsed = piece.chunk.split()
    rows, faults, fates = parsed.rows, parsed.faults, parsed.fates
    if lines_read := piece.lines_read_before:
        rows, faults = rows.filter(lines_read < _LINE), faults.filter(lines_read < _LINE)
        read_before = len(parsed.rows) - len(rows) + len(parsed.faults) - len(faults)
        fates = fates + Counter(read_before=read_before)
    offset = piece.lines_of_earlier_files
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
        and its.rows.schema == cells.rows.schema
        and (len(its.rows) or not (len(its.faults) or spec.has_fixed_layout))
        for other, its in batch
    ):
        joined = Parsed(pl.concat((its.rows for _, its in batch), rechunk=True))
        with suppress(GdfmError):
            if (parsed := piece.file.typed(joined, spec)).faults.is_empty():
                yield replace(parsed, faults=pl.concat(its.faults for _, its in batch))
                return
    yield from _typed(spec, batch[: len(batch) // 2])
    yield from _typed(spec, batch[len(batch) // 2 :])


def _check_some_row_fits(spec: Spec, piece: Piece, parsed: Parsed) -> None:
    """A user's file may be empty in a quiet hour, or hold one bad row. A published log may not."""
    if not piece.is_first or piece.lines_read_before or len(parsed.rows):
        return
    if spec.has_fixed_layout or len(parsed.faults) > 1:
        path, cause = piece.file.path, "It has only a heading."
        if len(faults := _shifted(parsed.faults, -piece.lines_of_earlier_files)):
            cause = f"The first is {describe_fault(faults, path)}."
        raise GdfmError(f"{path} does not read as a {spec.name} log: no row fits. {cause}")


def _impossible(
    engine: Engine, spec: Spec, rows: pl.DataFrame, holds_actions: bool, closed_until_s: int
) -> pl.DataFrame:
    """The well-formed rows that cannot be kept."""
    faults = engine.query(render_rule("rejects", spec), spec, {"parsed": rows})
    # With a click id, a later row of a stored click is how its conversion gets here.
    can_update = spec.shape == "clicks" and has_click_ids(spec)
    if closed_until_s < 0 or holds_actions or can_update:
        return faults
    clicks = {"clicks": click_rows(spec, rows).select("line", "click_time_s")}
    query = render("staging/late_clicks", spec)
    late = engine.query(query, spec, clicks, closed_until_s=closed_until_s)
    return pl.concat([faults, late]).unique("line", keep="first")


def _with_texts(faults: pl.DataFrame, pieces: list[Piece], cells: list[Parsed]) -> pl.DataFrame:
    rejected = []
    for piece, parsed in zip(pieces, cells, strict=True):
        lines = pl.concat([parsed.rows["line"], parsed.faults["line"]])
        if len(lines) and len(own := faults.filter(_LINE.is_between(lines.min(), lines.max()))):
            line = own["line"] - piece.lines_of_earlier_files
            text = pl.Series("text", parsed.texts_of(line), pl.String)
            source = pl.lit(str(piece.file.path))
            rejected.append(own.with_columns(line, text, input_row=_LINE, source=source))
    return pl.concat(rejected)
