"""Reads the input files once, passing over what the dataset already has, and fingerprints them."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path

from gdfm.data_contracts.manifest import Input
from gdfm.data_contracts.spec.model import Spec
from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.progress import log
from gdfm.pipelines.engine.local import Engine
from gdfm.pipelines.ingest.reading import LogFile, read_log
from gdfm.pipelines.ingest.table import Chunk
from gdfm.pipelines.sources.provenance import is_simulated
from gdfm.pipelines.sources.source import Source

_HEAD_BYTES = 2**16
_LATEST_NAMESAKES = 3
_MAY_HAVE_ROTATED = 500
"""So many of the latest files are looked for under other names, with more lines."""


@dataclass(frozen=True)
class Piece:
    """A chunk, with its place among all the dataset's input."""

    file: LogFile
    chunk: Chunk
    lines_of_earlier_files: int
    lines_read_before: int
    """Of a file that has grown since an earlier version read it."""
    is_first: bool


class Inputs:
    def __init__(self, engine: Engine, spec: Spec, stored: list[Input] | None) -> None:
        """`stored` is None for a new dataset, which refuses a log that is given twice."""
        self._engine, self._spec, self._is_append = engine, spec, stored is not None
        self._stored = stored or []
        self._stamps = {(source.source, source.stamp) for source in self._stored}
        self._known = {source.text_sha256: source for source in self._stored}
        self._by_name: dict[str, list[Input]] = {}
        for source in self._stored:
            self._by_name.setdefault(Path(source.source).name, []).append(source)
        self.added: list[Input] = []
        self._replaced: dict[str, Input] = {}
        self._met_again: set[str] = set()

    @property
    def rewritten(self) -> list[Input]:
        """The files that have changed otherwise than by growing, and were not just rotated."""
        return [old for old in self._replaced.values() if old.text_sha256 not in self._met_again]

    def changed(self, sources: list[Source]) -> list[Source]:
        return [source for source in sources if (source.name, source.stamp) not in self._stamps]

    def read(self, sources: list[Source]) -> Iterator[Piece]:
        """Each file enters `added` once all its pieces have been taken."""
        earlier_lines = sum(source.lines for source in self._stored)
        for source in sources:
            path, chunks = source.name, read_log(self._engine, source, self._spec)
            start = list(islice(chunks, 2))
            head = start[0][1].content[:_HEAD_BYTES] if start else b""
            lines_read: int | None = 0
            if self._is_append and len(start) < 2:
                lines_read = self._lines_read(path, head, start)
            elif self._is_append and self._may_be_known(path, start[0][1].content):
                again = read_log(self._engine, source, self._spec)
                lines_read = self._lines_read(path, head, again)
            if lines_read is None:
                log.info("%s is in the dataset already.", path)
                continue
            for other in self._by_name.get(Path(path).name, []):
                if other.source == path:
                    self._replaced[path] = other

            digest, lines, size = hashlib.sha256(), 0, 0
            for file, chunk in chain(_emptying(start), chunks):
                digest.update(chunk.content)
                yield Piece(file, replace(chunk, content=b""), earlier_lines, lines_read, not size)
                lines, size = lines + chunk.lines, size + len(chunk.content)
            is_made_up = bool(source.path and is_simulated(source.path))
            facts = (digest.hexdigest(), size, source.stamp, _sha256(head), is_made_up)
            self._add(Input(path, lines, *facts))
            earlier_lines += lines

    def _may_be_known(self, path: str, first_chunk: bytes) -> bool:
        """Whether a known file starts like this one, which is longer than its first chunk."""
        known = [source for source in self._known.values() if source.lines]
        # Format 1 kept no head, but a copy has its length and a grown file its name.
        return any(_starting_as(first_chunk[:_HEAD_BYTES], known)) or any(
            source.text_bytes >= len(first_chunk) or Path(source.source).name == Path(path).name
            for source in known
            if not source.head_sha256
        )

    def _lines_read(
        self, path: str, head: bytes, chunks: Iterable[tuple[LogFile, Chunk]]
    ) -> int | None:
        """How many of a file's first lines the dataset has, or None if it has the whole file."""
        namesakes = self._by_name.get(Path(path).name, [])
        at_this_path = [source for source in namesakes if source.source == path]
        origins = namesakes[-_LATEST_NAMESAKES:] + at_this_path[-1:]
        latest = [*self._stored[-_MAY_HAVE_ROTATED:], *self.added[-_MAY_HAVE_ROTATED:]]
        origins += [source for source in _starting_as(head, latest) if source.lines > 1]
        digest, size, lines_read = hashlib.sha256(), 0, 0
        for _, chunk in chunks:
            for earlier in origins:
                if size < earlier.text_bytes <= size + len(chunk.content):
                    start = digest.copy()
                    start.update(chunk.content[: earlier.text_bytes - size])
                    if start.hexdigest() == earlier.text_sha256:
                        lines_read = max(lines_read, earlier.lines)
                        self._met_again.add(earlier.text_sha256)
            digest.update(chunk.content)
            size += len(chunk.content)
        self._met_again.add(digest.hexdigest())
        return None if digest.hexdigest() in self._known else lines_read

    def _add(self, source: Input) -> None:
        twin = self._known.get(source.text_sha256)
        # Quiet hours leave files that are empty but for their header, and so all alike.
        if twin and (source.lines > 1 or self._spec.has_fixed_layout):
            raise GdfmError(
                f"{twin.source} and {source.source} hold the same log, which would count twice.\n"
                "Pass only one of them."
            )
        self._known[source.text_sha256] = source
        self.added.append(source)


def _starting_as(head: bytes, sources: list[Input]) -> Iterator[Input]:
    """The shortest first, so that the head is hashed only once."""
    digest, size = hashlib.sha256(), 0
    for source in sorted(sources, key=lambda source: source.text_bytes):
        digest.update(head[size : source.text_bytes])
        size = source.text_bytes
        if digest.hexdigest() == source.head_sha256:
            yield source


def _emptying(chunks: list[tuple[LogFile, Chunk]]) -> Iterator[tuple[LogFile, Chunk]]:
    """So that a large file's first blocks do not stay in memory to its end."""
    while chunks:
        yield chunks.pop(0)


def _sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
