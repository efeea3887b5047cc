"""From reports to the files of a version, in the order of the steps.

`now` is the manifest with a load's inputs and its end, and still the parts of `earlier`.
"""

from collections import Counter
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import polars as pl

from gdfm.data_contracts.columns import click_report_columns, count_columns
from gdfm.data_contracts.manifest import FATES, Manifest, Part, pretraining_parts
from gdfm.data_contracts.spec.model import CONVERSION, REFUNDED
from gdfm.data_contracts.store import NewVersion
from gdfm.data_contracts.support.progress import progress
from gdfm.data_contracts.support.steps import step
from gdfm.data_contracts.withdrawals import WITHDRAWAL_MEMORY_S
from gdfm.pipelines.engine.local import Engine
from gdfm.pipelines.engine.spill import (
    ALL_KEYS,
    KeyRange,
    Run,
    delete_runs,
    fresh_folder,
    read_range,
    read_run,
    rows_in,
    write_run,
)
from gdfm.pipelines.engine.tables import read_table, write_table
from gdfm.pipelines.features.fitting import fit_bins
from gdfm.pipelines.features.spellings import learn_spellings
from gdfm.pipelines.transform.attribution import Attributed, attribute, staged_clicks
from gdfm.pipelines.transform.benchmark_logs import make_clicks
from gdfm.pipelines.transform.histories import make_histories
from gdfm.pipelines.transform.lone_clicks import find_shared_keys, without_lone_clicks
from gdfm.pipelines.transform.parts import write_part
from gdfm.pipelines.transform.planning import Moves, Plan, plan_parts
from gdfm.pipelines.transform.reports import (
    Reports,
    by_minute,
    held_reports,
    store_reports,
    sum_counts,
)
from gdfm.pipelines.transform.touched import BY_KEY, BY_ORDER, Touched, find_touched
from gdfm.pipelines.transform.watermark import with_watermark
from gdfm.sql.loader import part_tables, render

_MOST_AGES = 50


@dataclass(frozen=True)
class Derived:
    manifest: Manifest
    """It has no parts if no click is left."""
    changes: Counter[str]
    changed_from_s: int
    crowds: Counter[str]
    """The click ids that many clicks share."""


def derive(
    engine: Engine, version: NewVersion, earlier: Manifest, now: Manifest, new: Reports
) -> Derived:
    """Store the new reports, and derive again all that they and the load's end touch."""
    if now.has_reports:
        now, moves, attributed = attribute_reports(engine, version, earlier, now, new)
    else:
        clicks, fates = make_clicks(engine, now, new.clicks)
        now = replace(now, read_accounting=sum_counts([now.read_accounting, fates]))
        moves, attributed = Moves(clicks), Attributed()
    delete_runs([*new.clicks, *new.actions], but=moves.entering)

    now = with_watermark(version, earlier, now, moves)
    plans, next_click_id = plan_parts(engine, version, earlier, now, moves)
    if not plans and (moves.leaving or not now.parts):
        return Derived(_with_totals(version, replace(now, parts=[])), Counter(), 0, Counter())
    if unfitted := [f for f in now.spec.features if f.name not in now.bins]:
        minutes = [plan.minutes for plan in plans]
        bins = fit_bins(
            engine, replace(now.spec, features=unfitted), now.protocol, moves.entering, minutes
        )
        now = replace(
            now, bins=bins | now.bins, spellings=learn_spellings(now.spec, moves.entering)
        )
    histories = make_histories(engine, version, now, moves, plans) if now.spec.history else []
    now, restated_clicks = write_tables(engine, version, now, moves, histories, plans)
    delete_runs(moves.entering)

    changes = attributed.changes + Counter(restated_clicks=restated_clicks)
    if not now.has_reports:
        changes.update(
            added_clicks=next_click_id,
            added_orders=sum(p.tally["logged_conversions"] for p in now.parts),
        )
    loads = [*now.loads[:-1], replace(now.loads[-1], next_click_id=next_click_id)]
    changed_from_s = min((plan.minutes.first * 60 for plan in plans), default=now.complete_until)
    withdrawals = _withdrawal_chances(engine, version, now)
    manifest = _with_totals(version, replace(now, loads=loads, withdrawals=withdrawals))
    return Derived(manifest, changes, changed_from_s, attributed.crowds)


