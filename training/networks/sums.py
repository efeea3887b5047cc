"""Sums by key, which repeat exactly and never make the host wait for a GPU."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor


def add_at(totals: Tensor, index: Tensor, values: Tensor) -> Tensor:
    """Add each row of `values` to that of `totals` at its `index`, in a fixed order."""
    if totals.is_cuda:  # this one sorts there, where a scatter would add in any order
        return totals.index_put_((index,), values, accumulate=True)
    if values.dim() == 1:
        return totals.scatter_add_(0, index, values)
    # A column at a time is the faster way.
    return totals.T.scatter_add_(1, index.expand_as(values.T), values.T).T


@dataclass(frozen=True)
class Distinct:
    """The different values among some keys, which are rows of a table.

    To count them would wait for a GPU. So there they are padded, with copies of the last one to
    which no key leads.
    """

    keys: Tensor
    places: Tensor
    """Of each given key among `keys`."""
    originals: Tensor | None = None
    """Of each of `keys`, the place of which it is a copy, or its own."""

    @classmethod
    def of(cls, keys: Tensor, table_rows: int) -> "Distinct":
        if keys.is_cuda:
            return cls._by_sorting(keys, min(len(keys), table_rows))
        given, is_used = keys.numpy(), np.zeros(table_rows, bool)
        is_used[given] = True
        used, places = np.flatnonzero(is_used), np.empty(table_rows, np.int32)
        places[used] = np.arange(len(used))
        return cls(torch.from_numpy(used), torch.from_numpy(places.take(given)).long())

    @classmethod
    def _by_sorting(cls, keys: Tensor, most: int) -> "Distinct":
        in_order, order = keys.sort(stable=True)
        ranks = (in_order.diff(prepend=in_order[:1]) > 0).cumsum(dim=0)
        originals = torch.arange(most, device=keys.device).minimum(ranks[-1:])
        firsts = torch.searchsorted(ranks, originals)
        return cls(in_order[firsts], torch.empty_like(ranks).index_put_((order,), ranks), originals)

    def total(self, values: Tensor) -> Tensor:
        """Sum values that are by given key."""
        by_column = values.new_zeros(*values.shape[1:], len(self.keys))
        return add_at(by_column.transpose(0, -1), self.places, values)

    def read(self, table: Tensor) -> Tensor:
        return table.index_select(0, self.keys)

    def write(self, table: Tensor, values: Tensor) -> None:
        table[self.keys] = values if self.originals is None else values[self.originals]
