"""The share of conversions, or of their value, that refunds and withdrawals will take back.

Each is a second delayed event. A refund's clock starts at the conversion, and stops W after the
click. A withdrawal's starts when the conversion is first reported, and does not stop.

By the age t, a share r · G(t) of a segment's conversions is taken back. G is the curve of all
segments, and r is the segment's own factor, with a gamma prior of mean 1. So a conversion that
still stands at t, and whose clock stops at T, goes with the chance r (G(T) − G(t)) / (1 − r G(t)).
"""

from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy.special import gammaln

from gdfm.data_contracts.withdrawals import WITHDRAWAL_MEMORY_S
from gdfm.pipelines.forecasting.curve import GUESS_ERROR, Curve, after_later_sales, fit_second_curve
from gdfm.pipelines.forecasting.recent import Floats, Integers, Recent, total

_PRIORS = np.geomspace(1, 1_000, 13)[:, None]
_USUAL_PRIOR = 10
_MOST_TAKEN = 0.95
_CLEARLY_LONGER = 1.25


@dataclass(frozen=True)
class Reversals:
    so_far: Floats
    """The share of each sale that has been taken back."""
    to_come: Floats
    """The share of the rest of each sale that will be taken back."""
    of_later_sales: Floats
    """The share that will be taken back of each open click's conversion, if it has one."""
    relative_variance: Floats
    """The relative variance of those two estimates, by segment."""


@dataclass(frozen=True)
class _Fit:
    curve: Curve
    factor: Floats
    """r, by segment."""
    relative_variance: Floats
    so_far: Floats
    """The share of each conversion that has been taken back."""

    def to_come(self, segment: Integers, watched_s: Integers, end_s: Integers | int) -> Floats:
        factor, reached = self.factor[segment], self.curve(watched_s)
        left = 1 - (factor * reached).clip(max=_MOST_TAKEN)
        return np.asarray(factor * (self.curve(end_s) - reached) / left).clip(0, 1)


def expected_refunds(clicks: Recent, delays: Curve, values: Floats | None = None) -> Reversals:
    """Estimate the refunds of the sales' `values`, or without those, of whole sales."""
    window_s, refunds = clicks.spec.label_window_s, clicks.sale_refunds
    sale, shares = refunds["sale"].to_numpy(), refunds["is_whole"].to_numpy().astype(np.float64)
    if values is not None:
        shares = (refunds["value"].to_numpy() / (values[sale] + 1e-300)).clip(max=1)
    watched_s = clicks.watched_since_sale_s
    sold_s = clicks.time_s[clicks.sold] + clicks.delay_s
    after_s = (refunds["logged_time_s"].to_numpy() - sold_s[sale]).clip(0, watched_s[sale])
    fit = _fit(clicks, values, window_s, watched_s, (sale, after_s), shares)
    to_come = fit.to_come(clicks.segment[clicks.sold], watched_s, window_s - clicks.delay_s)
    later = after_later_sales(fit.curve, delays, clicks.age_s[clicks.open])
    later = (later * fit.factor[clicks.segment[clicks.open]]).clip(max=1)
    return Reversals(fit.so_far, to_come, later, fit.relative_variance)


def longest_withdrawal_lag_s(clicks: Recent) -> int | None:
    """Return the longest that a conversion stood before it was withdrawn, or None if none was."""
    lag_s = clicks.conversions.select((pl.col("withdrawn_s") - pl.col("known_s")).max()).item()
    return None if lag_s is None else int(np.clip(lag_s, 1, WITHDRAWAL_MEMORY_S))


def expected_withdrawals(clicks: Recent, lag_s: int, values: Floats | None = None) -> Reversals:
    """Estimate the withdrawals of `values`, which are of all conversions, or else of their count.

    `lag_s` is the longest lag so far. The curve ends there if conversions have been watched for
    clearly longer. Otherwise slower withdrawals may yet show, and it runs to twice that lag.
    """
    reported = clicks.before_withdrawals()
    known_s, withdrawn_s = clicks.conversions["known_s"], clicks.conversions["withdrawn_s"]
    # Reports can be later than the watermark, and a conversion is watched up to the latest.
    latest_s = np.concatenate([known_s, withdrawn_s.drop_nulls()]).max(initial=clicks.now_s)
    watched_s = latest_s - known_s.to_numpy()
    horizon_s = lag_s if watched_s.max(initial=0) > _CLEARLY_LONGER * lag_s else 2 * lag_s
    is_sale = withdrawn_s.is_null().to_numpy()
    after_s = (withdrawn_s - known_s).drop_nulls().to_numpy().clip(0, horizon_s)
    events = np.flatnonzero(~is_sale), after_s
    fit = _fit(reported, values, horizon_s, watched_s, events, np.ones(len(after_s)))
    to_come = fit.to_come(clicks.segment[clicks.sold], watched_s[is_sale], horizon_s)
    later = (fit.factor[clicks.segment[clicks.open]] * fit.curve.end).clip(max=1)
    return Reversals(np.zeros(len(to_come)), to_come, later, fit.relative_variance)


def _fit(
    clicks: Recent,
    values: Floats | None,
    horizon_s: int,
    watched_s: Integers,
    events: tuple[Integers, Integers],
    shares: Floats,
) -> _Fit:
    """Fit G and r to events, each of which takes a share of one sale after some delay."""
    sale, sales = events[0], len(clicks.sold)
    segment, size, weight = clicks.segment[clicks.sold], clicks.segment_count, np.ones(sales)
    if values is not None:
        means = total(segment, values, size) / np.maximum(total(segment, None, size), 1)
        weight = (values / (means[segment] + 1e-300)).clip(1e-9, max(10, np.sqrt(sales)))
    so_far = total(sale, shares, sales).clip(max=1)
    curve = fit_second_curve(horizon_s, watched_s, weight, events, shares * weight[sale])
    factor, variance = segment_factors(
        total(segment, so_far * weight, size), total(segment, curve(watched_s) * weight, size)
    )
    return _Fit(curve, factor, variance + (GUESS_ERROR * curve.guessed_share(0)) ** 2, so_far)


def segment_factors(seen: Floats, usual: Floats) -> tuple[Floats, Floats]:
    """Return each ratio, shrunk towards 1 by the likeliest prior, and its relative variance."""
    fit = gammaln(seen + _PRIORS) - gammaln(_PRIORS) + _PRIORS * np.log(_PRIORS)
    fit -= (seen + _PRIORS) * np.log(usual + _PRIORS)
    prior = _PRIORS[(fit.sum(axis=1) - np.log(_PRIORS[:, 0] / _USUAL_PRIOR) ** 2 / 8).argmax(), 0]
    variance = 1 / (seen + prior) + (prior / (usual + prior)) ** 2 / (seen.sum() + 1)
    return (seen + prior) / (usual + prior), variance
