"""Lists and opens the objects of an S3 bucket, in few requests."""

import glob
import io
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any

from pyarrow import NativeFile, fs

from gdfm.data_contracts.support.errors import GdfmError
from gdfm.pipelines.sources.s3_settings import S3Settings, settings_for
from gdfm.pipelines.sources.source import Source, partitions_in

S3 = "s3://"
_READ_BYTES = 8 * 2**20
_NOT_FOUND = fs.FileInfo("", fs.FileType.NotFound)
_FEW_FOLDERS = 8
"""A glob lists so many folders one by one, since their parent may hold much else."""


class Bucket:
    """Answers from the listings that it has made, and else asks about the one name.

    A folder is listed alone at first. If its subfolders are wanted, the first look into one of them
    lists them all, at a thousand objects to a request.
    """

    def __init__(self, url: str) -> None:
        self._name = url.removeprefix(S3).split("/")[0]
        self._listings: dict[str, dict[str, fs.FileInfo]] = {}
        self._asked_alone: dict[str, fs.FileInfo] = {}
        self._wanted_whole: set[str] = set()
        self._listed_whole: set[str] = set()

    def is_folder(self, name: str) -> bool:
        return bool(self._info(name).type == fs.FileType.Directory)

    def is_file(self, name: str) -> bool:
        if self._info(name).type == fs.FileType.NotFound:
            self._ask_alone(name)  # it may be newer than the listing, as after a Delta commit
        return bool(self._info(name).is_file)

    def children(self, folder: str) -> list[str]:
        names = list(self._listing(folder))
        self._wanted_whole.add(folder)
        return names

    def glob(self, pattern: str) -> list[str]:
        if not glob.has_magic(pattern) or glob.has_magic(self._name):
            return []
        return list(self._matches(S3 + self._name, pattern.removeprefix(S3).split("/")[1:], 1))

    def source(self, name: str) -> Source:
        if not self.is_file(name):
            raise GdfmError(f"{name} is not there.")
        info, files, retries = self._info(name), self._files, self._settings.retries

        def open_object() -> io.BufferedReader:
            with _naming_faults(name):
                file = files.open_input_file(info.path)
            return io.BufferedReader(_Download(file, name, retries), _READ_BYTES)

        stamp = f"{info.size}-{info.mtime_ns}"
        return Source(name, info.size, stamp, open_object, None, partitions_in(name))

    def absolute(self, name: str) -> str:
        return name

    def delta_options(self) -> dict[str, str]:
        return self._settings.delta_options()

    @cached_property
    def _settings(self) -> S3Settings:
        return settings_for(self._name)

    @cached_property
    def _files(self) -> fs.FileSystem:
        return self._settings.file_system()

    def _matches(self, folder: str, parts: list[str], folders_alike: int) -> Iterator[str]:
        """Yield what the rest of a glob matches in a folder, which is one of so many alike."""
        part, *rest = parts
        if rest and not glob.has_magic(part):
            yield from self._matches(f"{folder}/{part}", rest, folders_alike)
            return
        listing = self._listing(folder)
        names = [name for name in listing if fnmatchcase(name.rpartition("/")[2], part)]
        subfolders = [name for name in names if not listing[name].is_file]
        folders_alike *= len(subfolders)
        takes_most = 2 * len(subfolders) > sum(not info.is_file for info in listing.values())
        narrows_later = not all(map(glob.has_magic, rest[:-1]))
        if part == "**" or (folders_alike > _FEW_FOLDERS and takes_most and not narrows_later):
            self._wanted_whole.add(folder)
        if not rest:
            yield from names
        elif part == "**":
            yield from self._matches(folder, rest, 1)
        if below := parts if part == "**" else rest:
            for subfolder in subfolders:
                yield from self._matches(subfolder, below, folders_alike)

    def _info(self, name: str) -> fs.FileInfo:
        if name not in self._asked_alone:
            folders = _folders_above(name)
            if folders and (folders[-1] in self._listings or self._wanted_above(name)):
                return self._listing(folders[-1]).get(name, _NOT_FOUND)
            self._ask_alone(name)
        return self._asked_alone[name]

    def _ask_alone(self, name: str) -> None:
        if name not in self._asked_alone:
            with _naming_faults(name):
                self._asked_alone[name] = self._files.get_file_info(name.removeprefix(S3))

    def _wanted_above(self, name: str) -> str | None:
        return next((above for above in _folders_above(name) if above in self._wanted_whole), None)

    def _listing(self, folder: str) -> dict[str, fs.FileInfo]:
        if folder not in self._listings:
            if not (whole := self._wanted_above(folder)):
                self._list(folder, recursive=False)
            elif whole not in self._listed_whole:
                self._list(whole, recursive=True)
                self._listed_whole.add(whole)
        return self._listings.setdefault(folder, {})

    def _list(self, folder: str, *, recursive: bool) -> None:
        selector = fs.FileSelector(
            folder.removeprefix(S3), allow_not_found=True, recursive=recursive
        )
        with _naming_faults(folder):
            found = self._files.get_file_info(selector)
        # Some writers mark a folder with an object of its name, so a folder wins.
        for info in sorted(found, key=lambda info: not info.is_file):
            name = S3 + info.path
            self._listings.setdefault(name.rpartition("/")[0], {})[name] = info


class _Download(io.RawIOBase):
    """An open object, whose failed requests are not mistaken for a damaged file."""

    def __init__(self, file: NativeFile, name: str, retries: int) -> None:
        self._file, self._name, self._retries = file, name, retries

    def readinto(self, buffer: Any) -> int:
        return int(self._request(lambda: self._file.readinto(buffer)))

    def readall(self) -> bytes:
        return bytes(self._request(self._file.read))

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return int(self._file.seek(offset, whence))

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def _request(self, read: Callable[[], Any]) -> Any:
        with _naming_faults(self._name):
            # Arrow retries by itself, unless the server's error is longer than the bytes asked for.
            for attempt in range(self._retries):
                try:
                    return read()
                except OSError as error:
                    if "Failed to flush response stream" not in str(error):
                        raise
                time.sleep(min(0.025 * 2**attempt, 20))
            return read()


def _folders_above(name: str) -> list[str]:
    """Return the folders in which a name lies, from its bucket down."""
    return [name[: slash.start()] for slash in re.compile("/").finditer(name, len(S3))]


@contextmanager
def _naming_faults(name: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        raise GdfmError(
            f"{name} cannot be read ({str(error).splitlines()[0]}).\nCheck the AWS credentials, "
            "and for a server other than Amazon's AWS_ENDPOINT_URL and AWS_REGION."
        ) from error
