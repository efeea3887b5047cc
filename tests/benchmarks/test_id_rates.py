import numpy as np
import pytest
from id_rates import RECENT_S, History, best_pairs

DAY_S, WINDOW_S = 86_400, 5 * 86_400


def simulate(clicks, grain_s=3_600):
    """Times lie on a coarse grid, give or take a second, so that many fall on a boundary."""
    rng = np.random.default_rng(0)
    time_s = rng.integers(12 * DAY_S // grain_s, size=clicks) * grain_s
    time_s = np.sort(time_s + rng.integers(-1, 2, clicks))
    delay_s = rng.exponential(DAY_S / grain_s, clicks).astype(int) * grain_s
    converts = (rng.random(clicks) < 0.3) & (delay_s <= WINDOW_S)
    return History(time_s, np.where(converts, delay_s, -1)), rng.integers(7, size=clicks)


def test_counts_equal_a_loop_over_the_earlier_clicks():
    history, ids = simulate(500)
    now_s = history.time_s // 7_200 * 7_200
    curve = history.delay_curve(8 * DAY_S, WINDOW_S)
    expected = np.zeros((2, 2, len(ids)))
    for click, now in enumerate(now_s):
        for other, time_s, delay_s in zip(ids, history.time_s, history.delay_s, strict=True):
            if other == ids[click] and time_s < now:
                due = curve.shares[curve.ages_s <= now - 1 - time_s][-1]
                known = np.array([delay_s >= 0 and time_s + delay_s < now, due])
                expected[:, :, click] += known, known * (time_s >= now - RECENT_S)
    assert history.counts(ids, now_s, curve) == pytest.approx(expected, abs=1e-4)


def test_nothing_is_known_early():
    history, ids = simulate(2_000)
    cut_s = 6 * DAY_S
    is_past = history.time_s < cut_s
    delay_s = np.where(history.time_s + history.delay_s < cut_s, history.delay_s, -1)
    other_future = History(history.time_s, np.where(is_past, delay_s, 0))
    now_s = history.time_s // DAY_S * DAY_S
    first, second = (
        log.counts(ids, now_s, log.delay_curve(cut_s, WINDOW_S)) for log in (history, other_future)
    )
    assert np.array_equal(first[..., now_s <= cut_s], second[..., now_s <= cut_s])
    assert not np.array_equal(first, second)


def test_conversions_over_exposure_find_the_rate_of_open_clicks():
    history, ids = simulate(200_000, grain_s=60)
    curve = history.delay_curve(6 * DAY_S, WINDOW_S)
    counts = history.counts(0 * ids, np.full_like(ids, 9 * DAY_S), curve)[:, :, 0]
    assert counts[:, 0] / counts[:, 1] == pytest.approx(0.3, rel=0.03)


def test_the_pair_that_decides_the_rate_is_chosen():
    rng = np.random.default_rng(0)
    ids = {name: rng.integers(4, size=20_000) for name in "abcd"}
    y = rng.random(20_000) < np.where(ids["b"] == ids["d"], 0.3, 0.1)
    assert sorted(*best_pairs(ids, y, 1)) == ["b", "d"]
