"""Adds pulls to a dataset of totals. Preparing is the first load."""

import re
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.names import listed, plain_name
from gdfm.data_contracts.support.progress import log
from gdfm.data_contracts.support.steps import step
from gdfm.data_contracts.support.times import EARLIEST_DATE_S, HOUR_S, parse_moment
from gdfm.pipelines.engine.local import Engine
from gdfm.pipelines.ingest.table import describe_fault, fault
from gdfm.pipelines.options import LATEST, Append, Preprocess
from gdfm.pipelines.sources.source import Source
from gdfm.pipelines.totals import store
from gdfm.pipelines.totals.cells import check_size, dates_of
from gdfm.pipelines.totals.pull_dates import date_in_name, day_orders
from gdfm.pipelines.totals.reading import Report, read_report
from gdfm.pipelines.totals.store import FIGURES, KEY, ORDER, SCHEMAS, Input, TotalsManifest
from gdfm.pipelines.totals.warnings import find_warnings


def load_pulls(
    engine: Engine,
    folder: Path,
    before: TotalsManifest,
    sources: list[Source],
    options: Preprocess | Append,
) -> dict[str, Any]:
    """Return the manifest, with its `folder`, and under `appended` what is new, or else None."""
    until_s = _until_s(options, before.spec.time_zone)
    stored, stored_bad = (store.read_rows(folder, before, table) for table in SCHEMAS)
    inputs, new, bad = read_pulls(engine, before, sources, until_s, len(stored))
    if len(bad) > options.max_bad_share * (read := sum(_rows_in(source) for source in inputs)):
        raise GdfmError(
            f"{len(bad):,} of {read:,} rows cannot be read. The first is "
            f"{describe_fault(bad.filter(source=bad['source'][0]), bad['source'][0])}.\n"
            "Correct the spec or the file, or raise --max-bad-share to quarantine them."
        )
    # A file that grows with each pull repeats what is stored, which need not be stored again.
    is_repeat = store.same_as_neighbour([*KEY, "reported_s", *FIGURES])
    rows = pl.concat([stored, new]).sort(ORDER).filter(~is_repeat)
    new_rows = rows.filter(pl.col("input") >= len(before.inputs))
    newest_s = rows.select(pl.max("reported_s")).item() or 0
    until_s = max(before.until_s, newest_s if until_s is None else until_s)
    if not inputs and until_s == before.until_s and before.loads:
        return before.to_dict() | {"folder": str(folder), "appended": None}
    if (reports := store.standing(rows, until_s)).is_empty():
        cause = "Every pull is later than --until" if len(rows) else "No row has figures"
        raise GdfmError(f"{cause}, so there is nothing to prepare. Check the files and `where`.")
    manifest = replace(before, inputs=before.inputs + inputs, until_s=until_s)
    manifest = replace(
        manifest,
        loads=before.loads + 1,
        period_days=_period_days(manifest, rows["period"].unique()),
        summary=_summary(rows, reports, until_s),
        warnings=find_warnings(manifest, rows, reports, pl.concat([stored_bad, bad])),
    )
    manifest = publish(folder, engine.scratch, manifest, {"reports": new_rows, "quarantine": bad})
    appended = {"files": len(inputs), "figures": len(new_rows), "repeats": len(new) - len(new_rows)}
    return manifest.to_dict() | {"folder": str(folder), "appended": appended}


publish = step(may_retry=False)(store.publish)


@step(may_retry=True)
def read_pulls(
    engine: Engine, before: TotalsManifest, sources: list[Source], until_s: int | None, rows: int
) -> tuple[list[Input], pl.DataFrame, pl.DataFrame]:
    """Return the files that are new, their rows, and their bad rows. `rows` are stored already."""
    spec, inputs = before.spec, list(before.inputs)
    names = [*(known.location for known in inputs), *(source.location for source in sources)]
    orders = day_orders(names, spec.raw_columns[0].time_format)
    good, bad = [SCHEMAS["reports"].to_frame()], [SCHEMAS["quarantine"].to_frame()]
    undated: list[str] = []
    for source in sorted(sources, key=lambda source: _natural_order(source.location)):
        latest = {known.location: known for known in inputs}.get(source.location)
        if latest and latest.stamp == source.stamp:
            continue
        if (report := read_report(engine, source, spec)) is None:
            continue
        dated_by, reported_s = "column", None
        if not spec.reads("reported_s"):
            dated_by, reported_s = _date(source, report, orders, spec.time_zone, until_s)
        if any(
            known.sha256 == report.sha256
            and (known.reported_s == reported_s or dated_by == "load")
            and (known.location != source.location or known is latest)
            for known in inputs
        ):
            log.info("%s is in the dataset already.", source.name)
            continue
        if dated_by in ("until", "load") and len(undated := [*undated, source.name]) > 1:
            raise GdfmError(
                f"{listed(undated)} have no date, so they could be one pull or several.\nPut the "
                "date of the pull in each name, as in report-2024-03-15.csv, give the spec a "
                "`reported_time`, or load each alone with --until DATE."
            )
        report = _dated(report, reported_s, spec.time_zone)
        summed, repeats = _summed(report.rows)
        check_size(rows := rows + len(summed), "The dataset")
        fates = report.fates + Counter(read=len(report.rows) - repeats, repeat=repeats)
        number = pl.lit(len(inputs), pl.Int64)
        good.append(summed.with_columns(input=number).select(*SCHEMAS["reports"]))
        named = report.bad.with_columns(input=number, source=pl.lit(source.name))
        bad.append(named.select(*SCHEMAS["quarantine"]))
        facts = (source.stamp, report.sha256, dated_by, reported_s, report.period_days, dict(fates))
        inputs.append(Input(source.name, source.location, *facts))
    return inputs[len(before.inputs) :], pl.concat(good), pl.concat(bad)


