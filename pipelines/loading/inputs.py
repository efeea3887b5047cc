"""Reads the input files once, passing over what the dataset already has, and fingerprints them."""

import hashlib
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path

from gdfm.data_contracts.manifest import Input, Manifest
from gdfm.data_contracts.store import NewVersion
from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.progress import log
from gdfm.pipelines.engine.local import Engine
from gdfm.pipelines.ingest.reading import LogFile, columns_of_log, read_log
from gdfm.pipelines.ingest.row_validation import Piece
from gdfm.pipelines.ingest.table import Chunk
from gdfm.pipelines.loading.table_changes import NewRows
from gdfm.pipelines.sources.databases import DatabaseTable
from gdfm.pipelines.sources.delta import removed_from
from gdfm.pipelines.sources.finding import Found
from gdfm.pipelines.sources.provenance import is_simulated
from gdfm.pipelines.sources.source import Source
from gdfm.pipelines.transform.row_keys import TableChanges

_HEAD_BYTES = 2**16
_LATEST_NAMESAKES = 3
_MAY_HAVE_ROTATED = 500
"""So many of the latest files are looked for under other names, with more lines."""


@dataclass(frozen=True)
class _Growth:
    """A file starts with all of an earlier input."""

    input: int
    was_cut: bool
    """Whether it goes on in the middle of that one's last line."""


