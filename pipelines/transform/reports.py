"""Keeps reports: new ones in scratch files, and stored ones in `reports/` and `clicks/`."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import Literal, TypeVar

import numpy as np
import polars as pl

from gdfm.data_contracts.columns import ACTION_REPORT_COLUMNS, click_report_columns
from gdfm.data_contracts.manifest import UNKNOWN_INPUT, Manifest, ReportFile
from gdfm.data_contracts.spec.model import CONVERSION
from gdfm.data_contracts.store import NewVersion
from gdfm.data_contracts.support.times import END_OF_TIME_S
from gdfm.pipelines.engine.local import Engine
from gdfm.pipelines.engine.spill import ALL_KEYS, KeyRange, Run, plan_ranges, read_range, write_run
from gdfm.pipelines.engine.tables import read_table, with_declared_columns, write_table
from gdfm.pipelines.ingest.reports import without_ties
from gdfm.pipelines.transform.row_keys import replaced_rows

_OF_EVERY_INPUT = ("input", "load", "file_rank", "known_from_s", "after_s", "until_s", "latest_s")
_OF_A_REPLACED_INPUT = ("replaced_from_s", "cut_row", "replaced_in", "replaced_s")

Kind = Literal["clicks", "actions"]
Number = TypeVar("Number", int, float)

TIME: dict[Kind, str] = {"clicks": "click_time_s", "actions": "time_s"}
DUE_S: dict[Kind, pl.Expr] = {
    "clicks": pl.col("click_time_s"),
    "actions": pl.max_horizontal("logged_time_s", "reported_time_s"),
}
FILE_ROWS = 500_000
_SMALL_FILE_ROWS = 50_000


@dataclass
class Reports:
    """Scratch files of reports, each sorted by the minute."""

    clicks: list[Run] = field(default_factory=list)
    actions: list[Run] = field(default_factory=list)

    def add(self, other: "Reports") -> None:
        self.clicks += other.clicks
        self.actions += other.actions


def by_minute(kind: Kind) -> pl.Expr:
    return pl.col(TIME[kind]) // 60


def stored_files(
    manifest: Manifest, kind: Kind, first_s: int = 0, last_s: int = END_OF_TIME_S
) -> list[str]:
    """List the files that may have reports of these times, the parts' clicks included."""
    parts = manifest.parts if kind == "clicks" else []
    return [
        *(
            p.files["clicks"]
            for p in parts
            if p.last_time_s >= first_s and p.first_time_s <= last_s
        ),
        *(
            reports.file
            for reports in manifest.reports
            if reports.kind == kind and reports.last_s >= first_s and reports.first_s <= last_s
        ),
    ]


