"""A model for a service: safe across threads, and able to follow a published folder."""

import os
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

import polars as pl

from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.progress import log
from gdfm.pipelines.serving.scorer import Scorer
from gdfm.training.persistence.names import MODEL_NAME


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
        """`p` and the model's other scores, such as `expected_value`, in the order given.

        `clicks` is a list of dicts, or a Polars, pandas or Arrow table, with the log's own columns.
        If the spec unnests a list, each element gets a score, and `index` says of which row.
        """
        if self._follows and self._look() != self._stamp:
            self._load_again()
        return self._scorer.score(clicks)

    def _load_again(self) -> None:
        """Meanwhile other threads go on with the old model, which also outlasts a damaged one."""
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
