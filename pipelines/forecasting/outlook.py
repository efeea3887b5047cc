"""Fits the model to each kind of event, and says what is still to come for each cohort.

Conversions are one triangle. Further orders, withdrawals, refunds and lost leads are each another
of the same form, whose exposure is the cohort's conversions, their value, or its clicks.
"""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from gdfm.data_contracts.withdrawals import WITHDRAWAL_MEMORY_S
from gdfm.pipelines.forecasting.amounts import Amounts, amounts_of
from gdfm.pipelines.forecasting.cohorts import Cohorts
from gdfm.pipelines.forecasting.nowcasting.replays import Nowcast, band_of, best_exposure, nowcast
from gdfm.pipelines.forecasting.nowcasting.triangle import TINY, Floats, Integers, total

_MOST_TAKEN, _CLEARLY_LONGER = 0.98, 1.25
_UNDECIDED_PRIOR = 10
_AS_GOOD_AS_FINAL = 0.02
"""A period that left the report with less than this to come is final when its window ends."""


@dataclass(frozen=True)
class ToCome:
    """One kind of event that is still to come. Each array has a row for each entry."""

    nowcast: Nowcast
    by_stage: Floats
    """Its mean, as [entries, stages]. Of what is taken back, it is a share of what stands."""
    band: Integers
    own_variance: Floats
    guessed: Floats
    """The share of it that lies past the lags that have been seen."""

    @property
    def mean(self) -> Floats:
        return np.asarray(self.by_stage.sum(axis=1))

    def times(self, factor: Floats | float) -> "ToCome":
        return replace(self, by_stage=self.by_stage * np.asarray(factor)[..., None])


@dataclass(frozen=True)
class Outlook:
    """What stands and what is to come for each entry: a cohort, or a day's bookings."""

    entries: pl.DataFrame
    """`segment`, `series`, `time_s`, `slot`, `room`, and the `amount` of a conversion to come, with
    any `clicks`, `cost`, and what stands. They are in the order of series and time."""
    to_come: dict[str, ToCome]
    """`conversions`, and any of `further_orders`, `withdrawals`, `withdrawals_value`, `refunds`
    and `refunds_value`."""
    amounts: Amounts | None
    further_size: float = 1.0
    """The size of a further order, over the mean amount."""

    def with_entries(self, more: pl.DataFrame) -> "Outlook":
        """Add entries that have nothing to come. Their order does not matter."""
        if more.is_empty():
            return self
        zeros = ((0, len(more)), (0, 0))
        to_come = {
            n: replace(k, by_stage=np.pad(k.by_stage, zeros)) for n, k in self.to_come.items()
        }
        entries = pl.concat([self.entries, more], how="diagonal_relaxed").fill_null(0)
        return replace(self, entries=entries, to_come=to_come)


def outlook_of(cohorts: Cohorts, *, trusts_p: bool = False) -> Outlook:
    """Say what is to come. Unless it `trusts_p`, replays choose how far a model's p counts."""
    conversions = _conversions(cohorts, trusts_p)
    amounts = amounts_of(cohorts) if "seen_value" in cohorts.seen else None
    entries = cohorts.table.select("segment", "series", "time_s", "slot", "room", "^clicks$")
    entries = entries.with_columns(**cohorts.seen)
    reported = cohorts.sum_of(cohorts.events["conversions"], "count") + conversions.mean
    standing = cohorts.seen["seen"].clip(min=0) + conversions.mean
    to_come, further_size = {"conversions": conversions}, 1.0
    exposures = {"withdrawals": reported, "refunds": standing}
    reversals = {kind: exposures[kind] for kind in exposures if kind in cohorts.events}
    for kind, exposure in reversals.items():
        to_come[kind] = _taken_back(
            cohorts, kind, cohorts.events[kind]["count"].to_numpy(), exposure
        )
    if amounts is None:
        return Outlook(entries, to_come, None)

    # Money is counted in its segment's mean amounts, so that segments can be pooled.
    mean = amounts.mean[cohorts["series"]]
    amount = amounts.to_come(cohorts["series"], cohorts["watched"])
    money = cohorts.seen["seen_value"] + conversions.mean * amount
    worth = cohorts.seen["blanks"] + money / (mean + TINY)
    if "further_orders" in cohorts.events:
        sizes = _sizes(cohorts, "further_orders", mean)
        further_size = _typical(sizes)
        further = _follow_on(cohorts, "further_orders", sizes / further_size, standing)[0]
        to_come["further_orders"] = further.times(standing)
        worth = worth + further.mean * standing * further_size
    for kind in reversals:
        sizes, exposure = _sizes(cohorts, kind, mean), worth.clip(min=0)
        if kind == "withdrawals":
            exposure = exposure + total(
                (cohorts.events[kind]["cohort"].to_numpy(),), sizes, worth.shape
            )
        unit = _typical(sizes)
        to_come[f"{kind}_value"] = _taken_back(cohorts, kind, sizes / unit, exposure / unit)
    return Outlook(entries.with_columns(amount=amount), to_come, amounts, further_size)