@step(may_retry=True)
def attribute_reports(
    engine: Engine, version: NewVersion, earlier: Manifest, now: Manifest, new: Reports
) -> tuple[Manifest, Moves, Attributed]:
    """Store the reports that do not go into a part's clicks, and return what moves in the parts."""
    spec, folder = now.spec, fresh_folder(engine.scratch / "attributed")
    own_names = {*spec.click_inputs, *(feature.name for feature in spec.features)}
    names = [c.name for c in click_report_columns(spec) if c.name not in own_names]
    shared_keys = folder / "shared_keys.npy"
    # With an alias, a click may take an action that has another key.
    skips_lone_clicks = not (earlier.parts or spec.user_alias)

    def stage_clicks(run: Run) -> Run:
        reports = read_run(run, [*names, *spec.click_key])
        if skips_lone_clicks:
            reports = without_lone_clicks(now, reports, shared_keys)
        clicks = staged_clicks(engine, spec, reports)
        return write_run(folder / f"{run.path.name}.staged", clicks, BY_KEY)

    def stage_actions(run: Run) -> Run:
        return write_run(folder / f"{run.path.name}.staged", read_run(run), BY_ORDER)

    now = store_reports(engine, version, now, "actions", new.actions)
    if skips_lone_clicks:
        find_shared_keys(engine, now, new, shared_keys)
    staged = list(engine.map(stage_clicks, new.clicks))
    if earlier.parts:
        touched = find_touched(engine, version, earlier, now, Touched(staged, new.actions), folder)
    else:
        touched = Touched(staged, list(engine.map(stage_actions, new.actions)))
    attributed = attribute(engine, version, now, touched, folder)
    attributed.changes["added_clicks"] += rows_in(new.clicks, ALL_KEYS) - rows_in(staged, ALL_KEYS)
    delete_runs([*touched.clicks, *touched.actions])
    now, entering = _sort_out_clicks(engine, version, now, new.clicks, attributed, folder)
    return (
        now,
        Moves(entering, attributed.leaving, attributed.actions, attributed.outdated),
        attributed,
    )


