"""Reads the raw logs once: good rows go to scratch files, and bad ones to quarantine."""

import hashlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import polars as pl
import pyarrow.parquet as pq

from gdfm.data_contracts._checks import raw_checks
from gdfm.data_contracts._columns import QUARANTINE_COLUMNS
from gdfm.data_contracts._errors import GdfmError
from gdfm.data_contracts._manifest import Input
from gdfm.data_contracts._progress import progress
from gdfm.pipelines._preprocess.clicks import Spilled, spill_staged
from gdfm.pipelines._preprocess.job import Job
from gdfm.pipelines._preprocess.layout import Layout, detect_layout
from gdfm.pipelines._preprocess.measure import Measured, measure
from gdfm.pipelines._preprocess.parse import parse_block
from gdfm.pipelines._preprocess.sources import Block, read_blocks
from gdfm.pipelines._preprocess.spill import fresh_folder
from gdfm.pipelines._preprocess.tables import arrow_schema, conform


@dataclass
class Staged:
    quarantine_file: str
    spilled: Spilled = field(default_factory=Spilled)
    inputs: list[Input] = field(default_factory=list)
    reasons: Counter[str] = field(default_factory=Counter)
    first_rejected: str = ""
    """Where the first quarantined row is and what is wrong with it, for messages."""
    measured: dict[str, Measured] = field(default_factory=dict)
    """The raw contract's measurements, by source."""


@dataclass(frozen=True)
class _Task:
    path: Path
    layout: Layout
    block: Block
    earlier_files_lines: int


def stage(job: Job) -> Staged:
    staged = Staged(f"quarantine/{job.version_id}.parquet")
    folder = fresh_folder(job.scratch / "staged")
    fresh_folder(job.built / "quarantine")
    total_bytes = sum(path.stat().st_size for path in job.sources)
    with (
        pq.ParquetWriter(
            job.built / staged.quarantine_file, arrow_schema(QUARANTINE_COLUMNS)
        ) as out,
        progress("Reading", total_bytes, "B") as advance,
    ):
        results = job.map(lambda task: _stage_block(job, task, folder), _tasks(job, staged.inputs))
        for source, file_bytes, spilled, rejected, measured in results:
            staged.spilled.add(spilled)
            staged.measured.setdefault(source, Measured()).add(measured)
            if len(rejected):
                out.write_table(conform(rejected, QUARANTINE_COLUMNS))
                staged.reasons.update(dict(rejected["reason"].value_counts().iter_rows()))
                staged.first_rejected = staged.first_rejected or _describe(rejected)
            advance(file_bytes)
    return staged


def _tasks(job: Job, inputs: list[Input]) -> Iterator[_Task]:
    """Every block of every file. Adds each file to `inputs` once it has been read."""
    for path in job.sources:
        digest, layout, lines = hashlib.sha256(), None, 0
        for block in read_blocks(path, job.spec):
            layout = layout or detect_layout(block.text, path, job.spec)
            digest.update(block.text)
            lines += block.lines
            yield _Task(path, layout, block, sum(earlier.lines for earlier in inputs))
        if not lines:
            raise GdfmError(f"{path} is empty. Download or export the log again.")
        for earlier in inputs:
            if earlier.text_sha256 == digest.hexdigest():
                raise GdfmError(
                    f"{earlier.source} and {path} hold the same log, which would count twice.\n"
                    "Pass only one of them."
                )
        inputs.append(Input(str(path), lines, digest.hexdigest()))


def _stage_block(
    job: Job, task: _Task, folder: Path
) -> tuple[str, int, Spilled, pl.DataFrame, Measured]:
    spec, source = job.spec, str(task.path)
    parsed = parse_block(task.block, task.layout, task.path)
    impossible = job.query(f"{spec.name}_rejects", {"parsed": parsed.rows})
    rejected = (
        pl.concat([parsed.faults, impossible])
        .sort("line")
        .with_columns(
            source=pl.lit(source),
            text=pl.lit(parsed.lines["text"]).gather(pl.col("line") - task.block.lines_before - 1),
        )
    )
    if task.block.lines_before == 0 and parsed.rows.is_empty():
        cause = (
            f"The first is {_describe(rejected)}." if len(rejected) else "It has only a heading."
        )
        raise GdfmError(f"{source} does not read as a {spec.name} log: no row fits. {cause}")

    kept = parsed.rows
    if len(impossible):
        kept = kept.filter(~pl.col("line").is_in(impossible["line"].implode()))
    with job.cursor(kept=kept) as cursor:
        measured = measure(cursor, spec, "select * from kept", raw_checks(spec))
    spilled = spill_staged(
        job,
        kept.select(
            *(column.name for column in spec.raw_columns),
            input_row=pl.col("line") + task.earlier_files_lines,
        ),
        folder / f"{task.earlier_files_lines + task.block.lines_before}.arrow",
    )
    spilled.fates.update(
        blank=parsed.blank_lines, heading=parsed.heading_lines, quarantined=len(rejected)
    )
    return source, task.block.file_bytes, spilled, rejected, measured


def _describe(rejected: pl.DataFrame) -> str:
    row = rejected.row(0, named=True)
    detail = "".join(char if char.isprintable() else "?" for char in row["detail"])
    return f"line {row['line']:,} of {row['source']}: {row['reason']} ({detail})"
