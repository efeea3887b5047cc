"""Scores raw clicks with one loaded model, and the code that binned its training data."""

import os
import tempfile
from bisect import bisect_left
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import torch

from gdfm.data_contracts.support.errors import GdfmError
from gdfm.pipelines.engine.local import Engine, open_engine
from gdfm.pipelines.features.bins import binned_features
from gdfm.pipelines.ingest.parquet import open_in_memory
from gdfm.pipelines.ingest.reading import read_table
from gdfm.pipelines.ingest.rows import sources_of
from gdfm.pipelines.ingest.table import printable
from gdfm.pipelines.serving.inputs import ClickError, as_table, spellings_by_source, to_score
from gdfm.pipelines.serving.past import Past
from gdfm.pipelines.serving.plain_rows import PlainRows
from gdfm.pipelines.serving.registry import home_of
from gdfm.training.devices import find_device
from gdfm.training.networks.inference import FewRows, evaluate
from gdfm.training.persistence.model import SavedModel, load_model

_MOST_PLAIN_ROWS = 5_000


class Scorer:
    """One loaded model, which threads can share. `Past` says what `is_watched` means."""

    def __init__(
        self,
        run: Path,
        data: str | os.PathLike[str] | None,
        device: str,
        *,
        is_watched: bool = False,
    ) -> None:
        self._device, self.model = find_device(device), _load(run)
        self.model.scores.to(self._device)
        self.past, spec = Past(self.model, data, is_watched=is_watched), self.model.spec
        self.spellings = spellings_by_source(spec, self.model.spellings)
        self._plain = PlainRows(spec, self.model.bins, self.spellings, self.past)
        self._few = FewRows(self.model.scores, [f.bins for f in spec.features], self._device)
        if is_watched:  # so that no request waits for what is made on first use
            self._plain.prepare()
            self._few(np.zeros((1, len(spec.features)), np.int32))

    def score(self, clicks: Any) -> pl.DataFrame:
        is_few = isinstance(clicks, list | tuple) and 0 < len(clicks) <= _MOST_PLAIN_ROWS
        if is_few and (bins := self._plain.bins(clicks)) is not None:
            with torch.inference_mode():
                scores = self._few(bins)
            return pl.DataFrame(dict(zip(self.model.score_names, scores.T.copy(), strict=True)))
        return self.score_any(clicks)

    def score_any(self, clicks: Any) -> pl.DataFrame:
        with tempfile.TemporaryDirectory() as scratch, open_engine(Path(scratch)) as engine:
            try:
                rows = self._read(engine, clicks)
            except GdfmError as error:
                if (index := self._first_cause(engine, clicks, error)) is None:
                    raise
                raise GdfmError(f"{error} The first such click is at index {index}.") from error
            scores = self.scores_of(engine, rows)
        return (
            scores.insert_column(0, rows["line"].alias("index"))
            if self.model.spec.unnest
            else scores
        )

    def _first_cause(self, engine: Engine, clicks: Any, error: GdfmError) -> int | None:
        """Find by halving the click behind an error that speaks of a whole column."""

        def fails_alike(count: int) -> bool:
            try:
                self._read(engine, clicks[:count])
            except GdfmError as other:
                return str(other) == str(error)
            return False

        if isinstance(error, ClickError) or not (isinstance(clicks, list | tuple) and clicks):
            return None
        return 0 if fails_alike(1) else bisect_left(range(1, len(clicks)), True, key=fails_alike)

    def _read(self, engine: Engine, clicks: Any) -> pl.DataFrame:
        """Return the clicks as typed rows, whose `line` counts from 0."""
        whole = self.model.spec
        with engine.cursor() as cursor:
            given = as_table(cursor, clicks, whole, self.spellings)
        table = open_in_memory(engine, "The table", given)
        table, spec = to_score(engine, table, whole, self.spellings, is_log=False)
        missing = [name for source in sources_of(spec.raw_columns) for name in table.lacks(source)]
        if missing:
            listed = ", ".join(map(repr, dict.fromkeys(missing)))
            is_time = whole.raw_columns[0].source in missing
            advice = (
                "This model needs each click's time." if is_time else "A blank is None or null."
            )
            raise GdfmError(f"The clicks have no {listed}. {advice}")
        [(file, chunk)] = read_table(table, spec)
        parsed, index = file.typed(chunk.split(), spec), pl.col("line") // spec.rows_per_line - 1
        if len(parsed.faults):
            line, _, detail = parsed.faults.with_columns(index).sort("line").row(0)
            raise ClickError(line, printable(detail))
        return parsed.rows.with_columns(index)

    def scores_of(self, engine: Engine, rows: pl.DataFrame) -> pl.DataFrame:
        model = self.model
        schema = dict.fromkeys(model.score_names, pl.Float32)
        if rows.is_empty():
            return pl.DataFrame(np.empty((0, len(schema))), schema=schema, orient="row")
        rows = self.past.added_to(engine, rows)
        columns = binned_features(engine, rows, model.spec, model.bins)
        bins = rows.select(column.cast(pl.Int32) for column in columns).to_numpy(order="c")
        return pl.DataFrame(evaluate(model.scores, bins, self._device), schema=schema, orient="row")


def _load(run: Path) -> SavedModel:
    """Load a model. A kept version names its dataset as seen from the published folder's top."""
    model, path = load_model(run), run.expanduser()
    folder = (path.parent if path.is_file() else path).resolve()
    if model.data and model.data.is_relative_to(folder):
        return replace(model, data=home_of(folder) / model.data.relative_to(folder))
    return model
