"""Recognises the files that repeat others: newer exports, and files that were written again.

A click without an id is given the `_first_row` of the one that it repeats, so the models see the
two as versions. A replaced file's reports stay stored, and its entry in `inputs` says from when
they no longer stand. docs/changing-feeds.md has the rules.
"""

from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from gdfm.data_contracts.manifest import UNKNOWN_INPUT, Input, Manifest
from gdfm.data_contracts.spec.model import COST, ORDER_ID, Spec
from gdfm.data_contracts.spec.naming import BETWEEN_IDS
from gdfm.data_contracts.store import NewVersion
from gdfm.data_contracts.support.steps import step
from gdfm.pipelines.engine.local import Engine
from gdfm.pipelines.engine.models import open_models
from gdfm.pipelines.engine.spill import (
    ALL_KEYS,
    KeyRange,
    Keys,
    Run,
    count_keys,
    fresh_folder,
    plan_ranges,
    read_range,
    read_run,
    rows_in,
    write_run,
)
from gdfm.pipelines.engine.tables import read_table
from gdfm.pipelines.ingest.reports import NO_ID, has_stand_in, log_key
from gdfm.pipelines.ingest.rows import sources_of
from gdfm.pipelines.ingest.table import matches
from gdfm.pipelines.sources.source import partitions_in
from gdfm.pipelines.transform.replacements import Candidate, judge_candidates
from gdfm.pipelines.transform.reports import Kind, Reports, by_minute, stored_files
from gdfm.pipelines.transform.row_keys import compared_among, replaced_rows

_CHUNK_ROWS = 1_000_000
_BY_MINUTE = pl.col("time_s") // 60
_MISSING_OF = UNKNOWN_INPUT - 1
"""Less a table's number, this is that of a file with its missing rows."""
_ALIKE_IN: tuple[list[str], ...] = (["content", "order_time_s"], ["content"], ["order_time_s"], [])
"""Besides their time and key. The rows that agree in most are paired first."""


