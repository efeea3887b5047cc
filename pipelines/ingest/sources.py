"""Finds the raw files, and reads each as blocks of whole lines, unpacking on the way."""

import glob
import gzip
import io
import os
import re
import tarfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO, Any

import numpy as np
import polars as pl

from gdfm.data_contracts.spec.model import Spec
from gdfm.data_contracts.support.errors import GdfmError
from gdfm.pipelines.ingest.provenance import is_simulated

AnyPath = str | os.PathLike[str]

MAX_LINE_CHARS = 65_536
MAX_HEADING_LINES = 20
BLOCK_CHARS = 16 * 2**20
GZIP_MAGIC = b"\x1f\x8b"

_PIECE_CHARS = 2**16
_NOT_A_LOG = re.compile(r"[._]|readme|licen[cs]e|.*\.(md|md5|sha256|crc|ya?ml)$", re.IGNORECASE)
_DAMAGED = (EOFError, zlib.error, gzip.BadGzipFile, tarfile.TarError, zipfile.BadZipFile)


@dataclass(frozen=True)
class Block:
    text: bytes
    """UTF-8 with LF line ends. Only a file's last block can end without one."""
    lines_before: int
    lines: int
    file_bytes: int
    """How much of the file on disk it took to read this block."""


def find_sources(
    raw: AnyPath | Iterable[AnyPath], spec: Spec | None = None, *, may_be_none: bool = False
) -> list[Path]:
    """The files named. A folder or a glob stands for its logs, in name order."""
    sources: list[Path] = []
    for name in [raw] if isinstance(raw, str | os.PathLike) else raw:
        path = Path(name).expanduser()
        if path.exists() and not path.is_dir():
            sources.append(path)
            continue
        found = path.iterdir() if path.is_dir() else map(Path, glob.glob(str(path), recursive=True))  # noqa: PTH207
        logs = sorted(log for log in found if log.is_file() and not _NOT_A_LOG.match(log.name))
        if path.is_dir() and not logs:  # partitions, such as day=1/part-0.parquet
            logs = sorted(
                log
                for log in path.glob("*=*/**/*")
                if log.is_file() and not _NOT_A_LOG.match(log.name)
            )
        if not logs and not (may_be_none and path.is_dir()):
            problem = f"There is no log in {path}." if path.is_dir() else f"{path} matches no file."
            raise GdfmError(problem + _how_to_get(spec, path))
        if 0 < len(simulated := [log for log in logs if is_simulated(log)]) < len(logs):
            raise GdfmError(
                f"{path} holds the simulated log {simulated[0].name} beside other files.\n"
                "Delete it, so that made-up clicks are not mixed with real ones."
            )
        sources += logs
    if not sources and not may_be_none:
        raise GdfmError("No raw log was given.")
    return sources


def read_blocks(path: Path, published: Spec | None = None) -> Iterator[Block]:
    """An archive must hold the `published` log, or else a single file."""
    with naming_damage(path), ExitStack() as stack:
        file = stack.enter_context(path.open("rb"))
        content, container = _unpack(file, path, published, stack)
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


def numbered_lines(block: Block, path: Path) -> pl.DataFrame:
    lines = pl.read_lines(block.text, name="text").with_columns(
        line=pl.int_range(pl.len(), dtype=pl.Int64) + block.lines_before + 1
    )
    too_long = lines.filter(pl.col("text").str.len_bytes() > MAX_LINE_CHARS)
    if len(too_long):
        raise GdfmError(
            f"{path}, line {too_long['line'][0]:,}, is longer than the limit of "
            f"{MAX_LINE_CHARS:,} bytes. Is this a log with one row on each line?"
        )
    return lines


def check_is_text(text: bytes, path: Path) -> None:
    start = text[:100].decode(errors="replace")
    if (
        start.startswith("PAR1")
        or start.count("\0") + start.count("\ufffd") > 20
        or "\0" in start[:12]
    ):
        raise GdfmError(
            f"{path} is not UTF-8 text; it may be UTF-16, xz or another binary format.\n"
            "Save it as UTF-8 text, plain or gzipped."
        )


@contextmanager
def naming_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except _DAMAGED as error:
        raise GdfmError(
            f"{path} is cut off or damaged ({error}). Download or copy it again."
        ) from error


def _next_block(text: IO[str]) -> bytes:
    # Pieces that fit the processor's cache decode twice as fast as a whole block.
    pieces = [text.read(_PIECE_CHARS).encode() for _ in range(BLOCK_CHARS // _PIECE_CHARS)]
    return b"".join([*pieces, text.readline(MAX_LINE_CHARS + 1).encode()])


def _unpack(
    file: io.BufferedReader, path: Path, spec: Spec | None, stack: ExitStack
) -> tuple[IO[bytes], IO[bytes]]:
    """The log's bytes, and the stream that holds them."""
    if file.peek(4).startswith(b"PK\x03\x04"):
        archive = stack.enter_context(zipfile.ZipFile(file))
        names = [name for name in archive.namelist() if _is_the_log(name, spec)]
        if not names or (names[1:] and not spec):
            raise GdfmError(_no_member(path, spec))
        try:
            member = stack.enter_context(archive.open(names[0]))
        except RuntimeError as error:  # a password, or the Deflate64 that Windows uses past 2 GB
            raise GdfmError(f"{path} cannot be opened ({error}). Unpack it first.") from error
        return member, member
    stream: Any = file
    if file.peek(2).startswith(GZIP_MAGIC):
        stream = stack.enter_context(gzip.GzipFile(fileobj=file))
    if stream.peek(512)[257:262] != b"ustar":
        return stream, stream
    if not spec:
        raise GdfmError(_no_member(path, spec))
    tar = stack.enter_context(tarfile.open(fileobj=stream, mode="r:"))  # noqa: SIM115
    for entry in tar:
        if entry.isfile() and _is_the_log(entry.name, spec) and (log := tar.extractfile(entry)):
            return log, stream
    raise GdfmError(_no_member(path, spec))


def _is_the_log(member: str, spec: Spec | None) -> bool:
    name = PurePosixPath(member).name
    if spec:
        return name.lower() == spec.archive_member.lower()
    return not (member.endswith("/") or _NOT_A_LOG.match(name))


def _no_member(path: Path, spec: Spec | None) -> str:
    if not spec:
        return (
            f"{path} is an archive or a workbook. Unpack it or save it as CSV, and pass the logs."
        )
    return (
        f"{path} is an archive without {spec.archive_member}, so it is not the published "
        f"{spec.name} log.\nUnpack it or export it as text, and pass the log itself."
    )


def _how_to_get(spec: Spec | None, path: Path) -> str:
    if not (spec and spec.rules):
        return ""
    simulated = path if path.suffix and not path.is_dir() else path / spec.archive_member
    return (
        f"\nDownload {spec.published_file} from {spec.download}\nor simulate a log: "
        f"gdfm simulate {spec.rules} --rows 1000000 --out {simulated}"
    )
