"""Makes the clicks of a user's own log: removes repeats and gives each action to its click."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import polars as pl

from gdfm.data_contracts._columns import logged_time_name, time_name
from gdfm.data_contracts._progress import progress
from gdfm.data_contracts._spec import CONVERSION, IGNORED, Spec
from gdfm.pipelines._engine import Engine
from gdfm.pipelines._preprocess.clicks import BUCKETS, Spilled, plan_shards, spill_clicks
from gdfm.pipelines._preprocess.job import Job
from gdfm.pipelines._preprocess.period import Tally
from gdfm.pipelines._preprocess.spill import KeyRange, Run, fresh_folder, read_range, write_run

ACTIONS = pl.Schema(
    {
        "join_key": pl.String(),
        "action": pl.String(),
        "logged_time_s": pl.Int64(),
        "known_time_s": pl.Int64(),
        "outcome_class": pl.Int8(),
        "repeat_key": pl.String(),
        "precedence": pl.Int64(),
        "input_row": pl.Int64(),
    }
)
_BY_CLICK = pl.col("join_key").hash() % BUCKETS
_BY_REPEAT = pl.coalesce("repeat_key", "join_key").hash() % BUCKETS


@dataclass
class Unmatched:
    """Clicks and actions in scratch files, apart."""

    clicks: list[Run] = field(default_factory=list)
    actions: list[Run] = field(default_factory=list)
    click_times: Tally = field(default_factory=Tally)
    action_times: Tally = field(default_factory=Tally)
    fates: Counter[str] = field(default_factory=Counter)

    def add(self, other: "Unmatched") -> None:
        self.clicks += other.clicks
        self.actions += other.actions
        self.click_times.add(other.click_times)
        self.action_times.add(other.action_times)
        self.fates.update(other.fates)


def split_rows(
    engine: Engine, spec: Spec, staged: pl.DataFrame, *, holds_actions: bool
) -> tuple[pl.DataFrame | None, pl.DataFrame]:
    """The clicks, if this kind of file has any, and the actions that must find theirs."""
    frames = {"staged": staged}
    has_actions = holds_actions or (spec.click_key and spec.shape != "joined")
    return (
        None if holds_actions else engine.query("own_clicks", spec, frames),
        engine.query("own_actions", spec, frames) if has_actions else ACTIONS.to_frame(),
    )


def spill_unmatched(
    job: Job, staged: pl.DataFrame, path: Path, *, holds_actions: bool
) -> Unmatched:
    spec, unmatched = job.spec, Unmatched()
    if "behaviour" in staged:
        ignored = [value for value, meaning in spec.behaviours.items() if meaning == IGNORED]
        unmatched.fates["ignored"] = int(staged["behaviour"].is_in(ignored).sum())
    clicks, actions = split_rows(job.engine, spec, staged, holds_actions=holds_actions)
    known_s = [actions["known_time_s"]]
    if clicks is not None:
        valid = clicks.filter(pl.col("click_time_s") >= spec.valid_from_s)
        unmatched.fates["before_start"] = len(clicks) - len(valid)
        unmatched.click_times = Tally.of(valid["click_time_s"])
        # Rows that need no matching are only kept in their order, until the period is settled.
        key = _BY_CLICK if spec.click_key else pl.col("input_row") * 0
        unmatched.clicks.append(write_run(path.with_suffix(".clicks"), valid, key))
        known_s += [valid[time_name(action)] for action in spec.actions if not spec.click_key]
    unmatched.action_times = Tally.of(pl.concat(known_s))
    unmatched.actions.append(write_run(path.with_suffix(".actions"), actions, _BY_REPEAT))
    return unmatched


def match_actions(job: Job, unmatched: Unmatched) -> Spilled:
    folder = fresh_folder(job.engine.scratch / "clicks")
    total = Spilled(fates=unmatched.fates.copy())
    if not job.spec.click_key:
        for spilled in job.engine.map(
            lambda run: spill_clicks(
                job, read_range([run], KeyRange(0, 0, 0)), folder / run.path.name
            ),
            unmatched.clicks,
        ):
            total.add(spilled)
        return total

    actions = _known_once(job, unmatched.actions, folder, total)
    shards = plan_shards(job, [*unmatched.clicks, *actions], "rows with one id")

    def match_shard(shard: KeyRange) -> Spilled:
        clicks = read_range(unmatched.clicks, shard)
        distinct = distinct_clicks(job.spec, clicks)
        matched = match(job.engine, job.spec, distinct, read_range(actions, shard))
        spilled = spill_clicks(
            job, attach(job.spec, distinct, matched), folder / f"{shard.first}.arrow"
        )
        spilled.fates["repeat"] += len(clicks) - len(distinct)
        _count_lost(job.spec, matched.filter(pl.col("fate") != "action"), spilled)
        return spilled

    with progress("Matching actions", len(shards), "shard") as advance:
        for spilled in job.engine.map(match_shard, shards):
            total.add(spilled)
            advance(1)
    return total


def match(engine: Engine, spec: Spec, clicks: pl.DataFrame, actions: pl.DataFrame) -> pl.DataFrame:
    """The actions, each with its `fate` and the `click_row` that it goes to."""
    keys = clicks.select("join_key", "click_time_s", "input_row")
    return engine.query("own_match", spec, {"clicks": keys, "actions": actions})


def attach(spec: Spec, clicks: pl.DataFrame, matched: pl.DataFrame) -> pl.DataFrame:
    for action in spec.actions:
        columns = {"known_time_s": time_name(action), "logged_time_s": logged_time_name(action)}
        columns |= {"outcome_class": "outcome_class"} if action == CONVERSION else {}
        own = matched.filter(fate="action", action=action).select(*columns, input_row="click_row")
        clicks = clicks.join(own.rename(columns), on="input_row", how="left")
    return clicks.drop("join_key")


def distinct_clicks(spec: Spec, clicks: pl.DataFrame) -> pl.DataFrame:
    """Each view in an event log is a click. Elsewhere an id is one click, its earliest row."""
    if spec.shape == "events":
        return clicks
    return clicks.sort("click_time_s", "input_row").unique("join_key", keep="first")


def _known_once(job: Job, runs: list[Run], folder: Path, total: Spilled) -> list[Run]:
    """The actions known by now, without repeats, and filed by their clicks' keys."""
    once = [write_run(folder / "no.actions", ACTIONS.to_frame(), _BY_CLICK)]
    for shard in plan_shards(job, runs, "actions with one id"):
        actions = read_range(runs, shard)
        is_known = pl.col("known_time_s") <= job.until_s
        first = job.query("own_repeats", {"actions": actions.filter(is_known)})
        once.append(write_run(folder / f"{shard.first}.actions", first, _BY_CLICK))
        others = actions.join(first, on=["input_row", "action"], how="anti")
        fate = pl.when(is_known).then(pl.lit("repeat")).otherwise(pl.lit("held_back"))
        _count_lost(job.spec, others.with_columns(fate=fate), total)
    return once


def _count_lost(spec: Spec, actions: pl.DataFrame, spilled: Spilled) -> None:
    """Count the actions that no click keeps."""
    if spec.has_action_rows:
        spilled.fates.update(dict(actions["fate"].value_counts().iter_rows()))
    fates = actions.filter(action=CONVERSION)["fate"]
    spilled.summary.update(
        repeated_conversions=int((fates == "repeat").sum()),
        unmatched_conversions=int(fates.str.starts_with("action_").sum()),
    )
