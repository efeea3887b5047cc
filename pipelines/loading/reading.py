"""Reads the raw logs: good rows become reports in scratch files, and bad ones go to quarantine."""

import time
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import polars as pl
import pyarrow.parquet as pq

from gdfm.data_contracts.checks import raw_checks
from gdfm.data_contracts.columns import QUARANTINE_COLUMNS
from gdfm.data_contracts.manifest import Input, Manifest
from gdfm.data_contracts.spec.model import IGNORED, LOGGED_FLAG, VALUE, Spec
from gdfm.data_contracts.store import NewVersion
from gdfm.data_contracts.support.progress import progress
from gdfm.data_contracts.support.steps import step
from gdfm.pipelines.engine.local import Engine
from gdfm.pipelines.engine.spill import fresh_folder, write_run
from gdfm.pipelines.engine.tables import arrow_schema, conform
from gdfm.pipelines.ingest import blocks
from gdfm.pipelines.ingest.rejected_rows import Rejections
from gdfm.pipelines.ingest.reports import to_reports, with_blank_amounts, without_ties
from gdfm.pipelines.ingest.row_validation import FileFields, Piece, own_time, validate_rows
from gdfm.pipelines.loading.inputs import Inputs
from gdfm.pipelines.loading.time_counts import TimeCounts
from gdfm.pipelines.sources.finding import Found
from gdfm.pipelines.sources.source import snapshots
from gdfm.pipelines.transform.benchmark_logs import spill_rows
from gdfm.pipelines.transform.reports import DUE_S, Reports, by_minute, sum_counts
from gdfm.pipelines.transform.row_keys import TableChanges
from gdfm.pipelines.transform.tombstones import Tombstones, place_tombstones
from gdfm.pipelines.validation.caution import EXAMPLES
from gdfm.pipelines.validation.measure import Measured, measure
from gdfm.pipelines.validation.own import set_aside

_MOST_PIECES_IN_A_BATCH = 200
_LAG_S = 60


@dataclass
class Tallies:
    """What reading counts of the rows."""

    fates: Counter[str] = field(default_factory=Counter)
    """The lines that become no report, by fate."""
    summary: Counter[str] = field(default_factory=Counter)
    money: dict[str, float] = field(default_factory=dict)
    """The amounts of the conversions that become no report, by fate."""
    examples: dict[str, list[list[int]]] = field(default_factory=dict)
    """As the manifest has them."""
    last_report_s: int = 0
    """The latest `reported_time` that is not in the future."""
    click_times: TimeCounts = field(default_factory=TimeCounts)
    action_times: TimeCounts = field(default_factory=TimeCounts)
    early_clicks: int = 0
    """Those before any start that the dataset can have."""
    spans: list[pl.DataFrame] = field(default_factory=list)
    """The `first_s`, `last_s` and `latest_s` of some reports of each `input`."""

    def add(self, other: "Tallies") -> None:
        self.fates.update(other.fates)
        self.summary.update(other.summary)
        self.money = sum_counts([self.money, other.money])
        self.examples = other.examples | self.examples
        self.last_report_s = max(self.last_report_s, other.last_report_s)
        self.click_times.add(other.click_times)
        self.action_times.add(other.action_times)
        self.early_clicks += other.early_clicks
        self.spans += other.spans


@dataclass
class Evidence:
    """What the checks need of the rows, since the dataset keeps no trace of it."""

    measured: dict[bool, dict[str, Measured]] = field(default_factory=dict)
    """The raw contract's measurements, by whether the files hold actions, then by source."""
    absent: dict[bool, frozenset[str]] = field(default_factory=dict)
    """Likewise, the spec's columns that no row has."""
    files: dict[str, FileFields] = field(default_factory=dict)
    unknown_behaviours: Counter[str] = field(default_factory=Counter)
    unread_amounts: list[tuple[int, str]] = field(default_factory=list)
    """The `input_row` and the fault of the first few amounts that could not be read."""
    expected: dict[int, list[Path]] = field(default_factory=dict)
    """For each of the spec's expectations, the files with its rows."""

    def add(self, other: "Evidence") -> None:
        self.unknown_behaviours.update(other.unknown_behaviours)
        self.unread_amounts = [*self.unread_amounts, *other.unread_amounts][:EXAMPLES]
        self.add_fields(other.files.values())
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
class Read:
    inputs: list[Input]
    """All the dataset's, with this load's at the end."""
    reports: Reports
    tallies: Tallies
    evidence: Evidence
    rejections: Rejections
    tables: list[TableChanges]
    """Of the database tables that have changed."""
    tombstones: list[Tombstones]


@dataclass
class _Batch:
    reports: Reports = field(default_factory=Reports)
    tallies: Tallies = field(default_factory=Tallies)
    evidence: Evidence = field(default_factory=Evidence)
    tombstones: list[Tombstones] = field(default_factory=list)
    rejected: list[pl.DataFrame] = field(default_factory=list)
    lost: Counter[str] = field(default_factory=Counter)
    last_s: dict[bool, int] = field(default_factory=dict)
    """The time of its last row, by whether the files hold actions."""


