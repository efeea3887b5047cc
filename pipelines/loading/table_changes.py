"""Fetches only those rows of a database's table that the dataset has not read.

The dataset keeps the key of each row that it has read, which is a hash of its values. A load asks
the table for its keys in the look-back, and then for the rows whose keys are new. A stored key that
is not among them is missing: its row was updated or deleted, or retention has dropped it.
transform/replacements.py decides which.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl
import pyarrow as pa

from gdfm.data_contracts.manifest import Manifest
from gdfm.data_contracts.spec.model import RawColumn, Spec
from gdfm.data_contracts.store import NewVersion
from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.times import DAY_S
from gdfm.pipelines.engine.local import Engine
from gdfm.pipelines.engine.models import Models, open_models
from gdfm.pipelines.engine.spill import fresh_folder
from gdfm.pipelines.engine.tables import write_table
from gdfm.pipelines.ingest.table import matches
from gdfm.pipelines.sources.databases import EVERY_ROW, KEY, TIME, DatabaseTable
from gdfm.pipelines.transform.row_keys import ROW_KEY_COLUMNS, TableChanges

_MOST_LISTED = 2_000_000
"""Of the keys or times in a query. Beyond that, it leaves the rows to be picked here."""
_LEAST_KEPT_SHARE = 0.9
_FEW_ROWS = 100
_CURRENT_COLUMNS = [column for column in ROW_KEY_COLUMNS if column.name in (KEY, TIME)]
_OWN_TIMES = ("click_time_s", "event_time_s")
_NO_TIME = "cast(null as bigint)"


@dataclass(frozen=True)
class _LookBack:
    """The rows whose keys are compared: by their own time alone, as the stored keys have it."""

    condition: str = EVERY_ROW
    since_s: int = -(2**62)
    updated_times_s: tuple[int, ...] = ()
    """The earlier times of the rows that have another time since then, such as a conversion's."""


