"""Reads the raw logs: good rows go to scratch files, and bad ones to quarantine."""

from collections import Counter, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import polars as pl
import pyarrow.parquet as pq

from gdfm.data_contracts.checks import raw_checks
from gdfm.data_contracts.columns import QUARANTINE_COLUMNS
from gdfm.data_contracts.manifest import Input
from gdfm.data_contracts.spec.model import CONVERSION, IGNORED, LOGGED_FLAG, REFUNDED, Spec
from gdfm.data_contracts.spec.naming import time_name
from gdfm.data_contracts.store import NewVersion
from gdfm.data_contracts.support.progress import progress
from gdfm.data_contracts.support.steps import step
from gdfm.pipelines.engine.local import Engine
from gdfm.pipelines.engine.spill import BUCKETS, Run, fresh_folder, write_run
from gdfm.pipelines.ingest import blocks
from gdfm.pipelines.ingest.table import describe_fault
from gdfm.pipelines.prepare.amounts import with_blank_amounts
from gdfm.pipelines.prepare.faults import Faults
from gdfm.pipelines.prepare.files import arrow_schema, conform
from gdfm.pipelines.prepare.held import read_stored
from gdfm.pipelines.prepare.inputs import Inputs, Piece
from gdfm.pipelines.prepare.judging import judge_rows
from gdfm.pipelines.prepare.settling_times import own_time
from gdfm.pipelines.prepare.splitting import BY_CLICK, BY_MINUTE, BY_REPEAT, split_rows
from gdfm.pipelines.prepare.tally import Tally
from gdfm.pipelines.prepare.vanishing import FileFields
from gdfm.pipelines.sources.source import Source
from gdfm.pipelines.validation.contracts import start_importing_judge
from gdfm.pipelines.validation.measure import Measured, measure
from gdfm.pipelines.validation.own import set_aside

_MOST_PIECES_IN_A_BATCH = 200
_LAG_S = 60


@dataclass
class Staged:
    clicks: list[Run] = field(default_factory=list)
    """By key if actions must be matched to them, and else by minute."""
    actions: list[Run] = field(default_factory=list)
    events: list[Run] = field(default_factory=list)
    """In place of both, by user, where the log's rules make the clicks."""
    refunds: list[Run] = field(default_factory=list)
    click_times: Tally = field(default_factory=Tally)
    action_times: Tally = field(default_factory=Tally)
    fates: Counter[str] = field(default_factory=Counter)
    """Of the lines that are settled already."""
    summary: Counter[str] = field(default_factory=Counter)
    measured: dict[bool, dict[str, Measured]] = field(default_factory=dict)
    """The raw contract's measurements, by whether the files hold actions, then by source."""
    absent: dict[bool, frozenset[str]] = field(default_factory=dict)
    """Likewise, the spec's columns that no row has."""
    files: dict[str, FileFields] = field(default_factory=dict)
    unknown_behaviours: Counter[str] = field(default_factory=Counter)

    inputs: list[Input] = field(default_factory=list)
    rewritten: list[Input] = field(default_factory=list)
    reasons: Counter[str] = field(default_factory=Counter)
    late_clicks: Counter[str] = field(default_factory=Counter)
    """By file."""
    first_rejected: str = ""
    """Where the first bad row is and what is wrong with it, for messages."""
    has_action_files: bool = False
    faults: Faults = field(default_factory=Faults)
    expected: dict[int, list[Path]] = field(default_factory=dict)
    """For each of the spec's expectations, the files with its rows."""

    def add(self, other: "Staged") -> None:
        self.has_action_files |= other.has_action_files
        self.clicks += other.clicks
        self.actions += other.actions
        self.events += other.events
        self.refunds += other.refunds
        self.click_times.add(other.click_times)
        self.action_times.add(other.action_times)
        self.fates.update(other.fates)
        self.summary.update(other.summary)
        self.unknown_behaviours.update(other.unknown_behaviours)
        self.add_fields(other.files.values())
        self.faults.lost.update(other.faults.lost)
        for number, paths in other.expected.items():
            self.expected.setdefault(number, []).extend(paths)
        for kind, by_source in other.measured.items():
            for source, measured in by_source.items():
                self.measured.setdefault(kind, {}).setdefault(source, Measured()).add(measured)
            self.absent[kind] = self.absent.get(kind, other.absent[kind]) & other.absent[kind]

    def add_fields(self, pieces: Iterable[FileFields]) -> None:
        for piece in pieces:
            self.files.setdefault(piece.file.path, FileFields(piece.file)).add(piece)