@step(may_retry=True)
def read_logs(
    engine: Engine,
    version: NewVersion,
    before: Manifest,
    found: Found,
    *,
    skips_copies: bool,
    look_back_s: int,
) -> Read:
    inputs = Inputs(
        engine, version, before, found, skips_copies=skips_copies, look_back_s=look_back_s
    )
    reports, tallies, evidence, rejections = Reports(), Tallies(), Evidence(), Rejections()
    tombstones: list[Tombstones] = []
    last_s, waiting = _times_so_far(before), deque[tuple[int, list[Piece]]]()

    def tasks() -> Iterator[tuple[int, list[Piece]]]:
        for task in enumerate(_batches(pieces)):
            waiting.append(task)
            yield task

    # A start that the spec does not give moves back for a late click, but not for a broken clock.
    first_s = before.spec.valid_from_s - (0 if before.has_own_start else before.spec.reach_s)
    folder = fresh_folder(engine.scratch / "read")
    read_batch = partial(_read_batch, engine, before.spec, before.has_reports, first_s, folder)
    quarantine = version.path_to_write(version.table_file("quarantine"))
    with (
        snapshots(found.sources),
        closing(inputs.read()) as pieces,
        pq.ParquetWriter(
            quarantine, arrow_schema(QUARANTINE_COLUMNS), store_schema=False
        ) as writer,
        progress("Reading", sum(source.size for source in inputs.changed), "B") as advance,
    ):
        for batch in engine.map(partial(read_batch, {}), tasks()):
            task = waiting.popleft()
            # In the hour that a clock shows twice, a batch has to wait for the one before it.
            done = batch or read_batch(last_s, task)
            assert done
            last_s |= done.last_s
            reports.add(done.reports)
            tombstones += done.tombstones
            tallies.add(done.tallies)
            evidence.add(done.evidence)
            rejections.lost.update(done.lost)
            if done.rejected:
                rejected = pl.concat(done.rejected).sort("input_row")
                writer.write_table(conform(rejected, QUARANTINE_COLUMNS))
                rejections.add(rejected)
            advance(sum(piece.chunk.file_bytes for piece in task[1]))
    with_spans = _with_spans(inputs.all, tallies.spans)
    return Read(with_spans, reports, tallies, evidence, rejections, inputs.tables, tombstones)


def _times_so_far(before: Manifest) -> dict[bool, int]:
    """Return where the dataset's clicks and conversions end, less what new rows may lag by."""
    held_s = [reports.last_s for reports in before.reports if reports.accounting.get("held_back")]
    clicks_s = max([before.end_s, *held_s])
    return {False: clicks_s - _LAG_S, True: before.complete_until - _LAG_S}


def _batches(pieces: Iterable[Piece]) -> Iterator[list[Piece]]:
    """Put small files together, since each batch has a fixed cost."""
    batch, size = [], 0
    for piece in pieces:
        batch.append(piece)
        size += piece.chunk.memory_bytes
        if size >= blocks.BLOCK_CHARS // 2 or len(batch) == _MOST_PIECES_IN_A_BATCH:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _read_batch(
    engine: Engine,
    spec: Spec,
    has_reports: bool,
    first_s: int,
    folder: Path,
    before_s: dict[bool, int],
    task: tuple[int, list[Piece]],
) -> _Batch | None:
    (number, pieces), batch = task, _Batch()
    for holds_actions in dict.fromkeys(piece.file.holds_actions for piece in pieces):
        alike = [piece for piece in pieces if piece.file.holds_actions == holds_actions]
        path = folder / f"{number}-{int(holds_actions)}"
        valid = validate_rows(engine, spec, alike, before_s.get(holds_actions))
        if valid is None:
            return None
        valid.summary.update(unread_amounts=len(valid.unread_amounts))
        lost = with_blank_amounts(spec, valid.lost_amounts)[0][VALUE]
        batch.tallies.add(Tallies(valid.fates, valid.summary, {"quarantined": float(lost.sum())}))
        if has_reports:
            reports, tallies = _spill_reports(spec, valid.rows, first_s, path, holds_actions)
            batch.reports.add(reports)
            batch.tallies.add(tallies)
            if len(valid.tombstones):
                found = to_reports(spec, valid.tombstones, holds_actions=holds_actions)
                batch.tombstones.append(Tombstones(*found))
        else:
            batch.reports.clicks.append(spill_rows(spec, valid.rows, path))

        kept = valid.rows if valid.rows["_is_kept"].all() else valid.rows.filter("_is_kept")
        expected = set_aside(spec, kept, holds_actions, path)
        batch.evidence.add(
            Evidence(
                {holds_actions: _measure(engine, spec, kept, alike)},
                {holds_actions: valid.absent},
                unknown_behaviours=valid.unknown_behaviours,
                unread_amounts=valid.unread_amounts.select("line", "detail").head(EXAMPLES).rows(),
                expected={expectation: [file] for expectation, file in expected.items()},
            )
        )
        batch.evidence.add_fields(valid.fields)
        batch.lost.update(valid.lost)
        if valid.rejected is not None and len(valid.rejected):
            batch.rejected.append(valid.rejected)
        if len(times_s := kept[own_time(kept)].drop_nulls()):
            batch.last_s[holds_actions] = times_s[-1]
    return batch


