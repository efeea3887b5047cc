"""Finds files that hold the same clicks, in a log with no ids to count them once."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from gdfm.data_contracts.manifest import Input
from gdfm.data_contracts.spec.model import Spec
from gdfm.data_contracts.spec.naming import MADE_UP_KEY, has_click_ids
from gdfm.data_contracts.support.times import format_moment
from gdfm.pipelines.validation.caution import MOST_ROWS, Caution

_FEWEST_CLICKS = 3
_LEAST_SHARE = 0.5
_UNLIKE_BLANKS = 0.25


@dataclass(frozen=True)
class Overlap:
    files: tuple[int, int]
    clicks: int
    among: int
    """The later file's clicks of that time."""
    first_s: int
    last_s: int


def find_overlaps(spec: Spec, inputs: list[Input], clicks: pl.DataFrame) -> list[Overlap]:
    """Whole minutes are compared, since single clicks of different files agree by chance."""
    if len(inputs) < 2 or has_click_ids(spec) or "input_row" not in clicks:
        return []
    ends = np.cumsum([source.lines for source in inputs])
    lines = clicks["input_row"].to_numpy() // spec.rows_per_line
    rows = pl.DataFrame({"file": ends.searchsorted(lines), "time_s": clicks["click_time_s"]})
    if rows["file"].is_sorted() and not _share_a_second(rows):
        return []
    # An early export may leave blank what a later one fills in.
    inputs_of_click = clicks.select(name for name in spec.click_inputs if name != MADE_UP_KEY)
    blanks = inputs_of_click.group_by(rows["file"].alias("line")).agg(pl.all().is_null().mean())
    compared = ["click_time_s"]
    compared += [its.name for its in blanks.drop("line") if np.ptp(its.to_numpy()) < _UNLIKE_BLANKS]
    if len(compared) == 1 and (rows["time_s"] % 60).n_unique() == 1:
        compared += inputs_of_click.columns
    minutes = (
        rows.with_columns(content=clicks.select(compared).hash_rows() // 2**24)
        .group_by("file", minute=pl.col("time_s") // 60)
        .agg(pl.sum("content"), clicks=pl.len(), first_s=pl.min("time_s"), last_s=pl.max("time_s"))
        .with_columns(origin=pl.min("file").over("minute", "content"))
    )
    pairs = (
        minutes.filter(pl.col("origin") < pl.col("file"))
        .group_by("origin", "file")
        .agg(pl.sum("clicks"), pl.min("first_s"), pl.max("last_s"))
        .sort("clicks", "origin", "file", descending=[True, False, False])
    )
    overlaps = []
    for origin, file, shared, first_s, last_s in pairs.head(10 * MOST_ROWS).iter_rows():
        among = minutes.filter(pl.col("first_s").is_between(first_s, last_s), file=file)["clicks"]
        overlaps.append(Overlap((origin, file), shared, int(among.sum()), first_s, last_s))
    return overlaps


def _share_a_second(rows: pl.DataFrame) -> bool:
    return bool(((rows["file"].diff() != 0) & (rows["time_s"].diff() == 0)).any())


def warn_of_overlaps(spec: Spec, inputs: list[Input], overlaps: list[Overlap]) -> list[Caution]:
    """`overlaps` are those of all the parts."""
    by_files: dict[tuple[int, int], list[Overlap]] = {}
    for overlap in overlaps:
        by_files.setdefault(overlap.files, []).append(overlap)
    rows = [
        {
            "file": inputs[first].source,
            "other file": inputs[second].source,
            "clicks in both": shared,
            "from": format_moment(min(part.first_s for part in parts), spec.time_zone),
            "to": format_moment(max(part.last_s for part in parts), spec.time_zone),
        }
        for (first, second), parts in sorted(by_files.items())
        if (shared := sum(part.clicks for part in parts))
        >= max(_FEWEST_CLICKS, _LEAST_SHARE * sum(part.among for part in parts))
    ]
    if not rows:
        return []
    row, remedy = rows[0], "pass only one of the files for that time"
    if spec.shape == "clicks":
        remedy += ", or give the spec a click_id, which `columns` can make of a row's values"
    others = f" {len(rows) - 1:,} more pair(s) of files overlap." if rows[1:] else ""
    summary = (
        f"{row['file']} and {row['other file']} overlap: {row['clicks in both']:,} clicks from "
        f"{row['from']} to {row['to']} are in both, and count twice.{others} "
        f"To count them once, {remedy}."
    )
    advice = "A click that is in two files weighs double, and one of its rows may lack its sale."
    return [Caution("overlapping_files", summary, advice, rows[:MOST_ROWS])]
