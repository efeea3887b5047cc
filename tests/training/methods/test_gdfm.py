"""GDFM's weights and loss, against values worked out on paper."""

from math import exp, log

import pytest
import torch

from gdfm.training.methods.gdfm import gdfm_loss
from gdfm.training.methods.weights import conditional_entropy, information_weights
from gdfm.training.networks.models import action_log_likelihood

# Counts as [a][y], of 8 clicks of which 4 convert.
NOTHING_SEEN = [[4, 4], [0, 0]]  # H = ln 2
HALF_SEEN = [[4, 2], [0, 2]]  # H = 3/4 · H(1/3) = 0.4773856
ALL_SEEN = [[4, 0], [0, 4]]  # H = 0


def test_conditional_entropy():
    entropy = conditional_entropy(torch.tensor([NOTHING_SEEN, HALF_SEEN, ALL_SEEN]))
    assert entropy.tolist() == pytest.approx([0.6931472, 0.4773856, 0], abs=1e-7)


def test_weights_of_one_action():
    # H/max H = 1, 0.688722, 0 and δ/max δ = 0, 0.1, 1, so with α = 2 and β = 1 the raw weights are
    # e^-2 = 0.135335, e^-1.477444 = 0.228220 and e^-1 = 0.367879, with mean 0.243812.
    counts = torch.tensor([[NOTHING_SEEN], [HALF_SEEN], [ALL_SEEN]])
    weights = information_weights(counts, [0, 10, 100], alpha=2, beta=1)
    assert weights[:, 0].tolist() == pytest.approx([0.555081 / 3, 0.936051 / 2, 1.508867], abs=1e-5)


def test_weights_are_scaled_over_all_actions_together():
    counts = torch.tensor([[NOTHING_SEEN, ALL_SEEN], [ALL_SEEN, ALL_SEEN]])
    mean = (exp(-2.5) + exp(-0.5) + 2 * exp(-1)) / 4
    expected = [exp(-2.5) / 2, exp(-0.5) / 2, exp(-1), exp(-1)]
    weights = information_weights(counts, [5, 10], alpha=2, beta=1)
    assert (weights.flatten() * mean).tolist() == pytest.approx(expected)


def test_weights_without_any_conversion():
    counts = torch.tensor([[[[8, 0], [0, 0]]]] * 2)
    assert information_weights(counts, [0, 1], alpha=2, beta=0).tolist() == [[0.5], [1]]


def test_loss():
    q, anchor = torch.tensor([[0.8, 0.2], [0.5, 0.5]]), torch.tensor([[0.5, 0.5], [0.5, 0.5]])
    # q(a = 1|x,y), as [y][time][action]; the same for both clicks.
    action = torch.tensor([[[0.1, 0.2], [0.1, 0.3]], [[0.6, 0.7], [0.9, 0.8]]]).expand(2, 2, 2, 2)
    seen = torch.tensor([[[0, 1], [0, 0]], [[0, 0], [1, 0]]]).bool()
    due = torch.tensor([[True, False], [True, True]])
    weights = torch.tensor([[0.5, 0.25], [2.0, 1.0]])

    log_action = action_log_likelihood(action.logit()[..., None], seen)
    loss = gdfm_loss(q.log(), log_action, anchor.log(), due, weights, 0.01)

    first = 0.5 * log(0.8 * 0.9 + 0.2 * 0.4) + 0.25 * log(0.8 * 0.2 + 0.2 * 0.7)
    second = 0.5 * log(0.65) + 0.25 * log(0.55) + 2 * log(0.5) + 1 * log(0.45)
    divergence = (0.5 * log(0.5 / 0.8) + 0.5 * log(0.5 / 0.2) + 0) / 2
    assert -(first + second) / 3 + 0.01 * divergence == pytest.approx(0.988522, abs=1e-6)
    assert float(loss) == pytest.approx(0.988522, abs=1e-5)
