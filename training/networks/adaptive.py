"""The networks of the preset `adaptive`. No layer depends on the batch.

Its conversion model blends two parts, each of which learns as if it were alone: a linear one,
which wins on little data, and a deep one, which wins on much. The blend follows the better.

The linear part takes Newton steps, as in beliefs.py. The deep part has embeddings, which learn by
Adagrad, and then layers of Linear, LayerNorm and ReLU, which take orthogonal steps. Both get the
crossed features, which the network works out from the bins, so scoring needs no more inputs. There
are no inputs of rates by id: the weights by bin play that part, and such inputs added little.

A level over the clicks' times is added to the blend. It needs the reveals of each age to be
unbiased on their own, which those of FNW and the like are not.
"""

from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from gdfm.data_contracts.spec.model import Feature, Spec
from gdfm.data_contracts.support.times import DAY_S
from gdfm.training.networks.beliefs import Beliefs
from gdfm.training.networks.crosses import crossed, with_crosses
from gdfm.training.networks.features import FieldEmbedding
from gdfm.training.networks.level import Level
from gdfm.training.networks.sums import Distinct
from gdfm.training.networks.tape import Blending, Lookup, tape_for
from gdfm.training.settings import Settings

_SHARE_VARIANCE, _SHARE_DRIFT = 0.1, 1e-3
_DAMPING = 1.0
"""A bin's first gradients are mostly noise, so they do not get Adagrad's full step."""


class SparseEmbedding(FieldEmbedding):
    """Learns by Adagrad, with one sum of squares for each bin, and only in the bins of a batch."""

    squares: Tensor

    def __init__(self, features: Sequence[Feature], settings: Settings) -> None:
        super().__init__(features, settings.embedding_size, settings.embedding_std)
        self.register_buffer("squares", torch.full((len(self.weight),), _DAMPING))

    def forward(self, bins: Tensor) -> Tensor:
        if not (self.weight.requires_grad and (tape := tape_for(self))):
            return super().forward(bins)
        index = bins + self.offsets
        values = functional.embedding(index, self.weight.detach()).requires_grad_()
        tape.lookups.append(Lookup(self, index, values))
        return values.flatten(1)

    def learn(self, index: Tensor, gradients: Tensor, rate: float) -> None:
        rows = Distinct.of(index, len(self.weight))
        total = rows.total(gradients)
        squares = rows.read(self.squares) + total.square().mean(dim=1)
        rows.write(self.squares, squares)
        moved = rows.read(self.weight).addcmul_(total, squares.rsqrt()[:, None], value=-rate)
        rows.write(self.weight, moved)


def steady_layers(features: Sequence[Feature], settings: Settings) -> list[nn.Module]:
    layers: list[nn.Module] = [SparseEmbedding(features, settings)]
    width = len(features) * settings.embedding_size
    for size in settings.hidden_sizes:
        layers += [nn.Linear(width, size), nn.LayerNorm(size), nn.ReLU()]
        width = size
    return layers


class Blend(nn.Module):
    """The logits of the classes of conversion, against none."""

    share: Tensor
    """Of the deep part."""
    share_variance: Tensor
    crosses: Tensor | None
    """Both parts get these pairs of features too."""

    def __init__(
        self, spec: Spec, settings: Settings, start: Tensor, crosses: Tensor | None
    ) -> None:
        super().__init__()
        self._settings, self._window_days = settings, spec.stream_window_s / DAY_S
        self.deep = nn.Linear(settings.hidden_sizes[-1], len(start))
        self.deep.weight.data.zero_()
        self.deep.bias.data.copy_(start)
        self.linear = Beliefs(with_crosses(spec.features, crosses), start, settings.drift)
        self.level = Level(spec, len(start), settings.level_drift)
        self.register_buffer("crosses", crosses)
        self.register_buffer("share", torch.ones(()))
        self.register_buffer("share_variance", torch.tensor(_SHARE_VARIANCE))
        self.is_streaming = False
        """Until then it is the deep part alone."""
        self.follows_level = False

    def forward(self, hidden: Tensor, bins: Tensor) -> Tensor:
        linear, deep = self.linear(bins), self.deep(hidden)
        if not (self.is_streaming and (tape := tape_for(self))):
            return torch.add(linear + self.share * (deep - linear), self.level.values[0])
        # A method that passes only some of a batch's rows does not say how old they are.
        ages_s = tape.ages_s if len(tape.ages_s) == len(bins) else bins.new_zeros(len(bins)).long()
        level = self.level.at(ages_s)
        logits: Tensor = (linear.lerp(deep.detach(), self.share) + level).requires_grad_()
        tape.blendings.append(Blending(self, bins, ages_s, linear + level, deep + level, logits))
        return logits

    def learn(
        self,
        bins: Tensor,
        ages_s: Tensor,
        lead: Tensor,
        blended: tuple[Tensor, Tensor],
        linear: tuple[Tensor, Tensor],
    ) -> None:
        """`lead` is the deep part's logits less the linear one's. The pairs are the loss's slope
        and curvature by the blend's logits, and by the linear part's had it been alone.
        """
        slope, curvature = blended
        if self.follows_level:
            self.level.note(ages_s, slope, curvature)
        if self._settings.linear_part:
            rows, outputs = slope.shape
            output = torch.arange(outputs, device=bins.device).repeat(rows)
            by_output = bins.repeat_interleave(outputs, dim=0) if outputs > 1 else bins
            self.linear.learn(by_output, output, *(values.flatten() for values in linear))
            self.share_variance.copy_(1 / (1 / self.share_variance + (curvature * lead**2).sum()))
            self.share.sub_(self.share_variance * (slope * lead).sum()).clamp_(0, 1)

    def end_window(self) -> None:
        self.linear.today += self._window_days
        self.share_variance.add_(_SHARE_DRIFT * self._window_days).clamp_(max=_SHARE_VARIANCE)
        if self.follows_level:
            self.level.end_window()


class BlendedFeatures(nn.Sequential):
    """Bins to the last hidden layer, and after it the blend's logits."""

    def hidden_weights(self) -> list[Tensor]:
        return [layer.weight for layer in self if isinstance(layer, nn.Linear)]

    def forward(self, bins: Tensor) -> Tensor:
        *layers, blend = self
        hidden = bins = crossed(bins, cast(Blend, blend).crosses)
        for layer in layers:
            hidden = layer(hidden)
        return torch.cat([hidden, blend(hidden, bins)], dim=1)
