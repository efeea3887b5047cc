"""Types a batch of chunks, and tells its good rows from those that go to quarantine.

Within a batch, `line` counts over all the dataset's input, so that small files can share the work.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace

import polars as pl

from gdfm.data_contracts.spec.model import Spec
from gdfm.data_contracts.spec.naming import latest_name, time_name
from gdfm.data_contracts.support.errors import GdfmError
from gdfm.pipelines.engine.local import Engine
from gdfm.pipelines.ingest.reading import LogFile
from gdfm.pipelines.ingest.rejected_rows import are_totals, count_broken_conversions
from gdfm.pipelines.ingest.rows import are_conversions, lines_and_amounts, sources_of
from gdfm.pipelines.ingest.table import (
    IS_DELETED,
    Chunk,
    Filled,
    Parsed,
    cell,
    describe_fault,
    without_lines,
)
from gdfm.pipelines.ingest.tombstones import timeless_lines, type_tombstones
from gdfm.pipelines.ingest.vague_times import in_file_order, recurs_after_s
from gdfm.sql.loader import render_rule

_LINE = pl.col("line")


@dataclass(frozen=True)
class Piece:
    """A chunk, with its place among all the dataset's input."""

    file: LogFile
    chunk: Chunk
    input: int
    lines_of_earlier_files: int
    lines_read_before: int
    """So many lines of a file that has grown were read by an earlier load."""
    is_first: bool


@dataclass
class FileFields:
    file: LogFile
    rows: int = 0
    fields: dict[str, Filled] = field(default_factory=dict)
    """The fields that have a value in some row."""

    def add(self, other: "FileFields") -> None:
        self.rows += other.rows
        for name, filled in other.fields.items():
            self.fields[name] = self.fields[name].plus(filled) if name in self.fields else filled


@dataclass(frozen=True)
class Validated:
    rows: pl.DataFrame
    """The good rows, with `input_row`, `_input`, and `_is_kept` for the spec's `where`."""
    rejected: pl.DataFrame | None
    """The columns of the quarantine, and `input_row`."""
    fates: Counter[str]
    summary: Counter[str]
    absent: frozenset[str]
    fields: list[FileFields]
    unknown_behaviours: Counter[str]
    lost: Counter[str]
    """The conversions in each file's bad rows."""
    lost_amounts: pl.DataFrame
    """Their `line` and amount, where the row could be split."""
    unread_amounts: pl.DataFrame
    """The faults of the good rows' amounts that were left blank."""
    tombstones: pl.DataFrame
    """Like `rows`: the deletions that have only ids. Their own time is 0 for now."""


