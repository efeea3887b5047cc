"""Decides which stored reports no longer stand, since their file or table was written again."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import polars as pl

from gdfm.data_contracts.manifest import Manifest
from gdfm.pipelines.engine.local import Engine
from gdfm.pipelines.engine.models import open_models
from gdfm.pipelines.engine.spill import KeyRange, Run, read_range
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
    last_s: int
    is_certain: bool = False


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
            candidates += [Candidate(n, gone, first_s, first_s, is_certain=True) for n in added]

    by_name: dict[str, set[int]] = {}
    for n in (n for n in stored if inputs[n].span_s):
        for name in {inputs[n].source, inputs[n].location}:
            by_name.setdefault(name, set()).add(n)
    in_tables = frozenset().union(*tables.values())
    for n in (
        n for n in new if inputs[n].continues is None and inputs[n].location not in in_tables
    ):
        first_s, last_s = inputs[n].span_s
        selves = by_name.get(inputs[n].source, set()) | by_name.get(inputs[n].location, set())
        if earlier := sorted(m for m in selves if inputs[m].span_s[1] >= first_s):
            last_s = max(inputs[m].span_s[1] for m in earlier)
            candidates.append(Candidate(n, earlier, first_s, last_s))
    return candidates


def judge_candidates(
    engine: Engine,
    now: Manifest,
    candidates: list[Candidate],
    prints: list[Run],
    chunks: list[KeyRange],
) -> list[Candidate]:
    """Keep the files that repeat most of the reports that they would replace."""
    replacing = [candidate for candidate in candidates if candidate.is_certain]
    doubtful = {c.input: c for c in candidates if not c.is_certain}
    if not doubtful:
        return replacing
    pairs = [(c.input, earlier, c.from_s) for c in doubtful.values() for earlier in c.earlier]
    frames = {
        "candidates": pl.DataFrame(pairs, ["input", "earlier", "from_s"], orient="row"),
        "inputs": inputs_table(now),
    }

    def count(chunk: KeyRange) -> pl.DataFrame:
        with open_models(
            engine, now.spec, frames | {"fingerprints": read_range(prints, chunk)}
        ) as models:
            return models.fetch("staging/repeated_rows")

    counts = pl.concat(engine.map(count, chunks)).group_by("input").sum().sort("input")
    for number, rows, repeated in counts.iter_rows():
        candidate = doubtful[number]
        latest = now.inputs[candidate.earlier[-1]]
        # Two files that meet within a minute may agree there by chance.
        is_more_than_an_edge = (
            candidate.last_s - candidate.from_s >= 60 or 2 * rows >= latest.lines - 1
        )
        if 2 * repeated > rows and is_more_than_an_edge:
            has_moved_on = now.inputs[number].span_s[1] > candidate.last_s
            # If rows were deleted, its first ones may have been too.
            if repeated < rows and not has_moved_on:
                candidate = replace(candidate, from_s=min(candidate.from_s, latest.span_s[0]))
            replacing.append(candidate)
    return replacing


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
