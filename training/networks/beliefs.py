"""A linear model with one weight for each bin, and a Gaussian belief about each weight.

A step is as large as its weight is uncertain, so one rule suits a window with three conversions and
one with thousands (Graepel et al., 2010). Uncertainty grows back with time, up to the prior's.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate

import torch
from torch import Tensor, nn
from torch.nn import functional

from gdfm.data_contracts.spec.model import Feature
from gdfm.training.networks.sums import Distinct, add_at

_USUAL_PRIOR, _INTERCEPT_PRIOR = 0.1, 4.0
_USUAL_PRIOR_WEIGHT = 3
"""As so many well-known weights, when a field's own prior variance is estimated."""
_STEP_ITERATIONS, _FIT_ITERATIONS = 4, 12
_FIRST_ROUNDS, _PRIOR_ROUNDS, _LAST_ROUNDS = 2, 4, 2


class Beliefs(nn.Module):
    """Bins to [rows, outputs] logits. Each output is a model of its own."""

    mean: Tensor
    variance: Tensor
    """Of a weight when it was last used. Infinite if it never was."""
    used_day: Tensor
    prior: Tensor
    """[tables, outputs]"""
    today: Tensor
    sizes: Tensor
    offsets: Tensor
    ends: Tensor

    def __init__(
        self, features: Sequence[Feature], start: Tensor, drift: float, most_bins: int | None = None
    ) -> None:
        """`start` has the intercepts, and `drift` is the variance that a weight gains in a day."""
        super().__init__()
        self._drift, self._is_folded = drift, most_bins is not None
        names = [f.table if f.kind == "list" else f.name for f in features]
        sizes = [min(f.bins, most_bins or f.bins) for f in features]
        tables = dict(zip(names, sizes, strict=True))
        starts = list(accumulate([*tables.values(), 1], initial=0))
        shape = (starts[-1], len(start))
        self.register_buffer("mean", torch.zeros(shape))
        self.register_buffer("variance", torch.full(shape, torch.inf))
        self.register_buffer("used_day", torch.zeros(shape))
        self.register_buffer("prior", torch.full((len(tables) + 1, len(start)), _USUAL_PRIOR))
        self.register_buffer("today", torch.zeros((), dtype=torch.float64))
        self.register_buffer("sizes", torch.tensor(sizes))
        self.register_buffer("offsets", torch.tensor([starts[[*tables].index(n)] for n in names]))
        self.register_buffer("ends", torch.tensor(starts[1:]))
        self.mean[-1], self.prior[-1] = start, _INTERCEPT_PRIOR

    def forward(self, bins: Tensor) -> Tensor:
        if self._is_folded:  # this is faster, but would be exported as a loop
            total = functional.embedding_bag(self._rows(bins), self.mean, mode="sum")
            return total + self.mean[-1]
        return self.effects(bins).sum(dim=1) + self.mean[-1]

    def effects(self, bins: Tensor) -> Tensor:
        """Return the weights as [rows, fields, outputs]."""
        rows = self._rows(bins)
        if self.mean.shape[1] > 1:
            return functional.embedding(rows, self.mean)
        return self.mean.view(-1).index_select(0, rows.flatten()).view(-1, rows.shape[1], 1)

    def learn(self, bins: Tensor, output: Tensor, slope: Tensor, curvature: Tensor) -> None:
        """One Newton step, from the loss's derivatives by each row's logit of that `output`."""
        design = self._design(bins, output)
        variance = self._variance_now(design.weights)
        change = design.solve(curvature, -design.total(slope), 1 / variance, _STEP_ITERATIONS)
        design.weights.write(self.mean.view(-1), design.weights.read(self.mean.view(-1)) + change)
        # A row whose other weights are unsure tells less about each.
        information = curvature / (1 + curvature * design.logits(variance))
        self._remember(design.weights, 1 / variance + design.total(information))

    def fit(self, bins: Tensor, output: Tensor, is_one: Tensor, *, sets_priors: bool) -> None:
        """To binary labels."""

        def derivatives(logits: Tensor) -> tuple[Tensor, Tensor]:
            p = logits.sigmoid()
            return p - is_one.float(), p * (1 - p)

        self.minimize(bins, output, derivatives, sets_priors=sets_priors)

    def minimize(
        self,
        bins: Tensor,
        output: Tensor,
        derivatives: Callable[[Tensor], tuple[Tensor, Tensor]],
        *,
        sets_priors: bool,
        last_rounds: int = _LAST_ROUNDS,
    ) -> None:
        """A loss with this slope and curvature by the rows' logits.

        `sets_priors` finds how much each field matters (MacKay, 1992).
        """
        design = self._design(bins, output)
        before = design.weights.read(self.mean.view(-1))
        change, rounds = torch.zeros_like(before), _FIRST_ROUNDS + _PRIOR_ROUNDS * sets_priors
        for number in range(rounds + last_rounds):
            slope, curvature = derivatives(design.logits(before + change))
            precision = 1 / self._variance_now(design.weights)
            pull = design.total(-slope) - precision * change
            change += design.solve(curvature, pull, precision, _FIT_ITERATIONS).clamp(-1, 1)
            information = design.total(curvature)
            if _FIRST_ROUNDS <= number < rounds:
                self._set_priors(design.weights, change, information / (information + precision))
        design.weights.write(self.mean.view(-1), before + change)
        self._remember(design.weights, precision + information)

    def _rows(self, bins: Tensor) -> Tensor:
        return (bins % self.sizes if self._is_folded else bins) + self.offsets

    def _design(self, bins: Tensor, output: Tensor) -> "_Design":
        rows = functional.pad(self._rows(bins), (0, 1), value=len(self.mean) - 1)
        weights = rows * self.mean.shape[1] + output[:, None]
        return _Design(Distinct.of(weights.view(-1), self.mean.numel()), weights.shape)

    def _prior_of(self, weights: Distinct) -> Tensor:
        """Each weight's place among the priors."""
        outputs = self.mean.shape[1]
        table = torch.bucketize(weights.keys, self.ends * outputs, right=True)
        return table if outputs == 1 else table * outputs + weights.keys % outputs

    def _variance_now(self, weights: Distinct) -> Tensor:
        days = self.today.float() - weights.read(self.used_day.view(-1))
        grown = weights.read(self.variance.view(-1)) + self._drift * days
        return grown.minimum(self.prior.view(-1).index_select(0, self._prior_of(weights)))

    def _remember(self, weights: Distinct, precision: Tensor) -> None:
        weights.write(self.variance.view(-1), 1 / precision)
        weights.write(self.used_day.view(-1), self.today.float().expand_as(precision))

    def _set_priors(self, weights: Distinct, values: Tensor, known_share: Tensor) -> None:
        place, known = self._prior_of(weights), torch.full_like(self.prior, _USUAL_PRIOR_WEIGHT)
        squares = add_at(known.view(-1) * _USUAL_PRIOR, place, values**2)
        known = add_at(known.view(-1), place, known_share)
        self.prior[:-1] = (squares / known).view_as(self.prior)[:-1]


