"""Writes the planned parts and the counts, and lists all the files in a manifest."""

from collections import Counter
from dataclasses import replace

from gdfm.data_contracts.columns import count_columns
from gdfm.data_contracts.manifest import (
    FATES,
    FORMAT_VERSION,
    Held,
    Manifest,
    Part,
    pretraining_parts,
)
from gdfm.data_contracts.spec.model import Spec
from gdfm.data_contracts.store import NewVersion
from gdfm.data_contracts.support.progress import progress
from gdfm.data_contracts.support.steps import step
from gdfm.pipelines.engine.local import Engine
from gdfm.pipelines.engine.spill import Run
from gdfm.pipelines.prepare.files import write_table
from gdfm.pipelines.prepare.filing import Filed
from gdfm.pipelines.prepare.overlaps import Overlap, find_overlaps
from gdfm.pipelines.prepare.parts import gather_rows, new_clicks, write_part
from gdfm.pipelines.prepare.planning import Plan
from gdfm.pipelines.prepare.stage import Staged
from gdfm.sql.loader import part_tables, render


def empty_manifest(spec: Spec, protocol: str, recipe: str) -> Manifest:
    """Of a dataset to which nothing has been added yet."""
    return Manifest(
        version_id="",
        spec=spec,
        protocol=protocol,
        complete_until=-1,
        bins={},
        inputs=[],
        accounting={},
        quarantine_reasons={},
        summary={},
        parts=[],
        counts_files=[],
        quarantine_files=[],
        file_sizes={},
        max_bad_share=0,
        recipe=recipe,
    )


@step(may_retry=True)
def write_tables(
    engine: Engine,
    version: NewVersion,
    before: Manifest,
    staged: Staged,
    clicks: Filed,
    histories: list[list[Run]],
    plans: list[Plan],
    until_s: int,
) -> tuple[Manifest, list[Overlap]]:
    """Adds to the manifest `before`, which has the spec and the bins."""
    spec, parts = before.spec, {part.first_click_id: part for part in before.parts}
    last_click_s = max([clicks.last_click_s, *(part.last_time_s for part in before.parts)])
    # Once the last click has closed, a later time would tell nothing more.
    complete_until = max(before.complete_until, min(until_s, last_click_s + spec.label_window_s))
    bins, rewritten = before.bins, {plan.first_click_id for plan in plans}
    held = clicks.held + [
        file for file in version.stored_held("outcomes") if file.first_click_id not in rewritten
    ]

    inputs, overlaps = before.inputs + staged.inputs, []

    def write(plan: Plan) -> tuple[Part, list[Held], list[Overlap]]:
        new = new_clicks(spec, plan, clicks.runs, histories)
        shared = [] if new is None else find_overlaps(spec, inputs, new)
        rows = gather_rows(engine, version, spec, plan, new, clicks.updates, bins)
        return *write_part(engine, version, spec, plan, rows, until_s, complete_until), shared

    with progress("Writing", sum(plan.rows for plan in plans), "click") as advance:
        for part, awaited, shared in engine.map(write, plans):
            parts[part.first_click_id] = part
            held += awaited
            overlaps += shared
            advance(part.rows)

    early, counts_files = pretraining_parts(spec, parts.values()), before.counts_files
    if not counts_files or any(part.first_click_id in rewritten for part in early):
        counts_files = [_write_counts(engine, version, spec, early or [parts[0]])]
    quarantine_files = list(before.quarantine_files)
    if staged.reasons or not quarantine_files:  # its view needs at least one file
        quarantine_files.append(version.table_file("quarantine"))
    manifest = replace(
        before,
        format_version=FORMAT_VERSION,
        version_id=version.version_id,
        complete_until=complete_until,
        inputs=inputs,
        accounting={fate: before.lines(fate) + clicks.fates[fate] for fate in FATES},
        quarantine_reasons=dict(
            sorted((Counter(before.quarantine_reasons) + staged.reasons).items())
        ),
        summary=_summary(spec, list(parts.values()), before.summary, clicks.summary),
        parts=list(parts.values()),
        counts_files=counts_files,
        quarantine_files=quarantine_files,
        held=held,
    )
    if version.previous:
        manifest = replace(
            manifest, recipe="", earlier_versions=[*before.earlier_versions, before.version_id]
        )
    return manifest, overlaps


def _summary(
    spec: Spec, parts: list[Part], earlier: dict[str, int], unkept: Counter[str]
) -> dict[str, int]:
    """What the parts hold is counted afresh. What was not kept adds up over the appends."""
    summary = Counter(
        clicks=sum(part.rows for part in parts),
        pretrain_clicks=sum(part.rows for part in pretraining_parts(spec, parts)),
    )
    for part in parts:
        summary.update(part.tally)
    summary.update({name: count for name, count in earlier.items() if name not in summary})
    summary.update(unkept)
    return dict(summary)


def _write_counts(engine: Engine, version: NewVersion, spec: Spec, early: list[Part]) -> str:
    name = version.table_file("counts")
    query = render("marts/counts", spec, stored=part_tables(version.path, early))
    write_table(version.path_to_write(name), engine.query(query, spec, {}), count_columns(spec))
    return name
