"""Strays are a few times beyond a long gap, at either end of a log."""

import polars as pl
import pytest

from gdfm.pipelines.loading.time_counts import TimeCounts

from own_logs import DAY, HOUR, START

BULK = [START + 60 * minute for minute in range(1_000)]
END = BULK[-1]


@pytest.mark.parametrize(
    ("others", "span"),
    [
        ([], (START, END)),
        ([START - DAY, END + DAY, END + 2 * DAY], (START - DAY, END + 2 * DAY)),
        ([START - DAY - 1, END + HOUR, END + HOUR + DAY + 1], (START, END + HOUR)),
        ([END + 9 * DAY] * 11, (START, END + 9 * DAY)),
        ([5] * 300, (START, END)),
    ],
    ids=["none", "after short gaps", "after long gaps", "too many", "without a date"],
)
def test_the_bulk_of_a_log(others, span):
    assert TimeCounts.of(pl.Series(BULK + others)).bulk_s() == span


def test_each_gap_is_judged_by_the_times_beyond_it():
    times, asked = TimeCounts.of(pl.Series([HOUR, HOUR + 5, 3 * HOUR, 9 * HOUR])), []
    reached = times.last_before_strays(0, lambda *gap: asked.append(gap) or gap[0] == 1)
    assert reached == 3 * HOUR
    assert asked == [(4, HOUR), (2, 2 * HOUR - 5), (1, 6 * HOUR)]
