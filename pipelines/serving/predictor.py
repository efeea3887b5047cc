"""Scores raw clicks with the code that binned the training data.

`Scorer` is one loaded model. `Predictor` is for a service, and can follow a published folder.
"""

import os
import tempfile
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.progress import log
from gdfm.pipelines.engine.local import Engine, open_engine
from gdfm.pipelines.features.bins import binned_features
from gdfm.pipelines.ingest.parquet import open_in_memory
from gdfm.pipelines.ingest.reading import read_table
from gdfm.pipelines.ingest.rows import sources_of
from gdfm.pipelines.ingest.table import printable
from gdfm.pipelines.serving.inputs import as_table, spellings_by_source, to_score
from gdfm.pipelines.serving.past import Past
from gdfm.pipelines.serving.plain_rows import PlainRows
from gdfm.training.devices import find_device
from gdfm.training.networks.inference import FewRows, evaluate
from gdfm.training.persistence.model import load_model
from gdfm.training.persistence.names import MODEL_NAME

_MOST_PLAIN_ROWS = 500


class Predictor:
    """The model in a run's folder, or in a folder of published models.

    `data` is the dataset from which history comes, if it has moved since training. With `follow`,
    a model that is published or rolled back to is used from the next call on.
    """

    def __init__(
        self,
        run: str | os.PathLike[str],
        *,
        data: str | os.PathLike[str] | None = None,
        device: str = "auto",
        follow: bool = False,
    ) -> None:
        given = Path(run).expanduser()
        self._path = (given if given.is_file() else given / MODEL_NAME).absolute()
        self._data, self._device = data and Path(data).expanduser().absolute(), device
        self._follows, self._loading = follow, threading.Lock()
        self._stamp = self._look()
        self._scorer = Scorer(given, self._data, device)

    def score(self, clicks: Any) -> pl.DataFrame:
        """Return `p` and the model's other scores, such as `expected_value`, in the order given.

        `clicks` is a list of dicts, or a Polars, pandas or Arrow table, with the log's own columns.
        If the spec unnests a list, each element gets a score, and `index` says of which row.
        """
        if self._follows and self._look() != self._stamp:
            self._load_again()
        return self._scorer.score(clicks)

    def _load_again(self) -> None:
        """Load the new model. Other threads go on with the old one, which stays if this fails."""
        if not self._loading.acquire(blocking=False):
            return
        try:
            if (stamp := self._look()) != self._stamp:
                try:
                    self._scorer = Scorer(self._path, self._data, self._device)
                except GdfmError as error:
                    log.warning("The earlier model stays in use. %s", error)
                self._stamp = stamp
        except OSError as error:  # which may pass, so the next call tries again
            log.warning("The earlier model stays in use. %s", error)
        finally:
            self._loading.release()

    def _look(self) -> tuple[int, ...] | None:
        with suppress(OSError):
            status = self._path.stat()
            return status.st_ino, status.st_mtime_ns, status.st_size
        return None

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_loading"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _loading=threading.Lock())


class Scorer:
    """One loaded model. Nothing in it changes, so threads can share it."""

    def __init__(self, run: Path, data: str | os.PathLike[str] | None, device: str) -> None:
        self._device, self.model = find_device(device), load_model(run)
        self.model.scores.to(self._device)
        self.past, spec = Past(self.model, data), self.model.spec
        self.spellings = spellings_by_source(spec, self.model.spellings)
        self._plain = PlainRows(spec, self.model.bins, self.spellings)
        self._few = FewRows(self.model.scores, [f.bins for f in spec.features], self._device)

    def score(self, clicks: Any) -> pl.DataFrame:
        is_few = isinstance(clicks, list | tuple) and 0 < len(clicks) <= _MOST_PLAIN_ROWS
        if is_few and (bins := self._plain.bins(clicks)) is not None:
            scores = self._few(bins)
            return pl.DataFrame(dict(zip(self.model.score_names, scores.T.copy(), strict=True)))
        return self.score_any(clicks)

    def score_any(self, clicks: Any) -> pl.DataFrame:
        with tempfile.TemporaryDirectory() as scratch, open_engine(Path(scratch)) as engine:
            rows = self._read(engine, clicks)
            scores = self.scores_of(engine, rows)
        return (
            scores.insert_column(0, rows["line"].alias("index"))
            if self.model.spec.unnest
            else scores
        )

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
            advice = "This model needs each click's time." if is_time else "Give None for a blank."
            raise GdfmError(f"The clicks have no {listed}. {advice}")
        [(file, chunk)] = read_table(table, spec)
        parsed, index = file.typed(chunk.split(), spec), pl.col("line") // spec.rows_per_line - 1
        if len(parsed.faults):
            line, _, detail = parsed.faults.with_columns(index).sort("line").row(0)
            raise GdfmError(f"The click at index {line}: {printable(detail)}.")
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
