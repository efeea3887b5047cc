"""Makes the clicks of a benchmark log that cannot grow, and so keeps no reports.

Each of its clicks holds the times of its own actions.
"""

from collections import Counter
from pathlib import Path

import polars as pl

from gdfm.data_contracts.manifest import Manifest
from gdfm.data_contracts.spec.model import Spec
from gdfm.data_contracts.spec.naming import logged_time_name, time_name
from gdfm.data_contracts.support.progress import progress
from gdfm.data_contracts.support.steps import step
from gdfm.pipelines.engine.local import Engine
from gdfm.pipelines.engine.spill import (
    BUCKETS,
    KeyRange,
    Run,
    fresh_folder,
    plan_shards,
    read_range,
    read_run,
    write_run,
)
from gdfm.pipelines.features.previous_clicks import with_history
from gdfm.pipelines.transform.reports import by_minute, sum_counts
from gdfm.sql.loader import render_rule

Made = tuple[Run, Counter[str]]
"""Clicks that are due, and the lines that are in none of them, by fate."""


def spill_rows(spec: Spec, rows: pl.DataFrame, path: Path) -> Run:
    """Write typed rows by user, where the log's rules make the clicks, and else by the minute."""
    rows = rows.drop("_input", "_is_kept")
    if user := spec.events_of:
        return write_run(path, rows.drop("input_row"), pl.col(user) % BUCKETS)
    logged = (pl.col(time_name(a)).alias(logged_time_name(a)) for a in spec.actions)
    return write_run(path, rows.with_columns(logged), by_minute("clicks"))


@step(may_retry=True)
def make_clicks(
    engine: Engine, manifest: Manifest, runs: list[Run]
) -> tuple[list[Run], dict[str, int]]:
    spec, until_s = manifest.spec, manifest.loads[-1].until_s
    folder = fresh_folder(engine.scratch / "clicks")

    def of_run(run: Run) -> Made:
        if until_s >= spec.valid_until_s:
            return run, Counter()
        return _due(spec, read_run(run), until_s, folder / run.path.name)

    def of_users(shard: KeyRange) -> Made:
        clicks, fates = _by_rules(engine, manifest, read_range(runs, shard))
        run, held = _due(spec, clicks, until_s, folder / str(shard.first))
        return run, fates + held

    if not spec.events_of:
        made = list(engine.map(of_run, runs))
    else:
        shards, made = plan_shards(engine, runs, f"events of one {spec.events_of}"), []
        with progress("Joining actions", len(shards), "shard") as advance:
            for of_shard in engine.map(of_users, shards):
                made.append(of_shard)
                advance(1)
    return [run for run, _ in made], sum_counts(fates for _, fates in made)


def _by_rules(
    engine: Engine, manifest: Manifest, events: pl.DataFrame
) -> tuple[pl.DataFrame, Counter[str]]:
    """The rules merge some users' events into rows, of which those with a view are clicks."""
    spec, protocol = manifest.spec, manifest.protocol
    is_active, is_viewed = pl.col("is_active"), pl.col("click_time_s").is_not_null()
    distinct = pl.col("distinct_events").cast(pl.Int64)
    query = render_rule("clicks", spec)
    merged = engine.query(query, spec, {"events": events}, is_strict=protocol == "strict")
    fates = merged.select(
        repeat=(pl.col("input_rows") - distinct).sum(),
        inactive_user=distinct.filter(~is_active).sum(),
        action_without_click=distinct.filter(is_active & ~is_viewed).sum(),
    )
    clicks = merged.filter(is_active & is_viewed).drop("input_rows", "distinct_events", "is_active")
    clicks = with_history(spec, protocol, clicks, until_s=manifest.loads[-1].until_s)
    return clicks, Counter(fates.row(0, named=True))


def _due(spec: Spec, clicks: pl.DataFrame, until_s: int, path: Path) -> Made:
    """Leave out the clicks and actions that come after `until_s`, in repaired time."""
    due = clicks.filter(pl.col("click_time_s") <= until_s)
    due = due.with_columns(
        pl.when(pl.col(time_name(action)) > until_s).then(None).otherwise(name).alias(name)
        for action in spec.actions
        for name in (time_name(action), logged_time_name(action))
    )
    fates = Counter(held_back=len(clicks) - len(due))
    for name in map(logged_time_name, spec.actions if spec.has_action_rows else []):
        fates["held_back"] += clicks[name].count() - due[name].count()
    return write_run(path, due, by_minute("clicks")), fates
