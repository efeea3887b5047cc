"""Numbers the clicks and writes them with their outcomes, snapshots and counts."""

from itertools import accumulate

import polars as pl

from gdfm.data_contracts import _columns
from gdfm.data_contracts._manifest import FATES, PART_TABLES, Manifest, Part, sha256_of
from gdfm.data_contracts._progress import progress
from gdfm.pipelines._preprocess.bins import Rule, binned_features
from gdfm.pipelines._preprocess.clicks import MINUTES_PER_DAY, Spilled
from gdfm.pipelines._preprocess.job import Job
from gdfm.pipelines._preprocess.spill import KeyRange, read_range
from gdfm.pipelines._preprocess.stage import Staged
from gdfm.pipelines._preprocess.tables import write_table
from gdfm.sql._loader import parquet, render, run


def write_tables(
    job: Job, staged: Staged, clicks: Spilled, ranges: list[KeyRange], bins: dict[str, Rule]
) -> Manifest:
    complete_until = job.until_s
    if job.spec.rules:  # a published log has every conversion of its clicks
        complete_until = min(job.until_s, clicks.last_click_s + job.spec.label_window_s)
    first_ids = accumulate((minutes.rows for minutes in ranges), initial=0)

    def write(planned: tuple[KeyRange, int]) -> tuple[Part, dict[str, int]]:
        minutes, first_click_id = planned
        rows = read_range(clicks.runs, minutes)
        return _write_part(job, rows, minutes, first_click_id, bins, complete_until)

    parts: list[Part] = []
    summary = clicks.summary.copy()
    with progress("Writing", clicks.fates["click"], "click") as advance:
        for part, tally in job.engine.map(write, zip(ranges, first_ids, strict=False)):
            parts.append(part)
            summary.update(tally)
            advance(part.rows)

    counts_file = _write_counts(job, parts)
    files = [name for part in parts for name in part.files.values()]
    files += [counts_file, staged.quarantine_file]
    return Manifest(
        version_id=job.version_id,
        spec=job.spec,
        protocol=job.protocol,
        complete_until=complete_until,
        bins=bins,
        inputs=staged.inputs,
        accounting={fate: clicks.fates[fate] for fate in FATES},
        quarantine_reasons=dict(sorted(staged.reasons.items())),
        summary=dict(summary),
        parts=parts,
        counts_files=[counts_file],
        quarantine_files=[staged.quarantine_file],
        file_sizes={name: (job.built / name).stat().st_size for name in files},
        file_sha256=dict(
            zip(files, job.engine.map(sha256_of, (job.built / n for n in files)), strict=True)
        ),
        max_bad_share=job.max_bad_share,
    )


def _write_part(
    job: Job,
    rows: pl.DataFrame,
    minutes: KeyRange,
    first_click_id: int,
    bins: dict[str, Rule],
    complete_until: int,
) -> tuple[Part, dict[str, int]]:
    spec = job.spec
    order = ["click_time_s", *spec.tie_break]
    if not all(rows[name].is_sorted() for name in order):
        rows = rows.sort(order)
    numbered = rows.with_columns(
        *binned_features(job.engine, rows, spec, bins),
        click_id=pl.int_range(pl.len(), dtype=pl.Int64) + first_click_id,
    )
    outcomes = job.query("outcomes", {"numbered": numbered}, complete_until=complete_until)
    snapshots = job.query("snapshots", {"outcomes": outcomes}, complete_until=complete_until)

    day = minutes.first // MINUTES_PER_DAY
    name = f"day={day:05}/{first_click_id:012}-{job.version_id}.parquet"
    files = {table: f"{table}/{name}" for table in PART_TABLES}
    write_table(job.built / files["clicks"], numbered, _columns.click_columns(spec))
    write_table(job.built / files["outcomes"], outcomes, _columns.outcome_columns(spec))
    write_table(job.built / files["snapshots"], snapshots, _columns.snapshot_columns(spec))

    times = rows["click_time_s"]
    tally = outcomes.select(
        clicks=pl.len(),
        pretrain_clicks=(pl.col("click_time_s") < spec.stream_start_s).sum(),
        conversions=(pl.col("label") > 0).sum(),
        logged_conversions=pl.col("conversion_logged_time_s").count(),
        open_clicks=pl.col("label").null_count(),
    )
    return Part(day, first_click_id, len(rows), times[0], times[-1], files), tally.row(
        0, named=True
    )


def _write_counts(job: Job, parts: list[Part]) -> str:
    spec, name = job.spec, f"counts/{job.version_id}.parquet"
    early = [part for part in parts if part.first_time_s < spec.stream_start_s] or parts[:1]
    stored = {t: parquet(job.built, (part.files[t] for part in early)) for t in PART_TABLES}
    query = render("counts", spec, stored=stored)
    with job.engine.cursor() as cursor:
        write_table(job.built / name, run(cursor, query, spec).pl(), _columns.count_columns(spec))
    return name
