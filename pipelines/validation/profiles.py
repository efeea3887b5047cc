"""Statistics of a sample of clicks, on which the warnings rest."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from operator import itemgetter
from typing import Any

import numpy as np
import polars as pl
import pyarrow.parquet as pq
from numpy.typing import NDArray

from gdfm.data_contracts.manifest import Part, pretraining_parts
from gdfm.data_contracts.spec.model import Feature
from gdfm.data_contracts.support.times import format_moment
from gdfm.pipelines.validation.leaks import certain_share
from gdfm.pipelines.validation.scope import Scope

_MOST_ROWS = 400_000
"""From pretraining, and as many from the stream."""
_MOST_CELLS = 12_000_000
_FEWEST_CLICKS = 20
_PERIODS = 6

# Reserved names, which no column of a user's can have.
_IS_STREAM, _CONVERTED = pl.col("split"), pl.col("label")
_OPEN, _LATE = 2, 3

BinCounts = NDArray[np.int64]
"""A feature's clicks, as [bins, split, even or odd id, label: 0, 1, open, or after W]."""


@dataclass(frozen=True)
class Profile:
    feature: Feature
    drift: float
    auc: float
    certain_share: float


def read_sample(scope: Scope) -> pl.DataFrame:
    """Row groups spread evenly over time. `label` is null for a click not yet watched for W."""
    manifest, spec = scope.manifest, scope.manifest.spec
    names = ["click_id", "click_time_s", *spec.ids, *(feature.name for feature in spec.features)]
    early = pretraining_parts(spec, manifest.parts)
    late = manifest.parts[len(early) :]
    most_rows = min(_MOST_ROWS, _MOST_CELLS // len(names))
    pieces = []
    for part, groups in _spread(scope, early, most_rows) + _spread(scope, late, most_rows):
        with pq.ParquetFile(scope.locate(part.files["outcomes"])) as file:
            outcomes = file.read_row_groups(groups, ["label", "conversion_logged_time_s"])
        with pq.ParquetFile(scope.locate(part.files["clicks"])) as file:
            clicks = file.read_row_groups(groups, names)
        pieces.append(pl.DataFrame(clicks).hstack(pl.DataFrame(outcomes)))
    time_s = pl.col("click_time_s")
    return pl.concat(pieces).with_columns(
        split=time_s >= spec.stream_start_s,
        label=pl.when(time_s + spec.label_window_s <= manifest.complete_until).then(_CONVERTED > 0),
    )


def _spread(scope: Scope, parts: list[Part], rows: int) -> list[tuple[Part, list[int]]]:
    """Some of the parts, each with some of its row groups, which make about that many rows."""
    groups = [
        (part, index)
        for part in parts
        for index in range(pq.read_metadata(scope.locate(part.files["outcomes"])).num_row_groups)
    ]
    wanted = math.ceil(len(groups) * rows / max(rows, sum(part.rows for part in parts)))
    chosen = [
        groups[place] for place in np.linspace(0, len(groups) - 1, wanted).round().astype(int)
    ]
    return [(part, [index for _, index in its]) for part, its in groupby(chosen, itemgetter(0))]


def profile_features(sample: pl.DataFrame, features: list[Feature]) -> Iterator[Profile]:
    is_late = ~_CONVERTED & pl.col("conversion_logged_time_s").is_not_null()
    label = pl.when(is_late).then(_LATE).otherwise(_CONVERTED.cast(pl.Int64)).fill_null(_OPEN)
    cell = _IS_STREAM.cast(pl.Int64) * 8 + pl.col("click_id") % 2 * 4 + label
    cells = sample.select(cell).to_series().to_numpy()
    for feature in features:
        bins = sample[feature.name].to_numpy().astype(np.int64)
        if bins.max() > len(bins):  # number only those in use
            _, bins = np.unique(bins, return_inverse=True)
        counts = np.bincount(bins * 16 + cells, minlength=16 * (bins.max() + 1)).reshape(-1, 16)
        in_use = counts[counts.any(axis=1)].reshape(-1, 2, 2, 4)
        yield Profile(feature, _drift(in_use), *_telling_power(in_use))


def _drift(counts: BinCounts) -> float:
    """The total variation between pretraining and stream, less what chance alone would give."""
    by_split = counts.sum(axis=(2, 3))
    early, late = by_split.sum(axis=0)
    if min(early, late) < _FEWEST_CLICKS:
        return 0
    clicks, in_stream = by_split.sum(axis=1), by_split[:, 1]
    distance = np.abs(in_stream / late - (clicks - in_stream) / early).sum() / 2
    # Each bin's count in the smaller period is about binomial; this bounds its mean deviation.
    share = min(early, late) / (early + late)
    deviation = np.minimum(np.sqrt(clicks * share * (1 - share)), 2 * clicks * share)
    return float(distance - deviation.sum() * (1 / early + 1 / late) / 2)


def rate_change(sample: pl.DataFrame) -> tuple[float, float, float]:
    """The rates of pretraining and stream, and their difference in standard errors."""
    early, late = (sample.filter(split=split)["label"].drop_nulls() for split in (False, True))
    conversions, clicks = int(early.sum()) + int(late.sum()), len(early) + len(late)
    if not (len(early) and len(late) and 0 < conversions < clicks):
        return 0, 0, 0
    rate, before, after = conversions / clicks, early.sum() / len(early), late.sum() / len(late)
    error = math.sqrt(rate * (1 - rate) * (1 / len(early) + 1 / len(late)))
    return float(before), float(after), abs(float(before) - float(after)) / error


def rates_over_time(sample: pl.DataFrame, zone: str) -> list[dict[str, Any]]:
    """Show the rate of closed clicks in a few periods with as many clicks each."""
    closed = sample.drop_nulls("label").select("click_time_s", "label")
    return [
        {"from": format_moment(period["click_time_s"][0], zone), "sampled clicks": len(period)}
        | {"rate": f"{period['label'].sum() / len(period):.2%}"}
        for period in closed.iter_slices(1 + len(closed) // _PERIODS)
    ]


def crowding(sample: pl.DataFrame, feature: str, source: str) -> tuple[int, int, float]:
    """Ids, bins in use, and the share of clicks whose id is not the most frequent of its bin."""
    ids = sample.group_by(id=pl.col(source).hash()).agg(pl.len(), bin=pl.first(feature))
    leaders = ids.group_by("bin").agg(pl.max("len"))
    return len(ids), len(leaders), 1 - int(leaders["len"].sum()) / len(sample)


def _telling_power(counts: BinCounts) -> tuple[float, float]:
    """A feature's AUC on its own, and the share of conversions in bins that nearly always convert.

    For the AUC, even clicks are scored by their bin's rate among odd ones and the reverse, since
    an id that never recurs would otherwise predict its own label.
    """
    zeros, in_time, _, late = np.moveaxis(counts.sum(axis=1), 2, 0)
    ones, count = in_time + late, in_time + late + zeros  # a late sale fills its columns in too
    conversions, clicks = int(ones.sum()), int(count.sum())
    if min(conversions, clicks - conversions) < _FEWEST_CLICKS:
        return 0.5, 0
    scores = (ones[:, ::-1] + conversions / clicks) / (count[:, ::-1] + 1)
    _, rank = np.unique(scores, return_inverse=True)
    ones_at, zeros_at = (np.bincount(rank.ravel(), n.ravel()) for n in (ones, count - ones))
    pairs = (ones_at * (zeros_at.cumsum() - zeros_at / 2)).sum()
    auc = float(pairs / conversions / (clicks - conversions))
    return auc, certain_share(ones.sum(axis=1), zeros.sum(axis=1))