def _until_s(options: Preprocess | Append, zone: str) -> int | None:
    if options.conversions_until is not None:
        raise GdfmError(
            "--conversions-until is for a log of clicks. Totals say when they were pulled."
        )
    if options.until in (None, LATEST):
        return None
    if (until_s := parse_moment(str(options.until), zone)) < EARLIEST_DATE_S:
        raise GdfmError(f"--until {options.until} is no date. Write one like 2024-03-15.")
    return until_s


def _natural_order(name: str) -> list[str]:
    """Put `report (2).csv` after `report.csv`, and 10 after 9."""
    stem = name.removesuffix(Path(name).suffix)
    return [part.zfill(20) if part.isdecimal() else part for part in re.split("([0-9]+)", stem)]


def _date(
    source: Source, report: Report, orders: list[str], zone: str, until_s: int | None
) -> tuple[str, int]:
    """Return what dates a file that has no column for it, and the time of its pull."""
    try:
        day = date_in_name(source.full_name, orders, report.rows.select(pl.max("period")).item())
    except GdfmError:
        if until_s is None:
            raise
        day = None
    if day:
        return "name", parse_moment(day.isoformat(), zone)
    return ("load", int(time.time())) if until_s is None else ("until", until_s)


def _dated(report: Report, reported_s: int | None, zone: str) -> Report:
    """Give the rows their file's date, and reject those whose period had not yet begun."""
    rows = report.rows
    if reported_s is not None:
        day = dates_of(pl.Series([reported_s]), zone)[0]
        rows = rows.with_columns(reported_s=pl.lit(reported_s, pl.Int64), reported_on=day)
    is_early = pl.col("period") > pl.col("reported_on")
    detail = pl.format("{} is after its pull on {}; check time_format and time_zone", *KEY[::2])
    early = fault(rows.filter(is_early), "period_after_pull", detail).with_columns(text=pl.lit(""))
    bad, fates = pl.concat([report.bad, early]), report.fates + Counter(quarantined=len(early))
    return replace(report, rows=rows.filter(~is_early), bad=bad, fates=fates)


def _summed(rows: pl.DataFrame) -> tuple[pl.DataFrame, int]:
    """Add up the rows that are finer than the segments, and count the copies.

    Rows are of two pulls, each with a sum of its own, if only their figures tell them apart, or
    if they were reported an hour or more apart.
    """
    part = [*KEY, "split"]
    distinct = rows.sort(*part, "reported_s", "line")
    distinct = distinct.filter(~store.same_as_neighbour([*part, *FIGURES], -1))
    is_new_part = ~store.same_as_neighbour(part)
    distinct = distinct.with_columns(part=is_new_part.cum_sum()).with_columns(
        later_pulls=pl.int_range(pl.len()).reverse().over("part"),
        later_hours=(pl.max("reported_s").over(KEY) - pl.col("reported_s")) // HOUR_S,
    )
    summed = distinct.group_by(*KEY, "later_pulls", "later_hours").agg(
        pl.max("reported_s", "line"), *map(store.sum_or_null, FIGURES)
    )
    return summed, len(rows) - len(distinct)


def _rows_in(source: Input) -> int:
    return sum(source.accounting.get(fate, 0) for fate in ("read", "repeat", "quarantined"))


def _period_days(manifest: TotalsManifest, periods: pl.Series) -> int:
    shown = {source.period_days: source.source for source in manifest.inputs}
    if periods.dt.weekday().n_unique() == 1:
        is_by_day = plain_name(manifest.spec.raw_columns[0].source) == "day"
        return 7 if 7 in shown or len(periods) > (2 if is_by_day else 1) else 1
    if 7 in shown:
        raise GdfmError(
            f"{shown[7]} is by week, but the periods start on several weekdays"
            f"{f', as in {shown[1]}' if 1 in shown else ''}.\n"
            "Export every pull by day, or every one by weeks that start on the same weekday."
        )
    return 1


def _summary(rows: pl.DataFrame, reports: pl.DataFrame, until_s: int) -> dict[str, Any]:
    summary = reports.select(
        periods=pl.n_unique("period"),
        first_period=pl.min("period").cast(pl.String),
        last_period=pl.max("period").cast(pl.String),
        segments=pl.n_unique("segment"),
        pulls=pl.n_unique("reported_on"),
        last_pull=pl.max("reported_on").cast(pl.String),
        last_pull_s=pl.max("reported_s"),
    ).row(0, named=True)
    return summary | {
        "conversions": store.latest(reports)["conversions"].sum(),
        "held_back": int((rows["reported_s"] > until_s).sum()),
    }
