"""Pairs of features that count as one more each, such as an advertiser with a device.

A network learns only slowly that an effect differs by advertiser, and a linear model never does.
"""

from collections.abc import Sequence
from itertools import combinations, count

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from gdfm.data_contracts.spec.model import Feature

_MULTIPLIER = 2**31 - 1
_BINS_PER_PAIR, _FEWEST_BINS, _MOST_BINS = 8, 1_000, 2**19
_PRIOR = 0.02
"""The variance of a pair's own effect, in logits."""
_LEAST_EVIDENCE = 3
_MOST_FIELDS, _SHORTLIST = 32, 24

Floats = NDArray[np.float64]


def crossed(bins: Tensor, crosses: Tensor | None) -> Tensor:
    """Add a column for each row of `crosses`, which holds two fields and a number of bins."""
    if crosses is None:
        return bins
    bins, (first, second, sizes) = bins.long(), crosses.unbind(dim=1)
    pairs = bins.index_select(1, first) * _MULTIPLIER + bins.index_select(1, second)
    return torch.cat([bins, pairs % sizes], dim=1)


def with_crosses(features: Sequence[Feature], crosses: Tensor | None) -> list[Feature]:
    """Describe the columns of `crossed`, under names that no spec can have."""
    sizes = [] if crosses is None else crosses[:, 2].tolist()
    return [*features, *(Feature(f"^cross {n}", "", "id", size) for n, size in enumerate(sizes))]


def choose_crosses(
    bins: NDArray[np.int64], effects: Floats, slope: Floats, curvature: Floats, most: int
) -> Tensor | None:
    """Take, one by one, the pair that explains most of what a linear model has left.

    `bins` and that model's `effects` are [fields, rows]. The others are its loss's derivatives.
    """
    fields = np.argsort(-effects.std(axis=1), kind="stable")[:_MOST_FIELDS]
    codes = {int(field): np.unique(bins[field], return_inverse=True)[1] for field in sorted(fields)}

    def fit(pair: tuple[int, int]) -> tuple[float, Floats, NDArray[np.int64]]:
        """Return the log of the pair's Bayes factor, its weights, and each row's among them."""
        first, second = (codes[field] for field in pair)
        cells = (first * (second.max() + 1) + second) % _prime_from(_MOST_BINS // 2)
        pull, information = -np.bincount(cells, slope), np.bincount(cells, curvature)
        weights = pull / (information + 1 / _PRIOR)
        return (pull * weights - np.log1p(information * _PRIOR)).sum() / 2, weights, cells

    pairs, chosen = list(combinations(codes, 2)), list[list[int]]()
    while pairs and len(chosen) < most:
        best, *pairs = sorted(pairs, key=lambda pair: -fit(pair)[0])[:_SHORTLIST]
        evidence, weights, cells = fit(best)
        if evidence < _LEAST_EVIDENCE:
            break
        slope = slope + curvature * weights[cells]
        wanted = np.clip(_BINS_PER_PAIR * len(np.unique(cells)), _FEWEST_BINS, _MOST_BINS)
        chosen.append([*best, _prime_from(int(wanted))])
    return torch.tensor(chosen) if chosen else None


def _prime_from(number: int) -> int:
    return next(n for n in count(number) if all(n % d for d in range(2, int(n**0.5) + 1)))
