"""Counts and names what is odd about a dataset of totals."""

import polars as pl

from gdfm.data_contracts.spec.totals import segments_of
from gdfm.data_contracts.support.names import listed
from gdfm.pipelines.ingest.table import describe_fault, printable
from gdfm.pipelines.totals.store import FIGURES, KEY, TotalsManifest, latest, same_as_neighbour
from gdfm.pipelines.totals.total_rows import sums_of_others


def find_warnings(
    manifest: TotalsManifest, rows: pl.DataFrame, reports: pl.DataFrame, bad: pl.DataFrame
) -> list[str]:
    """Return the warnings, given all the `rows` in order and the `reports` that stand."""
    warnings = [
        *_unreadable(manifest, bad),
        *_disagreeing(manifest, rows),
        *_vanished(reports),
    ]
    for place, column in enumerate(segments_of(manifest.spec)):
        warnings += [
            f"{column} {_name([value])} has about the sum of the others. If it is their total, "
            "it counts twice: leave it out with the spec's `where`."
            for value in sums_of_others(reports, place)
        ]
    if reports["reported_on"].n_unique() == 1:
        warnings.append(
            f"There is only one pull, of {reports['reported_on'][0]}, so nothing shows yet how the "
            "figures grow. Pull the same report again on later days, and add each with "
            "`gdfm append`."
        )
    return warnings


def _unreadable(manifest: TotalsManifest, bad: pl.DataFrame) -> list[str]:
    """Warn of the bad rows of each file as it was last read."""
    last_read = {source.location: number for number, source in enumerate(manifest.inputs)}
    if (bad := bad.filter(pl.col("input").is_in(list(last_read.values())))).is_empty():
        return []
    newest = bad.filter(input=bad["input"][-1])
    return [
        f"{len(bad):,} row(s) could not be read, and are in the view `quarantine`. One is "
        f"{describe_fault(newest, newest['source'][0])}."
    ]


def _disagreeing(manifest: TotalsManifest, rows: pl.DataFrame) -> list[str]:
    earlier = (pl.col(name).shift().alias(f"earlier_{name}") for name in rows.columns)
    clashes = rows.with_columns(earlier).filter(
        same_as_neighbour(KEY) & ~same_as_neighbour(FIGURES)
    )
    if clashes.is_empty():
        return []
    one = clashes.sort("reported_on", maintain_order=True).row(-1, named=True)
    figure = next(name for name in FIGURES if one[name] != one[f"earlier_{name}"])

    def says(prefix: str) -> str:
        number, source = one[prefix + figure], manifest.inputs[one[f"{prefix}input"]].source
        shown = "a blank" if number is None else f"{number:,.10g}"
        return f"{shown} in line {one[f'{prefix}line']:,} of {source}"

    dates = clashes["reported_on"].unique().sort(descending=True).cast(pl.String).to_list()
    warning = (
        f"Two pulls of one date disagree in {len(clashes):,} row(s), on {listed(dates)}. The later "
        f"one counts. One is the {figure} of {_name(one['segment'])} for {one['period']}: "
        f"{says('earlier_')}, then {says('')}."
    )
    if one["input"] == one["earlier_input"]:
        warning += " If such rows should add up, export a column that tells them apart."
    return [warning]


def _vanished(reports: pl.DataFrame) -> list[str]:
    last_pull = pl.col("reported_on")
    gone = latest(reports).filter(last_pull < last_pull.max().over("period"))
    if gone.is_empty():
        return []
    segments = gone.group_by("segment").agg(pl.sum("conversions"))
    segments = segments.sort("conversions", "segment", descending=[True, False])
    return [
        f"{len(segments):,} segment(s) vanished from later pulls of the same periods: "
        f"{listed([_name(values) for values in segments['segment'].to_list()], 5)}. The last "
        f"figures of their {len(gone):,} row(s) stay. One that was renamed counts twice, until "
        "the spec's `columns` gives it one name."
    ]


def _name(values: list[str | None]) -> str:
    names = ("(blank)" if value is None else f"'{printable(value[:80])}'" for value in values)
    return " / ".join(names) or "the whole report"
