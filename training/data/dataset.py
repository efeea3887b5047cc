"""Reads a prepared dataset a row group at a time."""

import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import DTypeLike, NDArray

from gdfm.data_contracts.likely_delays import SHORTEST_DELAY, likely_delays_s
from gdfm.data_contracts.manifest import Part
from gdfm.data_contracts.spec.naming import delay_name, flag_name, known_time_name
from gdfm.data_contracts.store import open_version
from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.withdrawals import will_be_withdrawn

UNKNOWN = -1
"""Stands for a null delay or label."""
_CLICK_KEY = ["click_id", "click_time_s"]


@dataclass
class Clicks:
    """Clicks with all that became of them. A method never sees these."""

    click_id: NDArray[np.int64]
    time_s: NDArray[np.int64]
    features: NDArray[Any]
    """[clicks, fields]"""
    label: NDArray[np.int8]
    delay_s: NDArray[np.int64]
    """[clicks, actions]"""
    snapshots: NDArray[Any]
    """[clicks, revealing times, actions]: flags, or class numbers with 0 for nothing."""
    frozen: NDArray[np.float32]
    """[clicks, outputs of the method's frozen networks], with no columns until it is filled."""
    known_s: NDArray[np.int64]
    """[clicks, actions]: when each was reported, or 0. No columns if the log does not say."""

    def __len__(self) -> int:
        return len(self.click_id)

    def __getitem__(self, rows: slice | NDArray[Any]) -> "Clicks":
        return Clicks(*(getattr(self, column.name)[rows] for column in fields(self)))

    @staticmethod
    def concatenate(pieces: Sequence["Clicks"]) -> "Clicks":
        return Clicks(
            *(
                np.concatenate([getattr(p, column.name) for p in pieces])
                for column in fields(Clicks)
            )
        )


class Arrivals(NamedTuple):
    """When some clicks' conversions happened, and when we heard of them."""

    click_id: NDArray[np.int64]
    time_s: NDArray[np.int64]
    delay_s: NDArray[np.int64]
    load: NDArray[np.int64]
    known_s: NDArray[np.int64]
    """0 unless the log says that it was later than they happened."""


@dataclass(frozen=True)
class RowGroup:
    part: Part
    index: int


