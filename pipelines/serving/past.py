"""Looks up the history of clicks that are to be scored, in the model's dataset."""

import os
import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import duckdb
import polars as pl

from gdfm.data_contracts.spec.derived import history_inputs
from gdfm.data_contracts.spec.model import Spec
from gdfm.data_contracts.store import Version, open_without_lock
from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.times import DAY_S, END_OF_TIME_S
from gdfm.pipelines.engine.local import Engine
from gdfm.pipelines.features.history import StoredHistory, parts_in_reach
from gdfm.pipelines.features.previous_clicks import with_history
from gdfm.sql.loader import part_tables, render
from gdfm.training.persistence.model import SavedModel

Result = TypeVar("Result")


class DatasetError(GdfmError):
    """The dataset cannot give history, which is no fault of the clicks that were asked about."""


@dataclass(frozen=True)
class _Held:
    """The history that is in memory, by key. It serves any click from `from_s` on."""

    version: Version
    from_s: int
    histories: dict[str, StoredHistory]


class Past:
    """Reads history into memory when it is first needed, and again when the dataset changes.

    It takes what the newest clicks need, and goes further back once an older one is asked about.
    The dataset is not locked, or no old file could be deleted for as long as a service runs.

    If it `is_watched`, a look-up never waits for a new version: another thread calls `update`.
    """

    def __init__(
        self, model: SavedModel, data: str | os.PathLike[str] | None, *, is_watched: bool = False
    ) -> None:
        self._spec, self._protocol = model.spec, model.protocol
        self._root = Path(data).expanduser() if data else model.data
        self._opened: Version | None = None
        self._held: _Held | None = None
        self._is_watched, self._reading = is_watched, threading.Lock()
        self._first_asked_s = END_OF_TIME_S
        """The earliest click that was asked about since history was last read."""
        if self._spec.events_of or (data and self._spec.history):
            self.version()
        if is_watched:
            self.update()

    @property
    def until_s(self) -> int | None:
        """The end of the dataset whose history is in memory."""
        return self._held.version.manifest.end_s if self._held else None

    def version(self) -> Version:
        opened = self._opened
        if opened is None or not opened.is_current():
            try:
                self._opened = opened = self._open()
            except GdfmError as error:
                raise DatasetError(str(error)) from error
        return opened

    def update(self) -> None:
        """Read history unless it is current. Until that is done, the earlier stays in use."""
        if self._spec.history and not (self._held and self._held.version.is_current()):
            self._read(self._first_asked_s)

    def histories(self, first_s: int) -> dict[str, StoredHistory]:
        """Return each key's history, for clicks from this time on."""
        held = self._held
        if not (
            held and held.from_s <= first_s and (self._is_watched or held.version.is_current())
        ):
            held = self._read(first_s)
        self._first_asked_s = min(self._first_asked_s, first_s)
        return held.histories

    def lacking_keys(self, rows: pl.DataFrame) -> list[str]:
        """List the keys whose history the rows do not bring."""
        spec = self._spec
        return [k for k in spec.history if history_inputs([k], spec.actions)[0].name not in rows]

    def added_to(self, engine: Engine, rows: pl.DataFrame) -> pl.DataFrame:
        if self._spec.events_of:
            return self._from_dataset(lambda now: self._with_previous_clicks(engine, now, rows))
        if not (keys := self.lacking_keys(rows)):
            return rows
        histories = self.histories(int(rows["click_time_s"].to_numpy().min()))
        return rows.hstack([column for key in keys for column in histories[key].of_rows(rows)])

    def _read(self, first_s: int) -> _Held:
        with self._reading:
            held = self._held  # which another thread may just have read
            if not (held and held.from_s <= first_s and held.version.is_current()):
                self._held = held = self._from_dataset(lambda now: self._history_in(now, first_s))
                self._first_asked_s = END_OF_TIME_S
        return held

    def _history_in(self, version: Version, first_s: int) -> _Held:
        spec, stored = self._spec, version.manifest
        # Going back twice as far as was asked keeps the readings few, in any order of clicks.
        from_s = stored.end_s - max(DAY_S, 2 * (stored.end_s - first_s))
        parts = parts_in_reach(spec, stored.parts, from_s, END_OF_TIME_S)
        histories = {key: StoredHistory(spec, key, version, parts) for key in spec.history}
        return _Held(version, 0 if len(parts) == len(stored.parts) else from_s, histories)

    def _from_dataset(self, read: Callable[[Version], Result]) -> Result:
        """Read the current version, and start again if an append takes its files away."""
        while True:
            version = self.version()
            try:
                return read(version)
            except (OSError, duckdb.IOException, pl.exceptions.PolarsError) as error:
                if version.is_current():
                    raise DatasetError(
                        f"{version.folder} cannot be read ({error}). Copy the dataset again."
                    ) from error

    def _with_previous_clicks(
        self, engine: Engine, version: Version, rows: pl.DataFrame
    ) -> pl.DataFrame:
        spec = self._spec
        stored = part_tables(version.path, version.manifest.parts)
        clicks = rows.select("line", *spec.ids, click_time_s="event_time_s")
        query = render("serving/past_clicks", spec, stored=stored)
        past = engine.query(query, spec, {"asked": clicks})
        return with_history(spec, self._protocol, clicks, past).sort("line")

    def _open(self) -> Version:
        spec, root = self._spec, self._root
        if root is None or not root.exists():
            names = ", ".join(wanted.name for wanted in history_inputs(spec.history, spec.actions))
            where = f", and there is no dataset at {root.resolve()}" if root else ""
            raise GdfmError(
                f"This model needs its users' history{where}. Give its dataset with --data"
                + (f", or pass the columns {names}." if names and not self._is_watched else ".")
            )
        version = open_without_lock(root)
        stored = version.manifest
        if not (has_history_for(spec, stored.spec) and stored.protocol == self._protocol):
            raise GdfmError(
                f"{root} is not a {spec.name} dataset under {self._protocol}, like the one on "
                "which the model was trained. Give that with --data."
            )
        return version

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_reading": None, "_held": None}  # hashes may differ elsewhere

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _reading=threading.Lock())


def has_history_for(model: Spec, dataset: Spec) -> bool:
    """A rebuilt dataset may have more keys, more actions and a longer window than the model."""
    if model.events_of or not model.history:
        return model.events_of == dataset.events_of

    def kept(spec: Spec) -> set[tuple[str, str]]:
        texts = ("text", "category", "key")
        return {(c.name, "text" if c.kind in texts else c.kind) for c in spec.id_columns}

    return (
        {key for key in kept(model) if key[0] in model.history} <= kept(dataset)
        and set(model.actions) <= set(dataset.actions)
        and model.label_window_s <= dataset.label_window_s
    )
