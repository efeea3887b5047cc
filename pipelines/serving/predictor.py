"""Scores raw clicks with the very code that binned the training data."""

import os
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from gdfm.data_contracts.support.errors import GdfmError
from gdfm.pipelines.engine.local import Engine, open_engine
from gdfm.pipelines.features.bins import binned_features
from gdfm.pipelines.ingest.parquet import open_in_memory
from gdfm.pipelines.ingest.reading import read_table
from gdfm.pipelines.ingest.rows import sources_of
from gdfm.pipelines.ingest.table import printable
from gdfm.pipelines.serving.inputs import spellings_by_source, to_score
from gdfm.pipelines.serving.past import Past
from gdfm.pipelines.serving.records import as_table
from gdfm.training.devices import find_device
from gdfm.training.networks.inference import evaluate
from gdfm.training.persistence.model import load_model


class Predictor:
    """The model in a run's folder, or in a folder of published models.

    `data` is the dataset from which history comes, if it has moved since training.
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
        self._past = Past(self._model, data)
        self._spellings = spellings_by_source(self._model.spec, self._model.spellings)

    def score(self, clicks: Any) -> pl.DataFrame:
        """`p` and the model's other scores, such as `expected_value`, in the order given.

        `clicks` is a list of dicts, or a Polars, pandas or Arrow table, with the log's own columns.
        If the spec unnests a list, each element gets a score, and `index` says of which row.
        """
        with tempfile.TemporaryDirectory() as scratch, open_engine(Path(scratch)) as engine:
            rows = self._read(engine, clicks)
            scores = self._scores(engine, rows)
        return (
            scores.insert_column(0, rows["line"].alias("index"))
            if self._model.spec.unnest
            else scores
        )

    def _read(self, engine: Engine, clicks: Any) -> pl.DataFrame:
        """`line` counts from 0."""
        whole = self._model.spec
        with engine.cursor() as cursor:
            given = as_table(cursor, clicks, whole, self._spellings)
        table = open_in_memory(engine, "The table", given)
        table, spec = to_score(engine, table, whole, self._spellings, is_log=False)
        missing = [name for source in sources_of(spec.raw_columns) for name in table.lacks(source)]
        if missing:
            listed = ", ".join(map(repr, dict.fromkeys(missing)))
            is_time = whole.raw_columns[0].source in missing
            advice = "This model needs each click's time." if is_time else "Give None for a blank."
            raise GdfmError(f"The clicks have no {listed}. {advice}")
        [(file, chunk)] = read_table(table, spec)
        parsed, index = file.typed(chunk.split(), spec), pl.col("line") // spec.rows_per_line - 1
        if len(parsed.faults):
            line, _, detail = parsed.faults.with_columns(index).sort("line").row(0)
            raise GdfmError(f"The click at index {line}: {printable(detail)}.")
        return parsed.rows.with_columns(index)

    def _scores(self, engine: Engine, rows: pl.DataFrame) -> pl.DataFrame:
        model = self._model
        schema = dict.fromkeys(model.score_names, pl.Float32)
        if rows.is_empty():
            return pl.DataFrame(np.empty((0, len(schema))), schema=schema, orient="row")
        rows = self._past.added_to(engine, rows)
        columns = binned_features(engine, rows, model.spec, model.bins)
        bins = rows.select(column.cast(pl.Int32) for column in columns).to_numpy(order="c")
        return pl.DataFrame(evaluate(model.scores, bins, self._device), schema=schema, orient="row")
