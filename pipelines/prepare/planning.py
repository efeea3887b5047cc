"""Decides which clicks go into which part, and which stored parts must be written again."""

from dataclasses import dataclass, field, replace

import numpy as np

from gdfm.data_contracts.manifest import Held, Part
from gdfm.data_contracts.spec.model import Spec
from gdfm.data_contracts.store import NewVersion
from gdfm.data_contracts.support.times import DAY_S
from gdfm.pipelines.engine.local import Engine
from gdfm.pipelines.engine.spill import KeyRange, Keys, Run, plan_ranges

PART_ROWS = 500_000
SHARED_PART_BYTES = 120_000_000
"""Small days share a part up to this size, so that a wide log needs no more memory for it."""
_BYTES_PER_VALUE = 16


@dataclass(frozen=True)
class Plan:
    first_click_id: int
    first_time_s: int
    """Of its first click, at least to the minute."""
    stored: Part | None = None
    minutes: KeyRange | None = None
    """Of new clicks, which follow any stored ones."""
    held: list[Held] = field(default_factory=list)
    """The stored clicks' actions that were not yet due."""

    @property
    def rows(self) -> int:
        return sum(source.rows for source in (self.stored, self.minutes) if source)


def plan_parts(
    engine: Engine, version: NewVersion, spec: Spec, clicks: list[Run], until_s: int
) -> list[Plan]:
    """The parts to write. They do not depend on the memory limit, so neither do the files."""
    plans = [Plan(part.first_click_id, part.first_time_s, part) for part in version.stored_parts]
    shared_rows = _rows_in_a_shared_part(spec, clicks)
    for minutes in plan_ranges(clicks, PART_ROWS, lambda keys: _pages(spec, keys * 60)):
        if minutes.rows > PART_ROWS:
            engine.check_fit(minutes.rows, "clicks in one minute")
        if plans and _has_room(spec, plans[-1], minutes, shared_rows):
            plans[-1] = _extended(plans[-1], minutes)
        else:
            next_id = plans[-1].first_click_id + plans[-1].rows if plans else 0
            plans.append(Plan(next_id, minutes.first * 60, minutes=minutes))

    awaited: dict[int | None, list[Held]] = {}
    for held in version.stored_held("outcomes"):
        awaited.setdefault(held.first_click_id, []).append(held)
    changing = {
        *(part.first_click_id for part in version.open_parts),
        *(held.first_click_id for held in version.stored_held("outcomes") if held.due_s <= until_s),
    }
    return [
        replace(plan, held=awaited.get(plan.first_click_id, []))
        for plan in plans
        if plan.minutes or plan.first_click_id in changing
    ]


def _rows_in_a_shared_part(spec: Spec, clicks: list[Run]) -> int:
    text_bytes = sum(run.text_bytes for run in clicks) // max(1, sum(run.rows for run in clicks))
    return SHARED_PART_BYTES // (_BYTES_PER_VALUE * len(spec.click_inputs) + text_bytes)


def _pages(spec: Spec, times_s: Keys) -> Keys:
    """A number that goes up with each day, and where pretraining ends."""
    return (times_s - spec.valid_from_s) // DAY_S + (times_s >= spec.stream_start_s)


def _has_room(spec: Spec, plan: Plan, minutes: KeyRange, shared_rows: int) -> bool:
    times_s = np.array([plan.first_time_s, minutes.first * 60])
    if times_s[0] < spec.stream_start_s <= times_s[1]:
        return False
    rows, is_one_day = plan.rows + minutes.rows, len(set(_pages(spec, times_s))) == 1
    return rows <= PART_ROWS and (is_one_day or rows <= shared_rows)


def _extended(plan: Plan, more: KeyRange) -> Plan:
    if plan.minutes:
        more = KeyRange(plan.minutes.first, more.last, plan.minutes.rows + more.rows)
    return replace(plan, minutes=more)
