"""The sample of reveals, against a plain loop and against the unsampled weights."""

import numpy as np
import pytest
import torch

from gdfm.training.data.sampling import NewsSample

AGES_S, REACHED = [10, 100, 1_000, 10_000], torch.tensor([0, 0.6, 0.9, 0.9, 1])


def test_unsampled_it_keeps_each_click_s_last_reveal_unless_it_had_converted_before():
    rows = [(7, 0, -1), (3, 2, 50), (7, 1, -1), (5, 1, 50), (4, 3, 1_001), (5, 2, 50), (0, 0, 10)]
    kept, first = NewsSample(AGES_S, REACHED, np.inf, 0).pick(*np.array(rows).T)
    assert [rows[row] for row in kept] == [(0, 0, 10), (4, 3, 1_001), (5, 2, 50), (7, 1, -1)]
    assert first.tolist() == [0, 3, 1, 0]


def test_a_late_click_s_reveals_are_not_joined_across_one_that_was_learned_before():
    rows = [(7, 0, -1), (7, 1, -1), (7, 3, 500)]
    kept, first = NewsSample(AGES_S, REACHED, np.inf, 0).pick(*np.array(rows).T)
    assert (kept.tolist(), first.tolist()) == ([1], [0])


@pytest.mark.parametrize(("first", "last"), [(0, 0), (1, 1), (2, 2), (3, 3), (1, 3), (0, 1)])
def test_the_weights_of_rows_without_news_add_up_and_every_conversion_is_kept(first, last):
    sample, clicks = NewsSample(AGES_S, REACHED, 1, seed=1), 20_000
    entry = np.repeat(np.arange(first, last + 1), clicks)
    click_id = np.tile(np.arange(clicks) * 2, last + 1 - first)
    converts = click_id % 10 == 0
    kept, _ = sample.pick(click_id, entry, np.where(converts & (entry == last), AGES_S[last], -1))
    assert converts[kept].sum() == clicks / 5
    weight = (~converts[kept]).sum() / float(sample.chances[first, last])
    assert weight == pytest.approx(0.8 * clicks, rel=0.03)


def test_a_click_that_never_converts_is_kept_about_as_often_as_asked():
    sample, click_id = NewsSample(AGES_S, REACHED, 1, seed=0), np.arange(1_000)
    kept = [sample.pick(click_id, click_id * 0 + entry, click_id * 0 - 1)[0] for entry in range(4)]
    times = np.bincount(np.concatenate(kept), minlength=len(click_id))
    assert times.min() == 1 and times.mean() == pytest.approx(1.025, abs=0.005)
