"""Reads the start of each kind of file, and then an even sample of all of it.

Both are read through the draft's `unnest`, `columns` and `where`, as preprocessing would.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import islice

import polars as pl

from gdfm.data_contracts.spec.model import RawColumn, Spec
from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.names import plain_name, suggestion
from gdfm.data_contracts.support.progress import progress
from gdfm.pipelines.draft_spec.draft import Draft
from gdfm.pipelines.engine.local import Engine
from gdfm.pipelines.ingest.computed.planning import row_conditions
from gdfm.pipelines.ingest.computed.reshaping import reshaped
from gdfm.pipelines.ingest.reading import open_table
from gdfm.pipelines.ingest.step_files import with_step
from gdfm.pipelines.ingest.table import Table, cell, describe_fault, matches, printable
from gdfm.pipelines.ingest.values import cleaned
from gdfm.pipelines.sources.source import Source

_HEAD_ROWS = 200_000
_MOST_ROWS = 500_000
_MOST_CELLS = 10_000_000
_PROBE = 2_000
_FEW_ROWS = 0.01
_AS_TEXT = "list"
"""This kind's cells are text, and JSON where the file has a list."""


@dataclass
class Sample:
    """Rows of the files that share their columns, as text."""

    table: Table
    names: list[str]
    sources: list[Source]
    reading: Spec
    """The spec by whose SQL the rows were read."""
    cells: pl.DataFrame = field(default_factory=pl.DataFrame)
    share: float = 1.0
    """Of the log's rows."""
    is_whole: bool = True
    _cleaned: dict[tuple[str, str], pl.Series] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.cells)

    def __getitem__(self, name: str) -> pl.Series:
        return self.cells[cell(matches(name, self.names)[0])]

    def find(self, name: str | None) -> str | None:
        """Return the log's own spelling of a column's name, if it has that column."""
        return next((self.names[place] for place in matches(name or "", self.names)), None)

    def free_name(self, name: str) -> str:
        """Return a name for a computed column that hides none of the log's."""
        return self.free_name(f"our_{name}") if self.find(name) else name

    def clean(self, name: str, kind: str = "") -> pl.Series:
        """Return the cells trimmed, and null where blank."""
        if (name, kind) not in self._cleaned:
            self._cleaned[name, kind] = cleaned(self[name], kind)
        return self._cleaned[name, kind]

    def filled(self, name: str) -> pl.Series:
        return self.clean(name).drop_nulls()

    def probe(self, name: str) -> pl.Series:
        """Return some values from all over the column, for a quick look at it."""
        cells = self[name].drop_nulls()
        values = cleaned(cells.gather_every(1 + len(cells) // _PROBE)).drop_nulls()
        if len(values) < _PROBE // 10 < len(cells):
            values = self.filled(name)
        return values.gather_every(1 + len(values) // _PROBE)

    def few_values(self, name: str, most: int) -> list[str]:
        """Return the values in lower case, the most frequent first, or none if there are more."""
        if self[name].head(_PROBE).n_unique() > 10 * most:
            return []
        counts = self[name].alias("value").value_counts(name="n")
        counts = counts.with_columns(cleaned(counts["value"]).str.to_lowercase()).drop_nulls()
        counts = counts.group_by("value").sum().sort("n", "value", descending=[True, False])
        return counts["value"].to_list() if len(counts) <= most else []


def read_heads(engine: Engine, sources: list[Source], draft: Draft) -> list[Sample]:
    """Return the first rows for each set of columns."""
    reading, kinds = _reading_spec(draft), list[Sample]()
    for source in sources:
        if (table := _open(engine, source, reading)) is None:
            continue
        names = _names(table, reading, draft)
        if like := next((kind for kind in kinds if _is_alike(kind, names, table)), None):
            like.sources.append(source)
            like.is_whole = False
            if len(like) >= _HEAD_ROWS:
                continue
        else:
            kinds.append(like := Sample(table, names, [source], reading))
        chunks = table.chunks(dict.fromkeys(like.names, _AS_TEXT))
        for chunk in islice(chunks, 1):
            parsed = chunk.split()
            rows = parsed.rows
            if len(parsed.faults) > len(rows) + len(parsed.left_out):
                first = describe_fault(parsed.faults, source.name, reading.rows_per_line)
                raise GdfmError(f"Most rows do not fit the header. The first is {first}.")
            like.is_whole &= len(rows) < _HEAD_ROWS and next(chunks, None) is None
            like.cells = pl.concat(
                [like.cells, rows.gather_every(1 + len(rows) // _HEAD_ROWS)], how="diagonal"
            )
    _check_sql_fits(kinds, reading)
    if not kinds or any(kind.cells.is_empty() for kind in kinds):
        empty = next((kind.table.path for kind in kinds if kind.cells.is_empty()), sources[0].name)
        meeting = f" None meets `where: {printable(reading.where)}`." if reading.where else ""
        raise GdfmError(f"{empty} has no rows to draft a spec from.{meeting}")
    for kind in kinds:
        _check_is_utf8(kind)
    return kinds


def merged(steps: list[Sample]) -> Sample:
    """Return the rows of all steps as one event log, with blanks for a file's missing columns."""
    names = list({plain_name(name): name for step in steps for name in step.names}.values())
    parts = [
        pl.DataFrame({cell(n): step[name] for n, name in enumerate(names) if step.find(name)})
        for step in steps
    ]
    typed = {
        plain_name(n)
        for n in names
        if all(s.table.dialect.is_timestamp(n) for s in steps if s.find(n))
    }
    table = replace(
        steps[0].table, dialect=replace(steps[0].table.dialect, timestamps=frozenset(typed))
    )
    cells = pl.concat(parts, how="diagonal")
    return replace(steps[0], table=table, names=names, cells=cells, _cleaned={})


def is_outdated(sample: Sample, draft: Draft) -> bool:
    """Return whether the draft has gained SQL since the sample was read."""
    return sample.reading != _reading_spec(draft)


def read_samples(
    engine: Engine, kinds: list[Sample], joining: list[list[str]], draft: Draft
) -> list[Sample]:
    """Return even samples, drawn by the joining key so that a click comes with its conversion."""
    most_rows = min(_MOST_ROWS, _MOST_CELLS // max(len(kind.names) for kind in kinds))
    if all(k.is_whole and len(k) <= most_rows and not is_outdated(k, draft) for k in kinds):
        return kinds
    reading, samples = _reading_spec(draft), []
    for kind in kinds:
        table = _open(engine, kind.sources[0], reading) or kind.table
        names = list(dict.fromkeys([*kind.names, *_names(table, reading, draft)]))
        samples.append(replace(kind, table=table, names=names, reading=reading, _cleaned={}))
    total_bytes, step = sum(source.size for kind in kinds for source in kind.sources), 1
    pieces: list[list[pl.DataFrame]] = [[] for _ in samples]
    with progress("Sampling", total_bytes, "B") as advance:
        for sample, keys, kept in zip(samples, joining, pieces, strict=True):
            draw = _draw(sample, keys, draft)
            for rows, file_bytes in _all_rows(engine, sample):
                kept.append(rows.with_columns(draw=draw).filter(pl.col("draw") % step == 0))
                while sum((piece["draw"] > 0).sum() for piece in kept) > most_rows and step < 2**40:
                    step *= 2
                    kept[:] = [piece.filter(pl.col("draw") % step == 0) for piece in kept]
                advance(file_bytes)
    for sample, kept in zip(samples, pieces, strict=True):
        sample.cells = pl.concat(kept, how="diagonal").filter(pl.col("draw") % step == 0)
        sample.share = 1 / step
    return samples


def _draw(sample: Sample, keys: list[str], draft: Draft) -> pl.Expr:
    """Return the number by which a row is drawn. With 0, it always is."""

    def column(name: str) -> pl.Expr:
        return pl.col(cell(matches(name, sample.names)[0])).str.strip_chars()

    key = [column(name) for name in keys if sample.find(name)]
    draw = (pl.concat_str(key, ignore_nulls=True) if key else pl.col("line")).hash()
    if not (draft.values.get("user_alias") and sample.find(draft.behaviour)):
        return draw
    # A conversion may then belong to another user's click.
    values = draft.values["conversion"]
    values = [value.lower() for value in ([values] if isinstance(values, str) else values)]
    return pl.when(column(draft.behaviour).str.to_lowercase().is_in(values)).then(0).otherwise(draw)


def _reading_spec(draft: Draft) -> Spec:
    """Return a spec that says only how to open a file and compute its columns."""
    values, files = draft.values, draft.values.get("files") or {}
    return Spec(
        name="",
        pretraining_s=0,
        stream_window_s=0,
        revealing_times_s=[],
        wait_s=0,
        actions=[],
        raw_columns=[RawColumn("behaviour", "choice", "", source=draft.behaviour)] if files else [],
        files={step.lower(): [its] if isinstance(its, str) else its for step, its in files.items()},
        ids=[],
        features=[],
        header=draft.given.get("header") or [],
        unnest=values.get("unnest", "").strip(),
        columns=values.get("columns") or {},
        where=values.get("where", "").strip(),
        deleted=values.get("deleted", "").strip(),
        decimal=draft.given.get("decimal", ""),
        time_zone=draft.time_zone,
    )


def _open(engine: Engine, source: Source, reading: Spec) -> Table | None:
    table = open_table(engine, source, reading if reading.header else None)
    table = table and with_step(table, source.full_name, reading)
    return table and reshaped(table, reading, may_skip_conditions=True)


def _names(table: Table, reading: Spec, draft: Draft) -> list[str]:
    """List a file's columns, those computed from them, and the given fields of a list's element."""
    names = [name for name in dict.fromkeys(table.names) if plain_name(name)]
    more = [name for name in reading.columns if table.has(name)]
    if reading.unnest and matches(reading.unnest, names):
        names.pop(matches(reading.unnest, names)[0])
        more += re.findall(rf"(?<=')(?i:{re.escape(reading.unnest)})\.[^']+", repr(draft.given))
    return names + [name for name in dict.fromkeys(more) if not matches(name, names)]


def _check_sql_fits(kinds: list[Sample], reading: Spec) -> None:
    needed = [(f"columns.{name}", name) for name in reading.columns]
    needed += [("unnest", reading.unnest)] if reading.unnest else []
    needed += [(c.field, ".".join(r.path)) for c in row_conditions(reading) for r in c.references]
    for key, name in needed if kinds else ():
        if not any(kind.table.has(name) or kind.table.is_sparse for kind in kinds):
            lacking = kinds[0].table.lacks(name)[0]
            hint = suggestion(lacking, [other for kind in kinds for other in kind.names])
            raise GdfmError(printable(f"{key}: the log has no column {lacking!r}.{hint}"))


def _check_is_utf8(kind: Sample) -> None:
    broken = max(kind[name].str.contains("\ufffd", literal=True).sum() for name in kind.names)
    if "\ufffd" in "".join(kind.names) or broken > _FEW_ROWS * len(kind):
        raise GdfmError(f"{kind.table.path} is not UTF-8. Save it as UTF-8, such as `CSV UTF-8`.")


def _is_alike(kind: Sample, names: list[str], table: Table) -> bool:
    theirs, ours = set(map(plain_name, kind.names)), set(map(plain_name, names))
    if kind.table.step != table.step:
        return False
    return theirs == ours or (table.is_sparse and 4 * len(theirs & ours) >= 3 * len(theirs | ours))


def _all_rows(engine: Engine, sample: Sample) -> Iterator[tuple[pl.DataFrame, int]]:
    tables = (_open(engine, source, sample.reading) for source in sample.sources)
    chunks = (
        chunk
        for table in tables
        if table
        for chunk in table.chunks(dict.fromkeys(sample.names, _AS_TEXT))
    )
    return engine.map(lambda chunk: (chunk.split().rows, chunk.file_bytes), chunks)
