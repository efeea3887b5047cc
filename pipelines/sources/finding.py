"""Finds the files and tables that a user's paths, folders, globs, URLs and frames stand for."""

import glob
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePath
from typing import Any

from gdfm.data_contracts.spec.model import Spec
from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.names import listed
from gdfm.data_contracts.support.passwords import split_passwords
from gdfm.data_contracts.support.progress import log
from gdfm.pipelines.sources.database_files import SUFFIXES, kind_of_database, read_head
from gdfm.pipelines.sources.databases import Database
from gdfm.pipelines.sources.delta import DELTA_LOG, current_files
from gdfm.pipelines.sources.file_names import is_leftover, is_partition, may_be_log
from gdfm.pipelines.sources.postgres import is_postgres_url, parse_url
from gdfm.pipelines.sources.provenance import is_simulated
from gdfm.pipelines.sources.source import Source, database_source
from gdfm.pipelines.sources.spark import Commits, is_part, read_commits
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
    """The current files of each Delta table or overwritten Spark folder, by absolute names."""


def find_sources(
    raw: Any, spec: Spec | None = None, *, may_be_none: bool = False, subfolders: bool = False
) -> Found:
    """A folder or a glob stands for its logs, in name order."""
    found, deltas = Found(), dict[str, dict[str, Source] | None]()
    databases: dict[str, Database] = {}
    for given in each_given(raw):
        if isinstance(given, Source):
            found.sources.append(given)
            continue
        if is_postgres_url(given):
            postgres, table = parse_url(given)
            database = databases.setdefault(postgres.name, postgres)
            found.sources.append(database_source(database.table(table)))
            continue
        storage, name = storage_of(split_passwords(given)[0])
        name, member = _split_member(storage, name)
        search = _Search(storage, deltas)
        is_folder = storage.is_folder(name)
        if is_folder:
            search.add_folder(name, with_subfolders=subfolders)
            search.join_partitions(name)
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
        is_named = bool(member) or storage.is_file(name)
        found.sources += [_within(source, member, is_named, databases) for source in sources]
        found.unread += sorted(search.found.unread)
        found.tables |= search.found.tables
    if not found.sources and not may_be_none:
        raise GdfmError(f"No raw log was given.{_about(found.unread)}")
    if subfolders:  # a folder may be given beside one that holds it
        found.sources = list({s.full_name if s.path else id(s): s for s in found.sources}.values())
    found.sources = list({s.location if s.rows else id(s): s for s in found.sources}.values())
    for table in {source.table for source in found.sources if source.table}:
        found.tables[table] = frozenset(
            source.location for source in (deltas[table] or {}).values()
        )
    if found.unread:
        log.warning("%s", _about(found.unread).strip())
    return found


def _split_member(storage: Storage, name: str) -> tuple[str, str]:
    """Split `FILE#NAME` after the longest start that is a file, a folder or a glob with matches."""
    ends = [place for place, char in enumerate(name) if char == "#"]
    for end in [len(name), *reversed(ends)] if ends else []:
        start = name[:end]
        if start and (storage.is_file(start) or storage.is_folder(start) or storage.glob(start)):
            return start, name[end + 1 :]
    return name, ""


def _within(source: Source, member: str, is_named: bool, databases: dict[str, Database]) -> Source:
    """Return a file's table or sheet. In a folder, only a database's suffix gets it looked at."""
    path = source.path
    is_looked_at = not source.is_pipe and (is_named or Path(source.name).suffix.lower() in SUFFIXES)
    if path and is_looked_at and (kind := kind_of_database(read_head(path))):
        return database_source(databases.setdefault(source.location, kind(path)).table(member))
    return replace(source, name=f"{source.name}#{member}", sheet=member) if member else source


def each_given(raw: Any) -> Iterator[str | Source]:
    """Yield each path as text, and each table as a source that can be read again and again."""
    if isinstance(raw, Mapping) and all(map(is_table, raw.values())):
        yield from (table_source(table, str(name)) for name, table in raw.items())
        return
    is_one = isinstance(raw, str | Mapping) or is_table(raw) or not isinstance(raw, Iterable)
    for given in [raw] if is_one else raw:
        if isinstance(given, str | os.PathLike):
            yield str(os.fspath(given))
        elif is_table(given):
            yield table_source(given)
        elif isinstance(given, Source):
            yield given
        else:
            raise GdfmError(
                f"A log is a path, or a Polars, pandas or Arrow table, not {type(given).__name__}."
            )


class _Search:
    def __init__(self, storage: Storage, deltas: dict[str, dict[str, Source] | None]) -> None:
        """`deltas` remembers each folder's current files, or None if it is no Delta table."""
        self._storage, self._deltas, self.found = storage, deltas, Found()
        self._commits: dict[str, Commits] = {}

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

    def join_partitions(self, folder: str) -> None:
        """Make one table of a Spark folder's overwritten partitions, so that it has one old end."""
        found, root = self.found, PurePath(folder)
        paths = [PurePath(source.name) for source in found.sources]
        if (
            found.tables
            and not any(name.endswith("/") for name in found.unread)
            and all(is_part(path.name) for path in paths)
            and all(
                is_partition(part) for path in paths for part in path.relative_to(root).parent.parts
            )
        ):
            current = frozenset(source.location for source in found.sources)
            found.tables = {self._storage.absolute(folder): current}

    def add_file(self, name: str) -> None:
        current = self._delta_around(name) if name.endswith(".parquet") else None
        if _NEVER_DATA.intersection(PurePath(name).parts):
            self.found.unread.append(f"{name} (a writer's own file; move it to have it read)")
        elif current is None and not self._is_committed(name):
            self.found.unread.append(f"{name} (not committed by its Spark job, or since removed)")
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
        if not self._is_committed(name):
            return
        if may_be_log(_last(name)) and is_whole:
            self.add_file(name)
        else:
            self.found.unread.append(name)

    def _is_committed(self, name: str) -> bool:
        if not is_part(_last(name)):
            return True
        folder = name.rpartition("/")[0] or "."
        if folder not in self._commits:
            names = self._storage.children(folder)
            self._commits[folder] = commits = read_commits(names, self._storage.source)
            if commits.removes_parts and not any(map(self._storage.is_folder, names)):
                current = (
                    self._storage.source(n).location for n in names if commits.counts(_last(n))
                )
                self.found.tables[self._storage.absolute(folder)] = frozenset(current)
        return self._commits[folder].counts(_last(name))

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