def validate_rows(
    engine: Engine, spec: Spec, pieces: list[Piece], before_s: int | None
) -> Validated | None:
    """Type pieces that all hold clicks, or all hold actions.

    `before_s` is the time of the row before them. Return None if that is needed and not given.
    """
    cells = [_new_cells(spec, piece) for piece in pieces]
    typed = list(_typed(spec, list(zip(pieces, cells, strict=True))))
    rows = pl.concat((parsed.rows for parsed in typed), how="diagonal").with_columns(_is_kept=True)
    left_out, tombstones = _typed_left_out(spec, pieces, cells)
    if left_out:
        rows = pl.concat([rows, *left_out], how="diagonal_relaxed").sort("line")
    if _has_recurring_times(rows):
        if before_s is None:
            return None
        rows = _with_recurring_times_settled(rows, before_s)
    rows = with_actions_after_clicks(spec, rows)
    impossible = engine.query(render_rule("rejects", spec), spec, {"parsed": rows})
    good, kept = without_lines(rows, impossible["line"]), rows
    if left_out:
        kept = rows.filter("_is_kept")
        impossible = impossible.join(kept, "line", "semi")
    faults = pl.concat([*(parsed.faults for parsed in typed), impossible]).sort("line")

    fates = sum((parsed.fates for parsed in cells), Counter[str]())
    fates["left_out"] -= len(good) - int(good["_is_kept"].sum()) + sum(map(len, tombstones))
    summary = sum((parsed.tallies for parsed in (*cells, *typed)), Counter[str]())
    summary["read_conversions"] = int((are_conversions(spec, good) & good["_is_kept"]).sum())
    rejected, unknown = None, sum((parsed.unknown_behaviours for parsed in typed), Counter[str]())
    lost, lost_amounts = Counter[str](), lines_and_amounts(spec, rows.clear())
    if len(faults):
        by_file = list(_with_texts(spec, faults, pieces, cells))
        rejected = pl.concat(of_file for _, of_file in by_file)
        conversions = [lines_and_amounts(spec, kept.filter(are_conversions(spec, kept)))]
        conversions += [parsed.conversions for parsed in typed if parsed.conversions is not None]
        is_rejected = _LINE.is_in(rejected["input_row"].implode())
        lost_amounts = pl.concat(conversions).filter(is_rejected).unique("line").sort("line")
        is_conversion = pl.col("input_row").is_in(lost_amounts["line"].implode())
        lost.update(rejected.filter(is_conversion)["source"])
        for file, of_file in by_file:
            lost[file.path] += count_broken_conversions(spec, file, of_file)
        summary["quarantined_conversions"] = lost.total()
        fates.update(quarantined=len(rejected), totals=len(faults) - len(rejected))

    def numbered(some: pl.DataFrame) -> pl.DataFrame:
        return some.with_columns(_input=_input_of(spec, pieces)).rename({"line": "input_row"})

    return Validated(
        numbered(good),
        rejected,
        fates,
        summary,
        frozenset.intersection(*(parsed.absent for parsed in cells)),
        [_fields(spec, piece, parsed) for piece, parsed in zip(pieces, cells, strict=True)],
        unknown if rejected is not None and len(rejected) else Counter(),
        lost,
        lost_amounts,
        without_lines(pl.concat(parsed.unread_amounts for parsed in typed), faults["line"]),
        numbered(pl.concat([good.clear(), *tombstones], how="diagonal_relaxed")),
    )


def own_time(rows: pl.DataFrame) -> str:
    return "click_time_s" if "click_time_s" in rows else "event_time_s"


def with_actions_after_clicks(spec: Spec, rows: pl.DataFrame) -> pl.DataFrame:
    """In a click's own row, an action takes its latest reading if only that follows the click."""
    for name in map(time_name, spec.actions):
        if latest_name(name) in rows:
            time_s, latest_s = pl.col(name), pl.col(latest_name(name))
            is_better = pl.col("click_time_s").is_between(time_s, latest_s, "right")
            rows = rows.with_columns(
                pl.when(is_better).then(latest_s).otherwise(time_s).alias(name)
            )
    return rows


def _has_recurring_times(rows: pl.DataFrame) -> bool:
    name = own_time(rows)
    if latest_name(name) not in rows:
        return False
    return bool((recurs_after_s(rows[name], rows[latest_name(name)]) > 0).any())


def _with_recurring_times_settled(rows: pl.DataFrame, before_s: int) -> pl.DataFrame:
    name = own_time(rows)
    timed = rows[name].is_not_null().arg_true()
    times_s = in_file_order(rows[name][timed], rows[latest_name(name)][timed], before_s)
    if times_s is None:
        return rows
    return rows.with_columns(rows[name].clone().scatter(timed, times_s))


