"""Tells the forecast how the recent clicks differ by their features, in rate and in delays.

The forecast takes a p for each click and one set of segments, and corrects what those leave.
"""

from dataclasses import replace

import numpy as np
import polars as pl

from gdfm.data_contracts.spec.model import Feature
from gdfm.data_contracts.store import Version
from gdfm.data_contracts.support.times import DAY_S
from gdfm.pipelines.forecasting.inputs.from_clicks import Curve, exposure_of
from gdfm.pipelines.forecasting.inputs.recent import Recent, read_columns
from gdfm.pipelines.forecasting.nowcasting.pooling import Factors
from gdfm.pipelines.forecasting.nowcasting.triangle import TINY, Floats, Integers, total

_ROUNDS = 4
_USUAL_SD = 0.3
_HALF_LIFE_S = 21 * DAY_S
_MOST_SEGMENTS, _FEWEST_CONVERSIONS = 20, 30
_CLEAR_SDS = 4.0


class StoredBins:
    """Reads the bins of the recent clicks, one feature at a time so that few are in memory."""

    def __init__(self, version: Version, clicks: Recent) -> None:
        self._version, self._count = version, len(clicks)
        first_s, last_s = clicks.time_s[[0, -1]]
        self._parts = [
            part
            for part in version.manifest.parts
            if part.last_time_s >= first_s and part.first_time_s <= last_s
        ]
        times_s = read_columns(version, self._parts[:1], "clicks", ["click_time_s"]).to_series()
        self._skipped = int(times_s.to_numpy().searchsorted(first_s))

    def numbered(self, feature: Feature) -> Integers:
        """Return each click's bin, numbered from 0 among the bins that occur."""
        stored = read_columns(self._version, self._parts, "clicks", [feature.name]).to_series()
        bins = stored.slice(self._skipped, self._count).to_numpy()
        return np.asarray((np.bincount(bins) > 0).cumsum()[bins] - 1)


def with_pooled_rates(clicks: Recent, bins: StoredBins, curve: Curve) -> Recent:
    """Give each click a p: a factor for its day, times a run's p or a factor for each feature.

    A factor sets the conversions of a day or a bin against those due by its clicks' ages, and is
    pooled as a segment's is in the forecast. Each is fitted in turn, given the others. The forecast
    would fit the days too, but it expects a sudden change to fade, and a classifier must see it.
    """
    has_scores = clicks.p is not None and not np.isnan(clicks.p).all()
    weight = 0.5 ** ((clicks.time_s[-1] - clicks.time_s) / _HALF_LIFE_S)
    place, delay_s = clicks.conversions["place"].to_numpy(), clicks.conversions["delay_s"]
    converted = place[delay_s.to_numpy() <= clicks.age_s[place]]
    p, due = exposure_of(clicks), weight * curve(clicks.age_s)
    p *= (weight[converted].sum() + 0.5) / (p @ due + p.mean())
    # A click past the watermark has shown nothing, so it counts for the last day that has.
    day = (min(clicks.watermark_s, clicks.time_s[-1]) - clicks.time_s).clip(min=0) // DAY_S
    features = [] if has_scores else clicks.spec.features
    fitted: dict[Feature | None, Factors] = {}
    for feature in [None, *features] * _ROUNDS:
        row = bins.numbered(feature) if feature else day
        if feature in fitted:
            p /= fitted[feature].mean[row, 0]
        shape = (int(row.max()) + 1,)
        seen = total((row[converted],), weight[converted], shape)[:, None]
        expected = total((row,), p * due, shape)[:, None]
        factors = fitted.get(feature) or Factors.start(seen, expected, (_USUAL_SD, np.ones((1, 1))))
        fitted[feature] = factors.updated(seen, expected).updated(seen, expected)
        p *= fitted[feature].mean[row, 0]
    return replace(clicks, p=p.clip(max=1))


def in_segments_by_delay(clicks: Recent, bins: StoredBins) -> Recent:
    """Segment the clicks by the feature whose delays differ most, if any clearly do."""
    place, delay_s = clicks.conversions["place"].to_numpy(), clicks.conversions["delay_s"]
    if len(place) < 2 * _FEWEST_CONVERSIONS:
        return clicks
    ranks, best = delay_s.rank().to_numpy(), _CLEAR_SDS
    # The forecast allows for the time of a click in its own way.
    for feature in (feature for feature in clicks.spec.features if feature.kind != "clock"):
        segment = _largest_apart(bins.numbered(feature), place)
        if (difference := _difference_in_sds(segment[place], ranks)) > best:
            segments = pl.DataFrame({"segment": np.arange(segment.max() + 1)})
            best, clicks = difference, replace(clicks, segment=segment, segments=segments)
    return clicks


def _largest_apart(bins: Integers, converted: Integers) -> Integers:
    """Number the bins with the most conversions from 1, and give all the others 0."""
    counts = np.bincount(bins[converted], minlength=bins.max() + 1)
    largest = np.argsort(-counts, kind="stable")[:_MOST_SEGMENTS]
    largest = largest[counts[largest] >= _FEWEST_CONVERSIONS]
    numbers = np.zeros(len(counts), np.int64)
    numbers[largest] = 1 + np.arange(len(largest))
    return np.asarray(numbers[bins])


def _difference_in_sds(group: Integers, ranks: Floats) -> float:
    """Return how far Kruskal and Wallis's statistic lies above what chance gives."""
    counts, sums = np.bincount(group), np.bincount(group, ranks - ranks.mean())
    statistic = (sums**2 / (counts + TINY)).sum() / (ranks.var() + TINY)
    freedom = max(1, int(np.count_nonzero(counts)) - 1)
    return float((statistic - freedom) / np.sqrt(2 * freedom))