@step(may_retry=True)
def recognise_exports(
    engine: Engine, version: NewVersion, now: Manifest, new: Reports, candidates: list[Candidate]
) -> tuple[Reports, list[Candidate]]:
    """Return the reports with their `_first_row`, and the candidates that do replace others."""
    spec, folder = now.spec, fresh_folder(engine.scratch / "exports")
    minutes = _shared_minutes(now, new.clicks)
    doubtful = [candidate for candidate in candidates if candidate.span_s]
    groups_by_order = spec.shape == "clicks" and not spec.click_key and spec.reads(ORDER_ID)
    if not (len(minutes) or doubtful or groups_by_order):
        return new, candidates

    tables = [candidate.changes for candidate in doubtful if candidate.changes]
    files = [candidate for candidate in doubtful if not candidate.changes]
    compared = [n for candidate in files for n in (candidate.input, *candidate.earlier)]
    compared += [table.input for table in tables]
    compared_rows = [path for table in tables for path in table.compared]
    replaced = replaced_rows(version, now).select("line")
    roots = _roots(now.inputs)

    def spill(task: tuple[Kind, Run | str]) -> Run:
        kind, source = task
        rows = read_run(source) if isinstance(source, Run) else read_table(version.path(source))
        is_shared = pl.col("is_unnamed") & _BY_MINUTE.is_in(pl.Series(minutes).implode())
        is_wanted = is_shared | pl.col("input").is_in(compared) | pl.col("is_missing").is_not_null()
        if groups_by_order and kind == "clicks":
            is_wanted |= pl.col("order").is_not_null()
        prints = _fingerprints(spec, kind, rows)
        prints = prints.with_columns(line=pl.col("input_row") // spec.rows_per_line)
        prints = prints.join(compared_among(compared_rows, prints["line"]), "line", "left")
        prints = prints.filter(is_wanted).join(replaced, "line", "anti")
        prints = prints.with_columns(file=pl.col("input").replace(roots))
        name = source.path.name if isinstance(source, Run) else source.replace("/", "-")
        return write_run(folder / f"{name}.prints", prints, _BY_MINUTE)

    spans = [list(candidate.span_s) for candidate in files if candidate.span_s]
    spans += [span_s for table in tables for span_s in table.spans_s]
    tasks: list[tuple[Kind, Run | str]] = [("clicks", run) for run in new.clicks if run.rows]
    tasks += [("clicks", name) for name in _files_in(now, "clicks", spans, minutes)]
    if doubtful and spec.has_action_rows:
        tasks += [("actions", run) for run in new.actions if run.rows]
        tasks += [("actions", name) for name in _files_in(now, "actions", spans, minutes[:0])]
    prints = list(engine.map(spill, tasks))
    replacing = judge_candidates(
        engine, version, now, candidates, prints, plan_ranges(prints, _CHUNK_ROWS)
    )

    prints = [run for run, (kind, _) in zip(prints, tasks, strict=True) if kind == "clicks"]
    chunks = plan_ranges(prints, _CHUNK_ROWS)
    related = _related_files(engine, now, prints, chunks)
    for candidate in replacing:
        if candidate.changes:  # a new row can only be a version of a missing one
            related[candidate.earlier[0]].add(_MISSING_OF - candidate.earlier[0])
        elif candidate.input is not None:
            related[candidate.input] |= {roots.get(n, n) for n in candidate.earlier}
    first_new = sum(source.load < len(now.loads) - 1 for source in now.inputs)

    def pair(chunk: KeyRange) -> Run:
        rows = read_range(prints, chunk, order=["input_row"]).filter("is_unnamed")
        file = pl.when("is_missing").then(_MISSING_OF - pl.col("file")).otherwise("file")
        rows = _with_first_rows(rows.with_columns(file=file), related, first_new)
        if groups_by_order:  # rows with one order id and one click time are one click
            first_row = pl.when(pl.col("order").is_not_null()).then(
                pl.min("first_row").over("time_s", "order")
            )
            rows = rows.with_columns(pl.coalesce(first_row, "first_row"))
        repeats = rows.filter(
            pl.col("input") >= first_new, pl.col("first_row") != pl.col("input_row")
        )
        repeats = repeats.select("time_s", "input_row", _first_row="first_row")
        return write_run(folder / f"{chunk.first}.pairs", repeats, _BY_MINUTE)

    pairs = list(engine.map(pair, chunks)) if any(related.values()) or groups_by_order else []
    clicks = list(engine.map(partial(_as_versions, pairs, folder, "clicks"), new.clicks))
    actions = new.actions
    if spec.shape == "clicks":
        actions = list(engine.map(partial(_as_versions, pairs, folder, "actions"), new.actions))
    return Reports(clicks, actions), replacing


def _roots(inputs: list[Input]) -> dict[int, int]:
    """Map each later reading of a file that has grown to its first. They are one file."""
    roots: dict[int, int] = {}
    for number, source in enumerate(inputs):
        if source.continues is not None:
            roots[number] = roots.get(source.continues, source.continues)
    return roots


def _shared_minutes(now: Manifest, clicks: list[Run]) -> Keys:
    """Find the minutes of the new clicks that another file covers too, if any may lack an id."""
    spans = [source.span_s for source in now.inputs if source.span_s]
    if now.loads[0].ran_at_s is None:  # it has rows of unknown files
        held_s = [reports.last_s for reports in now.reports if reports.kind == "clicks"]
        spans.append([0, max([now.parts[-1].last_time_s, *held_s]) if now.parts else 0])
    minutes = count_keys([run.counts(ALL_KEYS) for run in clicks])[0]
    firsts, lasts = np.sort(np.array(spans, np.int64).reshape(-1, 2).T // 60)
    files = firsts.searchsorted(minutes, "right") - lasts.searchsorted(minutes)
    shared = minutes.compress(files > 1)
    if now.spec.has_click_ids and len(shared):
        has_none = any(read_run(run, ["_stand_in"])["_stand_in"].count() for run in clicks)
        return shared if has_none else shared[:0]
    return shared


def _files_in(now: Manifest, kind: Kind, spans_s: list[list[int]], minutes: Keys) -> list[str]:
    hours = np.unique(minutes // 60).tolist()
    spans_s = spans_s + [[hour * 3_600, hour * 3_600 + 3_599] for hour in hours]
    return list(dict.fromkeys(name for span in spans_s for name in stored_files(now, kind, *span)))


def _fingerprints(spec: Spec, kind: Kind, rows: pl.DataFrame) -> pl.DataFrame:
    """Reduce reports to their times, and hashes of what else tells them apart."""
    if kind == "actions":
        return rows.select(
            "time_s",
            "input",
            "input_row",
            "updated_time_s",
            key=pl.struct("action", pl.coalesce(ORDER_ID, "join_key")).hash(),
            click=pl.col("join_key").hash(),
            is_unnamed=False,
            is_forgotten=has_stand_in("join_key", ORDER_ID),
            content=pl.lit(None, pl.UInt64),
        )
    features = [name for name in spec.click_inputs if name != COST]
    has_no_id = (pl.col("_stand_in") == NO_ID).fill_null(False)
    return rows.select(
        time_s="click_time_s",
        input="_input",
        input_row="input_row",
        key=pl.when(~has_no_id).then(pl.coalesce("_stand_in", log_key(spec))).hash(),
        updated_time_s="_updated_time_s",
        click=pl.lit(None, pl.UInt64),
        is_forgotten=has_stand_in("_stand_in"),
        is_unnamed=has_no_id | (spec.shape == "events"),
        first_row=pl.coalesce("_first_row", "input_row"),
        content=pl.struct(pl.lit(0).alias("\n"), *features).hash(),
        blanks=pl.sum_horizontal(0, *(pl.col(name).is_null() for name in features)),
        order_time_s="_order_time_s",
        order=pl.when(pl.col(ORDER_ID).is_not_null()).then(pl.col(ORDER_ID).hash()),
    )


def _related_files(
    engine: Engine, now: Manifest, prints: list[Run], chunks: list[KeyRange]
) -> dict[int, set[int]]:
    """Map each file to the earlier ones of which it is a newer export."""
    related: dict[int, set[int]] = defaultdict(set)
    if not chunks:
        return related
    spans = {
        "file": list(range(len(now.inputs))),
        "span_s": [its.span_s or [0, 0] for its in now.inputs],
    }
    files = pl.DataFrame(spans).with_columns(
        feed=pl.Series([_feed(now.spec, its) for its in now.inputs])
    )

    def compare(chunk: KeyRange) -> pl.DataFrame:
        frames = {"fingerprints": read_range(prints, chunk).filter("is_unnamed"), "files": files}
        with open_models(engine, now.spec, frames, unknown_file=UNKNOWN_INPUT) as models:
            return models.fetch("staging/repeated_minutes")

    frames = {"repeated_minutes": pl.concat(engine.map(compare, chunks)), "files": files}
    with open_models(engine, now.spec, frames, unknown_file=UNKNOWN_INPUT) as models:
        for file, earlier in models.fetch("staging/newer_exports").iter_rows():
            related[file].add(earlier)
    return related


def _feed(spec: Spec, source: Input) -> str:
    """Files in partitions that give a feature different values never repeat each other."""
    read = sources_of(spec.raw_columns)
    return repr([pair for pair in partitions_in(source.location).items() if matches(pair[0], read)])


def _with_first_rows(
    rows: pl.DataFrame, related: dict[int, set[int]], first_new: int
) -> pl.DataFrame:
    """Pair each new file's rows one to one with the clicks of the files that it repeats."""
    files = {file: its for (file,), its in rows.partition_by("file", as_dict=True).items()}
    for file in sorted(files):
        if not (earlier := [files[other] for other in sorted(related[file]) if other in files]):
            continue
        waiting = files[file].filter(pl.col("input") >= first_new)
        free = pl.concat(earlier).unique("first_row", keep="last", maintain_order=True)
        free = free.join(files[file], "first_row", "anti", maintain_order="left")
        for alike in _ALIKE_IN:
            names = ["time_s", "key", *alike]
            place = pl.int_range(pl.len()).over(names).alias("place")
            pairs = waiting.select("input_row", *names, place).join(
                free.select("first_row", *names, place), [*names, "place"], nulls_equal=True
            )
            files[file] = files[file].update(pairs.select("input_row", "first_row"), on="input_row")
            waiting = waiting.join(pairs, "input_row", "anti", maintain_order="left")
            free = free.join(pairs, "first_row", "anti", maintain_order="left")
            if waiting.is_empty() or free.is_empty():
                break
    return pl.concat([rows.clear(), *files.values()])


def _as_versions(pairs: list[Run], folder: Path, kind: Kind, run: Run) -> Run:
    """Give the reports of a repeated row the key of the row that it repeats."""
    if not (run.rows and rows_in(pairs, run.span)):
        return run
    rows, first_rows = read_run(run), read_range(pairs, run.span).drop("time_s")
    if kind == "actions":
        first_rows = first_rows.select(
            "input_row", join_key=BETWEEN_IDS + pl.col("_first_row").cast(pl.String)
        )
    return write_run(
        folder / run.path.name, rows.update(first_rows, on="input_row"), by_minute(kind)
    )