def _input_of(spec: Spec, pieces: list[Piece]) -> pl.Expr:
    if pieces[0].input == pieces[-1].input:
        return pl.lit(pieces[0].input, pl.Int64)
    lines_before = pl.Series([piece.lines_of_earlier_files for piece in pieces])
    place = pl.lit(lines_before).search_sorted(_LINE // spec.rows_per_line) - 1
    return pl.lit(pl.Series([piece.input for piece in pieces])).gather(place)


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
    frames = parsed.rows, parsed.faults, parsed.left_out
    all_rows = sum(map(len, frames))
    if piece.lines_read_before:
        is_new = (piece.lines_read_before + 1) * spec.rows_per_line <= _LINE
        frames = frames[0].filter(is_new), frames[1].filter(is_new), frames[2].filter(is_new)
    offset = piece.lines_of_earlier_files * spec.rows_per_line
    rows, faults, left_out = (_shifted(frame, offset) for frame in frames)
    fates = Counter(read_before=all_rows - sum(map(len, frames)), left_out=len(left_out))
    return replace(parsed, rows=rows, faults=faults, left_out=left_out, fates=parsed.fates + fates)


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
        and (alike.rows.schema, alike.dialects) == (cells.rows.schema, cells.dialects)
        and (len(alike.rows) or not (len(alike.faults) or spec.has_fixed_layout))
        for other, alike in batch
    ):
        rows = pl.concat((alike.rows for _, alike in batch), rechunk=True)
        joined = Parsed(rows, dialects=cells.dialects)
        with suppress(GdfmError):
            if (parsed := piece.file.typed(joined, spec)).faults.is_empty():
                yield replace(parsed, faults=pl.concat(alike.faults for _, alike in batch))
                return
    yield from _typed(spec, batch[: len(batch) // 2])
    yield from _typed(spec, batch[len(batch) // 2 :])


def _typed_left_out(
    spec: Spec, pieces: list[Piece], cells: list[Parsed]
) -> tuple[list[pl.DataFrame], list[pl.DataFrame]]:
    """Return the whole rows that are left out, and the tombstones.

    Either may withdraw an earlier row, and neither is ever a bad row.
    """
    whole, tombstones = [], []
    alike: dict[str, list[tuple[Piece, Parsed]]] = {}
    for piece, parsed in zip(pieces, cells, strict=True):
        if len(parsed.left_out):
            spelling = repr((piece.file.dialect, parsed.left_out.schema, parsed.dialects))
            alike.setdefault(spelling, []).append((piece, parsed))
    for batch in alike.values():
        piece, first = batch[0]
        rows = pl.concat((parsed.left_out for _, parsed in batch), rechunk=True)
        deleted = Parsed(rows.filter(IS_DELETED), dialects=first.dialects)
        is_deleted = _LINE.is_in(deleted.rows["line"].implode())
        timeless = timeless_lines(spec, piece.file, deleted)
        typed = pl.DataFrame(schema={"line": pl.Int64})
        with suppress(GdfmError):
            others = Parsed(without_lines(rows, timeless), dialects=first.dialects)
            typed = piece.file.typed(others, spec).rows
            whole.append(typed.with_columns(is_deleted.alias(IS_DELETED), _is_kept=False))
        # Among behaviours, a row that has a time but cannot be read may be of any of them.
        has_behaviours = spec.shape == "events" or (spec.behaviours and piece.file.holds_actions)
        bare = without_lines(deleted.rows, typed["line"])
        bare = bare.filter(_LINE.is_in(timeless.implode())) if has_behaviours else bare
        if len(bare):
            tombstones.append(type_tombstones(spec, piece.file, replace(deleted, rows=bare)))
    return whole, tombstones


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


def _with_texts(
    spec: Spec, faults: pl.DataFrame, pieces: list[Piece], cells: list[Parsed]
) -> Iterator[tuple[LogFile, pl.DataFrame]]:
    """Yield each piece's bad rows, but for its totals."""
    for piece, parsed in zip(pieces, cells, strict=True):
        lines = pl.concat([parsed.rows["line"], parsed.faults["line"]])
        if len(lines) and len(own := faults.filter(_LINE.is_between(lines.min(), lines.max()))):
            row = own["line"] - piece.lines_of_earlier_files * spec.rows_per_line
            text = pl.Series("text", parsed.texts_of(row), pl.String)
            line, source = row // spec.rows_per_line, pl.lit(piece.file.path)
            own = own.with_columns(line, text, input_row=_LINE, source=source)
            yield piece.file, own.filter(~are_totals(spec, own))