def _measure(
    engine: Engine, spec: Spec, rows: pl.DataFrame, pieces: list[Piece]
) -> dict[str, Measured]:
    first, last = pieces[0].file, pieces[-1].file
    with engine.cursor(kept=rows) as cursor:
        measured = measure(cursor, spec, "from kept", raw_checks(spec, first.holds_actions))
    return {first.path if first == last else f"{first.path} to {last.path}": measured}


def _spill_reports(
    spec: Spec, rows: pl.DataFrame, first_s: int, path: Path, holds_actions: bool
) -> tuple[Reports, Tallies]:
    tallies = Tallies()
    if "behaviour" in rows and (ignored := spec.behaviours_of(IGNORED)):
        is_ignored = rows["behaviour"].is_in(ignored)
        are_kept = rows["_is_kept"].filter(is_ignored)
        rows = rows if spec.user_alias else rows.filter(~is_ignored)  # a login ties two ids
        tallies.fates.update(ignored=int(are_kept.sum()), left_out=int((~are_kept).sum()))
    rows, odd = with_blank_amounts(spec, rows)
    if LOGGED_FLAG in rows:
        odd |= _disagreements(rows, first_s)
    for kind, is_odd in odd.items():
        odd_rows = rows.filter(is_odd, "_is_kept")
        tallies.summary[kind] = len(odd_rows)
        if len(first := odd_rows.head(EXAMPLES)):
            tallies.examples[kind] = list(map(list, first["input_row", own_time(rows)].rows()))
        if kind == "conversions_without_time" and spec.has_value:
            tallies.money["no_time"] = float(odd_rows[VALUE].sum())

    clicks, actions = to_reports(spec, rows, holds_actions=holds_actions)
    times_s = clicks["click_time_s"].filter(clicks["_is_kept"])
    tallies.click_times = TimeCounts.of(times_s.filter(times_s >= first_s))
    tallies.early_clicks = len(times_s) - tallies.click_times.rows
    tallies.action_times = TimeCounts.of(without_ties(spec, actions).select(DUE_S["actions"])[:, 0])
    reported_s = actions["reported_time_s"]
    tallies.last_report_s = (
        pl.select(reported_s.filter(reported_s <= time.time())).max().item() or 0
    )
    reports, tallies.spans = _spill(clicks, actions, path)
    return reports, tallies


def with_tombstones(
    engine: Engine, version: NewVersion, now: Manifest, read: Read
) -> tuple[Manifest, Reports]:
    """Return the load's reports with its tombstones, and the manifest with their files' spans."""
    if not read.tombstones:
        return now, read.reports
    placed = place_tombstones(engine, version, now, read.reports, read.tombstones)
    reports, spans = _spill(*placed, fresh_folder(engine.scratch / "tombstones") / "tombstones")
    reports.add(read.reports)
    return replace(now, inputs=_with_spans([*now.inputs], read.tallies.spans + spans)), reports


def _spill(
    clicks: pl.DataFrame, actions: pl.DataFrame, path: Path
) -> tuple[Reports, list[pl.DataFrame]]:
    """Write reports to scratch files, and return those with the spans of their inputs."""
    reports = Reports()
    if len(clicks):
        reports.clicks.append(write_run(path.with_suffix(".clicks"), clicks, by_minute("clicks")))
    if len(actions):
        reports.actions.append(
            write_run(path.with_suffix(".actions"), actions, by_minute("actions"))
        )
    return reports, [
        _spans(clicks.select(input="_input", time_s="click_time_s", due_s="click_time_s")),
        _spans(actions.select("input", "time_s", due_s=DUE_S["actions"])),
    ]


def _spans(times: pl.DataFrame) -> pl.DataFrame:
    by_input = times.group_by("input")
    return by_input.agg(first_s=pl.min("time_s"), last_s=pl.max("time_s"), latest_s=pl.max("due_s"))


def _with_spans(inputs: list[Input], spans: list[pl.DataFrame]) -> list[Input]:
    if not spans:
        return inputs
    whole = pl.concat(spans).group_by("input").agg(pl.min("first_s"), pl.max("last_s", "latest_s"))
    for number, first_s, last_s, latest_s in whole.iter_rows():
        inputs[number] = replace(inputs[number], span_s=[first_s, last_s], latest_s=latest_s)
    return inputs


def _disagreements(rows: pl.DataFrame, first_s: int) -> dict[str, pl.Series]:
    """Mark the rows that have a `converted` flag but no conversion time, and the reverse."""
    is_flagged, is_inside = rows[LOGGED_FLAG].fill_null(False), rows["click_time_s"] >= first_s
    has_time = rows["conversion_time_s"].is_not_null()
    return {
        "conversions_without_time": is_inside & is_flagged & ~has_time,
        "conversions_without_flag": is_inside & has_time & ~is_flagged,
    }
