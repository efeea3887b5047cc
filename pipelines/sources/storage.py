"""Lists and opens files, on this machine or in S3. A file goes by its path or its URL."""

import glob
from pathlib import Path
from typing import Protocol

from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.passwords import without_password
from gdfm.pipelines.sources.bucket import S3, Bucket
from gdfm.pipelines.sources.source import Source, local_source


class Storage(Protocol):
    def is_folder(self, name: str) -> bool: ...

    def is_file(self, name: str) -> bool: ...

    def children(self, folder: str) -> list[str]: ...

    def glob(self, pattern: str) -> list[str]: ...

    def source(self, name: str) -> Source: ...

    def absolute(self, name: str) -> str: ...

    def delta_options(self) -> dict[str, str]: ...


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

    def delta_options(self) -> dict[str, str]:
        return {}


def storage_of(given: str) -> tuple[Storage, str]:
    """Where this path or URL lies, and its name there."""
    scheme, is_url, rest = given.partition("://")
    if is_url and scheme.lower() in ("s3", "s3a", "s3n"):
        url = S3 + rest.rstrip("/")
        return Bucket(url), url
    if is_url and scheme.isalnum():
        raise GdfmError(
            f"{without_password(given)}: of URLs, only s3:// and postgresql:// can be read. "
            "Copy the log to this machine."
        )
    return Disk(), str(Path(given).expanduser())
