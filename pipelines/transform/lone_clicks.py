"""Finds the clicks of a first load that the models would leave just as they are.

Most clicks have one report and no action. Passing them by saves regrouping them by their key.
"""

from pathlib import Path

import numpy as np
import polars as pl

from gdfm.data_contracts.manifest import Manifest
from gdfm.pipelines.engine.local import Engine
from gdfm.pipelines.engine.spill import Keys, Run, read_run
from gdfm.pipelines.ingest.reports import click_join_key
from gdfm.pipelines.transform.reports import Reports

_SLOTS_PER_REPORT = 16
_SHARE_OF_MEMORY = 16


def find_shared_keys(engine: Engine, manifest: Manifest, new: Reports, path: Path) -> None:
    """Save a table of hash slots, in which a key that several reports may have is marked."""
    spec = manifest.spec
    reports = sum(run.rows for run in [*new.actions, *new.clicks * spec.has_click_ids])
    size = min(_SLOTS_PER_REPORT * (reports + 1_000), engine.memory_bytes // _SHARE_OF_MEMORY)
    is_seen, is_shared = np.zeros(size, bool), np.zeros(size, bool)

    def of_actions(run: Run) -> Keys:
        return _slots(read_run(run, ["join_key"]), pl.col("join_key"), size)

    def of_clicks(run: Run) -> tuple[Keys, Keys]:
        """Return the slots of the known repeats, and of the ids that may be repeated."""
        names = ["input_row", "_first_row", "_stand_in", *spec.click_key]
        if not (spec.has_click_ids or read_run(run, ["_first_row"])["_first_row"].count()):
            return np.zeros(0, np.int64), np.zeros(0, np.int64)
        rows = read_run(run, names)
        slots = _slots(rows, click_join_key(spec), size)
        repeats = slots[rows["_first_row"].is_not_null().to_numpy()]
        return repeats, np.sort(slots) if spec.has_click_ids else slots[:0]

    for slots in engine.map(of_actions, new.actions):
        is_shared[slots] = True
    for repeats, ids in engine.map(of_clicks, new.clicks):
        for slots in (repeats, ids[is_seen[ids]], ids[1:][ids[1:] == ids[:-1]]):
            is_shared[slots] = True
        is_seen[ids] = True
    np.save(path, is_shared)


def without_lone_clicks(manifest: Manifest, reports: pl.DataFrame, path: Path) -> pl.DataFrame:
    spec, is_shared = manifest.spec, np.load(path, mmap_mode="r")
    replaced = [n for n, source in enumerate(manifest.inputs) if source.replaced_in is not None]
    is_plain = (
        pl.col("_is_kept")
        & pl.col("click_time_s").is_between(spec.valid_from_s, manifest.loads[-1].until_s)
        & ~pl.col("_input").is_in(replaced)
    )
    slots = _slots(reports, click_join_key(spec), len(is_shared))
    return reports.filter(pl.Series(is_shared[slots]) | ~is_plain)


def _slots(rows: pl.DataFrame, key: pl.Expr, size: int) -> Keys:
    return rows.select((key.hash() % size).cast(pl.Int64)).to_series().to_numpy()
