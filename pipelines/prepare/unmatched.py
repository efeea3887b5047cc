"""Sorts staged rows into clicks and actions, which wait apart until the period is settled."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import polars as pl

from gdfm.data_contracts.columns import time_name
from gdfm.data_contracts.spec.model import IGNORED, Spec
from gdfm.pipelines.engine.local import Engine
from gdfm.pipelines.engine.spill import Run, write_run
from gdfm.pipelines.prepare.clicks import BUCKETS, published_clicks
from gdfm.pipelines.prepare.job import Job
from gdfm.pipelines.prepare.period import Tally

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
BY_CLICK = pl.col("join_key").hash() % BUCKETS
BY_REPEAT = pl.coalesce("repeat_key", "join_key").hash() % BUCKETS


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
    if spec.rules:
        return published_clicks(staged), ACTIONS.to_frame()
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
        ignored = spec.behaviours_of(IGNORED)
        unmatched.fates["ignored"] = int(staged["behaviour"].is_in(ignored).sum())
    clicks, actions = split_rows(job.engine, spec, staged, holds_actions=holds_actions)
    # An action that arrives after its reveal was written shows at the next one.
    actions = actions.with_columns(pl.col("known_time_s").clip(job.closed_until_s + 1))
    known_s = [actions["known_time_s"]]
    if clicks is not None:
        valid = clicks.filter(pl.col("click_time_s") >= spec.valid_from_s)
        unmatched.fates["before_start"] = len(clicks) - len(valid)
        times_s = valid["click_time_s"]
        unmatched.click_times = Tally.of(times_s.filter(times_s > job.closed_until_s))
        unmatched.clicks.append(spill_by_click(spec, valid, path.with_suffix(".clicks")))
        known_s += [valid[time_name(action)] for action in spec.actions if not spec.click_key]
    unmatched.action_times = Tally.of(pl.concat(known_s))
    unmatched.actions.append(write_run(path.with_suffix(".actions"), actions, BY_REPEAT))
    return unmatched


def spill_by_click(spec: Spec, clicks: pl.DataFrame, path: Path) -> Run:
    """Rows that need no matching all get the key 0."""
    return write_run(path, clicks, BY_CLICK if spec.click_key else pl.col("input_row") * 0)
