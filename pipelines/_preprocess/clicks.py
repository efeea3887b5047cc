"""Makes clicks of staged rows with the dataset's own SQL, and files them by time."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import polars as pl

from gdfm.data_contracts._columns import logged_time_name, time_name
from gdfm.data_contracts._progress import progress
from gdfm.data_contracts._times import DAY_S
from gdfm.pipelines._preprocess.job import FOREVER_S, Job
from gdfm.pipelines._preprocess.spill import (
    KeyRange,
    Run,
    fresh_folder,
    plan_ranges,
    read_range,
    write_run,
)

PART_ROWS = 500_000
MINUTES_PER_DAY = DAY_S // 60
_SHARD_ROWS = 500_000
BUCKETS = 4093  # a prime, so that ids in steps of 2 or 10 spread evenly too


@dataclass
class Spilled:
    """Rows in scratch files, and the fates of the input lines that are settled."""

    runs: list[Run] = field(default_factory=list)
    fates: Counter[str] = field(default_factory=Counter)
    summary: Counter[str] = field(default_factory=Counter)
    last_click_s: int = -1
    """Of the whole log, held-back clicks included."""

    def add(self, other: "Spilled") -> None:
        self.runs += other.runs
        self.fates.update(other.fates)
        self.summary.update(other.summary)
        self.last_click_s = max(self.last_click_s, other.last_click_s)


def spill_published(job: Job, staged: pl.DataFrame, path: Path) -> Spilled:
    """An event log's rows wait for the rest of their user's. Other rows become clicks at once."""
    if user := job.spec.events_of:
        return Spilled([write_run(path, staged.drop("input_row"), pl.col(user) % BUCKETS)])
    return spill_clicks(job, job.query(f"{job.spec.rules}_clicks", {"staged": staged}), path)


def make_clicks(job: Job, staged: Spilled) -> Spilled:
    """Join an event log's actions to its clicks, a shard of users at a time."""
    if not job.spec.events_of:
        return staged
    folder = fresh_folder(job.engine.scratch / "clicks")
    shards = plan_shards(job, staged.runs, f"events of one {job.spec.events_of}")

    def shard_clicks(shard: KeyRange) -> Spilled:
        name = job.spec.rules
        merged = {"merged": job.query(f"{name}_merge", {"staged": read_range(staged.runs, shard)})}
        clicks = job.query(f"{name}_clicks", merged)
        spilled = spill_clicks(job, clicks, folder / f"{shard.first}.arrow")
        spilled.fates.update(job.query(f"{name}_fates", merged).cast(pl.Int64).row(0, named=True))
        return spilled

    clicks = Spilled(fates=staged.fates.copy())
    with progress("Joining actions", len(shards), "shard") as advance:
        for spilled in job.engine.map(shard_clicks, shards):
            clicks.add(spilled)
            advance(1)
    return clicks


def plan_shards(job: Job, runs: list[Run], what: str) -> list[KeyRange]:
    """Ranges of buckets, of a size that several threads can each hold."""
    shards = plan_ranges(runs, min(_SHARD_ROWS, job.engine.most_rows_in_memory // 8))
    job.check_fit(max((shard.rows for shard in shards), default=0), what)
    return shards


def plan_parts(job: Job, clicks: Spilled) -> list[KeyRange]:
    """Ranges of minutes, each within one day and one split.

    They do not depend on the memory limit, so neither do the files.
    """

    def page(minute: int) -> tuple[int, bool]:
        return minute // MINUTES_PER_DAY, minute * 60 < job.spec.pretraining_s

    parts = plan_ranges(clicks.runs, PART_ROWS, page)
    if (largest := max((part.rows for part in parts), default=0)) > PART_ROWS:
        job.check_fit(largest, "clicks in one minute")
    return parts


def spill_clicks(job: Job, clicks: pl.DataFrame, path: Path) -> Spilled:
    known = _hold_back(job, clicks)
    action_lines = [
        logged_time_name(action) for action in job.spec.actions if job.spec.has_action_rows
    ]
    actions, known_actions = (
        sum(frame[name].count() for name in action_lines) for frame in (clicks, known)
    )
    held_back = len(clicks) - len(known) + actions - known_actions
    minute = (pl.col("click_time_s") - job.spec.valid_from_s) // 60
    return Spilled(
        [write_run(path, known, minute)],
        Counter(click=len(known), action=known_actions, held_back=held_back),
        last_click_s=clicks.select(pl.col("click_time_s").max().fill_null(-1)).item(),
    )


def _hold_back(job: Job, clicks: pl.DataFrame) -> pl.DataFrame:
    """What was known at --until, in repaired time."""
    if job.until_s == FOREVER_S:
        return clicks
    return clicks.filter(pl.col("click_time_s") <= job.until_s).with_columns(
        pl.when(pl.col(time_name(action)) <= job.until_s).then(name).alias(name)
        for action in job.spec.actions
        for name in (time_name(action), logged_time_name(action))
    )
