"""Rows that a dataset keeps for later appends: those not yet due, and recent conversion ids."""

import uuid
from collections.abc import Iterator

import polars as pl

from gdfm.data_contracts.manifest import Held, HeldKind
from gdfm.pipelines.prepare.job import Job


def hold(
    job: Job, kind: HeldKind, rows: pl.DataFrame, due_s: pl.Expr, first_click_id: int | None = None
) -> list[Held]:
    if rows.is_empty() or not job.spec.can_grow(job.protocol):
        return []
    name = f"held/{kind}-{job.version_id}-{uuid.uuid4().hex[:12]}.parquet"
    (job.built / "held").mkdir(exist_ok=True)
    rows.write_parquet(job.built / name, compression="lz4")
    return [Held(kind, name, len(rows), rows.select(due_s).item(), first_click_id)]


def read_held(job: Job, held: Held, columns: list[str] | None = None) -> pl.DataFrame:
    return pl.read_parquet(
        job.stored(held.file), columns=columns, glob=False, hive_partitioning=False
    )


def earlier_held(job: Job, kind: HeldKind) -> Iterator[Held]:
    return (held for held in (job.previous.held if job.previous else []) if held.kind == kind)
