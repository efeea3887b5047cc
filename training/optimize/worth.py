"""Fits the factors that turn p into an expected value and into net scores.

Each is a regression on the bins of recent conversions. An open click's conversion is a quick one,
and has had little time for a refund. So its age is a feature too, and a score takes it as closed.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from gdfm.data_contracts.spec.model import Feature, Spec
from gdfm.data_contracts.store import Version
from gdfm.data_contracts.support.progress import log
from gdfm.training.data.sales import Sales, read_sales
from gdfm.training.networks.beliefs import Beliefs
from gdfm.training.networks.worth import AMOUNT, KEPT, KEPT_VALUE, Factor

_MOST_BINS = 65_521
_AGES = np.array([0.03, 0.1, 0.2, 0.35, 0.6, 1])
"""As shares of W."""
_AGE = Feature("^age", "", "number", len(_AGES) + 1)
_AGE_PRIOR, _ROUNDS = 4.0, 6
_HELD_OUT_EVERY, _SURE_SALES = 5, 200

Derivatives = Callable[[Tensor], tuple[Tensor, Tensor]]


def fit_worth(version: Version) -> dict[str, dict[str, Tensor]]:
    """The state of each `Factor` that the spec asks for and the log can give."""
    spec, factors = version.manifest.spec, dict[str, Factor]()
    sales = read_sales(version) if spec.has_value or spec.has_refunds else None
    if sales and (sales.value > 0).any():
        factors[AMOUNT] = _fit_amount(spec, sales)
    elif spec.has_value:
        log.warning("No conversion has an amount yet, so this model gives no expected_value.")
    if sales and spec.has_refunds:
        everyone = np.ones(len(sales.value))
        factors[KEPT] = _fit_share(spec, sales, sales.is_kept * everyone, everyone)
        if AMOUNT in factors:
            usual = factors[AMOUNT](torch.from_numpy(sales.bins))[:, 0].exp().numpy()
            values = np.where(np.isnan(sales.value), usual, sales.value)
            shares = sales.is_kept * (1 - sales.refunded / (values + 1e-300)).clip(0, 1)
            factors[KEPT_VALUE] = _fit_share(spec, sales, shares, (values / usual).clip(max=20))
    return {name: dict(factor.state_dict()) for name, factor in factors.items()}


def _fit_amount(spec: Spec, sales: Sales) -> Factor:
    """A gamma regression, which finds the mean. One of the logarithm would fall short of that."""
    (known,) = (~np.isnan(sales.value)).nonzero()
    bins, values = _with_ages(spec, sales)[known], torch.from_numpy(sales.value[known]).float()
    # So that one absurd amount does not become the mean of every bin that it has.
    typical = values[values > 0].quantile(0.99)
    values = values.clamp(max=float(typical) * max(10, len(values) ** 0.5 / 3))

    def fitted(rows: Tensor) -> Beliefs:
        its_values = values[rows]

        def derivatives(logits: Tensor) -> tuple[Tensor, Tensor]:
            ratio = its_values / logits.exp()
            spread = ((ratio - 1) ** 2).clamp(max=100).mean().clamp(min=0.01)
            return (1 - ratio) / spread, (1 + ratio) / 2 / spread

        return _minimize(spec, bins[rows], float(values.mean().log()), derivatives)

    # The fit follows its own large amounts, so it is too low for new ones. Some held out say by
    # how much.
    is_held_out = torch.arange(len(values)) % _HELD_OUT_EVERY == _HELD_OUT_EVERY - 1
    shortfall = 1.0
    if is_held_out.sum() >= _SURE_SALES:
        guesses = fitted(~is_held_out)(bins[is_held_out])[:, 0].exp()
        ratios = values[is_held_out] / guesses
        excess, error = float(ratios.mean()) - 1, float(ratios.var()) / len(ratios)
        shortfall += excess * excess**2 / (excess**2 + 4 * error + 1e-12)
    factor = _as_closed(fitted(torch.ones_like(is_held_out)))
    factor.weights[-1] += np.log(shortfall)
    return factor


def _fit_share(spec: Spec, sales: Sales, shares: NDArray[Any], weights: NDArray[Any]) -> Factor:
    kept, weight = (torch.from_numpy(values).float() for values in (shares, weights))

    def derivatives(logits: Tensor) -> tuple[Tensor, Tensor]:
        p = logits.sigmoid()
        return weight * (p - kept), weight * p * (1 - p)

    start = (((kept * weight).sum() + 0.5) / (weight.sum() + 1)).logit()
    return _as_closed(_minimize(spec, _with_ages(spec, sales), float(start), derivatives))


def _with_ages(spec: Spec, sales: Sales) -> Tensor:
    """The last bin is for the oldest clicks, which are closed unless the log is short."""
    ages = _AGES.searchsorted(sales.age_s / spec.label_window_s, "right")
    ages[ages == ages.max()] = len(_AGES)
    return torch.from_numpy(np.column_stack([sales.bins, ages]))


def _minimize(spec: Spec, bins: Tensor, start: float, derivatives: Derivatives) -> Beliefs:
    beliefs = Beliefs([*spec.features, _AGE], torch.tensor([start]), 0, _MOST_BINS)
    beliefs.prior[-2] = _AGE_PRIOR
    beliefs.minimize(bins, bins[:, 0] * 0, derivatives, sets_priors=True, last_rounds=_ROUNDS)
    return beliefs


def _as_closed(beliefs: Beliefs) -> Factor:
    weights = beliefs.mean.clone()
    weights[-1] += weights[-2]
    return Factor(weights, beliefs.sizes[:-1].clone(), beliefs.offsets[:-1].clone())
