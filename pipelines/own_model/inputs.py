"""The columns of a training set that describe a click: its ids, features and derived inputs."""

from dataclasses import dataclass

import polars as pl

from gdfm.data_contracts.manifest import Manifest, Part
from gdfm.data_contracts.spec.derived import history_inputs
from gdfm.data_contracts.store import Version
from gdfm.pipelines.engine.tables import hashes_as_text, read_table
from gdfm.pipelines.features.bins import clock_input
from gdfm.pipelines.features.history import look_up_history

LABEL, WEIGHT = "label", "weight"
_RAW_CLICK_ID = "raw_click_id"
_OUR_NAMES = ("click_id", _RAW_CLICK_ID, "click_time_s", LABEL, WEIGHT)
_UNORDERED_KINDS = ("id", "text", "category", "list", "code")


@dataclass(frozen=True)
class Input:
    name: str
    """What the table calls it."""
    source: str
    """A stored column, or a derived input."""
    is_category: bool
    is_bin: bool
    """Whether it is the feature's bin, since the dataset does not have its value."""


def inputs_of(manifest: Manifest) -> list[Input]:
    """List the raw features, and then the derived inputs."""
    spec = manifest.spec
    known = {*spec.ids, *(its.name for its in history_inputs(spec.history, spec.actions))}
    if manifest.has_reports and manifest.has_raw_values:
        known |= {*spec.click_inputs}
    known |= {feature.source for feature in spec.features if feature.kind == "clock"}
    by_source = {its.source if its.source in known else its.name: its for its in spec.features}
    taken, inputs = {name.lower() for name in (*by_source, *_OUR_NAMES)}, []
    for source, feature in by_source.items():
        name = source
        if source.lower() in _OUR_NAMES:
            while name.lower() in taken:
                name = f"raw_{name}"
            taken.add(name.lower())
        inputs.append(Input(name, source, feature.kind in _UNORDERED_KINDS, source not in known))
    return inputs


def read_inputs(version: Version, part: Part, inputs: list[Input]) -> pl.DataFrame:
    """Return a part's clicks, with their history as `gdfm predict` looks it up."""
    spec = version.manifest.spec
    clicks = read_table(version.path(part.files["clicks"]))
    for key in spec.history:
        clicks = clicks.hstack(look_up_history(spec, version, key, clicks))
    clicks = clicks.with_columns(
        clock_input(feature.source, clicks["click_time_s"], spec.time_zone).cast(pl.Int32)
        for feature in spec.features
        if feature.kind == "clock"
    )
    columns = [clicks["click_id"], clicks["click_time_s"]]
    if spec.has_click_ids:
        raw_ids = hashes_as_text(clicks[spec.click_key[0]]).cast(pl.String)
        columns.insert(1, raw_ids.alias(_RAW_CLICK_ID))
    for its in inputs:
        values = clicks[its.source].alias(its.name)
        columns.append(values.cast(pl.Int32) if its.is_bin else hashes_as_text(values))
    return pl.DataFrame(columns)
