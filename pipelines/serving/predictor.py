"""Scores raw clicks with the very code that binned the training data."""

import os
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from gdfm.data_contracts.spec.model import RawColumn, Spec
from gdfm.data_contracts.store import Version, open_version
from gdfm.data_contracts.support.errors import GdfmError
from gdfm.pipelines.datasets.history import with_history
from gdfm.pipelines.engine.local import Engine, open_engine
from gdfm.pipelines.ingest.rows import sources_of, type_texts
from gdfm.pipelines.ingest.table import matches, place_of, printable
from gdfm.pipelines.prepare.bins import binned_features
from gdfm.sql.loader import part_tables, render
from gdfm.training.devices import find_device
from gdfm.training.networks.inference import evaluate
from gdfm.training.networks.models import score_names
from gdfm.training.persistence.model import load_model


class Predictor:
    """The model in a run's folder, or in a folder of published models.

    `data` is the dataset from which Taobao's user history comes, if it has moved since training.
    """

    def __init__(
        self,
        run: str | os.PathLike[str],
        *,
        data: str | os.PathLike[str] | None = None,
        device: str = "auto",
    ) -> None:
        self._device, self._model = find_device(device), load_model(Path(run))
        self._model.scores.to(self._device)
        self._history = self._find_history(data) if self._model.spec.events_of else None

    def score(self, clicks: Any) -> pl.DataFrame:
        """The column `p`, and one for each class of a multi-class outcome, in the order given.

        `clicks` is a list of dicts, or a Polars, pandas or Arrow table, with the log's own columns.
        """
        spec, columns = self._model.spec, scoring_columns(self._model.spec)
        parsed = type_texts(_as_text(clicks, sources_of(columns)), spec, columns)
        if len(parsed.faults):
            line, _, detail = parsed.faults.sort("line").row(0)
            raise GdfmError(f"The click at index {line}: {printable(detail)}.")
        with tempfile.TemporaryDirectory() as scratch, open_engine(Path(scratch)) as engine:
            return self._scores(self._bins(engine, parsed.rows))

    def _bins(self, engine: Engine, rows: pl.DataFrame) -> NDArray[Any]:
        spec = self._model.spec
        if self._history:
            rows = _with_stored_history(engine, self._history, spec, rows)
        bins = binned_features(engine, rows, spec, self._model.bins)
        return rows.select(column.cast(pl.Int32) for column in bins).to_numpy(order="c")

    def _scores(self, bins: NDArray[Any]) -> pl.DataFrame:
        schema = dict.fromkeys(score_names(self._model.spec), pl.Float32)
        p = (
            evaluate(self._model.scores, bins, self._device)
            if len(bins)
            else np.empty((0, len(schema)))
        )
        return pl.DataFrame(p, schema=schema, orient="row")

    def _find_history(self, data: str | os.PathLike[str] | None) -> Version:
        root = Path(data).expanduser() if data else self._model.data
        if root is None or not root.exists():
            raise GdfmError("This model needs its users' history. Give its dataset with --data.")
        version, spec, protocol = open_version(root), self._model.spec, self._model.protocol
        stored = version.manifest
        if (stored.spec.events_of, stored.protocol) != (spec.events_of, protocol):
            raise GdfmError(
                f"{root} is not a {spec.name} dataset under {protocol}, like the one on which the "
                "model was trained. Give that with --data."
            )
        return version


def _with_stored_history(
    engine: Engine, version: Version, spec: Spec, rows: pl.DataFrame
) -> pl.DataFrame:
    stored = part_tables(version.path, version.manifest.parts)
    clicks = rows.select("line", *spec.ids, click_time_s="event_time_s")
    past = engine.query(render("serving/past_clicks", spec, stored=stored), spec, {"asked": clicks})
    return with_history(spec, version.manifest.protocol, clicks, past).sort("line")


def scoring_columns(spec: Spec) -> list[RawColumn]:
    """The raw columns on which a score depends. A blank has a bin, so any of them may be one."""
    if spec.events_of:
        return [column for column in spec.raw_columns if column.name != "behaviour"]
    sources = {feature.source for feature in spec.features}
    return [replace(c, optional=True) for c in spec.raw_columns if c.name in sources]


def _as_text(clicks: Any, names: list[str]) -> dict[str, pl.Series]:
    """Values pass through text, so that they are read exactly as those of a file."""
    is_list = isinstance(clicks, list | tuple) and all(isinstance(c, Mapping) for c in clicks)
    if isinstance(clicks, Mapping | Sequence) and not is_list:
        raise GdfmError("Give a table, or a list of dicts as in `score([click])`.")
    if is_list:
        found = list(dict.fromkeys(key for click in clicks for key in click))
        values = {
            key: [None if (v := click.get(key)) is None else _spelled(v) for click in clicks]
            for key in found
        }
        frame = pl.DataFrame(
            values or {name: [] for name in names}, schema=dict.fromkeys(found or names, pl.String)
        )
    else:
        try:
            frame = pl.DataFrame(clicks)
        except (TypeError, ValueError) as error:
            raise GdfmError(f"Give a table whose columns each have one type ({error}).") from error
    if missing := [name for name in names if not matches(name, frame.columns)]:
        raise GdfmError(
            f"The clicks have no {', '.join(map(repr, missing))}. Give None for a blank."
        )
    places = (place_of(name, frame.columns, Path("The table")) for name in names)
    return {
        name: frame.to_series(place).cast(pl.String)
        for name, place in zip(names, places, strict=True)
    }


def _spelled(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)
