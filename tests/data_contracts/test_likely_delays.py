import numpy as np
import pytest

from gdfm.data_contracts.likely_delays import likely_delays_s


def test_a_likely_delay_lies_within_its_day_and_an_exact_one_stays():
    ids = np.arange(10_000)
    drawn = likely_delays_s(ids, np.zeros(10_000), np.full(10_000, 15 * 3_600))
    assert drawn.min() >= 0 and drawn.max() <= 15 * 3_600
    assert np.median(drawn) == pytest.approx(3 * 3_600, rel=0.01)  # √(1 h · 16 h) − 1 h
    assert likely_delays_s(ids[:2], np.array([-1, -1]), np.array([77, -1])).tolist() == [77, -1]
