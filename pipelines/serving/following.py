"""Keeps the model of a folder loaded, as versions are published there and rolled back."""

import os
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gdfm.data_contracts.store import is_totals, needs_clicks
from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.files import sha256_of
from gdfm.data_contracts.support.progress import log
from gdfm.pipelines.serving.registry import INDEX_NAME, home_of, number_of
from gdfm.pipelines.serving.scorer import Scorer
from gdfm.training.persistence.names import MODEL_NAME

RETRY_S = 5
"""What could not be loaded is tried again this much later, since the cause may pass."""

Stamp = tuple[int, int, int] | None


@dataclass(frozen=True)
class Loaded:
    scorer: Scorer
    version: int | None
    """Its number, if it was published."""
    sha256: str
    """The fingerprint of its file."""


class FollowedModel:
    """Loads a new model beside the one `in_use`, and then swaps them in one step."""

    def __init__(
        self,
        run: str | os.PathLike[str],
        data: str | os.PathLike[str] | None,
        device: str,
        *,
        is_watched: bool = False,
    ) -> None:
        given = Path(run).expanduser()
        if is_totals(given):
            raise needs_clicks(given)
        self._run = given.absolute()
        self._file = self._run if given.is_file() else self._run / MODEL_NAME
        self._data = Path(data).expanduser().absolute() if data else None
        self._device, self._is_watched, self._loading = device, is_watched, threading.Lock()
        self._retry_at: float | None = None
        self._stamps = self._look()
        self.in_use = self._load()

    def update(self) -> None:
        """Load any new model. Other threads go on with the old one, which stays if this fails."""
        if not (self._is_outdated() and self._loading.acquire(blocking=False)):
            return
        try:
            if self._is_outdated():
                self._load_again()
        finally:
            self._loading.release()

    def _is_outdated(self) -> bool:
        is_due = self._retry_at is not None and time.monotonic() >= self._retry_at
        return is_due or self._look() != self._stamps

    def _load_again(self) -> None:
        stamps = self._look()
        is_new, self._stamps, self._retry_at = stamps != self._stamps, stamps, None
        try:
            self.in_use = self._load()
        except (GdfmError, OSError) as error:
            self._retry_at = time.monotonic() + RETRY_S
            if is_new:
                log.warning("The earlier model stays in use. %s", error)

    def _load(self) -> Loaded:
        """Load the model and name it, again if another took its place in between."""
        while True:
            stamp = _stamp_of(self._file)
            scorer = Scorer(self._run, self._data, self._device, is_watched=self._is_watched)
            sha256 = sha256_of(self._file)
            version = number_of(home_of(self._file.parent.resolve()), sha256)
            if _stamp_of(self._file) == stamp:
                return Loaded(scorer, version, sha256)

    def _look(self) -> tuple[Stamp, Stamp]:
        # On a file system without links, the index changes a moment after the model.
        return _stamp_of(self._file), _stamp_of(self._file.with_name(INDEX_NAME))

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_loading": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _loading=threading.Lock())


def _stamp_of(path: Path) -> Stamp:
    with suppress(OSError):
        status = path.stat()
        return status.st_ino, status.st_mtime_ns, status.st_size
    return None
