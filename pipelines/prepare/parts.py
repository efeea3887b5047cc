"""Writes one part: new clicks, stored ones whose outcomes have moved on, or both."""

from dataclasses import dataclass, field

import polars as pl

from gdfm.data_contracts import columns as _columns
from gdfm.data_contracts.columns import delay_name, logged_time_name, time_name
from gdfm.data_contracts.manifest import Held, Part
from gdfm.data_contracts.spec.model import Spec
from gdfm.data_contracts.support.times import DAY_S
from gdfm.pipelines.engine.spill import KeyRange, read_range
from gdfm.pipelines.prepare.bins import Rule, binned_features
from gdfm.pipelines.prepare.clicks import Spilled, known_by
from gdfm.pipelines.prepare.held import hold, read_held
from gdfm.pipelines.prepare.job import Job
from gdfm.pipelines.prepare.tables import write_table


@dataclass(frozen=True)
class Plan:
    first_click_id: int
    stored: Part | None = None
    minutes: KeyRange | None = None
    """Of new clicks, which follow any stored ones."""
    held: list[Held] = field(default_factory=list)
    """The stored clicks' actions that were not yet due."""

    @property
    def rows(self) -> int:
        return sum(source.rows for source in (self.stored, self.minutes) if source)


def write_part(
    job: Job, plan: Plan, clicks: Spilled, bins: dict[str, Rule], complete_until: int
) -> tuple[Part, list[Held]]:
    spec, pieces = job.spec, []
    if plan.stored:
        pieces.append(_stored_rows(job, plan, plan.stored, clicks))
    if plan.minutes:
        first_id = plan.first_click_id + plan.rows - plan.minutes.rows
        new = read_range(clicks.runs, plan.minutes, order=["click_time_s", *spec.tie_break])
        pieces.append(_numbered(job, new, first_id, bins))
    rows = pl.concat([piece.select(pieces[0].columns) for piece in pieces], how="vertical_relaxed")

    timing = rows.select("click_id", "click_time_s", *_action_columns(spec))
    later_s = [
        pl.col(time_name(a)).filter(pl.col(time_name(a)) > job.until_s).min() for a in spec.actions
    ]
    is_awaited = pl.any_horizontal(pl.col(time_name(a)) > job.until_s for a in spec.actions)
    awaited = timing.filter(is_awaited).drop("click_time_s")
    held = hold(job, "outcomes", awaited, pl.min_horizontal(later_s), plan.first_click_id)
    times = rows["click_time_s"]
    outcomes = job.query(
        "marts/outcomes", {"numbered": known_by(job, timing)}, complete_until=complete_until
    )
    snapshots = job.query(
        "marts/snapshots", {"outcomes": outcomes}, complete_until=complete_until, last_s=times[-1]
    )

    day = (times[0] - spec.valid_from_s) // DAY_S
    name = f"day={day:05}/{plan.first_click_id:012}-{job.version_id}.parquet"
    tables = {
        "outcomes": (outcomes, _columns.outcome_columns(spec)),
        "snapshots": (snapshots, _columns.snapshot_columns(spec)),
    } | ({"clicks": (rows, _columns.click_columns(spec))} if plan.minutes else {})
    files = dict(plan.stored.files) if plan.stored else {}
    for table, (content, columns) in tables.items():
        files[table] = f"{table}/{name}"
        write_table(job.built / files[table], content, columns)
    tally = outcomes.select(
        conversions=(pl.col("label") > 0).sum(),
        logged_conversions=pl.col("conversion_logged_time_s").count(),
        logged_actions=pl.sum_horizontal(pl.col(logged_time_name(a)).count() for a in spec.actions),
        open_clicks=pl.col("label").null_count(),
    ).row(0, named=True)
    return Part(day, plan.first_click_id, len(rows), times[0], times[-1], files, tally), held


def _action_columns(spec: Spec) -> list[str]:
    times = [name(action) for action in spec.actions for name in (time_name, logged_time_name)]
    return times + ["outcome_class"] * bool(spec.classes)


def _numbered(job: Job, rows: pl.DataFrame, first_id: int, bins: dict[str, Rule]) -> pl.DataFrame:
    return rows.with_columns(
        *binned_features(job.engine, rows, job.spec, bins),
        click_id=pl.int_range(pl.len(), dtype=pl.Int64) + first_id,
    )


def _stored_rows(job: Job, plan: Plan, part: Part, clicks: Spilled) -> pl.DataFrame:
    """With the times of their actions: those stored, and then those held or newly matched."""
    spec = job.spec

    def read(table: str, columns: list[str] | None = None) -> pl.DataFrame:
        path = job.stored(part.files[table])
        return pl.read_parquet(path, columns=columns, glob=False, hive_partitioning=False)

    rows = read("clicks", None if plan.minutes else ["click_id", "click_time_s"])
    outcomes, label = read("outcomes"), pl.col("label")
    actions = outcomes.with_columns(
        *((pl.col(delay_name(a)) + rows["click_time_s"]).alias(time_name(a)) for a in spec.actions),
        outcome_class=pl.when(label > 0).then(label),
    ).select("click_id", *_action_columns(spec))
    news = [read_held(job, held) for held in plan.held]
    if clicks.updates:
        ids = KeyRange(part.first_click_id, part.first_click_id + part.rows - 1, part.rows)
        news.append(read_range(clicks.updates, ids))
    for later in news:
        actions = actions.update(later.select(actions.columns), on="click_id")
    return rows.with_columns(actions.drop("click_id"))