@dataclass(frozen=True)
class _Batch:
    staged: Staged
    rejected: list[pl.DataFrame]
    last_s: dict[bool, int]
    """The time of its last row, by whether the files hold actions."""


@step(may_retry=True)
def stage(engine: Engine, version: NewVersion, spec: Spec, sources: list[Source]) -> Staged:
    staged, folder = Staged(), fresh_folder(engine.scratch / "staged")
    stored = version.previous.manifest.inputs if version.previous else None
    inputs = Inputs(engine, spec, [] if version.is_rebuilt else stored)
    sources, closed_until_s = inputs.changed(sources), version.closed_until_s
    last_s = _times_so_far(version, spec)
    waiting: deque[tuple[int, list[Piece]]] = deque()

    def tasks() -> Iterator[tuple[int, list[Piece]]]:
        for task in enumerate(_batches(inputs.read(sources))):
            waiting.append(task)
            yield task

    stage_batch = partial(_stage_batch, engine, spec, folder, closed_until_s)
    quarantine = version.path_to_write(version.table_file("quarantine"))
    with (
        pq.ParquetWriter(
            quarantine, arrow_schema(QUARANTINE_COLUMNS), store_schema=False
        ) as writer,
        progress("Reading", sum(source.size for source in sources), "B") as advance,
    ):
        for batch in engine.map(partial(stage_batch, {}), tasks()):
            task = waiting.popleft()
            # In the hour that a clock shows twice, a batch has to wait for the one before it.
            done = batch or stage_batch(last_s, task)
            assert done
            last_s |= done.last_s
            staged.add(done.staged)
            if done.rejected:
                _quarantine(pl.concat(done.rejected).sort("input_row"), writer, staged)
            advance(sum(piece.chunk.file_bytes for piece in task[1]))
    staged.inputs, staged.rewritten = inputs.added, inputs.rewritten
    return staged


def _times_so_far(version: NewVersion, spec: Spec) -> dict[bool, int]:
    """Where the dataset's clicks and conversions end, less what new rows may lag by."""
    clicks_s = closed_s = version.closed_until_s
    if spec.time_zone != "UTC":
        for held in version.stored_held("clicks"):
            times_s = read_stored(version, held.file, ["click_time_s"]).to_series()
            clicks_s = max(clicks_s, times_s.sort()[-1])
    return {False: clicks_s - _LAG_S, True: closed_s - _LAG_S}


def _stage_batch(
    engine: Engine,
    spec: Spec,
    folder: Path,
    closed_until_s: int,
    before_s: dict[bool, int],
    task: tuple[int, list[Piece]],
) -> _Batch | None:
    (number, pieces), batch = task, _Batch(Staged(), [], {})
    for holds_actions in dict.fromkeys(piece.file.holds_actions for piece in pieces):
        alike = [piece for piece in pieces if piece.file.holds_actions == holds_actions]
        path = folder / f"{number}-{len(batch.staged.measured)}"
        judged = judge_rows(engine, spec, alike, closed_until_s, before_s.get(holds_actions))
        if judged is None:
            return None
        its = _spill(engine, spec, judged.rows, path, holds_actions, closed_until_s)
        its.fates.update(judged.fates)
        its.summary.update(judged.summary)
        its.unknown_behaviours = judged.unknown_behaviours
        its.add_fields(judged.fields)
        its.faults.lost = judged.lost
        its.expected = {
            n: [f] for n, f in set_aside(spec, judged.rows, holds_actions, path).items()
        }
        its.absent[holds_actions] = judged.absent
        its.measured[holds_actions] = _measure(engine, spec, judged.rows, alike)
        batch.staged.add(its)
        if judged.rejected is not None and len(judged.rejected):
            batch.rejected.append(judged.rejected)
        if len(times_s := judged.rows[own_time(judged.rows)].drop_nulls()):
            batch.last_s[holds_actions] = times_s[-1]
    return batch


