"""Works out how far conversions reach from the times at which they were reported.

A feed has habits: it may come in batches, and each batch or row may trail its events by a lag.
Only the reports up to a moment have a say in the watermark at that moment.
"""

from dataclasses import dataclass

import numpy as np

from gdfm.data_contracts.support.times import DAY_S, HOUR_S
from gdfm.pipelines.transform.silence import FEWEST_CONVERSIONS, MEMORY_S, TOO_MANY_MISSING, Times

_MOST_REPORTS = 200_000
_SHARE_REPORTED = 0.95
_PERIODS = 5
"""A habit must show in most of so many periods, so that one late file makes none."""
_LATE_S = HOUR_S
_SHORT_SILENCE_S = 900
_NEVER_S = 2**40


@dataclass(frozen=True)
class Habits:
    lag_s: int = 0
    """How long before a report the events lie that have nearly all been reported by then."""
    wait_s: int = 0
    """The longest time between two reports, or 0 if conversions usually come at once."""
    silence_s: int = _NEVER_S
    """A time without any conversion that chance does not explain."""


class ReportTimes:
    """The times at which conversions happened and were known, in the order of the latter."""

    def __init__(self, earliest_s: Times, happened_s: Times, known_s: Times) -> None:
        """The first two differ where a conversion has only its day or hour."""
        order = np.lexsort((happened_s, known_s))
        self._longest_wait_s = (known_s - earliest_s)[order]
        self._happened_s, self._known_s = happened_s[order], known_s[order]
        self._newest_report_s = np.append(0, self._known_s)
        self._late_reports_s = np.append(0, self._known_s[self._longest_wait_s > _LATE_S])
        self._newest_event_s = np.append(0, np.maximum.accumulate(self._happened_s))

    def newest_report_s(self, moments_s: Times | int) -> Times:
        return np.asarray(self._newest_report_s[self._known_s.searchsorted(moments_s, "right")])

    def habits_at(self, moment_s: int) -> Habits:
        from_s = int(self.newest_report_s(moment_s)) - MEMORY_S
        first, end = self._known_s.searchsorted([from_s, moment_s + 1])
        first = min(first, end - _PERIODS * FEWEST_CONVERSIONS).clip(min=0)
        if end - first < FEWEST_CONVERSIONS:
            comes_late = end and np.median(self._longest_wait_s[:end]) > _LATE_S
            return Habits(wait_s=_NEVER_S if comes_late else 0)
        used = slice(first, end, 1 + (end - first) // _MOST_REPORTS)
        happened_s, known_s = self._happened_s[used], self._known_s[used]
        gaps_s = np.sort(np.diff(known_s, prepend=happened_s.min()))

        # The rows of one upload may be minutes apart, which is little beside the usual wait.
        usual_gap_s = gaps_s[gaps_s.cumsum().searchsorted(gaps_s.sum() / 2)]
        report_before_s = self.newest_report_s(known_s - 1 - usual_gap_s // 4)
        overdue_s = (report_before_s - happened_s).clip(min=0)
        comes_late = _usual(self._longest_wait_s[used], 0.5) > _LATE_S
        mean_gap_s = np.ptp(happened_s) / (end - first)
        return Habits(
            _usual(overdue_s, _SHARE_REPORTED),
            int(np.diff(known_s).max()) if comes_late else 0,
            max(_SHORT_SILENCE_S, int(TOO_MANY_MISSING * mean_gap_s)),
        )

    def reach_s(self, moment_s: int, habits: Habits) -> int:
        """Return the watermark at this moment, if the feed has kept to its habits."""
        # Once the longest wait is over, a report is taken to have come and been empty.
        return max(int(self.newest_report_s(moment_s)), moment_s - habits.wait_s) - habits.lag_s

    def steps(self, from_s: int, until_s: int) -> list[list[int]]:
        """Trace the watermark hour by hour, as `Load.watermarks` holds it."""
        ends_s = np.append(
            np.arange(from_s // HOUR_S + 1, until_s // HOUR_S + 1) * HOUR_S - 1, until_s
        )
        steps, day, habits = list[list[int]](), None, Habits()
        was_prompt = was_waiting = False
        for start_s, end_s in zip([from_s, *(ends_s + 1).tolist()], ends_s.tolist(), strict=False):
            if end_s < self._known_s[0]:  # nothing shows yet that the feed works
                continue
            if day != (day := start_s // DAY_S) or habits.silence_s == _NEVER_S:
                habits = self.habits_at(end_s)
            reach_s = self.reach_s(end_s, habits)
            newest_s = int(self._newest_event_s[self._known_s.searchsorted(end_s, "right")])
            if reach_s - newest_s > habits.silence_s:
                reach_s = newest_s
            # A backlog counts from its last row, and may take until the next hour to come in.
            late_s = int(
                self._late_reports_s[self._late_reports_s.searchsorted(end_s, "right") - 1]
            )
            is_jump = reach_s - (steps[-1][1] if steps else 0) > 2 * HOUR_S
            if was_waiting := (is_jump and end_s - late_s < _SHORT_SILENCE_S and not was_waiting):
                continue
            is_prompt = reach_s == end_s and not habits.wait_s
            if is_prompt and was_prompt:
                steps[-1][1] = end_s
            elif is_prompt:
                steps.append([max(start_s, late_s), end_s])
            elif not steps or reach_s > steps[-1][1]:
                steps.append([max(start_s, int(self.newest_report_s(end_s))), reach_s])
            was_prompt = is_prompt
        return steps


def _usual(values: Times, share: float) -> int:
    """Return this quantile of the values, as it is in a usual period."""
    periods = np.array_split(values, min(_PERIODS, len(values) // FEWEST_CONVERSIONS))
    quantiles = [np.quantile(period, share, method="lower") for period in periods]
    return int(np.quantile(quantiles, 0.5, method="lower"))
