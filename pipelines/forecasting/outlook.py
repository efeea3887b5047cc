"""All that is expected of the recent clicks at one moment."""

from dataclasses import dataclass

import numpy as np

from gdfm.pipelines.forecasting.amounts import Amounts, amounts_of
from gdfm.pipelines.forecasting.conversions import Chances, chances_of
from gdfm.pipelines.forecasting.recent import Floats, Recent, learning_start_s
from gdfm.pipelines.forecasting.refunds import Losses, losses_of


@dataclass(frozen=True)
class Outlook:
    clicks: Recent
    """Those that it learned from, which include all open ones."""
    chances: Chances
    amounts: Amounts | None
    losses: Losses | None
    value_losses: Losses | None


def outlook_at(log: Recent, now_s: int) -> Outlook:
    last_s = int(log.time_s[log.time_s.searchsorted(now_s, "right") - 1])
    clicks = log.between(learning_start_s(log.spec, last_s), now_s)
    chances = chances_of(clicks)
    amounts = amounts_of(clicks, chances.slot_s)
    losses = value_losses = None
    if log.spec.has_refunds:
        losses = losses_of(clicks, chances.curve)
        if amounts:
            value_losses = losses_of(clicks, chances.curve, filled_values(clicks, amounts))
    return Outlook(clicks, chances, amounts, losses, value_losses)


def filled_values(clicks: Recent, amounts: Amounts) -> Floats:
    return np.where(np.isnan(clicks.value), amounts.mean[clicks.segment[clicks.sold]], clicks.value)
