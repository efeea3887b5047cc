"""The conversions of each segment by when their clicks came and when they did, as in an insurer's
run-off triangle, beside what the one curve of all segments would give.

Time is cut into slots that count back from now, so every past slot ended at this time of day. A
conversion is early if it came within its click's slot, and else in one of a few stages of lateness.
"""

from dataclasses import dataclass, replace

import numpy as np

from gdfm.data_contracts.support.times import DAY_S
from gdfm.pipelines.forecasting.curve import Curve
from gdfm.pipelines.forecasting.recent import Floats, Integers, Recent, total

STAGES = 3
_FEWEST_SLOTS = 8
_PHASES = 720


@dataclass(frozen=True)
class Triangle:
    """The conversions and the exposure, as [segments, slots] or [stages, segments, slots]."""

    early: Floats
    usual_early: Floats
    late: Floats
    """The late conversions, by the slot of the conversion."""
    late_of_clicks: Floats
    """The late conversions, by the slot of the click."""
    exposure: Floats
    """The sum of p, or the clicks."""
    arrivals: Floats
    """The conversions of a unit of exposure, as [stages, click's slot, conversion's slot]."""
    to_come: Floats
    """The conversions still to come of a unit of exposure, as [stages, slots]."""

    def of(self, segments: Integers) -> "Triangle":
        return replace(
            self,
            early=self.early[segments],
            usual_early=self.usual_early[segments],
            late=self.late[:, segments],
            late_of_clicks=self.late_of_clicks[segments],
            exposure=self.exposure[segments],
        )

    def pooled(self) -> "Triangle":
        """Return the triangle with all segments as one."""
        names = ("early", "usual_early", "late", "late_of_clicks", "exposure")
        return replace(self, **{n: getattr(self, n).sum(axis=-2, keepdims=True) for n in names})


def slot_length_s(clicks: Recent) -> int:
    """Return the length of a slot: a day, unless the log is too short to hold a few."""
    return int(
        np.clip((clicks.time_s[-1] - clicks.time_s[0]) // _FEWEST_SLOTS, _least_s(clicks), DAY_S)
    )


def _least_s(clicks: Recent) -> int:
    """Return the shortest slot, so that a long window has no more slots than a year has days."""
    return max(1, clicks.spec.label_window_s // 365, int(clicks.age_s[0]) // 1_000)


def _mean_phases_s(clicks: Recent, edges: Integers, slot_s: int) -> Floats:
    """Return how far into their slot each phase's clicks are. With only dates, all are last."""
    counts, sums = (
        np.diff(running)[::-1].reshape(-1, _PHASES)
        for running in (edges, np.append(0, clicks.age_s.cumsum())[edges])
    )
    sums = sums - counts * slot_s * np.arange(len(counts))[:, None]
    return np.asarray(sums.sum(axis=0) / np.maximum(counts.sum(axis=0), 1))


def make_triangle(clicks: Recent, p: Floats, curve: Curve, slot_s: int) -> Triangle:
    slots, segments = int(clicks.age_s[0] // slot_s) + 1, clicks.segment_count
    # The clicks are in time order, so each phase of each slot is one stretch of them.
    edges_s = np.arange(slots * _PHASES, -1, -1) * slot_s / _PHASES
    edges = clicks.time_s.searchsorted(clicks.now_s - edges_s, "right")
    phases_s, lengths = _mean_phases_s(clicks, edges, slot_s), np.diff(edges)
    cell = clicks.segment * slots + np.repeat(np.arange(slots)[::-1], np.diff(edges[::_PHASES]))
    by_phase = np.diff(np.append(0, p.cumsum())[edges])[::-1].reshape(slots, _PHASES) + 1e-9
    early_share = np.repeat(np.tile(curve(phases_s)[::-1], slots), lengths)

    lags = np.arange(max(slots, -(-clicks.spec.label_window_s // slot_s) + 1))
    reached = by_phase @ curve(phases_s[:, None] + lags * slot_s) / by_phase.sum(axis=1)[:, None]
    steps = np.diff(reached, prepend=reached[:, :1]).clip(min=0)
    usual = steps.mean(axis=0)
    stage_of_lag = (STAGES * (usual.cumsum() - usual) / (usual.sum() + 1e-300)).astype(int)
    stage_of_lag = stage_of_lag.clip(max=STAGES - 1)
    by_stage = steps * (stage_of_lag == np.arange(STAGES)[:, None, None])
    slot = np.arange(slots)
    lag_of = (slot[:, None] - slot).clip(min=0)

    sold_cell, age_s = cell[clicks.sold], clicks.age_s[clicks.sold]
    lag = age_s // slot_s - (age_s - clicks.delay_s) // slot_s
    late_cell = (stage_of_lag[lag] * segments * slots + sold_cell - lag)[lag > 0]

    def by_cell(cells: Integers, amounts: Floats | None = None) -> Floats:
        return total(cells, amounts, segments * slots).reshape(segments, slots)

    return Triangle(
        early=by_cell(sold_cell[lag == 0]),
        usual_early=by_cell(cell, p * early_share),
        late=total(late_cell, None, STAGES * segments * slots).reshape(STAGES, segments, slots),
        late_of_clicks=by_cell(sold_cell[lag > 0]),
        exposure=by_cell(cell, p),
        arrivals=by_stage[:, slot[:, None], lag_of],
        to_come=(by_stage * (lags > slot[:, None])).sum(axis=2),
    )
