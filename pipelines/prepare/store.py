"""Decides which parts to write, writes them with the counts, and lists all in a manifest."""

from collections import Counter
from dataclasses import replace

from gdfm.data_contracts import columns as _columns
from gdfm.data_contracts.manifest import FATES, Held, Manifest, Part, pretraining_parts, sha256_of
from gdfm.data_contracts.support.progress import progress
from gdfm.pipelines.engine.spill import KeyRange
from gdfm.pipelines.prepare.bins import Rule
from gdfm.pipelines.prepare.clicks import PART_ROWS, Spilled, page_of
from gdfm.pipelines.prepare.held import earlier_held
from gdfm.pipelines.prepare.job import Job
from gdfm.pipelines.prepare.parts import Plan, write_part
from gdfm.pipelines.prepare.stage import Staged
from gdfm.pipelines.prepare.tables import write_table
from gdfm.sql.loader import part_tables, render, run


def write_tables(
    job: Job, staged: Staged, clicks: Spilled, ranges: list[KeyRange], bins: dict[str, Rule]
) -> Manifest:
    spec, previous = job.spec, job.previous
    parts = {part.first_click_id: part for part in job.stored_parts}
    last_click_s = max([clicks.last_click_s, *(part.last_time_s for part in parts.values())])
    # Once the last click has closed, a later time would tell nothing more.
    complete_until = max(job.closed_until_s, min(job.until_s, last_click_s + spec.label_window_s))

    plans = _plans(job, clicks, ranges)
    rewritten = {plan.first_click_id for plan in plans}
    held = clicks.held + [
        h for h in earlier_held(job, "outcomes") if h.first_click_id not in rewritten
    ]
    with progress("Writing", sum(plan.rows for plan in plans), "click") as advance:
        for part, awaited in job.engine.map(
            lambda plan: write_part(job, plan, clicks, bins, complete_until), plans
        ):
            parts[part.first_click_id] = part
            held += awaited
            advance(part.rows)

    early = pretraining_parts(spec, parts.values())
    is_counted = previous and not any(part.first_click_id in rewritten for part in early)
    manifest = Manifest(
        version_id=job.version_id,
        spec=spec,
        protocol=job.protocol,
        complete_until=complete_until,
        bins=bins,
        inputs=staged.inputs,
        accounting={fate: clicks.fates[fate] for fate in FATES},
        quarantine_reasons=dict(sorted(staged.reasons.items())),
        summary=_summary(job, list(parts.values()), clicks.summary),
        parts=list(parts.values()),
        counts_files=previous.counts_files
        if previous and is_counted
        else [_write_counts(job, early or [parts[0]])],
        quarantine_files=[staged.quarantine_file] * bool(staged.reasons or not previous),
        held=held,
        file_sizes={},
        max_bad_share=job.max_bad_share,
        recipe=job.recipe,
    )
    return _with_fingerprints(job, _after(previous, manifest) if previous else manifest)


def _plans(job: Job, clicks: Spilled, ranges: list[KeyRange]) -> list[Plan]:
    stored = job.stored_parts
    awaited: dict[int | None, list[Held]] = {}
    for held in earlier_held(job, "outcomes"):
        awaited.setdefault(held.first_click_id, []).append(held)
    changing = {part.first_click_id for part in job.open_parts}
    changing |= {first or 0 for first, files in awaited.items() if files[0].due_s <= job.until_s}
    plans = {
        part.first_click_id: Plan(
            part.first_click_id, part, None, awaited.get(part.first_click_id, [])
        )
        for part in stored
    }

    next_id = sum(part.rows for part in stored)
    for minutes in ranges:
        last = stored[-1] if stored and minutes is ranges[0] else None
        # A day's small appends share a part, so that hourly ones leave few files.
        if (
            last
            and page_of(job.spec, (last.first_time_s - job.spec.valid_from_s) // 60)
            == page_of(job.spec, minutes.first)
            and last.rows + minutes.rows <= PART_ROWS
        ):
            plans[last.first_click_id] = replace(plans[last.first_click_id], minutes=minutes)
        else:
            plans[next_id] = Plan(next_id, None, minutes)
        next_id += minutes.rows
    return [plan for plan in plans.values() if plan.minutes or plan.first_click_id in changing]


def _summary(job: Job, parts: list[Part], lost: Counter[str]) -> dict[str, int]:
    summary = Counter(
        clicks=sum(part.rows for part in parts),
        pretrain_clicks=sum(part.rows for part in pretraining_parts(job.spec, parts)),
    )
    for part in parts:
        summary.update(part.tally)
    earlier = job.previous.summary if job.previous else {}
    summary.update({name: count for name, count in earlier.items() if name not in summary})
    summary.update(lost)
    return dict(summary)


def _after(previous: Manifest, manifest: Manifest) -> Manifest:
    """The manifest of an append, with what the dataset had before it."""
    reasons = Counter(previous.quarantine_reasons) + Counter(manifest.quarantine_reasons)
    return replace(
        manifest,
        inputs=previous.inputs + manifest.inputs,
        accounting={fate: previous.lines(fate) + manifest.lines(fate) for fate in FATES},
        quarantine_reasons=dict(sorted(reasons.items())),
        quarantine_files=previous.quarantine_files + manifest.quarantine_files,
        max_bad_share=max(previous.max_bad_share, manifest.max_bad_share),
        earlier_versions=[*previous.earlier_versions, previous.version_id],
    )


def _with_fingerprints(job: Job, manifest: Manifest) -> Manifest:
    names, previous = manifest.all_files(), job.previous
    sizes, hashes = (
        (dict(previous.file_sizes), dict(previous.file_sha256)) if previous else ({}, {})
    )
    new = [name for name in names if name not in sizes]
    sizes |= {name: (job.built / name).stat().st_size for name in new}
    hashes.update(
        zip(new, job.engine.map(sha256_of, (job.built / name for name in new)), strict=True)
    )
    return replace(
        manifest,
        file_sizes={name: sizes[name] for name in names},
        file_sha256={name: hashes[name] for name in names},
    )


def _write_counts(job: Job, early: list[Part]) -> str:
    spec, name = job.spec, f"counts/{job.version_id}.parquet"
    query = render("marts/counts", spec, stored=part_tables(job.locate, early))
    with job.engine.cursor() as cursor:
        write_table(job.built / name, run(cursor, query, spec).pl(), _columns.count_columns(spec))
    return name