def all_reports(
    version: NewVersion,
    manifest: Manifest,
    new: Reports,
    kind: Kind,
    names: list[str],
    from_s: int = 0,
) -> Iterator[pl.DataFrame]:
    """Yield these columns of the stored and the new reports that may be of this time or later."""
    for name in stored_files(manifest, kind, from_s):
        yield read_table(version.path(name), names)
    minutes = KeyRange(from_s // 60, ALL_KEYS.last, 0)
    for run in getattr(new, kind):
        yield read_range([run], minutes, names).select(names)


def store_reports(
    engine: Engine, version: NewVersion, manifest: Manifest, kind: Kind, runs: list[Run]
) -> Manifest:
    """Add these reports to `reports/`. They join the last file if that is small."""
    files, runs = list(manifest.reports), [run for run in runs if run.rows]
    if not runs:
        return manifest
    last = next((reports for reports in reversed(files) if reports.kind == kind), None)
    if last and last.rows < _SMALL_FILE_ROWS:
        files.remove(last)
        rows = read_table(version.checked_path(last.file))
        runs.append(write_run(runs[0].path.with_name(f"last.{kind}"), rows, by_minute(kind)))
    columns = click_report_columns(manifest.spec) if kind == "clicks" else ACTION_REPORT_COLUMNS
    order = [TIME[kind], "input_row"]

    def write(task: tuple[int, KeyRange]) -> ReportFile:
        rows, name = read_range(runs, task[1], order=order), version.report_file(kind, task[0])
        write_table(version.path_to_write(name), with_declared_columns(rows, columns), columns)
        fates = dict(rows["_fate"].value_counts().sort("_fate").rows()) if kind == "clicks" else {}
        times_s, last_due_s = rows[TIME[kind]], rows.select(DUE_S[kind].max()).item()
        file = ReportFile(kind, name, len(rows), times_s[0], times_s[-1], last_due_s, fates)
        if kind == "clicks":
            return file
        amounts = rows.filter(action=CONVERSION)["value"]
        return replace(file, conversions=len(amounts), money=float(amounts.sum()))

    written = engine.map(write, enumerate(plan_ranges(runs, FILE_ROWS), len(files)))
    return replace(manifest, reports=[*files, *written])


def held_reports(version: NewVersion, manifest: Manifest, kind: Kind) -> Iterable[pl.DataFrame]:
    """Yield the `due_s` of the reports that are not yet due, and an action's kind and value."""
    until_s = manifest.loads[-1].until_s
    of_actions = ["action", "value", "logged_time_s", "reported_time_s"]
    names = ["click_time_s"] if kind == "clicks" else of_actions
    for reports in manifest.reports:
        if reports.kind == kind and reports.last_due_s > until_s:
            rows = read_table(version.path(reports.file), names).with_columns(due_s=DUE_S[kind])
            rows = rows if kind == "clicks" else without_ties(manifest.spec, rows)
            yield rows.filter(pl.col("due_s") > until_s)


def input_tables(version: NewVersion | None, manifest: Manifest) -> dict[str, pl.DataFrame]:
    """Return the tables that `join_inputs` in sql/macros.sql needs."""
    return {"inputs": _inputs_table(manifest), "replaced_rows": replaced_rows(version, manifest)}


def _inputs_table(manifest: Manifest) -> pl.DataFrame:
    """Describe each input to the SQL models. A higher `file_rank` is a later report."""
    loads, per_line, lines_so_far = manifest.loads, manifest.spec.rows_per_line, 0
    order = sorted(
        range(len(manifest.inputs)),
        key=lambda n: (manifest.inputs[n].load, _natural(manifest.inputs[n].source), n),
    )
    after_s = list(accumulate((load.known_from_s for load in loads), max))
    unknown = {"input": UNKNOWN_INPUT, "file_rank": -1}
    rows: list[dict[str, int | None]] = [{**dict.fromkeys(_OF_EVERY_INPUT, 0), **unknown}]
    for number, (source, rank) in enumerate(zip(manifest.inputs, np.argsort(order), strict=True)):
        lines_so_far += source.lines
        load, replaced_in = loads[source.load], source.replaced_in
        rows.append(
            {
                "input": number,
                "load": source.load,
                "file_rank": int(rank),
                "known_from_s": load.known_from_s,
                "after_s": after_s[source.load],
                "until_s": load.until_s,
                "latest_s": source.latest_s,
                "replaced_from_s": source.replaced_from_s,
                "cut_row": lines_so_far * per_line if source.is_cut else None,
                "replaced_in": replaced_in,
                "replaced_s": None if replaced_in is None else loads[replaced_in].known_from_s,
            }
        )
    return pl.DataFrame(rows, dict.fromkeys([*_OF_EVERY_INPUT, *_OF_A_REPLACED_INPUT], pl.Int64))


def sum_counts(counts: Iterable[dict[str, Number]]) -> dict[str, Number]:
    """Add up counts or amounts by name, and keep those that come to 0."""
    total: dict[str, Number] = {}
    for some in counts:
        for name, count in some.items():
            total[name] = total.get(name, 0) + count
    return total


def _natural(name: str) -> list[str | int]:
    """Sort `export`, `export (9)` and `export (10)` so. Nameless tables keep the order given."""
    stem = re.sub(r"^table-[0-9a-f]{12}$|(\.[a-zA-Z]\w*)+$", "", name)
    pieces = re.split(r"([0-9]{1,30})", stem)
    return [int(piece) if place % 2 else piece for place, piece in enumerate(pieces)]
