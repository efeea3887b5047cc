"""Finds the files that a user's paths, folders, globs and tables stand for."""

import glob
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import Any

from gdfm.data_contracts.spec.model import Spec
from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.names import listed
from gdfm.data_contracts.support.progress import log
from gdfm.pipelines.sources.delta import DELTA_LOG, current_files
from gdfm.pipelines.sources.file_names import is_leftover, is_partition, may_be_log
from gdfm.pipelines.sources.provenance import is_simulated
from gdfm.pipelines.sources.source import Source
from gdfm.pipelines.sources.storage import Storage, storage_of
from gdfm.pipelines.sources.tables import is_table, table_source

_NEVER_DATA = {DELTA_LOG, "_change_data", "_temporary"}
HOW_TO_READ_MORE = (
    "If any of them is part of the log, pass it by name, give --subfolders, or use a glob such as "
    "'logs/**/*.csv'."
)


@dataclass
class Found:
    sources: list[Source] = field(default_factory=list)
    unread: list[str] = field(default_factory=list)
    """The other files and subfolders, but for a writer's leftovers."""
    tables: dict[str, frozenset[str]] = field(default_factory=dict)
    """The current files of each Delta table that any source is in, by their absolute names."""


def find_sources(
    raw: Any, spec: Spec | None = None, *, may_be_none: bool = False, subfolders: bool = False
) -> Found:
    """A folder or a glob stands for its logs, in name order."""
    found, deltas = Found(), dict[str, dict[str, Source] | None]()
    for given in _each_given(raw):
        if isinstance(given, Source):
            found.sources.append(given)
            continue
        storage, name = storage_of(given)
        search = _Search(storage, deltas)
        is_folder = storage.is_folder(name)
        if is_folder:
            search.add_folder(name, with_subfolders=subfolders)
        elif storage.is_file(name):
            search.add_file(name)
        else:
            search.add_matches(name, subfolders)
        sources = sorted(search.found.sources, key=lambda source: PurePath(source.name))
        # A shell's `*` also gives a table's old files, and its writer's folders.
        may_be_empty = storage.is_file(name) or is_leftover(_last(name))
        if not (sources or may_be_empty or (may_be_none and is_folder)):
            problem = f"There is no log in {name}." if is_folder else f"{name} matches no file."
            raise GdfmError(problem + _about(search.found.unread) + _how_to_get(spec, Path(name)))
        _check_none_is_simulated(sources, name)
        found.sources += sources
        found.unread += sorted(search.found.unread)
    if not found.sources and not may_be_none:
        raise GdfmError(f"No raw log was given.{_about(found.unread)}")
    if subfolders:  # a folder may be given beside one that holds it
        found.sources = list({s.full_name if s.path else id(s): s for s in found.sources}.values())
    for table in {source.table for source in found.sources if source.table}:
        found.tables[table] = frozenset(
            source.location for source in (deltas[table] or {}).values()
        )
    if found.unread:
        log.warning("%s", _about(found.unread).strip())
    return found


def _each_given(raw: Any) -> Iterator[str | Source]:
    if isinstance(raw, Mapping) and all(map(is_table, raw.values())):
        yield from (table_source(table, str(name)) for name, table in raw.items())
        return
    is_one = isinstance(raw, str | Mapping) or is_table(raw) or not isinstance(raw, Iterable)
    for given in [raw] if is_one else raw:
        if isinstance(given, str | os.PathLike):
            yield str(os.fspath(given))
        elif is_table(given):
            yield table_source(given)
        else:
            raise GdfmError(
                f"A log is a path, or a Polars, pandas or Arrow table, not {type(given).__name__}."
            )


