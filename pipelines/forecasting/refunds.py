"""The share of conversions, or of their value, that refunds will take back.

A refund is a second delayed event. Its clock starts at the conversion, and stops W after the click.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import gammaln

from gdfm.pipelines.forecasting.curve import Curve, fit_curve
from gdfm.pipelines.forecasting.recent import Floats, Recent, total

_PRIORS = np.geomspace(1, 1_000, 13)[:, None]
_USUAL_PRIOR = 10
_GUESS_ERROR = 0.7


@dataclass(frozen=True)
class Losses:
    so_far: Floats
    """Of each sale, the share that has been taken back."""
    to_come: Floats
    """The share that will be."""
    of_later_sales: Floats
    """Of each open click, the share that will be if it converts."""
    doubt: Floats
    """By segment, the relative variance of those two."""


def losses_of(clicks: Recent, delays: Curve, values: Floats | None = None) -> Losses:
    """With the sales' `values` it is of money, and else of the sales that are refunded wholly."""
    window_s, refunds, sales = clicks.spec.label_window_s, clicks.refunds, len(clicks.sold)
    sale = clicks.sold.searchsorted(refunds["click_id"].to_numpy() - clicks.first_click_id)
    weight, shares = np.ones(sales), refunds["is_whole"].to_numpy().astype(np.float64)
    segment, size = clicks.segment[clicks.sold], clicks.segment_count
    if values is not None:
        shares = np.nan_to_num(refunds["value"].to_numpy() / (values[sale] + 1e-300), nan=1).clip(
            max=1
        )
        means = total(segment, values, size) / np.maximum(total(segment, None, size), 1)
        weight = (values / (means[segment] + 1e-300)).clip(1e-9, max(10, np.sqrt(sales)))
    so_far = total(sale, shares, sales).clip(max=1)

    watched_s = np.minimum(clicks.age_s[clicks.sold], window_s) - clicks.delay_s
    after_s = (
        refunds["refund_time_s"].to_numpy() - (clicks.time_s[clicks.sold] + clicks.delay_s)[sale]
    )
    order = np.argsort(-watched_s, kind="stable")
    events = np.argsort(order)[sale], after_s
    curve = fit_curve(window_s, watched_s[order], weight[order], events, shares * weight[sale])
    reached = curve(watched_s)
    factor, doubt = _by_segment(
        total(segment, so_far * weight, size), total(segment, reached * weight, size)
    )
    doubt += (_GUESS_ERROR * curve.guessed_share(0)) ** 2

    left = 1 - (factor[segment] * reached).clip(max=0.95)
    to_come = (factor[segment] * (curve(window_s - clicks.delay_s) - reached) / left).clip(0, 1)
    # A later sale has less of the window left for its refund.
    steps = np.diff(delays.reached, append=delays.end)[::-1] + 1e-300
    middles_s = np.append((delays.ages_s[:-1] + delays.ages_s[1:]) / 2, window_s)[::-1]
    past_each_age = ((steps * curve(window_s - middles_s)).cumsum() / steps.cumsum())[::-1]
    later = np.interp(clicks.age_s[clicks.open], delays.ages_s, past_each_age)
    later = (later * factor[clicks.segment[clicks.open]]).clip(max=1)
    return Losses(so_far, to_come * (1 - so_far), later, doubt)


def _by_segment(seen: Floats, usual: Floats) -> tuple[Floats, Floats]:
    """Each ratio, drawn toward 1 by the gamma prior that suits them best, and its doubt."""
    fit = gammaln(seen + _PRIORS) - gammaln(_PRIORS) + _PRIORS * np.log(_PRIORS)
    fit -= (seen + _PRIORS) * np.log(usual + _PRIORS)
    prior = _PRIORS[(fit.sum(axis=1) - np.log(_PRIORS[:, 0] / _USUAL_PRIOR) ** 2 / 8).argmax(), 0]
    doubt = 1 / (seen + prior) + (prior / (usual + prior)) ** 2 / (seen.sum() + 1)
    return (seen + prior) / (usual + prior), doubt
