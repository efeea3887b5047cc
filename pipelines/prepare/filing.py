"""Files finished clicks by minute, and holds back those that are later than the log is complete."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import polars as pl

from gdfm.data_contracts.manifest import Held, HeldKind
from gdfm.data_contracts.spec.model import Spec
from gdfm.data_contracts.spec.naming import logged_time_name, time_name
from gdfm.data_contracts.store import NewVersion
from gdfm.pipelines.engine.spill import Run, write_run
from gdfm.pipelines.prepare.held import hold, read_stored
from gdfm.pipelines.prepare.splitting import BY_MINUTE, as_actions


@dataclass
class Filed:
    """New clicks in scratch files, and what became of the other rows."""

    runs: list[Run] = field(default_factory=list)
    updates: list[Run] = field(default_factory=list)
    """New actions of stored clicks, by click id."""
    held: list[Held] = field(default_factory=list)
    fates: Counter[str] = field(default_factory=Counter)
    summary: Counter[str] = field(default_factory=Counter)
    last_click_s: int = -1
    """Of the whole log, held-back clicks included."""
    crowds: Counter[str] = field(default_factory=Counter)
    """The click ids that many clicks share."""

    def add(self, other: "Filed") -> None:
        self.runs += other.runs
        self.updates += other.updates
        self.held += other.held
        self.fates.update(other.fates)
        self.summary.update(other.summary)
        self.crowds.update(other.crowds)
        self.last_click_s = max(self.last_click_s, other.last_click_s)


def file_clicks(
    version: NewVersion, spec: Spec, clicks: pl.DataFrame, until_s: int, path: Path
) -> Filed:
    """Their actions keep their times, due or not, until the clicks have their ids."""
    due, filed = hold_back_clicks(version, clicks, until_s)
    filed.fates["click"] = len(due)
    if spec.has_action_rows:
        logged = [logged_time_name(action) for action in spec.actions]
        actions = sum(clicks[name].count() for name in logged)
        known = sum(column.count() for column in known_by(spec, due, until_s).select(logged))
        filed.fates.update(action=known, held_back=actions - known)
    filed.runs.append(write_run(path, due, BY_MINUTE))
    return filed


def hold_back_clicks(
    version: NewVersion, clicks: pl.DataFrame, until_s: int
) -> tuple[pl.DataFrame, Filed]:
    """The clicks up to `until_s`, and the account of the later ones."""
    time_s = pl.col("click_time_s")
    filed = Filed(last_click_s=clicks.select(time_s.max().fill_null(-1)).item())
    if filed.last_click_s <= until_s:
        return clicks, filed
    later = clicks.filter(time_s > until_s)
    filed.held, filed.fates["held_back"] = hold(version, "clicks", later, time_s.min()), len(later)
    return clicks.filter(time_s <= until_s), filed


def release_held(
    version: NewVersion, spec: Spec, kind: HeldKind, until_s: int, key: pl.Expr, folder: Path
) -> tuple[list[Run], Filed]:
    """The held files of which something is due, and the account of the others, which stay held."""
    runs, filed = [], Filed()
    for number, held in enumerate(version.stored_held(kind)):
        if held.due_s > until_s:
            filed.held.append(held)
            if kind == "clicks":
                filed.last_click_s = max(filed.last_click_s, held.due_s)
            continue
        rows = read_stored(version, held.file)
        if kind == "actions":  # format 1 has fewer columns
            rows = as_actions(rows)
        runs.append(write_run(folder / f"held-{number}.{kind}", rows, key))
        if kind == "clicks" or spec.has_action_rows:  # or else they are no lines of their own
            filed.fates["held_back"] -= held.rows
    return runs, filed


def known_by(spec: Spec, clicks: pl.DataFrame, until_s: int) -> pl.DataFrame:
    """Without the actions that come after `until_s`, in repaired time."""
    return clicks.with_columns(
        pl.when(pl.col(time_name(action)) > until_s).then(None).otherwise(name).alias(name)
        for action in spec.actions
        for name in (time_name(action), logged_time_name(action))
    )