def _sort_out_clicks(
    engine: Engine,
    version: NewVersion,
    manifest: Manifest,
    new: list[Run],
    attributed: Attributed,
    folder: Path,
) -> tuple[Manifest, list[Run]]:
    """Return the click reports that enter the parts, and put the others into `reports/`."""

    def split(task: tuple[Run | str, KeyRange, list[Run]]) -> tuple[list[Run], list[Run]]:
        source, minutes, fates = task
        if isinstance(source, Run):
            rows, name = read_run(source).with_columns(_fate=pl.lit("click")), source.path.name
        else:
            rows, name = read_table(version.checked_path(source)), source.replace("/", "-")
        changed = read_range(fates, minutes).select("input_row", "click_id", _fate="fate")
        rows, is_click = rows.update(changed, on="input_row"), pl.col("_fate") == "click"
        others = write_run(folder / f"{name}.others", rows.filter(~is_click), by_minute("clicks"))
        if isinstance(source, str) and source.startswith("clicks/"):  # the others stay in its part
            return [], [others]
        return [write_run(folder / f"{name}.clicks", rows.filter(is_click), by_minute("clicks"))], [
            others
        ]

    sources: list[tuple[Run | str, KeyRange, list[Run]]] = [
        *((run, run.span, attributed.new_fates) for run in new if run.rows),
        *(
            (r.file, KeyRange(r.first_s // 60, r.last_s // 60, r.rows), attributed.stored_fates)
            for r in manifest.reports
            if r.kind == "clicks"
        ),
        *(
            (
                p.files["clicks"],
                KeyRange(p.first_time_s // 60, p.last_time_s // 60, p.rows),
                attributed.leaving,
            )
            for p in manifest.parts
        ),
    ]
    tasks = [task for task in sources if rows_in(task[2], task[1])]
    entering = [run for run in new if run.rows and not rows_in(attributed.new_fates, run.span)]
    others: list[Run] = []
    for clicks, more in engine.map(split, tasks):
        entering += clicks
        others += more
    rewritten = {source for source, _, _ in tasks if isinstance(source, str)}
    manifest = replace(manifest, reports=[r for r in manifest.reports if r.file not in rewritten])
    return store_reports(engine, version, manifest, "clicks", others), entering


@step(may_retry=True)
def write_tables(
    engine: Engine,
    version: NewVersion,
    manifest: Manifest,
    moves: Moves,
    histories: list[list[Run]],
    plans: list[Plan],
) -> tuple[Manifest, int]:
    """Write the planned parts and the counts. Also count the clicks that were restated."""
    spec, replaced = manifest.spec, {part.from_s for plan in plans for part in plan.stored}
    written, restated_clicks = list[Part](), 0
    write = partial(write_part, engine, version, manifest, moves, histories)
    with progress("Writing", sum(plan.minutes.rows for plan in plans), "click") as advance:
        for part, restated in engine.map(write, plans):
            written.append(part)
            restated_clicks += restated
            advance(part.rows)
    parts = [*(part for part in manifest.parts if part.from_s not in replaced), *written]
    parts.sort(key=lambda part: part.from_s)

    early, counts_files = pretraining_parts(spec, parts) or parts[:1], manifest.counts_files
    if not counts_files or any(part.from_s < spec.stream_start_s for part in written):
        counts_files = [version.table_file("counts")]
        query = render("marts/counts", spec, stored=part_tables(version.path, early))
        counts = engine.query(query, spec, {})
        write_table(version.path_to_write(counts_files[0]), counts, count_columns(spec))
    return replace(manifest, parts=parts, counts_files=counts_files), restated_clicks


def _withdrawal_chances(
    engine: Engine, version: NewVersion, manifest: Manifest
) -> list[list[float]]:
    from_s = manifest.complete_until - WITHDRAWAL_MEMORY_S
    parts = [part for part in manifest.parts if part.last_time_s >= from_s]
    if not any("withdrawn_conversions" in part.tally for part in parts):
        return []
    stored = part_tables(version.path, parts)
    query = render("marts/withdrawal_chances", stored=stored, most_ages=_MOST_AGES)
    chances = engine.query(query, manifest.spec, {}, end_s=manifest.end_s)
    return [[float(age_s), round(chance, 6)] for age_s, chance in chances.rows()]


def _with_totals(version: NewVersion, manifest: Manifest) -> Manifest:
    """Add up the accounting, the summary and the money, from the files and from reading."""
    spec, parts = manifest.spec, manifest.parts
    held_back, held_conversions, held_money = 0, 0, 0.0
    for held in held_reports(version, manifest, "actions"):
        is_line = (pl.col("action") != REFUNDED) | bool(spec.behaviours_of(REFUNDED))
        held_back += len(held.filter(is_line)) if spec.has_action_rows else 0
        amounts = held.filter(action=CONVERSION)["value"]
        held_conversions += len(amounts)
        held_money += float(amounts.sum())
    lines = [part.accounting for part in parts] + [file.accounting for file in manifest.reports]
    accounting = sum_counts(
        [dict.fromkeys(FATES, 0), manifest.read_accounting, *lines, {"held_back": held_back}]
    )
    clicks = {
        "clicks": sum(part.rows for part in parts),
        "pretrain_clicks": sum(part.rows for part in pretraining_parts(spec, parts)),
        "held_conversions": held_conversions,
    }
    summary = sum_counts([clicks, *(part.tally for part in parts), manifest.read_summary])
    money = sum_counts([*(p.money for p in parts), {"held_back": held_money}, manifest.read_money])
    money = {fate: round(amount, 6) for fate, amount in sorted(money.items()) if amount}
    return replace(manifest, accounting=accounting, summary=summary, money=money)
