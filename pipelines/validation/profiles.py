"""Statistics of a sample of clicks, on which the warnings rest."""

import math
from itertools import groupby
from operator import itemgetter

import numpy as np
import polars as pl
import pyarrow.parquet as pq

from gdfm.data_contracts.manifest import Part, pretraining_parts
from gdfm.pipelines.validation.scope import Scope

_MOST_ROWS = 400_000
"""From pretraining, and as many from the stream."""
_MOST_CELLS = 12_000_000
_FEWEST_CLICKS = 20
_ALWAYS = 0.98

# Reserved names, which no column of a user's can have.
_IS_STREAM, _CONVERTED = pl.col("split"), pl.col("label")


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
            label = file.read_row_groups(groups, ["label"])["label"]
        with pq.ParquetFile(scope.locate(part.files["clicks"])) as file:
            clicks = file.read_row_groups(groups, names)
        pieces.append(pl.DataFrame(clicks.append_column("label", label)))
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


def drift(sample: pl.DataFrame, feature: str) -> float:
    """The total variation between pretraining and stream, less what chance alone would give."""
    late = int(sample["split"].sum())
    early = len(sample) - late
    if min(early, late) < _FEWEST_CLICKS:
        return 0
    bins = sample.group_by(bin=feature).agg(clicks=pl.len(), late=_IS_STREAM.sum())
    clicks, in_stream = (bins[name].cast(pl.Float64).to_numpy() for name in ("clicks", "late"))
    distance = np.abs(in_stream / late - (clicks - in_stream) / early).sum() / 2
    # Each bin's count in the smaller period is about binomial; this bounds its mean deviation.
    share = min(early, late) / len(sample)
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


def crowding(sample: pl.DataFrame, feature: str, source: str) -> tuple[int, int, float]:
    """Ids, bins in use, and the share of clicks whose id is not the most frequent of its bin."""
    ids = sample.select(id=source, bin=feature).group_by("id", "bin").len()
    leaders = ids.group_by("bin").agg(pl.max("len"))
    return len(ids), len(leaders), 1 - int(leaders["len"].sum()) / len(sample)


def telling_power(sample: pl.DataFrame, feature: str) -> tuple[float, float]:
    """A feature's AUC on its own, and the share of conversions in bins that always convert.

    For the AUC, even clicks are scored by their bin's rate among odd ones and the reverse, since
    an id that never recurs would otherwise predict its own label.
    """
    closed = sample.drop_nulls("label")
    conversions, clicks = int(closed["label"].sum()), len(closed)
    if min(conversions, clicks - conversions) < _FEWEST_CLICKS:
        return 0.5, 0
    ones, count = pl.col("ones"), pl.col("count")
    cells = closed.group_by(bin=feature, fold=pl.col("click_id") % 2).agg(
        ones=_CONVERTED.sum().cast(pl.Float64), count=pl.len().cast(pl.Float64)
    )
    bin_ones, bin_count = ones.sum().over("bin"), count.sum().over("bin")
    score = (bin_ones - ones + conversions / clicks) / (bin_count - count + 1)
    ranked = cells.group_by(score=score).agg(ones.sum(), count.sum()).sort("score")
    zeros = count - ones
    pairs = ranked.select((ones * (zeros.cum_sum() - zeros / 2)).sum()).item()
    is_certain = (bin_count >= _FEWEST_CLICKS) & (bin_ones >= _ALWAYS * bin_count)
    certain = cells.select(ones.filter(is_certain).sum()).item() if 2 * conversions < clicks else 0
    return pairs / conversions / (clicks - conversions), certain / conversions