def _batches(pieces: Iterable[Piece]) -> Iterator[list[Piece]]:
    """Small files go together, since each batch has a fixed cost."""
    batch, size = [], 0
    for piece in pieces:
        start_importing_judge()  # now that there is something to validate
        batch.append(piece)
        size += piece.chunk.memory_bytes
        if size >= blocks.BLOCK_CHARS // 2 or len(batch) == _MOST_PIECES_IN_A_BATCH:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _quarantine(rejected: pl.DataFrame, writer: pq.ParquetWriter, staged: Staged) -> None:
    writer.write_table(conform(rejected, QUARANTINE_COLUMNS))
    staged.reasons.update(dict(rejected["reason"].value_counts().iter_rows()))
    staged.faults.add(rejected)
    late = rejected.filter(reason="late_click")["source"]
    staged.late_clicks.update(dict(late.value_counts().iter_rows()))
    first = rejected.filter(pl.col("reason") != "late_click").head(1)
    if len(first) and not staged.first_rejected:
        staged.first_rejected = describe_fault(first, first["source"].item())


def _measure(
    engine: Engine, spec: Spec, rows: pl.DataFrame, pieces: list[Piece]
) -> dict[str, Measured]:
    first, last = pieces[0].file, pieces[-1].file
    with engine.cursor(kept=rows) as cursor:
        measured = measure(cursor, spec, "from kept", raw_checks(spec, first.holds_actions))
    return {first.path if first == last else f"{first.path} to {last.path}": measured}


def _spill(
    engine: Engine,
    spec: Spec,
    rows: pl.DataFrame,
    path: Path,
    holds_actions: bool,
    closed_until_s: int,
) -> Staged:
    staged = Staged(has_action_files=holds_actions)
    if "behaviour" in rows and (ignored := spec.behaviours_of(IGNORED)):
        is_ignored = rows["behaviour"].is_in(ignored)
        staged.fates["ignored"], rows = int(is_ignored.sum()), rows.filter(~is_ignored)
    if user := spec.events_of:
        staged.events.append(write_run(path, rows.drop("input_row"), pl.col(user) % BUCKETS))
        return staged
    if LOGGED_FLAG in rows:
        staged.summary.update(
            _disagreements(rows.filter(pl.col("click_time_s") >= spec.valid_from_s))
        )

    rows, odd_amounts = with_blank_amounts(spec, rows)
    staged.summary.update(odd_amounts)
    clicks, actions = split_rows(engine, spec, rows, holds_actions=holds_actions)
    # An action that arrives after its reveal was written shows at the next one.
    actions = actions.with_columns(pl.col("known_time_s").clip(closed_until_s + 1))
    if len(refunds := actions.filter(action=REFUNDED)):
        actions = actions.filter(pl.col("action") != REFUNDED)
        staged.refunds.append(write_run(path.with_suffix(".refunds"), refunds, BY_REPEAT))
        if spec.behaviours_of(REFUNDED):  # or else they are no lines of their own
            staged.fates["refund"] = len(refunds)
    if len(nameless := actions.filter(pl.col("join_key").is_null())):
        actions = actions.drop_nulls("join_key")
        staged.fates["action_without_id"] = len(nameless)
        staged.summary["conversions_without_id"] = len(nameless.filter(action=CONVERSION))
    known_s = [actions["known_time_s"], refunds["known_time_s"]]
    if len(actions):
        staged.actions.append(write_run(path.with_suffix(".actions"), actions, BY_REPEAT))
    if clicks is not None:
        valid = clicks.filter(pl.col("click_time_s") >= spec.valid_from_s)
        staged.fates["before_start"] = len(clicks) - len(valid)
        times_s = valid["click_time_s"]
        staged.click_times = Tally.of(times_s.filter(times_s > closed_until_s))
        staged.clicks.append(write_run(path, valid, BY_CLICK if spec.click_key else BY_MINUTE))
        if not spec.click_key:
            known_s += [valid[time_name(action)] for action in spec.actions]
    staged.action_times = Tally.of(pl.concat(known_s))
    return staged


def _disagreements(rows: pl.DataFrame) -> dict[str, int]:
    """Counts the rows that have a `converted` flag but no conversion time, and the reverse."""
    is_flagged = pl.col(LOGGED_FLAG).fill_null(False)
    has_time = pl.col("conversion_time_s").is_not_null()
    return rows.select(
        conversions_without_time=(is_flagged & ~has_time).sum(),
        conversions_without_flag=(has_time & ~is_flagged).sum(),
    ).row(0, named=True)
