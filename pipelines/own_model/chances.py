"""Each recent click's chance of ending as a conversion, by the forecast's model."""

import numpy as np
import polars as pl

from gdfm.data_contracts.store import Version
from gdfm.pipelines.forecasting.inputs.from_clicks import (
    delay_curve,
    exposure_of,
    placed_in_cohorts,
)
from gdfm.pipelines.forecasting.inputs.recent import Recent
from gdfm.pipelines.forecasting.nowcasting.triangle import TINY, Floats, Integers, total
from gdfm.pipelines.forecasting.outlook import outlook_of
from gdfm.pipelines.own_model.feature_effects import (
    StoredBins,
    in_segments_by_delay,
    with_pooled_rates,
)

_MOST_P = 0.95
_LEAST_CHANCE = 1e-9
_ROUNDS = 20


def final_chances(version: Version, clicks: Recent) -> Floats:
    """Return for each click the chance that its label ends as 1. It is 0 or 1 once that is final.

    An open click has the chance p(1 − F) / (1 − pF), whose odds are (1 − F) · p / (1 − p). The
    forecast's model knows better how much a cohort has to come, so its clicks' odds are scaled to
    that. Then the share that will still be withdrawn is taken off, also from what has converted.
    """
    is_withdrawn = pl.col("withdrawn_s").is_not_null()
    chances, places = np.zeros(len(clicks)), clicks.open
    chances[clicks.conversions.filter(~is_withdrawn)["place"].to_numpy()] = 1
    if not len(places) and clicks.conversions.filter(is_withdrawn).is_empty():
        return chances

    bins, curve = StoredBins(version, clicks), delay_curve(clicks)
    clicks = with_pooled_rates(in_segments_by_delay(clicks, bins), bins, curve)
    cohorts, cohort = placed_in_cohorts(clicks, int(clicks.time_s[0]))
    to_come = outlook_of(cohorts, trusts_p=True).to_come

    p = exposure_of(clicks)[places].clip(max=_MOST_P)
    odds = (1.001 - curve(clicks.age_s[places])) * p / (1 - p)
    shared = _scaled_to(to_come["conversions"].mean, cohort[places], odds)
    chances[places] = shared.clip(_LEAST_CHANCE, 1 - _LEAST_CHANCE)
    if "withdrawals" in to_come:
        chances *= 1 - to_come["withdrawals"].mean.clip(0, 1)[cohort]
    return chances


def _scaled_to(totals: Floats, cohort: Integers, odds: Floats) -> Floats:
    """Return the chances whose odds are in these proportions, and that add up to the totals."""
    for _ in range(_ROUNDS):
        sums = total((cohort,), odds / (1 + odds), totals.shape)
        odds = odds * (totals / (sums + TINY))[cohort]
    return np.asarray(odds / (1 + odds))
