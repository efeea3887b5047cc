"""Moves an outlook from the dates of the clicks to the dates on which they convert."""

from dataclasses import replace

import numpy as np
import polars as pl
from scipy import sparse

from gdfm.pipelines.forecasting.cohorts import Cohorts, check_cell_count
from gdfm.pipelines.forecasting.nowcasting.triangle import TINY, Floats, Integers, total
from gdfm.pipelines.forecasting.outlook import Outlook


def by_conversion_date(outlook: Outlook, cohorts: Cohorts, grain: str, since_s: int) -> Outlook:
    """Return an outlook with an entry for each segment and day or hour, future ones too."""
    calendar = replace(cohorts.calendar, week_start=None)
    last_s = max(cohorts.now_s, int(cohorts["time_s"].max())) + (cohorts.lags + 1) * cohorts.slot_s
    first_s = min(int(cohorts["time_s"].min()), cohorts.watermark_s)
    edges_s = calendar.periods("hour" if grain == "hour" else "day", first_s, last_s).edges_s
    edges_s = np.unique(np.append(edges_s, since_s))
    check_cell_count(cohorts.series_count * len(edges_s))

    sold = cohorts.standing["cohort"].to_numpy()
    sold_in = _period(edges_s, cohorts.standing["time_s"].to_numpy())
    cohort, stage, booked_in, coming = _future(outlook, cohorts, edges_s)
    series, period = cohorts["series"][np.append(sold, cohort)], np.append(sold_in, booked_in)
    keys, entry = np.unique(series * len(edges_s) + period, return_inverse=True)
    series, period = np.divmod(keys, len(edges_s))
    of_sold, of_coming = np.split(entry, [len(sold)])
    seen = {
        name: total((of_sold,), cohorts.standing[name].to_numpy(), keys.shape).round(6)
        for name in cohorts.seen
    }
    shape = len(keys), len(cohorts)
    future = sparse.csr_array((coming, (of_coming, cohort)), shape)
    counts = np.abs(cohorts.standing["seen"].to_numpy()) + TINY
    booked = future + sparse.csr_array((counts, (of_sold, sold)), shape)

    def averaged(values: Floats, weights: sparse.csr_array = booked) -> Floats:
        return np.asarray(((weights @ values).T / (weights.sum(axis=1) + TINY**2)).T)

    to_come = {}
    for name, kind in outlook.to_come.items():
        weights, by_stage = booked, averaged(kind.by_stage)
        if name == "conversions":
            weights, by_stage = future, total((of_coming, stage), coming, by_stage.shape)
        elif name == "further_orders":
            by_stage = booked @ (kind.by_stage / (booked.sum(axis=0)[:, None] + TINY))
        band, guessed = (averaged(its, weights) for its in (kind.band, kind.guessed))
        to_come[name] = replace(
            kind,
            by_stage=by_stage,
            band=band.round().astype(int),
            own_variance=0 * band,
            guessed=guessed,
        )
    slot = -((cohorts.watermark_s - edges_s[period]) // cohorts.slot_s)
    segment = cohorts["segment"][cohorts["series"].searchsorted(series)]
    places = {"segment": segment, "series": series, "time_s": edges_s[period], "slot": slot}
    entries = pl.DataFrame(places | seen)
    if outlook.amounts:
        entries = entries.with_columns(
            amount=averaged(outlook.entries["amount"].to_numpy(), future)
        )
    return replace(outlook, entries=entries.with_columns(room=np.inf), to_come=to_come)


def _period(edges_s: Integers, times_s: Integers) -> Integers:
    return np.asarray(edges_s.searchsorted(times_s, "right") - 1).clip(0, len(edges_s) - 2)


def _future(
    outlook: Outlook, cohorts: Cohorts, edges_s: Integers
) -> tuple[Integers, Integers, Integers, Floats]:
    """Return the cohort, the stage, the period and the mean of each piece that is to come."""
    conversions = outlook.to_come["conversions"]
    fit = conversions.nowcast.fit
    triangle, (open_cohorts,) = fit.triangle, (conversions.mean > 1e-9).nonzero()
    slot = cohorts.slots_in(triangle.lags)[open_cohorts].clip(min=0)
    later = fit.fw[slot] * (np.arange(triangle.lags) > cohorts["watched"][open_cohorts, None])
    by_stage = conversions.by_stage[open_cohorts] / (later @ triangle.in_stage + TINY**2)
    later *= by_stage[:, triangle.stage]
    row, lag = later.nonzero()

    # A slot is shared among the periods that it touches, by the pace of conversions. Where a
    # period has left a report too early, some of its slots lie in the past.
    ahead = cohorts["slot"][open_cohorts][row] + lag
    slots = np.arange(ahead.min(initial=1) - 1, ahead.max(initial=1) + 1)
    slot_edges_s = cohorts.watermark_s + 1 + cohorts.slot_s * slots
    cuts_s = np.union1d(slot_edges_s, edges_s.clip(slot_edges_s[0], slot_edges_s[-1]))
    paces = np.diff(cohorts.pace(cuts_s - 1))
    of_slot, period = _period(slot_edges_s, cuts_s[:-1]), _period(edges_s, cuts_s[:-1])
    shares = sparse.csr_array((paces / np.bincount(of_slot, paces)[of_slot], (of_slot, period)))
    pieces = shares[ahead - slots[1]].tocoo()
    row, lag = row[pieces.row], lag[pieces.row]
    return open_cohorts[row], triangle.stage[lag], pieces.col, later[row, lag] * pieces.data
