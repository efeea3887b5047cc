"""The first layer without the wide matrix product.

A linear layer over joined embeddings is a sum of one term per field. Passing a field's whole table
through its columns of the layer gives every such term at once, and a row then only adds its own.
That is far less work wherever a table has fewer rows than the batch.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from gdfm.training.networks.inference import Function

_MOST_FOLDED_BINS = 1024
_BLOCK_BINS = 64
_NEGLIGIBLE = 1e-20


class Folding:
    """Which fields are folded. `tables` is each field's range of rows in the embedding matrix.

    Their tables are cut into blocks of one size, so that one batched product folds them all.
    """

    def __init__(self, tables: Sequence[range]) -> None:
        self._fields = len(tables)
        self._folded = [f for f, table in enumerate(tables) if len(table) <= _MOST_FOLDED_BINS]
        self._others = [field for field in range(len(tables)) if field not in self._folded]
        self._other_starts = torch.tensor([tables[field].start for field in self._others])
        blocks = [(f, first) for f in self._folded for first in tables[f][::_BLOCK_BINS]]
        self._block_fields = torch.tensor([field for field, _ in blocks])
        # A table's last block is filled up with its last row, where no bin will look.
        self._block_rows = torch.tensor(
            [min(first + n, tables[f][-1]) for f, first in blocks for n in range(_BLOCK_BINS)]
        )
        self._starts = torch.tensor(
            [blocks.index((f, tables[f].start)) * _BLOCK_BINS for f in self._folded],
            dtype=torch.int32,
        )

    def repays(self, rows: int) -> bool:
        return rows * len(self._folded) > 2 * len(self._block_rows)

    def first_layer(self, embeddings: Tensor, weight: Tensor, bias: Tensor) -> Function:
        """Bins to the layer's outputs, for as long as these weights stay as they are."""
        size = embeddings.shape[1]
        rows = embeddings.index_select(0, self._block_rows).view(-1, _BLOCK_BINS, size)
        # Weight decay takes unused rows down to subnormal numbers, which multiply very slowly.
        rows = rows - (rows - functional.hardshrink(rows, _NEGLIGIBLE)).detach()
        columns = weight.T.contiguous().view(self._fields, size, -1)
        terms = torch.bmm(rows, columns.index_select(0, self._block_fields))
        terms = terms.add_(bias / len(self._folded)).flatten(0, 1)
        if not self._others:
            return lambda bins: _sum_rows(terms, bins + self._starts)
        other_columns = columns[self._others].flatten(0, 1)

        def layer(bins: Tensor) -> Tensor:
            others = functional.embedding(bins[:, self._others] + self._other_starts, embeddings)
            total = _sum_rows(terms, bins[:, self._folded] + self._starts)
            return total.addmm_(others.flatten(1), other_columns)

        return layer


class _SumRows(torch.autograd.Function):
    """`embedding_bag`. Its gradient is the same sum with the roles swapped, which is seven times
    faster than PyTorch's own.
    """

    @staticmethod
    def forward(ctx: Any, terms: Tensor, chosen: Tensor) -> Tensor:
        ctx.chosen, ctx.terms = chosen, len(terms)
        return functional.embedding_bag(chosen, terms.detach(), mode="sum")

    @staticmethod
    def backward(ctx: Any, of_sums: Tensor) -> tuple[Tensor, None]:
        chosen = ctx.chosen.flatten()
        keys = chosen.short() if ctx.terms <= 2**15 else chosen  # half the passes of a radix sort
        choosers = keys.argsort(stable=True).int() // ctx.chosen.shape[1]
        counts = chosen.bincount(minlength=ctx.terms)
        firsts = (counts.cumsum(0) - counts).int()
        return functional.embedding_bag(choosers, of_sums.contiguous(), firsts, mode="sum"), None


_sum_rows: Callable[[Tensor, Tensor], Tensor] = _SumRows.apply
