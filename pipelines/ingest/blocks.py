"""Reads a text file as blocks of whole lines, unpacking it on the way."""

import gzip
import io
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import IO, Any

import numpy as np
import polars as pl

from gdfm.data_contracts.support.errors import GdfmError
from gdfm.pipelines.sources.file_names import may_be_log
from gdfm.pipelines.sources.source import Source

MAX_LINE_CHARS = 4 * 2**20
MAX_HEADING_LINES = 20
BLOCK_CHARS = 16 * 2**20
GZIP_MAGIC = b"\x1f\x8b"
NOT_PACKED = b"\n"
"""A line to put first, since Polars takes text that starts with `x^` for compressed data."""

_PIECE_CHARS = 2**16
_DAMAGED = (EOFError, zlib.error, gzip.BadGzipFile, tarfile.TarError, zipfile.BadZipFile)


@dataclass(frozen=True)
class Block:
    text: bytes
    """UTF-8 with LF line ends. Only a file's last block can end without one."""
    lines_before: int
    lines: int
    file_bytes: int
    """How much of the file on disk it took to read this block."""

    def numbered_lines(self) -> pl.DataFrame:
        lines = pl.read_lines(NOT_PACKED + self.text, name="text")[1:]
        return lines.with_columns(
            line=pl.int_range(pl.len(), dtype=pl.Int64) + self.lines_before + 1
        )

    def texts_of(self, lines: pl.Series) -> list[str]:
        ends = np.flatnonzero(np.frombuffer(self.text, np.uint8) == ord("\n"))
        edges = np.concatenate([[-1], ends, [len(self.text)]])
        places = lines.to_numpy() - self.lines_before
        spans = zip(edges[places - 1].tolist(), edges[places].tolist(), strict=True)
        return [self.text[start + 1 : end].decode() for start, end in spans]


def read_blocks(source: Source, archive_member: str = "") -> Iterator[Block]:
    """Yield a file's text in blocks of whole lines.

    A zip must hold `archive_member`, or a single file. A tar must hold `archive_member`.
    """
    path = source.name
    with naming_damage(path), ExitStack() as stack:
        file = stack.enter_context(source.open())
        content, container = _unpack(file, path, archive_member, stack)
        # Undecodable bytes become U+FFFD, so their row is quarantined like any malformed one.
        text = io.TextIOWrapper(content, encoding="utf-8-sig", errors="replace")
        lines_before = position = 0
        while block := _next_block(text):
            if not lines_before:
                _check_is_text(block, path)
            _check_line_lengths(block, lines_before, path)
            lines = int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")))
            if not block.endswith(b"\n"):
                lines += 1
            read_to = file.tell() if file.seekable() else 0
            yield Block(block, lines_before, lines, read_to - position)
            lines_before, position = lines_before + lines, read_to
        while container.read(2**20):  # gzip checks its sum only at the very end
            pass


@contextmanager
def naming_damage(path: str) -> Iterator[None]:
    try:
        yield
    except _DAMAGED as error:
        raise GdfmError(
            f"{path} is cut off or damaged ({error}). Download or copy it again."
        ) from error


def _next_block(text: IO[str]) -> bytes:
    # Pieces that fit the processor's cache decode twice as fast as a whole block.
    pieces: list[bytes] = []
    while len(pieces) * _PIECE_CHARS < BLOCK_CHARS and (piece := text.read(_PIECE_CHARS)):
        pieces.append(piece.encode())
    return b"".join([*pieces, text.readline(MAX_LINE_CHARS + 1).encode()])


def _check_is_text(text: bytes, path: str) -> None:
    start = text[:100].decode(errors="replace")
    strange = start.count("\0") + start.count("\ufffd")
    if start.startswith("PAR1") or strange > 20 or "\0" in start[:12]:
        raise GdfmError(
            f"{path} is not UTF-8 text; it may be UTF-16, xz or another binary format.\n"
            "Save it as UTF-8 text, plain or gzipped."
        )


def _check_line_lengths(text: bytes, lines_before: int, path: str) -> None:
    start = 0
    while len(text) - start > MAX_LINE_CHARS:
        last_end = text.rfind(b"\n", start, start + MAX_LINE_CHARS + 1)
        if last_end < 0:
            line = lines_before + text.count(b"\n", 0, start) + 1
            raise GdfmError(
                f"{path}, line {line:,}, is longer than the limit of {MAX_LINE_CHARS:,} bytes. "
                "Is this a log with one row on each line?"
            )
        start = last_end + 1


def _unpack(
    file: io.BufferedReader, path: str, member: str, stack: ExitStack
) -> tuple[IO[bytes], IO[bytes]]:
    """Return the log's bytes, and the stream that holds them."""
    if file.peek(4).startswith(b"PK\x03\x04"):
        archive = stack.enter_context(zipfile.ZipFile(file))
        names = [name for name in archive.namelist() if _is_the_log(name, member)]
        if not names or (len(names) > 1 and not member):
            raise _no_member(path, member)
        try:
            content = stack.enter_context(archive.open(names[0]))
        except RuntimeError as error:  # a password, or the Deflate64 that Windows uses past 2 GB
            raise GdfmError(f"{path} cannot be opened ({error}). Unpack it first.") from error
        return content, content
    stream: Any = file
    if file.peek(2).startswith(GZIP_MAGIC):
        stream = stack.enter_context(gzip.GzipFile(fileobj=file))
    if stream.peek(512)[257:262] != b"ustar":
        return stream, stream
    if member:
        tar = stack.enter_context(tarfile.open(fileobj=stream, mode="r:"))  # noqa: SIM115
        for entry in tar:
            if (
                entry.isfile()
                and _is_the_log(entry.name, member)
                and (log := tar.extractfile(entry))
            ):
                return log, stream
    raise _no_member(path, member)


def _is_the_log(entry: str, member: str) -> bool:
    name = PurePosixPath(entry).name
    if member:
        return name.lower() == member.lower()
    return may_be_log(name) and not entry.endswith("/")


def _no_member(path: str, member: str) -> GdfmError:
    if not member:
        return GdfmError(
            f"{path} is an archive or a workbook. Unpack it or save it as CSV, and pass the logs."
        )
    return GdfmError(
        f"{path} is an archive without {member}, so it is not the published log.\n"
        "Unpack it or export it as text, and pass the log itself."
    )
