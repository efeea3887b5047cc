"""Reads the raw logs once: good rows go to scratch files, and bad ones to quarantine."""

import hashlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import polars as pl
import pyarrow.parquet as pq

from gdfm.data_contracts.checks import raw_checks
from gdfm.data_contracts.columns import QUARANTINE_COLUMNS, has_click_ids
from gdfm.data_contracts.manifest import Input
from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.progress import progress
from gdfm.pipelines.engine.spill import fresh_folder
from gdfm.pipelines.ingest import read_log
from gdfm.pipelines.ingest.chunks import Chunk, Parsed, describe_fault
from gdfm.pipelines.prepare.clicks import Spilled, spill_published
from gdfm.pipelines.prepare.job import Job, file_stamp
from gdfm.pipelines.prepare.tables import arrow_schema, conform
from gdfm.pipelines.prepare.unmatched import Unmatched, spill_unmatched
from gdfm.pipelines.validation.measure import Measured, measure


@dataclass
class Staged:
    quarantine_file: str
    spilled: Spilled = field(default_factory=Spilled)
    """A published log's rows, and for any log the lines that are no rows."""
    unmatched: Unmatched = field(default_factory=Unmatched)
    """The rows of a user's own log."""
    inputs: list[Input] = field(default_factory=list)
    reasons: Counter[str] = field(default_factory=Counter)
    first_rejected: str = ""
    """Where the first quarantined row is and what is wrong with it, for messages."""
    measured: dict[bool, dict[str, Measured]] = field(default_factory=dict)
    """The raw contract's measurements, by whether the file holds conversions, then by source."""
    absent: frozenset[str] = frozenset()
    """The spec's columns that no row has."""


@dataclass(frozen=True)
class _Task:
    path: Path
    chunk: Chunk
    earlier_files_lines: int
    number: int
    is_first: bool


@dataclass(frozen=True)
class _Result:
    path: Path
    holds_actions: bool
    file_bytes: int
    spilled: Spilled
    unmatched: Unmatched
    rejected: pl.DataFrame
    measured: Measured
    absent: frozenset[str]


def stage(job: Job) -> Staged:
    staged = Staged(f"quarantine/{job.version_id}.parquet")
    folder = fresh_folder(job.engine.scratch / "staged")
    fresh_folder(job.built / "quarantine")
    total_bytes = sum(path.stat().st_size for path in job.sources)
    absent: dict[bool, frozenset[str]] = {}
    with (
        pq.ParquetWriter(
            job.built / staged.quarantine_file, arrow_schema(QUARANTINE_COLUMNS)
        ) as out,
        progress("Reading", total_bytes, "B") as advance,
    ):
        tasks = _tasks(job, staged.inputs)
        for result in job.engine.map(lambda task: _stage_chunk(job, task, folder), tasks):
            kind, rejected = result.holds_actions, result.rejected
            staged.spilled.add(result.spilled)
            staged.unmatched.add(result.unmatched)
            by_source = staged.measured.setdefault(kind, {})
            by_source.setdefault(str(result.path), Measured()).add(result.measured)
            absent[kind] = absent.get(kind, result.absent) & result.absent
            if len(rejected):
                out.write_table(conform(rejected, QUARANTINE_COLUMNS))
                staged.reasons.update(dict(rejected["reason"].value_counts().iter_rows()))
                bad = rejected.filter(pl.col("reason") != "late_click")
                if len(bad) and not staged.first_rejected:
                    staged.first_rejected = describe_fault(bad)
            advance(result.file_bytes)
    staged.absent = frozenset().union(*absent.values())
    return staged


def _tasks(job: Job, inputs: list[Input]) -> Iterator[_Task]:
    """Every chunk of every file. Adds each file to `inputs` once it has been read."""
    number, seen = 0, dict[str, Path]()
    earlier_lines = job.previous.input_lines if job.previous else 0
    for path in job.sources:
        digest, lines, size, stamp = hashlib.sha256(), 0, 0, file_stamp(path)
        for chunk in read_log(job.engine, path, job.spec):
            digest.update(chunk.content)
            yield _Task(
                path, replace(chunk, content=b""), earlier_lines, number, is_first=not lines
            )
            lines, size, number = lines + chunk.lines, size + len(chunk.content), number + 1
        fingerprint = digest.hexdigest()
        # Quiet hours leave files that are empty but for their header, and so all alike.
        if fingerprint in seen and (lines > 1 or job.spec.rules):
            raise GdfmError(
                f"{seen[fingerprint]} and {path} hold the same log, which would count twice.\n"
                "Pass only one of them."
            )
        seen[fingerprint], earlier_lines = path, earlier_lines + lines
        inputs.append(Input(str(path), lines, fingerprint, size, stamp))


def _stage_chunk(job: Job, task: _Task, folder: Path) -> _Result:
    spec, source, holds_actions = job.spec, str(task.path), task.chunk.holds_actions
    parsed = task.chunk.parse()
    if lines_read := job.lines_read.get(task.path):
        parsed = _after_line(parsed, lines_read)
    impossible = _impossible(job, parsed.rows, holds_actions)
    faults = pl.concat([parsed.faults, impossible])
    texts = parsed.texts.filter(pl.col("line").is_in(faults["line"].implode())).collect()
    rejected = faults.join(texts, on="line").sort("line").with_columns(source=pl.lit(source))
    if (
        task.is_first
        and not lines_read
        and parsed.rows.is_empty()
        and (spec.rules or len(rejected) > 1)
    ):
        cause = (
            f"The first is {describe_fault(rejected)}."
            if len(rejected)
            else "It has only a heading."
        )
        raise GdfmError(f"{source} does not read as a {spec.name} log: no row fits. {cause}")

    kept = parsed.rows
    if len(impossible):
        kept = kept.filter(~pl.col("line").is_in(impossible["line"].implode()))
    with job.engine.cursor(kept=kept) as cursor:
        measured = measure(cursor, spec, "select * from kept", raw_checks(spec, holds_actions))
    kept = kept.with_columns(input_row=pl.col("line") + task.earlier_files_lines).drop("line")
    path = folder / f"{task.number}.arrow"
    if spec.rules and not job.previous:
        spilled, unmatched = spill_published(job, kept, path), Unmatched()
    else:
        spilled, unmatched = (
            Spilled(),
            spill_unmatched(job, kept, path, holds_actions=holds_actions),
        )
    spilled.fates.update(parsed.fates, quarantined=len(rejected))
    return _Result(
        task.path,
        holds_actions,
        task.chunk.file_bytes,
        spilled,
        unmatched,
        rejected,
        measured,
        parsed.absent,
    )


def _impossible(job: Job, rows: pl.DataFrame, holds_actions: bool) -> pl.DataFrame:
    """The well-formed rows that cannot be kept."""
    spec = job.spec
    faults = job.query(f"{spec.rules or 'own'}_rejects", {"parsed": rows})
    # With a click id, a later row of a stored click is how its conversion gets here.
    can_update = spec.shape == "clicks" and has_click_ids(spec)
    if not job.previous or holds_actions or can_update:
        return faults
    late = job.query("staging/late_clicks", {"staged": rows}, closed_until_s=job.closed_until_s)
    return pl.concat([faults, late]).unique("line", keep="first")


def _after_line(parsed: Parsed, line: int) -> Parsed:
    rows, faults = (frame.filter(pl.col("line") > line) for frame in (parsed.rows, parsed.faults))
    before = len(parsed.rows) - len(rows) + len(parsed.faults) - len(faults)
    return replace(
        parsed, rows=rows, faults=faults, fates=parsed.fates + Counter(read_before=before)
    )
