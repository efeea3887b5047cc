"""Lists and opens files, on this machine or in S3. A file goes by its path or its URL."""

import glob
import io
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

from fsspec.utils import glob_translate
from pyarrow import fs

from gdfm.data_contracts.support.errors import GdfmError
from gdfm.pipelines.sources.source import Source, local_source, partitions_in

_S3 = "s3://"
_READ_BYTES = 8 * 2**20


class Storage(Protocol):
    def is_folder(self, name: str) -> bool: ...

    def is_file(self, name: str) -> bool: ...

    def children(self, folder: str) -> list[str]: ...

    def glob(self, pattern: str) -> list[str]: ...

    def source(self, name: str) -> Source: ...

    def absolute(self, name: str) -> str: ...


class Disk:
    def is_folder(self, name: str) -> bool:
        return Path(name).is_dir()

    def is_file(self, name: str) -> bool:
        return Path(name).exists() and not self.is_folder(name)

    def children(self, folder: str) -> list[str]:
        return list(map(str, Path(folder).iterdir()))

    def glob(self, pattern: str) -> list[str]:
        return [str(Path(name)) for name in glob.glob(pattern, recursive=True)]  # noqa: PTH207

    def source(self, name: str) -> Source:
        return local_source(Path(name))

    def absolute(self, name: str) -> str:
        return str(Path(name).resolve())


class Bucket:
    """Credentials, region and endpoint come from the usual AWS settings."""

    def __init__(self, url: str) -> None:
        self._root = _S3 + url.removeprefix(_S3).split("/")[0]
        self._seen: dict[str, fs.FileInfo] = {}

    def is_folder(self, name: str) -> bool:
        return bool(self._info(name).type == fs.FileType.Directory)

    def is_file(self, name: str) -> bool:
        return bool(self._info(name).is_file)

    def children(self, folder: str) -> list[str]:
        return self._list(folder, recursive=False)

    def glob(self, pattern: str) -> list[str]:
        folder = re.split(r"[*?\[]", pattern)[0].rpartition("/")[0]
        if not glob.has_magic(pattern) or not folder.startswith(self._root):
            return []
        wanted = re.compile(glob_translate(pattern.removeprefix(_S3)))
        names = self._list(folder, recursive=True)
        return [name for name in names if wanted.match(name.removeprefix(_S3))]

    def source(self, name: str) -> Source:
        info, files = self._info(name), self._files
        if not info.is_file:
            raise GdfmError(f"{name} is not there.")

        def open_object() -> Any:
            with naming_s3_faults(name):
                return io.BufferedReader(files.open_input_file(info.path), _READ_BYTES)

        stamp = f"{info.size}-{info.mtime_ns}"
        return Source(name, info.size, stamp, open_object, None, partitions_in(name))

    def absolute(self, name: str) -> str:
        return name

    @cached_property
    def _files(self) -> fs.FileSystem:
        # Arrow reads the credentials itself, but not the endpoint.
        endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
        return fs.S3FileSystem(endpoint_override=endpoint or None)

    def _info(self, name: str) -> fs.FileInfo:
        if name not in self._seen:
            with naming_s3_faults(name):
                self._seen[name] = self._files.get_file_info(name.removeprefix(_S3))
        return self._seen[name]

    def _list(self, folder: str, *, recursive: bool) -> list[str]:
        selector = fs.FileSelector(
            folder.removeprefix(_S3), allow_not_found=True, recursive=recursive
        )
        with naming_s3_faults(folder):
            found = {_S3 + info.path: info for info in self._files.get_file_info(selector)}
        self._seen |= found
        return list(found)


def storage_of(given: str) -> tuple[Storage, str]:
    """Where this path or URL lies, and its name there."""
    scheme, is_url, rest = given.partition("://")
    if is_url and scheme.lower() in ("s3", "s3a", "s3n"):
        url = _S3 + rest.rstrip("/")
        return Bucket(url), url
    if is_url and scheme.isalnum():
        raise GdfmError(f"{given}: of URLs, only s3:// can be read. Copy the log to this machine.")
    return Disk(), str(Path(given).expanduser())


@contextmanager
def naming_s3_faults(name: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        raise GdfmError(
            f"{name} cannot be read ({str(error).splitlines()[0]}).\nCheck the AWS credentials "
            "and AWS_REGION, and AWS_ENDPOINT_URL for a server other than Amazon's."
        ) from error