class Dataset:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.version = open_version(root)
        self.manifest = self.version.manifest
        self.spec = self.manifest.spec
        self.last_mature_s = self.manifest.complete_until - self.spec.label_window_s
        """The time of the latest click that could have been watched for all of W."""
        self.has_report_times = self.manifest.has_report_times
        self._checked: dict[str, Path] = {}
        self._in_use: WeakValueDictionary[tuple[int, int], Clicks] = WeakValueDictionary()
        self._keep: Callable[[NDArray[np.int64]], NDArray[np.bool_]] | None = None

    def only(self, keep: Callable[[NDArray[np.int64]], NDArray[np.bool_]]) -> "Dataset":
        """The same dataset, from which `read` gives only the clicks with these ids."""
        narrowed = copy.copy(self)
        narrowed._keep, narrowed._in_use = keep, WeakValueDictionary()
        return narrowed

    def row_groups(self, from_s: int, before_s: int) -> Iterator[RowGroup]:
        """In time order, of the parts that have clicks in this period."""
        for part in self.manifest.parts:
            if part.last_time_s >= from_s and part.first_time_s < before_s:
                with self._open(part.files["clicks"]) as file:
                    groups = file.num_row_groups
                yield from (RowGroup(part, index) for index in range(groups))

    def read(self, group: RowGroup) -> Clicks:
        """Callers that hold the same row group at the same time share one copy."""
        key = (group.part.first_time_s, group.index)
        clicks = self._in_use.get(key)
        if clicks is None:
            clicks = self._decode(group)
            if self._keep:
                clicks = clicks[self._keep(clicks.click_id)]
            self._in_use[key] = clicks
        return clicks

    def labels(self, part: Part) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.int8]]:
        """Return the ids, times and labels of a part's clicks."""
        with (
            self._open(part.files["snapshots"]) as times,
            self._open(part.files["outcomes"]) as labels,
        ):
            click_id, label = labels.read(["click_id", "label"]).columns
            time_s = times.read(["click_time_s"])[0]
        return click_id.to_numpy(), time_s.to_numpy(), _values(label, UNKNOWN)

    def conversion_arrivals(self, group: RowGroup) -> Arrivals:
        names = ["conversion_delay_s", SHORTEST_DELAY, "conversion_load", "conversion_known_time_s"]
        click_id, time_s = map(np.asarray, self._columns(group, "snapshots", _CLICK_KEY).columns)
        outcomes = self._columns(group, "outcomes", names).columns
        delay_s, shortest_s, load, known_s = (_values(column, UNKNOWN) for column in outcomes)
        known_s = np.maximum(known_s, (time_s + delay_s) * (shortest_s != UNKNOWN))
        delay_s = likely_delays_s(click_id, shortest_s, delay_s)
        return Arrivals(click_id, time_s, delay_s, load, known_s * self.has_report_times)

    def counts(self) -> NDArray[np.int64]:
        """Algorithm 2's counts, as [revealing times, actions, a, y]."""
        return self._counts.copy()

    @cached_property
    def _counts(self) -> NDArray[np.int64]:
        deltas_s, actions, labels = self.spec.revealing_times_s, self.spec.actions, self.spec.labels
        counts = np.zeros((len(deltas_s), len(actions), labels, labels), np.int64)
        for name in self.manifest.counts_files:
            with self._open(name) as file:
                for row in file.read().to_pylist():
                    cell = deltas_s.index(row["delta_s"]), actions.index(row["action"])
                    counts[cell][row["a"], row["y"]] += row["n"]
        return counts

    def _decode(self, group: RowGroup) -> Clicks:
        spec = self.spec
        features = [feature.name for feature in spec.features]
        delays = [delay_name(action) for action in spec.actions]
        flags = [flag_name(a, delta_s) for delta_s in spec.revealing_times_s for a in spec.actions]

        clicks = self._columns(group, "clicks", [*_CLICK_KEY, *features])
        known = list(map(known_time_name, spec.actions)) if self.has_report_times else []
        outcomes = self._columns(group, "outcomes", ["label", *delays, *known])
        snapshots = self._columns(group, "snapshots", flags)
        rows, is_narrow = len(clicks), all(feature.bins <= 2**15 for feature in spec.features)
        label = _values(outcomes["label"], UNKNOWN)
        seen = _matrix(snapshots, flags, False, np.bool_).reshape(rows, -1, len(spec.actions))
        if spec.classes:  # a conversion shows its class
            seen = seen.astype(np.int8)
            seen[:, :, 0] *= label[:, None]
        decoded = Clicks(
            click_id=clicks["click_id"].to_numpy(),
            time_s=clicks["click_time_s"].to_numpy(),
            features=_matrix(clicks, features, 0, np.int16 if is_narrow else np.int32),
            label=label,
            delay_s=_matrix(outcomes, delays, UNKNOWN, np.int64),
            snapshots=seen,
            frozen=np.empty((rows, 0), np.float32),
            known_s=_matrix(outcomes, known, 0, np.int64),
        )
        if self.has_report_times:
            self._set_likely_delays(decoded, group)
        return self._without_withdrawals(decoded) if self.manifest.withdrawals else decoded

    def _set_likely_delays(self, clicks: Clicks, group: RowGroup) -> None:
        arrivals = self.conversion_arrivals(group)
        delay_s, clicks.known_s[:, 0] = arrivals.delay_s, arrivals.known_s
        has_shown = (delay_s[:, None] != UNKNOWN) & (
            delay_s[:, None] <= self.spec.revealing_times_s
        )
        shown = clicks.label[:, None] if self.spec.classes else True
        clicks.delay_s[:, 0], clicks.snapshots[:, :, 0] = delay_s, has_shown * shown

    def _without_withdrawals(self, clicks: Clicks) -> Clicks:
        """Hide as many conversions as will still be withdrawn.

        They are drawn by `click_id`, with the chance for their age that the last load estimated.
        """
        converted_s = clicks.time_s + clicks.delay_s[:, 0]
        known_s = np.maximum(converted_s, clicks.known_s[:, :1].max(axis=1, initial=0))
        is_hidden = will_be_withdrawn(self.manifest, clicks.click_id, known_s)
        clicks.delay_s[is_hidden, 0], clicks.snapshots[is_hidden, :, 0] = UNKNOWN, 0
        no_conversion = np.where(clicks.time_s <= self.last_mature_s, 0, UNKNOWN)
        clicks.label = np.where(is_hidden, no_conversion, clicks.label).astype(np.int8)
        return clicks

    def _columns(self, group: RowGroup, table: str, names: list[str]) -> pa.Table:
        with self._open(group.part.files[table]) as file:
            return file.read_row_group(group.index, names, use_threads=False)

    def _open(self, name: str) -> pq.ParquetFile:
        if name not in self._checked:
            self._checked[name] = self.version.checked_path(name)
        try:
            return pq.ParquetFile(self._checked[name])
        except (FileNotFoundError, pa.ArrowInvalid) as error:
            raise GdfmError(
                f"{self.root / name} is gone or damaged. If the dataset was prepared again during "
                "this run, train again; otherwise prepare it again."
            ) from error


def _matrix(table: pa.Table, names: list[str], null: int, dtype: DTypeLike) -> NDArray[Any]:
    matrix = np.empty((len(table), len(names)), dtype)
    for place, name in enumerate(names):
        matrix[:, place] = _values(table[name], null)
    return matrix


def _values(column: pa.ChunkedArray, null: int) -> NDArray[Any]:
    values: NDArray[Any] = (column.fill_null(null) if column.null_count else column).to_numpy()
    return values
