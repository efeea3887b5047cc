"""Makes finished clicks of staged rows: by the log's rules, by matching, or as they are."""

from pathlib import Path

import polars as pl

from gdfm.data_contracts.spec.model import Spec
from gdfm.data_contracts.store import NewVersion
from gdfm.data_contracts.support.progress import progress
from gdfm.data_contracts.support.steps import step
from gdfm.pipelines.datasets.history import with_history
from gdfm.pipelines.engine.local import Engine
from gdfm.pipelines.engine.spill import (
    KeyRange,
    Run,
    fresh_folder,
    plan_shards,
    read_range,
    read_run,
)
from gdfm.pipelines.prepare.filing import Filed, file_clicks, release_held
from gdfm.pipelines.prepare.matching import match_actions
from gdfm.pipelines.prepare.splitting import BY_MINUTE
from gdfm.pipelines.prepare.stage import Staged
from gdfm.sql.loader import render_rule


@step(may_retry=True)
def make_clicks(
    engine: Engine, version: NewVersion, spec: Spec, protocol: str, staged: Staged, until_s: int
) -> Filed:
    folder = fresh_folder(engine.scratch / "clicks")
    if spec.events_of:
        filed = _by_rules(engine, version, spec, protocol, staged.events, until_s, folder)
    elif spec.click_key:
        filed = match_actions(engine, version, spec, staged.clicks, staged.actions, until_s, folder)
    else:
        filed = _as_they_are(engine, version, spec, staged, until_s, folder)
    filed.add(Filed(fates=staged.fates, summary=staged.summary))
    return filed


def _as_they_are(
    engine: Engine, version: NewVersion, spec: Spec, staged: Staged, until_s: int, folder: Path
) -> Filed:
    """Rows that hold their own actions are filed already, unless some must be held back."""
    to_refile, filed = release_held(version, spec, "clicks", until_s, BY_MINUTE, folder)
    last_s = staged.click_times.span_s[1] if staged.click_times.rows else -1
    for run in staged.clicks:
        if run.rows and min(last_s, run.keys[-1] * 60 + 59) > until_s:
            to_refile.append(run)
        else:
            filed.add(Filed([run], last_click_s=last_s))
            filed.fates["click"] += run.rows

    def refile(run: Run) -> Filed:
        return file_clicks(version, spec, read_run(run), until_s, folder / f"{run.path.name}.due")

    for result in engine.map(refile, to_refile):
        filed.add(result)
    return filed


def _by_rules(
    engine: Engine,
    version: NewVersion,
    spec: Spec,
    protocol: str,
    events: list[Run],
    until_s: int,
    folder: Path,
) -> Filed:
    """The rules merge a shard of users' events into rows, of which those with a view are clicks."""
    shards = plan_shards(engine, events, f"events of one {spec.events_of}")
    is_active, is_viewed = pl.col("is_active"), pl.col("click_time_s").is_not_null()
    distinct = pl.col("distinct_events").cast(pl.Int64)

    def shard_clicks(shard: KeyRange) -> Filed:
        frames, query = {"events": read_range(events, shard)}, render_rule("clicks", spec)
        merged = engine.query(query, spec, frames, is_strict=protocol == "strict")
        fates = merged.select(
            repeat=(pl.col("input_rows") - distinct).sum(),
            inactive_user=distinct.filter(~is_active).sum(),
            action_without_click=distinct.filter(is_active & ~is_viewed).sum(),
        )
        clicks = merged.filter(is_active & is_viewed).drop(
            "input_rows", "distinct_events", "is_active"
        )
        clicks = with_history(spec, protocol, clicks, until_s=until_s)
        filed = file_clicks(version, spec, clicks, until_s, folder / str(shard.first))
        filed.fates.update(fates.row(0, named=True))
        return filed

    filed = Filed()
    with progress("Joining actions", len(shards), "shard") as advance:
        for result in engine.map(shard_clicks, shards):
            filed.add(result)
            advance(1)
    return filed
