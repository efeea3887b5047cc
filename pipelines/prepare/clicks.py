"""Makes clicks of staged rows with the dataset's own SQL, and files them by time."""

from collections import Counter
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import polars as pl

from gdfm.data_contracts.columns import logged_time_name, time_name
from gdfm.data_contracts.manifest import Held
from gdfm.data_contracts.spec.model import Spec
from gdfm.data_contracts.support.progress import progress
from gdfm.data_contracts.support.times import DAY_S
from gdfm.pipelines.datasets.history import with_history
from gdfm.pipelines.engine.spill import (
    KeyRange,
    Run,
    fresh_folder,
    plan_ranges,
    read_range,
    write_run,
)
from gdfm.pipelines.prepare.held import hold
from gdfm.pipelines.prepare.job import Job

PART_ROWS = 500_000
_SHARD_ROWS, _FEW_SHARDS = 500_000, 64
BUCKETS = 4093  # a prime, so that ids in steps of 2 or 10 spread evenly too


@dataclass
class Spilled:
    """Rows in scratch files, and the fates of the input lines that are settled."""

    runs: list[Run] = field(default_factory=list)
    fates: Counter[str] = field(default_factory=Counter)
    summary: Counter[str] = field(default_factory=Counter)
    held: list[Held] = field(default_factory=list)
    updates: list[Run] = field(default_factory=list)
    """New actions of stored clicks, by click id."""
    last_click_s: int = -1
    """Of the whole log, held-back clicks included."""

    def add(self, other: "Spilled") -> None:
        self.runs += other.runs
        self.held += other.held
        self.updates += other.updates
        self.fates.update(other.fates)
        self.summary.update(other.summary)
        self.last_click_s = max(self.last_click_s, other.last_click_s)


def spill_published(job: Job, staged: pl.DataFrame, path: Path) -> Spilled:
    """An event log's rows wait for the rest of their user's. Other rows become clicks at once."""
    if user := job.spec.events_of:
        return Spilled([write_run(path, staged.drop("input_row"), pl.col(user) % BUCKETS)])
    return spill_clicks(job, published_clicks(staged), path)


def published_clicks(staged: pl.DataFrame) -> pl.DataFrame:
    """A Criteo row is a click already, and its times need no repair."""
    return staged.with_columns(conversion_logged_time_s="conversion_time_s")


def make_clicks(job: Job, staged: Spilled) -> Spilled:
    """Join an event log's actions to its clicks, a shard of users at a time."""
    if not job.spec.events_of:
        return staged
    folder = fresh_folder(job.engine.scratch / "clicks")
    shards = plan_shards(job, staged.runs, f"events of one {job.spec.events_of}")

    def shard_clicks(shard: KeyRange) -> Spilled:
        name = job.spec.rules
        merged = {"merged": job.query(f"{name}_merge", {"staged": read_range(staged.runs, shard)})}
        clicks = with_history(job, job.query(f"{name}_clicks", merged))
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
    """Ranges of buckets, of a size that several threads can each hold.

    Small shards are quicker to sort. But every part reads from every shard, so there are few.
    """
    rows = sum(int(run.starts[-1]) for run in runs)
    wanted = max(_SHARD_ROWS, rows // _FEW_SHARDS)
    shards = plan_ranges(runs, min(wanted, job.engine.most_rows_in_memory // 4))
    job.check_fit(max((shard.rows for shard in shards), default=0), what)
    return shards


def page_of(spec: Spec, minute: int) -> tuple[int, bool]:
    """The day and the split. A part lies within one of each."""
    return minute * 60 // DAY_S, minute * 60 < spec.pretraining_s


def plan_parts(job: Job, clicks: Spilled) -> list[KeyRange]:
    """Ranges of minutes. They do not depend on the memory limit, so neither do the files."""
    parts = plan_ranges(clicks.runs, PART_ROWS, partial(page_of, job.spec))
    if (largest := max((part.rows for part in parts), default=0)) > PART_ROWS:
        job.check_fit(largest, "clicks in one minute")
    return parts


def spill_clicks(job: Job, clicks: pl.DataFrame, path: Path) -> Spilled:
    """Their actions keep their times, due or not, until the clicks have their ids."""
    spec, spilled = job.spec, Spilled()
    due = hold_back_clicks(job, clicks, spilled)
    spilled.fates["click"] = len(due)
    if spec.has_action_rows:
        actions, known = (
            sum(frame[logged_time_name(action)].count() for action in spec.actions)
            for frame in (clicks, known_by(job, due))
        )
        spilled.fates.update(action=known, held_back=actions - known)
    minute = (pl.col("click_time_s") - spec.valid_from_s) // 60
    spilled.runs.append(write_run(path, due, minute))
    return spilled


def hold_back_clicks(job: Job, clicks: pl.DataFrame, spilled: Spilled) -> pl.DataFrame:
    """Returns the clicks up to --until, and notes the others in `spilled`."""
    time_s = pl.col("click_time_s")
    spilled.last_click_s = clicks.select(time_s.max().fill_null(-1)).item()
    if spilled.last_click_s <= job.until_s:
        return clicks
    later = clicks.filter(time_s > job.until_s)
    spilled.held += hold(job, "clicks", later, time_s.min())
    spilled.fates["held_back"] += len(later)
    return clicks.filter(time_s <= job.until_s)


def known_by(job: Job, clicks: pl.DataFrame) -> pl.DataFrame:
    """Without the actions that come after --until, in repaired time."""
    return clicks.with_columns(
        pl.when(pl.col(time_name(action)) > job.until_s).then(None).otherwise(name).alias(name)
        for action in job.spec.actions
        for name in (time_name(action), logged_time_name(action))
    )