class Inputs:
    """The dataset's inputs, to which reading adds those of one load."""

    def __init__(
        self,
        engine: Engine,
        version: NewVersion,
        before: Manifest,
        found: Found,
        *,
        skips_copies: bool,
        look_back_s: int,
    ) -> None:
        """Without `skips_copies`, a benchmark log that is given twice is refused."""
        self._engine, self._spec, self._skips_copies = engine, before.spec, skips_copies
        self._version, self._before, self._look_back_s = version, before, look_back_s
        self.tables: list[TableChanges] = []
        self.all, self._load = list(before.inputs), len(before.loads)
        self._by_name: dict[str, list[int]] = {}
        self._by_text: dict[str, list[Input]] = {}
        self._latest = {source.location: source for source in self.all}
        for number, source in enumerate(self.all):
            self._by_name.setdefault(Path(source.source).name, []).append(number)
            if not any(removed_from(*table, source.location) for table in found.tables.items()):
                self._by_text.setdefault(source.text_sha256, []).append(source)
        stamps = {(s.source, s.stamp) for s in self.all if s.replaced_from_s is None}
        self.changed = [s for s in found.sources if (s.name, s.stamp) not in stamps]

    def read(self) -> Generator[Piece, None, None]:
        """Each file enters `all` once all its pieces have been taken."""
        earlier_lines = sum(source.lines for source in self.all)
        for given in self.changed:
            source, table = self._only_new_rows(given, earlier_lines)
            chunks = read_log(self._engine, source, self._spec)
            start = list(islice(chunks, 2))
            head = start[0][1].content[:_HEAD_BYTES] if start else b""
            is_known, growth = False, None
            if table:
                is_known = table.is_empty
            elif self._skips_copies and len(start) < 2:
                is_known, growth = self._compare(source, head, start)
            elif self._skips_copies and self._may_be_known(source.name, start[0][1].content):
                again = read_log(self._engine, source, self._spec)
                is_known, growth = self._compare(source, head, again)
            if is_known:
                log.info("%s is in the dataset already.", source.name)
                continue
            lines_read = self._lines_read(growth) if growth else 0
            continues = growth.input if growth else None
            if table:
                self.tables.append(table)
                continues = max(table.earlier, default=None)

            digest, lines, size = hashlib.sha256(), 0, 0
            for file, chunk in chain(_emptying(start), chunks):
                digest.update(chunk.content)
                bare = replace(chunk, content=b"")
                is_first = not size and continues is None
                yield Piece(file, bare, len(self.all), earlier_lines, lines_read, is_first)
                lines, size = lines + chunk.lines, size + len(chunk.content)
            is_made_up = bool(source.path and is_simulated(source.path))
            facts = (digest.hexdigest(), size, source.stamp, _sha256(head), is_made_up)
            self._add(Input(source.name, lines, *facts, source.location, self._load, continues))
            earlier_lines += lines

    def _only_new_rows(self, source: Source, lines: int) -> tuple[Source, TableChanges | None]:
        """Narrow a database's table to its new rows. Reading those fills in its changes."""
        if not (isinstance(table := source.rows, DatabaseTable) and self._before.has_reports):
            return source, None
        earlier = [
            number
            for number, known in enumerate(self._before.inputs)
            if known.location == source.location or known.source == source.name
        ]
        changes = TableChanges(len(self.all), earlier, lines)
        columns = columns_of_log(self._engine, source, self._spec)
        rows = NewRows(
            self._engine, self._version, self._before, table, columns, changes, self._look_back_s
        )
        return replace(source, rows=rows), changes

    def _lines_read(self, growth: _Growth) -> int:
        """A line that was read half written is read again, and its first reading replaced."""
        earlier = self.all[growth.input]
        if growth.was_cut and not earlier.is_cut:
            self.all[growth.input] = replace(earlier, is_cut=True, replaced_in=self._load)
        return earlier.lines - growth.was_cut

    def _may_be_known(self, path: str, first_chunk: bytes) -> bool:
        """Say whether a known file starts like this one, which is longer than its first chunk."""
        known = [number for number, source in enumerate(self.all) if source.lines]
        # Where no head is recorded, a copy has its length and a grown file its name.
        return bool(list(self._starting_as(first_chunk[:_HEAD_BYTES], known))) or any(
            source.text_bytes >= len(first_chunk) or Path(source.source).name == Path(path).name
            for source in self.all
            if source.lines and not source.head_sha256
        )

    def _compare(
        self, source: Source, head: bytes, chunks: Iterable[tuple[LogFile, Chunk]]
    ) -> tuple[bool, _Growth | None]:
        """Say whether the dataset has this whole file, and else from which input it has grown."""
        namesakes = self._by_name.get(Path(source.name).name, [])
        at_this_path = [number for number in namesakes if self.all[number].source == source.name]
        latest = range(max(0, len(self.all) - _MAY_HAVE_ROTATED), len(self.all))
        rotated = [
            number for number in self._starting_as(head, latest) if self.all[number].lines > 1
        ]
        origins = {*namesakes[-_LATEST_NAMESAKES:], *at_this_path[-1:], *rotated}
        digest, size, growths = hashlib.sha256(), 0, []
        for _, chunk in chunks:
            for number in origins:
                earlier, end = self.all[number], self.all[number].text_bytes - size
                if 0 < end <= len(chunk.content) and earlier.replaced_from_s is None:
                    start = digest.copy()
                    start.update(chunk.content[:end])
                    if start.hexdigest() == earlier.text_sha256:
                        was_cut = b"\n" not in chunk.content[end - 1 : end + 1]
                        growths.append((earlier.text_bytes, number, was_cut))
            digest.update(chunk.content)
            size += len(chunk.content)
        if any(
            self._stands_for(twin, source) for twin in self._by_text.get(digest.hexdigest(), [])
        ):
            return True, None
        shorter = [growth for growth in growths if growth[0] < size]
        return False, _Growth(*max(shorter)[1:]) if shorter else None

    def _stands_for(self, twin: Input, source: Source) -> bool:
        """A file that goes back to what it once held has changed, and is read again."""
        if twin.location != source.location:
            return True
        return twin.replaced_from_s is None and self._latest[twin.location] is twin

    def _starting_as(self, head: bytes, numbers: Iterable[int]) -> Iterator[int]:
        """Go from the shortest, so that the head is hashed only once."""
        digest, size = hashlib.sha256(), 0
        for number in sorted(numbers, key=lambda number: self.all[number].text_bytes):
            digest.update(head[size : self.all[number].text_bytes])
            size = self.all[number].text_bytes
            if digest.hexdigest() == self.all[number].head_sha256:
                yield number

    def _add(self, source: Input) -> None:
        twins = self._by_text.setdefault(source.text_sha256, [])
        if twins and not self._skips_copies and self._spec.has_fixed_layout:
            raise GdfmError(
                f"{twins[0].source} and {source.source} hold the same log, which would count "
                "twice.\nPass only one of them."
            )
        twins.append(source)
        self._latest[source.location] = source
        self.all.append(source)


def _emptying(chunks: list[tuple[LogFile, Chunk]]) -> Iterator[tuple[LogFile, Chunk]]:
    """Take them out, so that a large file's first blocks do not stay in memory to its end."""
    while chunks:
        yield chunks.pop(0)


def _sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
