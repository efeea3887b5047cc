"""Decides which stored reports no longer stand, since their file or table was written again."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import polars as pl

from gdfm.data_contracts.manifest import Manifest, files_of
from gdfm.data_contracts.store import NewVersion
from gdfm.pipelines.engine.local import Engine
from gdfm.pipelines.engine.models import open_models
from gdfm.pipelines.engine.spill import KeyRange, Run, read_range
from gdfm.pipelines.engine.tables import read_table
from gdfm.pipelines.sources.delta import removed_from
from gdfm.pipelines.transform.reports import inputs_table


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


def find_candidates(now: Manifest, tables: Mapping[str, frozenset[str]]) -> list[Candidate]:
    """`tables` has the current files of each Delta table among the sources."""
    inputs, load = now.inputs, len(now.loads) - 1
    new = [n for n, source in enumerate(inputs) if source.load == load and source.span_s]
    stored = [n for n, source in enumerate(inputs) if source.load < load]
    candidates = []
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
    pairs = pl.concat(_pairs(now, candidate) for candidate in doubtful.values())
    frames = {
        "candidates": pairs,
        "inputs": inputs_table(now),
        "click_times": _click_times(version, now, pairs.select(pl.min("head_s")).item()),
    }

    def count(chunk: KeyRange) -> pl.DataFrame:
        tables = frames | {"fingerprints": read_range(prints, chunk)}
        with open_models(engine, now.spec, tables) as models:
            return models.fetch("staging/repeated_rows")

    tables = {"candidates": pairs, "repeated_rows": pl.concat(engine.map(count, chunks))}
    with open_models(engine, now.spec, tables) as models:
        spans = models.fetch("staging/replaced_spans").iter_rows()
    return certain + [replace(doubtful[number], from_s=from_s) for number, from_s in spans]


def _pairs(now: Manifest, candidate: Candidate) -> pl.DataFrame:
    assert candidate.span_s and candidate.input is not None
    (head_s, last_s), latest = candidate.span_s, now.inputs[candidate.earlier[-1]]
    # Two files that meet within a minute may agree there by chance.
    is_only_an_edge = last_s - candidate.from_s < 60
    return pl.DataFrame(
        {
            "earlier": candidate.earlier,
            "input": candidate.input,
            "first_s": candidate.from_s,
            "head_s": head_s,
            "has_moved_on": now.inputs[candidate.input].span_s[1] > last_s,
            "fewest_reports": latest.lines // 2 if is_only_an_edge else 1,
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


def with_replacements(now: Manifest, replacing: list[Candidate]) -> Manifest:
    inputs = list(now.inputs)
    for candidate in replacing:
        for number in candidate.earlier:
            from_s = inputs[number].replaced_from_s
            if from_s is None or candidate.from_s < from_s:
                inputs[number] = replace(
                    inputs[number], replaced_from_s=candidate.from_s, replaced_in=len(now.loads) - 1
                )
    return replace(now, inputs=inputs)
