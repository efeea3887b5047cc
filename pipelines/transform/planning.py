"""Decides which clicks go into which part, and which stored parts must be written again.

Parts divide all time among them, at whole minutes. They do not depend on the memory limit, so
neither do the files.
"""

from dataclasses import dataclass, field, replace
from itertools import groupby

import numpy as np

from gdfm.data_contracts.manifest import Manifest, Part
from gdfm.data_contracts.spec.model import Spec
from gdfm.data_contracts.store import NewVersion
from gdfm.data_contracts.support.times import DAY_S
from gdfm.pipelines.engine.local import Engine
from gdfm.pipelines.engine.spill import (
    KeyRange,
    Keys,
    Run,
    count_keys,
    cut_ranges,
    read_range,
    rows_in,
)
from gdfm.pipelines.engine.tables import read_table

PART_ROWS = 500_000
SHARED_PART_BYTES = 120_000_000
"""Small days share a part up to this size, so that a wide log needs no more memory for it."""
_BYTES_PER_VALUE = 16
_LAST_MINUTE = 2**40


@dataclass(frozen=True)
class Moves:
    """What goes into the parts and out of them, in scratch files by the minute."""

    entering: list[Run]
    """Click reports. Those with a `click_id` have been a click before."""
    leaving: list[Run] = field(default_factory=list)
    actions: list[Run] = field(default_factory=list)
    outdated: list[Run] = field(default_factory=list)


@dataclass(frozen=True)
class Plan:
    minutes: KeyRange
    """All the time that it is for, and how many clicks it will have."""
    stored: list[Part]
    """The parts that have had any of that time."""
    has_other_clicks: bool
    next_click_id: int = 0


def plan_parts(
    engine: Engine, version: NewVersion, earlier: Manifest, now: Manifest, moves: Moves
) -> tuple[list[Plan], int]:
    """Return the parts to write, and the next free click id after them."""
    spec, parts, plans = now.spec, now.parts, list[Plan]()
    minutes = _minutes_of(parts)
    # Days are counted from the start, so with a new one every part has another.
    has_moved = spec.valid_from_s != earlier.spec.valid_from_s
    are_recut = [
        has_moved or bool(rows_in([*moves.entering, *moves.leaving], of_part))
        for of_part in minutes
    ]
    _spread_over_emptied(are_recut, minutes, moves)
    if not parts:
        plans = _cut(engine, version, spec, moves, [], KeyRange(0, _LAST_MINUTE, 0))

    ends_s = {earlier.complete_until, now.complete_until}
    for is_recut, group in groupby(range(len(parts)), are_recut.__getitem__):
        places = list(group)
        if is_recut:
            whole = KeyRange(minutes[places[0]].first, minutes[places[-1]].last, 0)
            plans += _cut(engine, version, spec, moves, [parts[n] for n in places], whole)
            continue
        for n in places:
            is_open = len(ends_s) > 1 and parts[n].last_time_s + spec.label_window_s > min(ends_s)
            if is_open or rows_in([*moves.actions, *moves.outdated], minutes[n]):
                plans.append(Plan(minutes[n], [parts[n]], has_other_clicks=False))

    next_id = now.next_click_id
    for place, plan in enumerate(plans):
        plans[place], rows = (
            replace(plan, next_click_id=next_id),
            rows_in(moves.entering, plan.minutes),
        )
        if rows and now.next_click_id:
            rows = read_range(moves.entering, plan.minutes, ["click_id"])["click_id"].null_count()
        next_id += rows
    return plans, next_id


def _minutes_of(parts: list[Part]) -> list[KeyRange]:
    firsts = [0, *(part.from_s // 60 for part in parts[1:]), _LAST_MINUTE + 1]
    return [KeyRange(firsts[n], firsts[n + 1] - 1, part.rows) for n, part in enumerate(parts)]


def _spread_over_emptied(are_recut: list[bool], minutes: list[KeyRange], moves: Moves) -> None:
    """A part that loses all its clicks leaves its time to its neighbours."""
    for place, of_part in enumerate(minutes):
        if of_part.rows + rows_in(moves.entering, of_part) == rows_in(moves.leaving, of_part):
            for neighbour in range(max(0, place - 1), min(len(minutes), place + 2)):
                are_recut[neighbour] = True


def _cut(
    engine: Engine,
    version: NewVersion,
    spec: Spec,
    moves: Moves,
    parts: list[Part],
    whole: KeyRange,
) -> list[Plan]:
    """Divide some time anew: by days of up to `PART_ROWS`, of which small ones share a part."""
    leaving_keys, leaving_rows = count_keys([run.counts(whole) for run in moves.leaving])
    counts = [(leaving_keys, -leaving_rows), *(run.counts(whole) for run in moves.entering)]
    for part in parts:
        times_s = read_table(version.path(part.files["clicks"]), ["click_time_s"]).to_series()
        counts.append(np.unique(times_s.to_numpy() // 60, return_counts=True))
    ranges, shared_rows = list[KeyRange](), _rows_in_a_shared_part(spec, moves.entering)
    for more in cut_ranges(*count_keys(counts), PART_ROWS, lambda keys: _pages(spec, keys * 60)):
        if more.rows > PART_ROWS:
            engine.check_fit(more.rows, "clicks in one minute")
        if ranges and _has_room(spec, ranges[-1], more, shared_rows):
            ranges[-1] = KeyRange(ranges[-1].first, more.last, ranges[-1].rows + more.rows)
        else:
            ranges.append(more)

    firsts, plans = [whole.first, *(more.first for more in ranges[1:]), whole.last + 1], []
    for place, more in enumerate(ranges):
        minutes = KeyRange(firsts[place], firsts[place + 1] - 1, more.rows)
        stored = [
            part
            for part, had in zip(parts, _minutes_of(parts), strict=True)
            if had.first <= minutes.last and had.last >= minutes.first
        ]
        plans.append(Plan(minutes, stored, has_other_clicks=True))
    return plans


def _rows_in_a_shared_part(spec: Spec, clicks: list[Run]) -> int:
    text_bytes = sum(run.text_bytes for run in clicks) // max(1, sum(run.rows for run in clicks))
    return SHARED_PART_BYTES // (_BYTES_PER_VALUE * max(1, len(spec.click_inputs)) + text_bytes)


def _pages(spec: Spec, times_s: Keys) -> Keys:
    """Return a number that goes up with each day, and where pretraining ends."""
    return (times_s - spec.valid_from_s) // DAY_S + (times_s >= spec.stream_start_s)


def _has_room(spec: Spec, minutes: KeyRange, more: KeyRange, shared_rows: int) -> bool:
    times_s = np.array([minutes.first, more.first]) * 60
    if times_s[0] < spec.stream_start_s <= times_s[1]:
        return False
    rows, is_one_day = minutes.rows + more.rows, len(set(_pages(spec, times_s))) == 1
    return rows <= PART_ROWS and (is_one_day or rows <= shared_rows)
