"""Decides which stored reports no longer stand, since their file or table was written again.

A database's table is judged as a file would be that held its rows in the look-back: those that were
read before and are not missing, and the new ones. But only its missing rows are replaced.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from gdfm.data_contracts.manifest import Manifest, files_of
from gdfm.data_contracts.store import NewVersion
from gdfm.data_contracts.support.times import END_OF_TIME_S
from gdfm.pipelines.engine.local import Engine
from gdfm.pipelines.engine.models import open_models
from gdfm.pipelines.engine.spill import KeyRange, Run, read_range, read_run
from gdfm.pipelines.engine.tables import read_table
from gdfm.pipelines.sources.delta import removed_from
from gdfm.pipelines.transform.reports import input_tables
from gdfm.pipelines.transform.row_keys import TableChanges, store_replaced_rows, store_row_keys

_MISSING = pl.Schema({"line": pl.Int64, "time_s": pl.Int64, "is_replaced": pl.Boolean})


@dataclass(frozen=True)
class Candidate:
    """A new input that may take the place of earlier ones."""

    input: int | None
    """None where a table has only lost files."""
    earlier: list[int]
    from_s: int
    """Their reports before this time stay, having only dropped off the old end."""
    span_s: tuple[int, int] | None = None
    """The time in which to compare the rows, or None if the table itself says what has gone."""
    changes: TableChanges | None = None
    """Of a database's table."""
    missing: pl.DataFrame = field(default_factory=_MISSING.to_frame)
    """Once it is judged: its missing rows' `line` and `time_s`, and whether each `is_replaced`."""


def find_candidates(
    now: Manifest, tables: Mapping[str, frozenset[str]], changes: list[TableChanges]
) -> list[Candidate]:
    """`tables` has the current files of each Delta table among the sources."""
    inputs, load = now.inputs, len(now.loads) - 1
    new = [n for n, source in enumerate(inputs) if source.load == load and source.span_s]
    stored = [n for n, source in enumerate(inputs) if source.load < load]
    candidates = [
        Candidate(table.input, table.earlier, 0, (0, END_OF_TIME_S), table)
        for table in changes
        if len(table.missing)
    ]
    for table, current in tables.items():
        read_again = {inputs[n].location for n in range(len(stored), len(inputs))}
        standing = [n for n in stored if inputs[n].replaced_from_s is None]
        gone = [
            n for n in standing if removed_from(table, current - read_again, inputs[n].location)
        ]
        kept = [n for n in (*standing, *new) if n not in gone and inputs[n].location in current]
        first_s = min((inputs[n].span_s[0] for n in kept if inputs[n].span_s), default=None)
        if gone and first_s is not None:
            added: list[int | None] = [n for n in kept if n in new] or [None]
            candidates += [Candidate(n, gone, first_s) for n in added]

    by_name: dict[str, set[int]] = {}
    for n in (n for n in stored if inputs[n].span_s):
        for name in {inputs[n].source, inputs[n].location}:
            by_name.setdefault(name, set()).add(n)
    in_tables = frozenset().union(*tables.values())
    for n in (
        n for n in new if inputs[n].continues is None and inputs[n].location not in in_tables
    ):
        first_s = inputs[n].span_s[0]
        selves = by_name.get(inputs[n].source, set()) | by_name.get(inputs[n].location, set())
        if earlier := sorted(m for m in selves if inputs[m].span_s[1] >= first_s):
            last_s = max(inputs[m].span_s[1] for m in earlier)
            head_s = min(first_s, inputs[earlier[-1]].span_s[0])
            candidates.append(Candidate(n, earlier, first_s, (head_s, last_s)))
    return candidates


def judge_candidates(
    engine: Engine,
    version: NewVersion,
    now: Manifest,
    candidates: list[Candidate],
    prints: list[Run],
    chunks: list[KeyRange],
) -> list[Candidate]:
    """Keep the files that repeat most of the reports that they would replace."""
    certain = [candidate for candidate in candidates if not candidate.span_s]
    doubtful = {candidate.input: candidate for candidate in candidates if candidate.span_s}
    if not (doubtful and chunks):
        return certain
    databases = [candidate for candidate in doubtful.values() if candidate.changes]
    pairs = pl.concat(
        _pair_of_table(candidate, prints) if candidate.changes else _pairs(now, candidate)
        for candidate in doubtful.values()
    )
    frames = {
        "candidates": pairs,
        **input_tables(version, now),
        "click_times": _click_times(version, now, pairs.select(pl.min("head_s")).item()),
    }

    def count(chunk: KeyRange) -> pl.DataFrame:
        tables = frames | {"fingerprints": _as_files(read_range(prints, chunk), databases)}
        with open_models(engine, now.spec, tables) as models:
            return models.fetch("staging/repeated_rows")

    tables = {"candidates": pairs, "repeated_rows": pl.concat(engine.map(count, chunks))}
    with open_models(engine, now.spec, tables) as models:
        spans = dict(models.fetch("staging/replaced_spans").iter_rows())
    # A table is its current version, however few rows it repeats.
    firsts_s = dict(pairs.select("input", "first_s").iter_rows())
    spans = {table.input: firsts_s[table.input] for table in databases} | spans
    spans |= {c.input: 0 for c in databases if c.changes and not c.changes.may_have_dropped}
    replacing = [replace(doubtful[number], from_s=from_s) for number, from_s in spans.items()]
    return certain + [_with_missing(c, prints, chunks) if c.changes else c for c in replacing]


