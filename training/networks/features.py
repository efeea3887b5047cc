"""The feature network: embeddings, then layers of Linear, ReLU and BatchNorm."""

from collections.abc import Sequence
from itertools import accumulate
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from gdfm.data_contracts.spec.model import Feature
from gdfm.training.devices import has_bfloat16
from gdfm.training.networks.folding import Folding
from gdfm.training.networks.inference import Function, shortcuts
from gdfm.training.settings import Settings

_FEWEST_ROWS_FOR_STATISTICS = 32
# In smaller products, bfloat16 has too little to save to pay for its conversions.
_FEWEST_ROWS_FOR_BFLOAT16, _LEAST_WIDTH_FOR_BFLOAT16 = 1024, 64
_BFLOAT16_ROW_STEP = 128


class FieldEmbedding(nn.Module):
    """Every field's table in one matrix, so that one lookup serves them all."""

    offsets: Tensor

    def __init__(self, features: Sequence[Feature], size: int, std: float) -> None:
        super().__init__()
        rows = {feature.table or feature.name: feature.bins for feature in features}
        starts = dict(zip(rows, accumulate(rows.values(), initial=0), strict=False))
        self.tables = [range(s := starts[f.table or f.name], s + f.bins) for f in features]
        self.register_buffer("offsets", torch.tensor([table.start for table in self.tables]))
        self.weight = nn.Parameter(torch.randn(sum(rows.values()), size) * std)

    def forward(self, bins: Tensor) -> Tensor:
        return functional.embedding(bins + self.offsets, self.weight).flatten(1)


class SteadyBatchNorm(nn.BatchNorm1d):
    """Uses its running statistics for a batch too small to have any, as in a quiet window."""

    running_mean: Tensor
    running_var: Tensor

    def forward(self, rows: Tensor) -> Tensor:
        return functional.batch_norm(
            rows,
            self.running_mean,
            self.running_var,
            self.weight,
            self.bias,
            training=self.training and len(rows) >= _FEWEST_ROWS_FOR_STATISTICS,
            momentum=self.momentum or 0.0,
            eps=self.eps,
        )

    def scale_and_shift(self) -> tuple[Tensor, Tensor]:
        """All that it does in eval mode."""
        scale = self.weight * (self.running_var + self.eps).rsqrt()
        return scale, self.bias - self.running_mean * scale


class FeatureNetwork(nn.Sequential):
    """Bins to float32 [rows, last hidden size]. `nn.Sequential.forward` is the plain path."""

    def __init__(self, features: Sequence[Feature], settings: Settings) -> None:
        embedding = FieldEmbedding(features, settings.embedding_size, settings.embedding_std)
        super().__init__(embedding)
        width = len(features) * settings.embedding_size
        for size in settings.hidden_sizes:
            self.extend([nn.Linear(width, size), nn.ReLU(inplace=True), SteadyBatchNorm(size)])
            width = size
        self._built, self._folding = list(self), Folding(embedding.tables)
        self._is_mixed = (
            settings.mixed_precision and min(settings.hidden_sizes) >= _LEAST_WIDTH_FOR_BFLOAT16
        )

    def __getitem__(self, place: slice | int) -> nn.Module:
        layers = list(self)[place]
        return nn.Sequential(*layers) if isinstance(layers, list) else layers

    def forward(self, bins: Tensor) -> Tensor:
        plain: Function = super().forward
        if self.training:
            return self._learning(bins) if self._is_as_built() else plain(bins)
        if bins.is_cpu and (known := shortcuts.get()) is not None:
            if self not in known:
                known[self] = self._shortcut() if self._is_as_built() else plain
            return known[self](bins)
        return plain(bins)

    def _is_as_built(self) -> bool:
        """A user's method may have changed or hooked a layer, which the faster forms would miss."""
        is_hooked = any(layer._forward_hooks or layer._forward_pre_hooks for layer in self)
        return list(self) == self._built and not is_hooked

    def _learning(self, bins: Tensor) -> Tensor:
        embedding, first, *later = self
        if bins.is_cpu and self._folding.repays(len(bins)):
            rows, layers = self._folded_first_layer()(bins), later
        else:
            rows, layers = bins, [embedding, first, *later]
        is_mixed = (
            self._is_mixed and len(bins) >= _FEWEST_ROWS_FOR_BFLOAT16 and has_bfloat16(bins.device)
        )
        # A CPU compiles and keeps a bfloat16 kernel for each size, so it is shown only a few.
        padding = -len(bins) % _BFLOAT16_ROW_STEP if is_mixed and bins.is_cpu else 0
        # A CUDA graph would replay a cached cast of weights that have since changed.
        with torch.autocast(bins.device.type, torch.bfloat16, is_mixed, cache_enabled=False):
            for layer in layers:
                if padding and isinstance(layer, nn.Linear):
                    rows = functional.pad(rows, (0, 0, 0, padding))
                elif padding and isinstance(layer, SteadyBatchNorm):
                    rows = rows[: len(bins)]
                rows = layer(rows)
        return rows.float()

    def _folded_first_layer(self) -> Function:
        embeddings, first = cast(FieldEmbedding, self[0]).weight, cast(nn.Linear, self[1])
        return self._folding.first_layer(embeddings, first.weight, first.bias)

    def _shortcut(self) -> Function:
        """The first layer folded, and each BatchNorm merged into the layer after it."""
        embedding, first, *later = self
        can_fold = self._folding.repays(2**20)
        enter = self._folded_first_layer() if can_fold else nn.Sequential(embedding, first)
        norms = [norm.scale_and_shift() for norm in later if isinstance(norm, SteadyBatchNorm)]
        linears = [layer for layer in later if isinstance(layer, nn.Linear)]
        merged = [
            (linear.weight * scale, linear.bias.addmv(linear.weight, shift))
            for linear, (scale, shift) in zip(linears, norms, strict=False)
        ]
        last_scale, last_shift = norms[-1]

        def run(bins: Tensor) -> Tensor:
            rows: Tensor = enter(bins).relu_()
            for weight, bias in merged:
                rows = functional.linear(rows, weight, bias).relu_()
            return rows.mul_(last_scale).add_(last_shift)

        return run
