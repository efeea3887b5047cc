"""Moves an outlook from the dates of the clicks to the dates on which they convert."""

from dataclasses import replace

import numpy as np
import polars as pl
from scipy import sparse

from gdfm.pipelines.forecasting.cohorts import Cohorts, check_cell_count
from gdfm.pipelines.forecasting.outlook import Outlook
from gdfm.pipelines.forecasting.triangle import TINY, Floats, Integers, total


def by_conversion_date(outlook: Outlook, cohorts: Cohorts, grain: str, since_s: int) -> Outlook:
    """Return an outlook with an entry for each segment and day or hour, future ones too."""
    calendar = replace(cohorts.calendar, week_start=None)
    last_s = max(cohorts.now_s, int(cohorts["time_s"].max())) + (cohorts.lags + 1) * cohorts.slot_s
    first_s = min(int(cohorts["time_s"].min()), cohorts.watermark_s)
    edges_s = calendar.periods("hour" if grain == "hour" else "day", first_s, last_s).edges_s
    edges_s = np.unique(np.append(edges_s, since_s))
    check_cell_count(cohorts.segment_count * len(edges_s))

    sold = cohorts.standing["cohort"].to_numpy()
    sold_in = (edges_s.searchsorted(cohorts.standing["time_s"], "right") - 1).clip(
        0, len(edges_s) - 2
    )
    cohort, stage, booked_in, coming = _future(outlook, cohorts, edges_s)
    keys = cohorts["segment"][np.append(sold, cohort)] * len(edges_s) + np.append(
        sold_in, booked_in
    )
    keys, entry = np.unique(keys, return_inverse=True)
    (segment, period), (of_sold, of_coming) = (
        np.divmod(keys, len(edges_s)),
        np.split(entry, [len(sold)]),
    )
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
    entries = pl.DataFrame({"segment": segment, "time_s": edges_s[period], "slot": slot} | seen)
    if outlook.amounts:
        entries = entries.with_columns(
            amount=averaged(outlook.entries["amount"].to_numpy(), future)
        )
    return replace(outlook, entries=entries.with_columns(room=np.inf), to_come=to_come)


def _future(
    outlook: Outlook, cohorts: Cohorts, edges_s: Integers
) -> tuple[Integers, Integers, Integers, Floats]:
    """Return the cohort, the stage, the period and the mean of each piece that is to come."""
    conversions = outlook.to_come["conversions"]
    fit = conversions.nowcast.fit
    triangle, (open_cohorts,) = fit.triangle, (conversions.mean > 1e-9).nonzero()
    slot = cohorts["slot"][open_cohorts] - cohorts.first_slot(triangle.lags)
    later = fit.fw[slot] * (np.arange(triangle.lags) > cohorts["watched"][open_cohorts, None])
    later *= (conversions.by_stage[open_cohorts] / (later @ triangle.in_stage + TINY**2))[
        :, triangle.stage
    ]
    row, lag = later.nonzero()

    # A slot to come is shared among the periods that it touches, by the pace of conversions.
    ahead = (cohorts["slot"][open_cohorts][row] + lag).clip(min=1) - 1
    slot_edges_s = cohorts.watermark_s + 1 + cohorts.slot_s * np.arange(ahead.max(initial=0) + 2)
    cuts_s = np.union1d(slot_edges_s, edges_s.clip(slot_edges_s[0], slot_edges_s[-1]))
    paces, of_slot = (
        np.diff(cohorts.pace(cuts_s - 1)),
        slot_edges_s.searchsorted(cuts_s[:-1], "right") - 1,
    )
    period = (edges_s.searchsorted(cuts_s[:-1], "right") - 1).clip(max=len(edges_s) - 2)
    shares = sparse.csr_array((paces / np.bincount(of_slot, paces)[of_slot], (of_slot, period)))
    pieces = shares[ahead].tocoo()
    row, lag = row[pieces.row], lag[pieces.row]
    return open_cohorts[row], triangle.stage[lag], pieces.col, later[row, lag] * pieces.data