def _as_files(prints: pl.DataFrame, tables: list[Candidate]) -> pl.DataFrame:
    """Show each table as two files: the rows that were compared, and those that it has now."""
    for table in tables:
        is_earlier = pl.col("input").is_in(table.earlier)
        compared = prints.filter(is_earlier, pl.col("is_missing").is_not_null())
        earlier = compared.with_columns(input=pl.lit(table.earlier[0], pl.Int64))
        still = compared.filter(~pl.col("is_missing")).with_columns(
            input=pl.lit(table.input, pl.Int64)
        )
        prints = pl.concat([prints.filter(~is_earlier), earlier, still])
    return prints


def _pair_of_table(table: Candidate, prints: list[Run]) -> pl.DataFrame:
    spans = pl.concat(
        _as_files(read_run(run, ["input", "time_s", "is_missing"]), [table])
        .group_by("input")
        .agg(first_s=pl.min("time_s"), last_s=pl.max("time_s"))
        for run in prints
    )

    def span_s(number: int | None) -> tuple[int, int]:
        own = spans.filter(input=number)
        return min(own["first_s"], default=END_OF_TIME_S), max(own["last_s"], default=0)

    (head_s, last_s), (first_s, end_s) = span_s(table.earlier[0]), span_s(table.input)
    return _pair(table.earlier[:1], table.input, first_s, min(first_s, head_s), end_s > last_s, 1)


def _with_missing(table: Candidate, prints: list[Run], chunks: list[KeyRange]) -> Candidate:
    """A row that has a new version is replaced however old it is. A forgotten one never is."""
    missing, alike = [table.missing], ["time_s", "key"]
    for chunk in chunks:
        rows = read_range(prints, chunk)
        new = rows.filter(input=table.input).select(*alike, is_updated=True).unique()
        rows = rows.filter(
            "is_missing", ~pl.col("is_forgotten"), pl.col("input").is_in(table.earlier)
        )
        is_replaced = (pl.col("time_s") >= table.from_s) | pl.col("is_updated").is_not_null()
        rows = rows.join(new, alike, "left", nulls_equal=True)
        missing.append(rows.select("line", "time_s", is_replaced=is_replaced))
    by_line = pl.concat(missing).group_by("line").agg(pl.min("time_s"), pl.col("is_replaced").any())
    return replace(table, missing=by_line)


def _pairs(now: Manifest, candidate: Candidate) -> pl.DataFrame:
    assert candidate.span_s and candidate.input is not None
    (head_s, last_s), latest = candidate.span_s, now.inputs[candidate.earlier[-1]]
    # Two files that meet within a minute may agree there by chance.
    is_only_an_edge = last_s - candidate.from_s < 60
    has_moved_on = now.inputs[candidate.input].span_s[1] > last_s
    fewest = latest.lines // 2 if is_only_an_edge else 1
    return _pair(candidate.earlier, candidate.input, candidate.from_s, head_s, has_moved_on, fewest)


def _pair(
    earlier: list[int],
    later: int | None,
    first_s: int,
    head_s: int,
    has_moved_on: bool,
    fewest: int,
) -> pl.DataFrame:
    return pl.DataFrame(
        {
            "earlier": earlier,
            "input": later,
            "first_s": first_s,
            "head_s": head_s,
            "has_moved_on": has_moved_on,
            "fewest_reports": fewest,
        }
    ).cast({pl.Int32: pl.Int64})


def _click_times(version: NewVersion, now: Manifest, from_s: int) -> pl.DataFrame:
    """Return the times of the stored clicks that a conversion file from this time on may name."""
    from_s -= now.spec.label_window_s
    parts = [p for p in now.parts if p.last_time_s >= from_s and now.spec.shape == "joined"]
    times = [pl.DataFrame(schema={"click": pl.UInt64, "click_s": pl.Int64})]
    for name in files_of(parts, "actions"):
        actions = read_table(version.path(name), ["click_id", "join_key", "filed_s"]).drop_nulls()
        times.append(actions.select(click=pl.col("join_key").hash(), click_s="filed_s"))
    return pl.concat(times).group_by("click").max()


def with_replacements(
    version: NewVersion, now: Manifest, replacing: list[Candidate], changes: list[TableChanges]
) -> Manifest:
    """Record what no longer stands, and which rows each database table has now."""
    missing = pl.concat([_MISSING.to_frame(), *(candidate.missing for candidate in replacing)])
    replaced, dropped = missing.filter("is_replaced"), missing.filter(~pl.col("is_replaced"))
    now = store_replaced_rows(version, now, replaced)
    now = store_row_keys(version, now, changes, dropped["line"])
    inputs = list(now.inputs)
    last_lines = np.cumsum([source.lines for source in inputs])
    for number in np.unique(last_lines.searchsorted(replaced["line"].to_numpy())):
        inputs[number] = replace(inputs[number], replaced_in=len(now.loads) - 1)
    for candidate in (candidate for candidate in replacing if not candidate.changes):
        for number in candidate.earlier:
            from_s = inputs[number].replaced_from_s
            if from_s is None or candidate.from_s < from_s:
                inputs[number] = replace(
                    inputs[number], replaced_from_s=candidate.from_s, replaced_in=len(now.loads) - 1
                )
    return replace(now, inputs=inputs)
