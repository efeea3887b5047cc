"""Looks up the history of clicks that are to be scored, in the model's dataset."""

import os
from pathlib import Path

import duckdb
import polars as pl

from gdfm.data_contracts.spec.derived import history_inputs
from gdfm.data_contracts.spec.model import Spec
from gdfm.data_contracts.store import Version, open_without_lock
from gdfm.data_contracts.support.errors import GdfmError
from gdfm.pipelines.engine.local import Engine
from gdfm.pipelines.features.history import look_up_history
from gdfm.pipelines.features.previous_clicks import with_history
from gdfm.sql.loader import part_tables, render
from gdfm.training.persistence.model import SavedModel


class Past:
    """The dataset is opened when it is first needed, and again after each append.

    It is not held, or no old file could be deleted for as long as a service runs.
    """

    def __init__(self, model: SavedModel, data: str | os.PathLike[str] | None) -> None:
        self._spec, self._protocol = model.spec, model.protocol
        self._root = Path(data).expanduser() if data else model.data
        self._opened: Version | None = None
        if self._spec.events_of or (data and self._spec.history):
            self.version()

    def version(self) -> Version:
        opened = self._opened
        if opened is None or not opened.is_current():
            self._opened = opened = self._open()
        return opened

    def lacking_keys(self, rows: pl.DataFrame) -> list[str]:
        """Those whose history the rows do not bring."""
        spec = self._spec
        return [k for k in spec.history if history_inputs([k], spec.actions)[0].name not in rows]

    def added_to(self, engine: Engine, rows: pl.DataFrame) -> pl.DataFrame:
        keys = self.lacking_keys(rows)
        while self._spec.events_of or keys:
            version = self.version()
            try:
                if self._spec.events_of:
                    return self._with_previous_clicks(engine, version, rows)
                histories = (look_up_history(self._spec, version, key, rows) for key in keys)
                return rows.hstack([column for history in histories for column in history])
            except (OSError, duckdb.IOException, pl.exceptions.PolarsError):
                if version.is_current():
                    raise
        return rows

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
            raise GdfmError(
                "This model needs its users' history. Give its dataset with --data"
                + (f", or pass the columns {names}." if names else ".")
            )
        version = open_without_lock(root)
        stored = version.manifest
        if not (has_history_for(spec, stored.spec) and stored.protocol == self._protocol):
            raise GdfmError(
                f"{root} is not a {spec.name} dataset under {self._protocol}, like the one on "
                "which the model was trained. Give that with --data."
            )
        return version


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