@dataclass(frozen=True)
class _Design:
    """The 0/1 matrix X of which row uses which weight."""

    weights: Distinct
    shape: torch.Size
    """[rows, fields]"""

    def logits(self, values: Tensor) -> Tensor:
        return values.index_select(0, self.weights.places).view(self.shape).sum(dim=1)

    def total(self, by_row: Tensor) -> Tensor:
        return self.weights.total(by_row[:, None].expand(self.shape).reshape(-1))

    def solve(self, curvature: Tensor, pull: Tensor, precision: Tensor, iterations: int) -> Tensor:
        """(Xᵀ·curvature·X + precision)⁻¹·pull, by conjugate gradients.

        Weights that are used together would each take the whole step if they were solved apart.
        """
        diagonal, tiny = precision + self.total(curvature), torch.finfo(pull.dtype).tiny
        change, direction = torch.zeros_like(pull), pull / diagonal
        size = pull @ direction
        for left in reversed(range(iterations)):
            logits = self.logits(direction)
            by_row, by_weight = curvature * logits, precision * direction
            length = size / (by_row @ logits + by_weight @ direction + tiny)
            change.addcmul_(length, direction)
            if left:
                pull = pull - length * (by_weight + self.total(by_row))
                scaled = pull / diagonal
                size, size_before = pull @ scaled, size
                direction = scaled.addcmul_(size / (size_before + tiny), direction)
        return change