def _conversions(cohorts: Cohorts, trusts_p: bool) -> ToCome:
    """Give each open click the chance p(1 − F) / (1 − pF), or with losses, of winning first."""
    if not trusts_p and 0 < cohorts["p"].min() < 1:
        # A model that learns on the stream follows the same noise as θ does, so it may overreact.
        choices = cohorts.with_half_trust(), cohorts
        cohorts = choices[best_exposure([its.conversions_triangle() for its in choices])]
    rates, whole = _rates(cohorts, nowcast(cohorts.conversions_triangle()))
    coming, undecided = cohorts["p"] * rates.mean, 1 - cohorts["p"] * whole
    if "losses" in cohorts.events:
        counts = cohorts.events["losses"]["count"].to_numpy()
        coming = coming + _follow_on(cohorts, "losses", counts, cohorts["clicks"])[0].mean
        undecided = _never_decided(cohorts, coming)
    still_open = coming + undecided.clip(min=(1 - _MOST_TAKEN) * coming + TINY)
    conversions = rates.times(cohorts["open_exposure"] / still_open)
    conversions = conversions.times(1 - _share_reported_early(cohorts, conversions))
    return conversions.times(np.minimum(1, cohorts["room"] / (conversions.mean + TINY)))


def _never_decided(cohorts: Cohorts, coming: Floats) -> Floats:
    """Return the share of each segment's leads that is neither won nor lost within the window.

    It is what is undecided now, less what is `coming`. Old cohorts show that best.
    """
    clicks, events = cohorts["clicks"], cohorts.events
    decided = sum(cohorts.sum_of(events[kind], "count") for kind in ("conversions", "losses"))
    weight = (cohorts.slots_in(cohorts.lags) >= 0) * 0.05 / (0.05 + coming)
    left, leads = (
        total((cohorts["series"],), weight * its, (cohorts.series_count,))
        for its in (clicks * (1 - coming) - decided, clicks)
    )
    usual = left.sum() / leads.sum()
    shares = (left + _UNDECIDED_PRIOR * usual) / (leads + _UNDECIDED_PRIOR)
    return np.asarray(shares[cohorts["series"]])


def _share_reported_early(cohorts: Cohorts, conversions: ToCome) -> Floats | float:
    """Return the share of what each slot has to come that is known already, past the watermark.

    Those are only some of the conversions that have happened, so they do not raise its total.
    """
    events = cohorts.events["conversions"]
    if (early := events.filter(~cohorts.is_watched(events))).is_empty():
        return 0
    fit, slot = conversions.nowcast.fit, cohorts.slots_in(cohorts.lags).clip(min=0)
    reported, expected = (
        total((slot,), its, (len(fit.fw),))
        for its in (cohorts.sum_of(early, "count"), conversions.mean)
    )
    triangle, behind = fit.triangle, -((cohorts.watermark_s - cohorts.now_s) // cohorts.slot_s)
    later = fit.fw * triangle.lags_between(triangle.last_lag, triangle.lags)
    # A period that is not over yet may show its first lag early.
    reach = np.maximum(triangle.now + max(1, behind), triangle.reported_in[:, :1])
    by_now = later * (triangle.reported_in <= reach)
    most = by_now.sum(axis=1) / (later.sum(axis=1) + TINY)
    return np.asarray(np.minimum(reported / (expected + TINY), most)[slot])


def _taken_back(cohorts: Cohorts, kind: str, sizes: Floats, exposure: Floats) -> ToCome:
    """Return the share of what stands that will still be taken back."""
    rates, whole = _follow_on(cohorts, kind, sizes, exposure)
    return rates.times(1 / (rates.mean + (1 - whole).clip(min=1 - _MOST_TAKEN)))


def _follow_on(
    cohorts: Cohorts, kind: str, sizes: Floats, exposure: Floats
) -> tuple[ToCome, Floats]:
    events, lags = cohorts.events[kind], cohorts.lags
    if kind == "withdrawals":  # these go on past the window, maybe for longer than any has yet
        longest = int(_CLEARLY_LONGER * (events["after"].to_numpy().max() + 2))
        lags = int(np.clip(longest, lags, lags + WITHDRAWAL_MEMORY_S // cohorts.slot_s))
    return _rates(cohorts, nowcast(cohorts.triangle(events, sizes, exposure, lags), is_steady=True))


def _rates(cohorts: Cohorts, made: Nowcast) -> tuple[ToCome, Floats]:
    """Return what a unit of each cohort's exposure has to come, and what it comes to in all."""
    fit, lags = made.fit, made.fit.triangle.lags
    series, slot = cohorts["series"], cohorts.slots_in(lags).clip(min=0)
    after = cohorts["watched"].clip(-1, lags - 1)
    by_stage = fit.by_stage(series, slot, after)
    whole = fit.by_stage(series, slot, np.full(len(slot), -1)).sum(axis=1)
    is_little = by_stage.sum(axis=1) < _AS_GOOD_AS_FINAL * whole
    by_stage[(-cohorts["slot"] >= lags - 1) & is_little] = 0
    unseen = fit.by_stage(series, slot, after.clip(min=fit.last_seen_lag)).sum(axis=1)
    guessed = (unseen / (by_stage.sum(axis=1) + TINY)).clip(max=1)
    return ToCome(made, by_stage, band_of(after), fit.theta_variance[series, slot], guessed), whole


def _sizes(cohorts: Cohorts, kind: str, mean: Floats) -> Floats:
    """Return the value of each event in mean amounts. A blank one counts at the mean."""
    events = cohorts.events[kind]
    sizes = events["value"] / (mean[events["cohort"].to_numpy()] + TINY)
    return np.asarray(sizes.fill_null(events["count"]))


def _typical(sizes: Floats) -> float:
    """Return the unit in which a sum of such sizes varies about as much as a count does."""
    sizes = sizes.clip(max=max(10, np.sqrt(len(sizes))))
    return float((sizes @ sizes + TINY) / (sizes.sum() + TINY))
