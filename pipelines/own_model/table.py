"""`gdfm training-set`: writes each click with its label, or with both labels and their chances."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from gdfm.data_contracts import store
from gdfm.data_contracts.manifest import Manifest
from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.names import listed
from gdfm.data_contracts.support.options import takes
from gdfm.data_contracts.support.output import scratch_beside
from gdfm.data_contracts.support.progress import progress
from gdfm.data_contracts.support.publishing import publish_file
from gdfm.pipelines.forecasting.inputs.history_of_clicks import clicks_as_known
from gdfm.pipelines.forecasting.inputs.recent import Recent, read_conversions
from gdfm.pipelines.options import TrainingSet
from gdfm.pipelines.own_model.chances import final_chances
from gdfm.pipelines.own_model.inputs import LABEL, WEIGHT, Input, inputs_of, read_inputs
from gdfm.pipelines.reports.output_files import check_table_file, writing_table

_FEW_CONVERSIONS = 30


@takes(TrainingSet)
def training_set(options: TrainingSet) -> dict[str, Any]:
    """Write the training set of the dataset in `data` to the CSV or Parquet file `out`.

    Returns the names of its `features`, and of the `categories` among them; the numbers of `rows`,
    `clicks` and `open_clicks`; the conversions `seen` and `expected`; and `notes`.
    """
    data, out = Path(options.data).expanduser(), Path(options.out).expanduser()
    run = Path(options.run).expanduser() if options.run else None
    version = store.open_version(data)
    manifest, ours = version.manifest, ("click_id", "click_time_s", LABEL, WEIGHT)
    check_table_file(out, manifest.spec, [data], ours)
    if options.as_of is not None and _history_knows_the_future(manifest):
        raise GdfmError(
            f"Under the protocol paper, the history in {data} knows the future, so --as-of cannot "
            "hold. Prepare the log with --protocol strict."
        )
    recent, inputs = clicks_as_known(version, options.as_of, run), inputs_of(manifest)
    counts, expected = Counter[str](), 0.0
    with scratch_beside(out) as scratch:
        with writing_table(scratch / out.name) as write:
            for clicks, seen in _clicks_with_chances(version, recent, inputs):
                write(rows := _row_for_each_label(clicks))
                counts.update(rows=len(rows), clicks=len(clicks), seen=seen)
                expected += float(clicks[WEIGHT].sum())
        publish_file(scratch / out.name, out)
    return {
        "features": [its.name for its in inputs],
        "categories": [its.name for its in inputs if its.is_category],
        **counts,
        "open_clicks": counts["rows"] - counts["clicks"],
        "expected": expected,
        "notes": _notes(manifest, recent, inputs),
    }


def _clicks_with_chances(
    version: store.Version, recent: Recent, inputs: list[Input]
) -> Iterator[tuple[pl.DataFrame, int]]:
    """Yield each part's clicks with the weight of label 1, and how many conversions stand."""
    manifest, now_s = version.manifest, recent.now_s
    chances = final_chances(version, recent)
    stands = np.zeros(len(recent), bool)
    stands[_standing(recent.conversions, None)] = True
    past_s = now_s if now_s < manifest.end_s else None
    next_click_id = _next_click_id(manifest, past_s)
    parts = [part for part in manifest.parts if part.first_time_s <= now_s]
    with progress("Writing", len(parts), "part") as advance:
        for part in parts:
            clicks = read_inputs(version, part, inputs)
            times_s = clicks["click_time_s"]
            is_seen = np.zeros(len(clicks), bool)
            is_seen[_standing(read_conversions(version, part, times_s), past_s)] = True
            # A click from before the recent ones is final.
            weight = is_seen.astype(np.float64)
            is_recent = times_s.is_between(recent.time_s[0], now_s).to_numpy()
            first = recent.time_s.searchsorted(part.first_time_s)
            places = slice(first, first + is_recent.sum())
            weight[is_recent], is_seen[is_recent] = chances[places], stands[places]
            is_known = (times_s <= now_s) & (clicks["click_id"] < next_click_id)
            clicks = clicks.with_columns(pl.Series(WEIGHT, weight)).filter(is_known)
            yield clicks, int(is_seen[is_known.to_numpy()].sum())
            advance(1)


def _next_click_id(manifest: Manifest, past_s: int | None) -> int:
    """Return the first id after those of the load that reached this time. A late click has one."""
    loads = (its for its in manifest.loads if past_s is not None and its.clicks_until_s >= past_s)
    return next(loads, manifest.loads[-1]).next_click_id


def _standing(conversions: pl.DataFrame, past_s: int | None) -> pl.Series:
    """Return the places of the conversions that stood at this past time, or that stand now."""
    stands = pl.col("withdrawn_s").is_null()
    if past_s is not None:
        stands = (pl.col("known_s") <= past_s) & (stands | (pl.col("withdrawn_s") > past_s))
    return conversions.filter(stands)["place"]


def _row_for_each_label(clicks: pl.DataFrame) -> pl.DataFrame:
    """Give each click a row for each label that it may end with, given the weight of label 1."""
    chance = clicks[WEIGHT].to_numpy()
    weights = np.column_stack([1 - chance, chance])
    place, label = weights.nonzero()
    return clicks.drop(WEIGHT)[place].with_columns(
        pl.Series(LABEL, label, pl.Int8), pl.Series(WEIGHT, weights[place, label])
    )


def _history_knows_the_future(manifest: Manifest) -> bool:
    return bool(manifest.spec.events_of) and manifest.protocol == "paper"


def _notes(manifest: Manifest, recent: Recent, inputs: list[Input]) -> list[str]:
    notes = []
    if binned := [its.name for its in inputs if its.is_bin]:
        notes.append(f"The dataset has no raw values for {listed(binned, 4)}, so these are bins.")
    if _history_knows_the_future(manifest):
        notes.append("Under the protocol paper, a click's history shows what happened after it.")
    if manifest.spec.classes:
        notes.append("Label 1 stands for any of the outcome's classes.")
    if len(recent.open) and (count := len(recent.conversions)) < _FEW_CONVERSIONS:
        notes.append(f"Only {count} conversion(s) tell how late they come, so weights are rough.")
    if len(recent.open) and recent.age_s[0] < manifest.spec.label_window_s:
        notes.append(
            "No click has been watched for the whole label window, so the weights guess the later "
            "conversions from the trend."
        )
    return notes
