"""Keeps the frozen networks' outputs on disk from a click's first reveal to its last.

For GDFM they take 64 bytes a click on Criteo, and 128 on Taobao.
"""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gdfm.data_contracts.support.progress import log
from gdfm.training.data.dataset import Clicks


class FrozenCache:
    """One file per row group. Any of them can be lost or left unwritten: it is computed again."""

    def __init__(
        self, compute: Callable[[Clicks], NDArray[np.float32]], folder: Path | None
    ) -> None:
        self.compute, self._folder = compute, folder
        self._last_click_s: dict[Path, int] = {}
        self._is_writable = True

    def outputs(self, clicks: Clicks) -> NDArray[np.float32]:
        if self._folder is None:
            return self.compute(clicks)
        path = self._folder / f"{clicks.click_id[0]}.npy"
        if path in self._last_click_s:  # any other file there is not of this run
            with suppress(OSError, ValueError, EOFError):
                stored: NDArray[np.float32] = np.load(path, allow_pickle=False)
                return stored
        outputs = self.compute(clicks)
        self._last_click_s[path] = int(clicks.time_s[-1])
        self._save(path, outputs)
        return outputs

    def forget_before(self, time_s: int) -> None:
        for path in [path for path, last_s in self._last_click_s.items() if last_s < time_s]:
            path.unlink(missing_ok=True)
            del self._last_click_s[path]

    def _save(self, path: Path, outputs: NDArray[np.float32]) -> None:
        if not self._is_writable:
            return
        try:
            path.parent.mkdir(exist_ok=True)
            np.save(path, outputs)
        except OSError as error:
            self._is_writable = False
            log.warning("Going on without a cache of frozen outputs, which is slower: %s", error)
