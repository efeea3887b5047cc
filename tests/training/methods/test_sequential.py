"""Sequential's loss against the closed form, and its hazards against the rules of probability."""

import itertools
from math import exp, log

import pytest
import torch

from gdfm.training.methods.sequential import HazardModel, sequential_loss
from gdfm.training.run import make_setup

from helpers import SMALL_NETWORK


def test_with_conversions_only_it_is_cross_entropy_on_the_news(criteo_data):
    model = HazardModel(make_setup(criteo_data, 0, None, "cpu", SMALL_NETWORK))
    p, reached = 0.3, [0, 0.1, 0.2, 0.25, 0.4, 0.5, 0.8, 1]  # F_0 to F_7
    hazards = torch.tensor([(b - a) / (1 - a) for a, b in itertools.pairwise(reached)])
    logits, weights = hazards.logit(1e-6).expand(1, 2, 7)[..., None], torch.arange(1.0, 8)

    for j, converts in itertools.product(range(7), (False, True)):
        seen = ((torch.arange(7) == j) & converts).view(1, 7, 1)
        news = model.log_news(logits, seen)
        loss = sequential_loss(torch.tensor([[1 - p, p]]).log(), news, torch.tensor([j]), weights)
        chance = p * (reached[j + 1] - reached[j]) / (1 - p * reached[j])
        assert float(loss) == pytest.approx(
            -(j + 1) * log(chance if converts else 1 - chance), 1e-4
        )


@torch.no_grad()
def test_terms_add_up_to_a_likelihood_that_sums_to_one(taobao_data):
    model = HazardModel(make_setup(taobao_data, 0, None, "cpu", SMALL_NETWORK))
    generator = torch.Generator().manual_seed(0)
    model.shifts.normal_(generator=generator)
    # Every way in which 3 actions can first show at one of 5 times, or never.
    first = torch.tensor(list(itertools.product(range(6), repeat=3)))
    seen = first[:, None] <= torch.arange(5)[:, None]
    news = model.log_news(
        torch.randn(1, 2, 5, 3, generator=generator).expand(216, -1, -1, -1), seen
    )
    log_q = torch.tensor([[0.7, 0.3]]).log()

    def likelihood(row):
        terms = (
            sequential_loss(log_q, news[row : row + 1], torch.tensor([j]), torch.ones(5))
            for j in range(5)
        )
        return exp(-sum(terms))

    likelihoods = torch.tensor([likelihood(row) for row in range(216)])
    assert float(likelihoods.sum()) == pytest.approx(1, abs=1e-4)
    assert float(likelihoods[first[:, 0] < 5].sum()) == pytest.approx(0.3, abs=1e-4)
