"""Keeps every reveal that shows a conversion, and a sample of the many that bring no news.

A click's chances at its ages are laid end to end, and it is kept wherever they pass a whole number
from its own random start. So its weights add up to almost what they would have been unsampled.

An age is sampled in proportion to the conversions that it usually brings.
"""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from gdfm.training.data.dataset import UNKNOWN

Wholes = NDArray[np.int64]

_LEAST_SHARE = 0.025
"""So that no row has a great weight, also if its age comes to bring more conversions."""
_ROOT_OF_THREE = np.uint64(0xBB67AE8584CAA73B)


class NewsSample:
    def __init__(self, ages_s: list[int], reached: Tensor, per_click: float, seed: int) -> None:
        """`reached` is the usual F before the first age, and at each."""
        self._ages_s, self._shift = np.array(ages_s), np.random.default_rng(seed).random()
        at_each_age = (per_click * np.diff(reached.tolist()).clip(min=_LEAST_SHARE)).clip(max=1)
        self._ends = np.append(0, at_each_age.cumsum())
        chances = (self._ends[1:] - self._ends[:-1, None]).clip(1e-9, 1)
        self.chances = torch.from_numpy(chances).to(reached)
        """[first age, last age]: that of keeping a row that spans these and has no news."""

    def pick(self, click_id: Wholes, entry: Wholes, delay_s: Wholes) -> tuple[Wholes, Wholes]:
        """Join a click's successive reveals. Return the last row and first entry of each kept run.

        A late click's may have gaps. One that had converted before has nothing more to tell.
        """
        keys = click_id * (len(self._ages_s) + 1) + entry
        order = np.argsort(keys, kind="stable")
        edges = np.flatnonzero(np.diff(keys[order], prepend=-2, append=-2) != 1)
        rows, first = order[edges[1:] - 1], entry[order[edges[:-1]]]
        # From the id alone, so that it is the same on any rank and after a resume.
        start = (click_id[rows].astype(np.uint64) * _ROOT_OF_THREE) / 2**64 + self._shift
        before, after = (np.floor(start + self._ends[step]) for step in (first, entry[rows] + 1))
        is_news = self._ages_s.searchsorted(delay_s[rows]) >= first
        is_kept = np.where(delay_s[rows] == UNKNOWN, after > before, is_news)
        return rows[is_kept], first[is_kept]
