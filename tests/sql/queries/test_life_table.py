"""The one delay curve, against SciPy's and against rows worked out on paper."""

import numpy as np
import polars as pl
import pytest
from scipy import stats

from gdfm.sql.life_table import life_table


def test_each_segment_s_event_share_is_scipy_s_kaplan_meier():
    rng = np.random.default_rng(0)
    delay_s, watched_s = rng.integers(40, size=(2, 900))
    exits = pl.DataFrame(
        {
            "segment": ["a", "b", None] * 300,
            "delay_s": np.minimum(delay_s, watched_s),
            "events": delay_s <= watched_s,
            "leaving": 1,
        }
    )
    curves = life_table(exits).partition_by("segment", as_dict=True)
    for segment, rows in exits.group_by("segment"):
        sample = stats.CensoredData.right_censored(rows["delay_s"], ~rows["events"])
        expected = stats.ecdf(sample).cdf.evaluate(curves[segment]["delay_s"])
        assert curves[segment]["event_share"].to_numpy() == pytest.approx(expected)


def test_mean_events_with_weights_and_a_late_entry():
    # Of a weight of 4, 1.5 leaves after 10 s. A weight of 2.5 enters after 15 s.
    exits = pl.DataFrame(
        {"delay_s": [10, 15, 20, 30], "events": [1, 0, 2, 0], "leaving": [1.5, -2.5, 0, 5]}
    )
    assert life_table(exits).select("delay_s", "at_risk", "mean_events").rows() == [
        (10, 4, 1 / 4),
        (20, 5, pytest.approx(1 / 4 + 2 / 5)),
    ]
    assert life_table(exits.clear()).is_empty()
