"""The latest conversions of a dataset, with their amounts and what refunds have left of them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from gdfm.data_contracts.manifest import Part
from gdfm.data_contracts.spec.model import VALUE
from gdfm.data_contracts.store import Version
from gdfm.data_contracts.support.times import DAY_S

_CLOSED_S = 60 * DAY_S
_FEWEST, _MOST = 2_000, 200_000


@dataclass(frozen=True)
class Sales:
    bins: NDArray[Any]
    age_s: NDArray[np.int64]
    """Of the click."""
    value: NDArray[np.float64]
    """NaN if unknown."""
    is_kept: NDArray[np.bool_]
    refunded: NDArray[np.float64]


def read_sales(version: Version) -> Sales | None:
    """Of the open clicks and some time before them, and further back while they are few."""
    manifest, spec = version.manifest, version.manifest.spec
    first_s = manifest.complete_until - spec.label_window_s - _CLOSED_S
    parts, count = list[Part](), 0
    for part in reversed(manifest.parts):
        if part.last_time_s < first_s and count >= _FEWEST:
            break
        parts.insert(0, part)
        count += part.tally.get("conversions", 0)
    if not count:
        return None
    names, pieces, every = [feature.name for feature in spec.features], [], -(-count // _MOST)
    for part in parts:
        outcomes = _read(version, part.files["outcomes"], ["label", *[VALUE] * spec.has_value])
        sold = np.flatnonzero(outcomes["label"].fill_null(0).to_numpy())[::every]
        clicks = _read(version, part.files["clicks"], ["click_id", "click_time_s", *names])
        values = outcomes[VALUE].take(sold) if spec.has_value else pa.nulls(len(sold), pa.float64())
        pieces.append(clicks.take(sold).append_column(VALUE, values))
    sales = pa.concat_tables(pieces).sort_by("click_id")
    click_id = sales["click_id"].to_numpy()
    is_kept, refunded = np.ones(len(sales), bool), np.zeros(len(sales))
    for name in manifest.refund_files_since(parts[0].first_time_s):
        refunds = _read(version, name, ["click_id", "value", "is_whole"])
        its_ids = refunds["click_id"].fill_null(-1).to_numpy()
        is_used = np.isin(its_ids, click_id)
        sale = click_id.searchsorted(its_ids[is_used])
        np.add.at(refunded, sale, refunds["value"].fill_null(0).to_numpy()[is_used])
        is_kept[sale[refunds["is_whole"].to_numpy()[is_used]]] = False
    return Sales(
        np.stack([sales[name].to_numpy() for name in names], axis=1).astype(np.int64),
        (manifest.complete_until - sales["click_time_s"].to_numpy()).clip(min=0),
        sales[VALUE].to_numpy(),
        is_kept,
        refunded,
    )


def _read(version: Version, name: str, columns: list[str]) -> pa.Table:
    with pq.ParquetFile(version.path(name)) as file:
        return file.read(columns)
