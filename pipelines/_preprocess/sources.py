"""Finds the raw files, and reads each as blocks of whole lines, unpacking on the way."""

import gzip
import io
import re
import tarfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO, Any

import numpy as np

from gdfm.data_contracts._errors import GdfmError
from gdfm.data_contracts._spec import Spec
from gdfm.pipelines._provenance import is_simulated

MAX_LINE_CHARS = 65_536
BLOCK_CHARS = 16 * 2**20

_PIECE_CHARS = 2**16
_NOT_A_LOG = re.compile(r"[._]|readme|licen[cs]e|.*\.(md|md5|sha256)$", re.IGNORECASE)
_DAMAGED = (EOFError, zlib.error, gzip.BadGzipFile, tarfile.TarError, zipfile.BadZipFile)


@dataclass(frozen=True)
class Block:
    text: bytes
    """UTF-8 with LF line ends. Only a file's last block can end without one."""
    lines_before: int
    lines: int
    file_bytes: int
    """How much of the file on disk it took to read this block."""


def find_sources(raw: Iterable[Path], spec: Spec) -> list[Path]:
    """The files named, with each folder standing for the logs in it, in name order."""
    sources: list[Path] = []
    for path in raw:
        if path.is_dir():
            logs = [
                log for log in path.iterdir() if log.is_file() and not _NOT_A_LOG.match(log.name)
            ]
            if not logs:
                raise GdfmError(f"There is no log in {path}.\n{_how_to_get(spec, path)}")
            if 0 < len(simulated := [log for log in logs if is_simulated(log)]) < len(logs):
                raise GdfmError(
                    f"{path} holds the simulated log {simulated[0].name} beside other files.\n"
                    "Delete it, so that made-up clicks are not mixed with real ones."
                )
            sources += sorted(logs)
        elif path.exists():
            sources.append(path)
        else:
            raise GdfmError(f"{path} does not exist.\n{_how_to_get(spec, path)}")
    if not sources:
        raise GdfmError("No raw log was given.")
    return sources


def read_blocks(path: Path, spec: Spec) -> Iterator[Block]:
    try:
        with ExitStack() as stack:
            file = stack.enter_context(path.open("rb"))
            content, container = _unpack(file, path, spec, stack)
            # Undecodable bytes become U+FFFD, so their row is quarantined like any malformed one.
            text = io.TextIOWrapper(content, encoding="utf-8-sig", errors="replace")
            lines_before = position = 0
            while block := _next_block(text):
                line_ends = int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")))
                lines = line_ends + (not block.endswith(b"\n"))
                read_to = file.tell() if file.seekable() else 0
                yield Block(block, lines_before, lines, read_to - position)
                lines_before, position = lines_before + lines, read_to
            while container.read(2**20):  # gzip checks its sum only at the very end
                pass
    except _DAMAGED as error:
        raise GdfmError(
            f"{path} is cut off or damaged ({error}). Download or copy it again."
        ) from error


def _next_block(text: IO[str]) -> bytes:
    # Pieces that fit the processor's cache decode twice as fast as a whole block.
    pieces = [text.read(_PIECE_CHARS).encode() for _ in range(BLOCK_CHARS // _PIECE_CHARS)]
    return b"".join([*pieces, text.readline(MAX_LINE_CHARS + 1).encode()])


def _unpack(
    file: io.BufferedReader, path: Path, spec: Spec, stack: ExitStack
) -> tuple[IO[bytes], IO[bytes]]:
    """The log's bytes, and the stream that holds them."""
    if file.peek(4).startswith(b"PK\x03\x04"):
        archive = stack.enter_context(zipfile.ZipFile(file))
        names = [name for name in archive.namelist() if _is_the_log(name, spec)]
        if not names:
            raise GdfmError(_no_member(path, spec))
        try:
            member = stack.enter_context(archive.open(names[0]))
        except RuntimeError as error:  # a password, or the Deflate64 that Windows uses past 2 GB
            raise GdfmError(f"{path} cannot be opened ({error}). Unpack it first.") from error
        return member, member
    stream: Any = file
    if file.peek(2).startswith(b"\x1f\x8b"):
        stream = stack.enter_context(gzip.GzipFile(fileobj=file))
    if stream.peek(512)[257:262] != b"ustar":
        return stream, stream
    tar = stack.enter_context(tarfile.open(fileobj=stream, mode="r:"))  # noqa: SIM115
    for entry in tar:
        if entry.isfile() and _is_the_log(entry.name, spec) and (log := tar.extractfile(entry)):
            return log, stream
    raise GdfmError(_no_member(path, spec))


def _is_the_log(member: str, spec: Spec) -> bool:
    return PurePosixPath(member).name.lower() == spec.archive_member.lower()


def _no_member(path: Path, spec: Spec) -> str:
    return (
        f"{path} is an archive without {spec.archive_member}, so it is not the published "
        f"{spec.name} log.\nUnpack it or export it as text, and pass the log itself."
    )


def _how_to_get(spec: Spec, path: Path) -> str:
    simulated = path if path.suffix and not path.is_dir() else path / spec.archive_member
    return (
        f"Download {spec.published_file} from {spec.download}\nor simulate a log: "
        f"gdfm simulate {spec.name} --rows 1000000 --out {simulated}"
    )
