"""What a run has done so far: its scores, and checkpoints from which it can go on."""

import math
import os
import time
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from gdfm.data_contracts.support.publishing import publish_file
from gdfm.training.persistence.names import PREDICTIONS_NAME
from gdfm.training.persistence.saved import damaged_error, save_tensors

CHECKPOINT_NAME = "checkpoint.pt"
UNFINISHED = "unfinished"

_SCORES_NAME = "scores.bin"
_BATCH_ROWS = 2**20


def latest_checkpoint(run: Path) -> Path | None:
    paths = (run / UNFINISHED / CHECKPOINT_NAME, run / CHECKPOINT_NAME)
    return next((path for path in paths if path.exists()), None)


class Position:
    """Where a run stands. It is all that a rank other than the first keeps."""

    def __init__(self, window: int = 0) -> None:
        self.window = window
        """The first that has not been learned from."""

    def add_scores(self, click_id: NDArray[np.int64], p: NDArray[np.float32]) -> None:
        pass

    def settle(self) -> None:
        """Let the next checkpoint vouch for all scores so far."""

    def end_window(self, state: Callable[[], dict[str, Any]] | None) -> None:
        """Move on. Without a `state`, no checkpoint may be made here."""
        self.window += 1


class Journal(Position):
    """Kept in a folder of its own, so that the last finished run stays whole beside it.

    A checkpoint stands at the start of a window, and vouches for the scores before it. Those of an
    incomplete window are given again once it has all its clicks.
    """

    def __init__(
        self, folder: Path, score_names: list[str], header: dict[str, Any], every_s: float
    ) -> None:
        super().__init__()
        self.folder, self._header, self._every_s = folder, header, every_s
        self._record = np.dtype([("click_id", "<i8"), ("p", "<f4", (len(score_names),))])
        self._schema = pa.schema(
            {"click_id": pa.int64()} | dict.fromkeys(score_names, pa.float32())
        )
        self._scores = folder / _SCORES_NAME
        self.has_checkpoints = every_s < math.inf
        self._written = self._settled = (0, 0)  # rows, and their CRC-32
        self._saved_at = time.monotonic()
        folder.mkdir(exist_ok=True)
        self._scores.touch()

    def rewind(self, checkpoint: dict[str, Any], path: Path) -> None:
        """To the checkpoint that was read from `path`."""
        rows, source = checkpoint["scored_rows"], self._scores
        if path.parent != self.folder:
            source = path.with_name(PREDICTIONS_NAME)
            self._copy_predictions(source)
        if self._scores.stat().st_size < rows * self._record.itemsize:
            raise damaged_error(source)
        os.truncate(self._scores, rows * self._record.itemsize)
        checksum = 0
        for start in range(0, rows, _BATCH_ROWS):
            checksum = zlib.crc32(self.read(start, _BATCH_ROWS).tobytes(), checksum)
        if checksum != checkpoint["scores_crc32"]:
            raise damaged_error(source)
        self.window, self._written, self._settled = (
            checkpoint["window"],
            (rows, checksum),
            (rows, checksum),
        )

    def add_scores(self, click_id: NDArray[np.int64], p: NDArray[np.float32]) -> None:
        records = np.empty(len(p), self._record)
        records["click_id"], records["p"] = click_id, p
        with self._scores.open("ab") as file:
            file.write(content := records.tobytes())
        rows, checksum = self._written
        self._written = rows + len(p), zlib.crc32(content, checksum)

    def settle(self) -> None:
        self._settled = self._written

    def end_window(self, state: Callable[[], dict[str, Any]] | None) -> None:
        self.window += 1
        self.settle()
        if state and time.monotonic() - self._saved_at >= self._every_s:
            self.checkpoint(state())

    def checkpoint(self, state: dict[str, Any]) -> None:
        with self._scores.open("rb+") as file:
            os.fsync(file.fileno())
        self.write_checkpoint(self.folder / "partial.pt", state)
        publish_file(self.folder / "partial.pt", self.folder / CHECKPOINT_NAME)
        self._saved_at = time.monotonic()

    def write_checkpoint(self, path: Path, state: dict[str, Any]) -> None:
        rows, checksum = self._settled
        position = {"window": self.window, "scored_rows": rows, "scores_crc32": checksum}
        save_tensors(path, self._header | position | state)

    def read(self, first_row: int, rows: int) -> NDArray[Any]:
        return np.fromfile(
            self._scores, self._record, rows, offset=first_row * self._record.itemsize
        )

    def scores_by_id(self, ids_end: int) -> Callable[[NDArray[np.int64]], NDArray[np.float32]]:
        """Return a lookup of the scores, which gives NaN for a click that has none."""
        starts = range(0, self._written[0], _BATCH_ROWS)
        lowest = min((self.read(s, _BATCH_ROWS)["click_id"].min() for s in starts), default=ids_end)
        p = np.full((ids_end - lowest + 1, *self._record["p"].shape), np.nan, np.float32)
        for start in starts:
            batch = self.read(start, _BATCH_ROWS)
            p[batch["click_id"] - lowest] = batch["p"]
        return lambda click_id: p[(click_id - lowest).clip(min=-1)]

    def write_predictions(self, path: Path) -> None:
        with pq.ParquetWriter(path, self._schema, use_dictionary=False) as out:
            for start in range(0, self._written[0], _BATCH_ROWS):
                batch = self.read(start, _BATCH_ROWS)
                out.write_table(pa.table([batch["click_id"], *batch["p"].T], schema=self._schema))

    def _copy_predictions(self, path: Path) -> None:
        os.truncate(self._scores, 0)
        try:
            with pq.ParquetFile(path) as file:
                for batch in file.iter_batches(_BATCH_ROWS):
                    click_id, *p = (column.to_numpy() for column in batch.columns)
                    self.add_scores(click_id, np.stack(p, axis=1))
        except (pa.ArrowException, FileNotFoundError, ValueError) as error:
            raise damaged_error(path) from error