class _Search:
    def __init__(self, storage: Storage, deltas: dict[str, dict[str, Source] | None]) -> None:
        """`deltas` remembers each folder's current files, or None if it is no Delta table."""
        self._storage, self._deltas, self.found = storage, deltas, Found()

    def add_folder(self, folder: str, *, with_subfolders: bool = False) -> None:
        """Its own logs, and all that lies in partitions such as day=1."""
        if _last(folder) in _NEVER_DATA:
            return
        if with_subfolders and any(Path(folder).glob(".gdfm-*")):
            self.found.unread.append(f"{folder}/ (written by gdfm)")
            return
        if self._storage.is_folder(f"{folder}/{DELTA_LOG}"):
            files = current_files(self._storage, folder)
            self._deltas[self._storage.absolute(folder)] = {s.location: s for s in files}
            self.found.sources += files
            return
        self._check_is_plain(folder)
        for name in self._storage.children(folder):
            if is_leftover(_last(name)):
                continue
            if not self._storage.is_folder(name):
                self._add_if_log(name)
            elif is_partition(_last(name)) or (with_subfolders and may_be_log(_last(name))):
                self.add_folder(name, with_subfolders=True)
            else:
                self.found.unread.append(f"{name}/")

    def add_file(self, name: str) -> None:
        current = self._delta_around(name) if name.endswith(".parquet") else None
        if _NEVER_DATA.intersection(PurePath(name).parts):
            self.found.unread.append(f"{name} (a writer's own file; move it to have it read)")
        elif current is None:
            self.found.sources.append(self._storage.source(name))
        elif source := current.get(self._storage.absolute(name)):
            self.found.sources.append(source)
        else:
            self.found.unread.append(f"{name} (not in its Delta table's current version)")

    def add_matches(self, pattern: str, subfolders: bool) -> None:
        parts = PurePath(pattern).parts
        fixed = next((n for n, part in enumerate(parts) if glob.has_magic(part)), 0)
        names = [
            name
            for name in dict.fromkeys(self._storage.glob(pattern))
            if not any(map(is_leftover, PurePath(name).parts[fixed:]))
        ]
        parents = {parent for name in names for parent in PurePath(name).parents}
        folders = set(filter(self._storage.is_folder, names))
        has_logs = any(may_be_log(_last(name)) for name in names if name not in folders)
        for name in names:
            if any(
                part.startswith("_") and "=" not in part for part in PurePath(name).parts[fixed:-1]
            ):
                self.found.unread.append(name)
            elif name not in folders:
                self._add_if_log(name)
            elif PurePath(name) in parents:
                continue  # `**` has gone into it
            elif (is_whole := subfolders or is_partition(_last(name))) or not has_logs:
                self.add_folder(name, with_subfolders=is_whole)
            else:
                self.found.unread.append(f"{name}/")

    def _add_if_log(self, name: str) -> None:
        is_whole = self._storage.is_file(name) and not Path(name).is_fifo()
        if may_be_log(_last(name)) and is_whole:
            self.add_file(name)
        else:
            self.found.unread.append(name)

    def _delta_around(self, name: str) -> dict[str, Source] | None:
        """The current files of the Delta table in which this file lies, by absolute name."""
        folder = self._storage.absolute(name).rpartition("/")[0]
        while is_partition(_last(folder)):
            folder = folder.rpartition("/")[0]
        if folder not in self._deltas:
            self._deltas[folder] = None
            if _last(folder) == "data" and self._keeps_deleted_rows(
                table := folder.rpartition("/")[0]
            ):
                log.warning("%s is an Iceberg table, whose files may hold deleted rows.", table)
            if self._storage.is_folder(f"{folder}/{DELTA_LOG}"):
                files = current_files(self._storage, folder)
                self._deltas[folder] = {source.name: source for source in files}
        return self._deltas[folder]

    def _keeps_deleted_rows(self, folder: str) -> bool:
        is_iceberg = self._storage.is_folder(f"{folder}/metadata") and any(
            name.endswith(".metadata.json") for name in self._storage.children(f"{folder}/metadata")
        )
        return is_iceberg or self._storage.is_folder(f"{folder}/.hoodie")

    def _check_is_plain(self, folder: str) -> None:
        if self._keeps_deleted_rows(folder):
            raise GdfmError(
                f"{folder} is an Iceberg or Hudi table, whose files also hold deleted rows.\n"
                "Export it as Parquet or Delta, or pass it from Python as a table."
            )


def _last(name: str) -> str:
    return PurePath(name).name


def _about(unread: list[str]) -> str:
    return f"\nNot read: {listed(unread, 5)}. {HOW_TO_READ_MORE}" if unread else ""


def _check_none_is_simulated(sources: list[Source], name: str) -> None:
    simulated = [source.path for source in sources if source.path and is_simulated(source.path)]
    if 0 < len(simulated) < len(sources):
        raise GdfmError(
            f"{name} holds the simulated log {simulated[0].name} beside other files.\n"
            "Delete it, so that made-up clicks are not mixed with real ones."
        )


def _how_to_get(spec: Spec | None, path: Path) -> str:
    if not (spec and spec.download):
        return ""
    simulated = path if path.suffix and not path.is_dir() else path / spec.archive_member
    return (
        f"\nDownload {spec.published_file} from {spec.download}\nor simulate a log: "
        f"gdfm simulate {spec.rules} --rows 1000000 --out {simulated}"
    )