class NewRows:
    """The rows of a table that are new to a dataset. Reading them finds the table's `changes`."""

    def __init__(
        self,
        engine: Engine,
        version: NewVersion,
        before: Manifest,
        table: DatabaseTable,
        columns: list[RawColumn],
        changes: TableChanges,
        look_back_s: int,
    ) -> None:
        self._engine, self._version, self._before = engine, version, before
        self._table, self._changes, self._look_back_s = table, changes, look_back_s
        self._folder = fresh_folder(engine.scratch / f"table-{changes.input}")
        self._times = _time_columns(table, columns, before.spec)
        self._own = next((name for name in _OWN_TIMES if name in self._times), None)
        self._seconds = table.seconds_sql(*self._times[self._own]) if self._own else None
        self.database, self.location = table.database, table.location

    def schema(self) -> pa.Schema:
        return self._table.schema()

    def read(self, columns: list[str]) -> Iterator[pa.Table]:
        times = {TIME: self._seconds or _NO_TIME}
        if not self._changes.earlier:
            return self._noting_keys(self._table.read_where(columns, EVERY_ROW, times))
        look_back, key = self._look_back(), self._table.key_sql(columns)
        new = self._compare(self._table.select(times | {KEY: key}, look_back.condition), look_back)
        if new.is_empty():
            return iter(())
        condition = look_back.condition
        if len(new) <= _MOST_LISTED:
            condition = f"({condition}) and {self.database.among_sql(key, new[KEY].to_list())}"
        return self._noting_keys(_unread(self._table.read_where(columns, condition, times), new))

    def _look_back(self) -> _LookBack:
        load, table = self._before.loads[-1], self._table
        end_s = min(load.clicks_until_s, load.complete_until)
        # A day more, for the zone of a time that has none.
        since_s = ((end_s - self._look_back_s) // DAY_S - 1) * DAY_S
        if not (self._own and self._seconds and since_s > 0):
            return _LookBack()
        is_recent = {name: table.since_sql(*time, since_s) for name, time in self._times.items()}
        is_new = is_recent.pop(self._own)
        condition, times_s = f"{is_new} or {table.blank_sql(*self._times[self._own])}", set[int]()
        if is_recent:
            is_updated = f"not ({is_new}) and ({' or '.join(is_recent.values())})"
            for batch in table.select({TIME: self._seconds}, is_updated):
                times_s.update(batch[TIME].drop_null().unique().to_pylist())
                if len(times_s) > _MOST_LISTED:
                    condition = EVERY_ROW
                    times_s.clear()
        if condition == EVERY_ROW:
            return _LookBack()
        if times_s:
            condition += f" or {self.database.among_sql(self._seconds, list(times_s))}"
        return _LookBack(condition, since_s, tuple(times_s))

    def _compare(self, current: Iterable[pa.Table], look_back: _LookBack) -> pl.DataFrame:
        """Note what has become of the stored keys, and return the new ones."""
        paths = []
        for number, batch in enumerate(current):
            paths.append(self._folder / f"current-{number}.parquet")
            write_table(paths[-1], pl.DataFrame(batch), _CURRENT_COLUMNS)
        frames = {
            "updated_times": pl.DataFrame({TIME: look_back.updated_times_s}, {TIME: pl.Int64})
        }
        values = {"first_input": self._changes.earlier[0], "since_s": look_back.since_s}
        with open_models(self._engine, self._before.spec, frames, **values) as models:
            models.scan("current_keys", paths, _CURRENT_COLUMNS)
            stored = map(self._version.path, self._before.row_key_files)
            models.scan("stored_keys", stored, ROW_KEY_COLUMNS)
            models.build("changes/old_end")
            models.build("changes/compared_keys")
            lacks_rows = len(
                models.query("from compared_keys where is_judged and is_missing limit 1")
            )
            if lacks_rows and look_back.condition != EVERY_ROW:
                self._changes.may_have_dropped = self._has_thinned_before(look_back.since_s, models)
            self._check_has_most_rows(models.query("from old_end").row(0, named=True))
            kept = "not is_among_strays" if self._changes.may_have_dropped else "true"
            for number, rows in enumerate(
                models.query_in_batches(f"from compared_keys where {kept}")
            ):
                self._changes.add_compared(rows, self._folder / f"compared-{number}.parquet")
            return models.fetch("changes/new_keys")

    def _check_has_most_rows(self, old_end: dict[str, int]) -> None:
        """Refuse a table that a sync has emptied and only partly filled again."""
        had = old_end["standing_in_bulk" if self._changes.may_have_dropped else "standing"]
        if had - old_end["present"] > max(_FEW_ROWS, had / 2):
            raise GdfmError(
                f"{self.database.name}#{self._table.name} has {old_end['present']:,} rows of a "
                f"time in which it had {had:,}, and retention does not explain that.\n"
                "If it is being filled again, run this once that is done. If it holds only "
                "changes, export each batch to a new file. If the rows were deleted on purpose, "
                "run `gdfm rebuild DATA RAW --force`."
            )

    def _has_thinned_before(self, since_s: int, models: Models) -> bool:
        """Say whether retention may reach the look-back, by counting the rows just before it."""
        assert self._own
        from_s = max(0, since_s - self._before.spec.reach_s // DAY_S * DAY_S)
        after, too_late = (
            self._table.since_sql(*self._times[self._own], s) for s in (from_s, since_s)
        )
        (counted,) = self._table.select({TIME: "count(*)"}, f"{after} and not ({too_late})")
        stored = models.query(
            f"select count(*) from stored_keys where first_input = {self._changes.earlier[0]} "
            f"and time_s >= {from_s} and time_s < {since_s}"
        )
        return bool(counted[0][0].as_py() <= _LEAST_KEPT_SHARE * stored.item() or not stored.item())

    def _noting_keys(self, batches: Iterable[pa.Table]) -> Iterator[pa.Table]:
        for number, batch in enumerate(batches):
            path = self._folder / f"new-{number}.parquet"
            self._changes.add_new(pl.DataFrame(batch.select([KEY, TIME])), path)
            yield batch


def _time_columns(
    table: DatabaseTable, columns: list[RawColumn], spec: Spec
) -> dict[str, tuple[str, str]]:
    """Map the spec's times that the database can compare to their column there, and its format."""
    names, times = list(table.column_types), {}
    for column in columns:
        if column.kind != "time" or matches(column.source, list(spec.columns)):
            continue
        for place in matches(column.source, names)[:1]:
            if table.seconds_sql(names[place], column.time_format):
                times[column.name] = names[place], column.time_format
    return times


def _unread(batches: Iterable[pa.Table], new: pl.DataFrame) -> Iterator[pa.Table]:
    """Keep the rows with these keys, which are sorted, but for the copies that have been read."""
    new_keys, copies_read = new[KEY].to_numpy(), dict(new.filter(pl.col("copies_read") > 0).rows())
    for batch in batches:
        keys = batch[KEY].to_numpy()
        is_new = new_keys.take(new_keys.searchsorted(keys), mode="clip") == keys
        for row in np.flatnonzero(np.isin(keys, list(copies_read))):
            copies_read[keys[row]] -= 1
            is_new[row] = copies_read[keys[row]] < 0
        if is_new.any():
            yield batch.filter(is_new)
