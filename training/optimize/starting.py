"""Pretrains the conversion model with which a method starts the stream."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.steps import step
from gdfm.training.data.reveals import Reveals
from gdfm.training.networks.adaptive import Blend
from gdfm.training.networks.beliefs import Beliefs
from gdfm.training.networks.crosses import choose_crosses, crossed
from gdfm.training.networks.delays import DelayCurves
from gdfm.training.networks.models import ConversionModel
from gdfm.training.optimize.likelihood import derivatives_so_far, label_so_far, news_loss
from gdfm.training.optimize.pretraining import Setup, fit_once, once, pretrain

_ROWS_FOR_CROSSES, _ROWS_IN_A_FIT = 400_000, 120_000

Outcomes = Callable[[Reveals], tuple[Tensor, Tensor]]
"""From pretraining clicks to their labels so far, and the F that they have reached."""


@step(may_retry=True)
def pretrain_model(setup: Setup) -> ConversionModel:
    spec, settings, outcomes = setup.spec, setup.settings, _outcomes(setup)
    start: dict[str, Any] = {"counts": setup.counts()[0, 0].sum(dim=0), "crosses": None}
    if setup.open_ages_s or settings.crosses:
        start = once(setup, "start", partial(_start, setup, outcomes))

    def loss(model: ConversionModel, rows: Reveals) -> Tensor:
        if not setup.open_ages_s:
            return functional.nll_loss(model(rows.features), rows.final_label)
        label, reached = outcomes(rows)
        return news_loss(model(rows.features), functional.pad(reached[:, None], (1, 0)), label, 1)

    def build() -> ConversionModel:
        return ConversionModel(spec.features, settings, start["counts"], spec, start["crosses"])

    model = pretrain(setup, "conversion model", build, loss)
    if isinstance(blend := model.features[-1], Blend):
        if settings.linear_part:
            fit_once(setup, "linear part", blend.linear, partial(_fit_linear, blend, outcomes))
            blend.share.fill_(0.5)
        blend.is_streaming = True
    return model


def pretrain_delays(setup: Setup, ages_s: list[int]) -> DelayCurves:
    curves = DelayCurves(setup.spec, ages_s, setup.settings).to(setup.device)
    fit_once(setup, "delay curves", curves, curves.fit)
    return curves


def _outcomes(setup: Setup) -> Outcomes:
    if not setup.open_ages_s:
        return lambda rows: (rows.final_label, torch.ones(len(rows), device=setup.device))
    curves = pretrain_delays(setup, setup.open_ages_s)
    return lambda rows: (label_so_far(rows, setup.spec), curves.reached(rows, rows.entry)[:, 1])


def _start(setup: Setup, outcomes: Outcomes) -> dict[str, Tensor | None]:
    """Return how many clicks are expected to end in each class, and the features to cross."""
    rows = setup.sample()
    label, reached = (values.cpu() for values in outcomes(rows))
    if setup.open_ages_s and not label.any():
        raise GdfmError(
            f"{setup.dataset.root} is too short to train on: no pretraining click has shown a "
            "conversion yet.\nAdd more of the log, or lengthen `pretraining` in the spec."
        )
    counts = label.bincount(minlength=setup.spec.labels).float()
    counts[0] = (reached.sum() - counts[1:].sum()).clamp(min=0)
    some = slice(None, None, 1 + len(rows) // _ROWS_FOR_CROSSES)
    crosses = _crosses(setup, rows.features[some].cpu(), reached[some], label[some] > 0)
    return {"counts": counts, "crosses": setup.ranks.first(crosses)}


def _crosses(setup: Setup, bins: Tensor, reached: Tensor, is_seen: Tensor) -> Tensor | None:
    if not (setup.settings.crosses and is_seen.any()):
        return None
    start = ((is_seen.sum() + 0.5) / (reached.sum() + 1)).clamp(max=0.9).logit()
    linear = Beliefs(setup.spec.features, start[None], drift=0)
    _fit_in_turn(linear, bins, torch.zeros_like(is_seen).long(), reached, is_seen, False)
    derivatives = derivatives_so_far(linear(bins)[:, 0], reached, is_seen)
    slope, curvature = (values.double().numpy() for values in derivatives)
    effects = linear.effects(bins)[:, :, 0].T.numpy()
    return choose_crosses(bins.T.long().numpy(), effects, slope, curvature, setup.settings.crosses)


def _fit_linear(blend: Blend, outcomes: Outcomes, rows: Reveals, is_first: bool) -> None:
    """Fit each class of conversion against none."""
    label, reached = outcomes(rows)
    classes = torch.arange(1, blend.linear.mean.shape[1] + 1, device=label.device)
    row, output = ((label[:, None] == 0) | (label[:, None] == classes)).nonzero(as_tuple=True)
    bins = crossed(rows.features, blend.crosses)[row]
    _fit_in_turn(blend.linear, bins, output, reached[row], label[row] > 0, is_first)


def _fit_in_turn(
    linear: Beliefs,
    bins: Tensor,
    output: Tensor,
    reached: Tensor,
    is_seen: Tensor,
    sets_priors: bool,
) -> None:
    """Fit to one even share of the rows after another, since small ones stay in the cache."""
    shares = 1 + len(bins) // _ROWS_IN_A_FIT
    for first in range(shares):
        rows = slice(first, None, shares)
        derivatives = partial(derivatives_so_far, reached=reached[rows], is_seen=is_seen[rows])
        linear.minimize(
            bins[rows], output[rows], derivatives, sets_priors=sets_priors and not first
        )
