"""The one owner of a dataset's folder: its paths, its versions, its locks and the manifest's swap.

Files never change. A new version is built in a scratch folder, moved in under new names, and made
current by swapping the manifest. Old files are deleted once nobody is reading them.
"""

import math
import os
import re
import shutil
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from gdfm.data_contracts import migrations
from gdfm.data_contracts.manifest import FORMAT_VERSION_WITH_TABLES, TABLES, Manifest
from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.files import check_version, read_json, sha256_of, write_json
from gdfm.data_contracts.support.locks import READERS, Reading, without_readers
from gdfm.data_contracts.support.output import claim_output, is_ours
from gdfm.data_contracts.support.publishing import (
    publish_files,
    publish_folder,
    publish_together,
)
from gdfm.data_contracts.support.times import DAY_S

MANIFEST_NAME, VIEWS_NAME = "manifest.json", "views.sql"
VALIDATION, REPORT, PAGE = "validation", "report", "index.html"

_OUR_FILE = re.compile(r"(.*-)?[0-9a-f]{12}\.parquet")


def is_dataset(folder: Path) -> bool:
    return (folder / MANIFEST_NAME).is_file()


def is_totals(folder: Path) -> bool:
    """Say whether it is a dataset of `shape: totals`, which has a format of its own."""
    with suppress(OSError, ValueError):
        return _is_of_totals(read_json(folder / MANIFEST_NAME))
    return False


def _is_of_totals(manifest: dict[str, Any]) -> bool:
    spec = manifest.get("spec")
    return isinstance(spec, dict) and spec.get("shape") == "totals"


def needs_clicks(folder: Path) -> GdfmError:
    """Return the error for a dataset of totals that was given where clicks are needed."""
    return GdfmError(
        f"{folder} holds totals by day or week, and this needs a log of clicks, with a row "
        "for each.\nTotals work with `gdfm forecast`, `report`, `query` and `append`. For "
        "a model, export the clicks and start with `gdfm init`."
    )


def validation_page(folder: Path) -> Path:
    return folder / VALIDATION / PAGE


def read_manifest(folder: Path) -> Manifest:
    """The current version's manifest, of any format. Its files are not looked at."""
    path = folder / MANIFEST_NAME
    if not is_dataset(folder):
        raise GdfmError(
            f"{folder} is not a prepared dataset: it has no {MANIFEST_NAME}.\n"
            "Make one with `gdfm preprocess`."
        )
    try:
        fields = read_json(path)
        if _is_of_totals(fields):
            raise needs_clicks(folder)
        check_version(path, fields["format_version"], FORMAT_VERSION_WITH_TABLES)
        return Manifest.from_dict(migrations.upgrade_manifest(fields))
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise GdfmError(
            f"{path} is damaged or is not a gdfm manifest ({error}).\nRestore it from a copy, or "
            "run `gdfm preprocess` again."
        ) from error


@dataclass(frozen=True)
class Version:
    """One published version of a dataset."""

    folder: Path
    manifest: Manifest
    _reading: Reading | None = field(default=None, repr=False)
    _stamp: tuple[int, int] | None = field(default=None, repr=False)

    def is_current(self) -> bool:
        """For a reader: whether no other version has been published since it was opened."""
        return self._stamp == _manifest_stamp(self.folder)

    def path(self, name: str) -> Path:
        return self.folder.resolve() / name

    def checked_path(self, name: str) -> Path:
        """For a file whose rows will be trained on or kept. It is hashed first."""
        if not self.is_as_written(name):
            raise self._changed(name)
        return self.path(name)

    def is_as_written(self, name: str, trust_before_ns: float = -math.inf) -> bool:
        """A file last changed before `trust_before_ns` is judged by its size alone."""
        path, sha256 = self.folder / name, self.manifest.file_sha256.get(name)
        if not path.is_file() or path.stat().st_size != self.manifest.file_sizes[name]:
            return False
        is_trusted = sha256 is None or path.stat().st_mtime_ns <= trust_before_ns
        return is_trusted or sha256_of(path) == sha256

    def is_whole(self) -> bool:
        has_report = validation_page(self.folder).exists()
        return has_report and all(map(self.is_as_written, self.manifest.file_sizes))

    def check_files(self) -> "Version":
        """Checks every file's size, and hashes those that are newer than the manifest."""
        written_ns = (self.folder / MANIFEST_NAME).stat().st_mtime_ns
        for name in self.manifest.file_sizes:
            if not self.is_as_written(name, written_ns):
                raise self._changed(name)
        return self

    def sweep(self, *, spares_readers: bool = True) -> None:
        sweep(self.folder, self.manifest.file_sizes, spares_readers=spares_readers)

    def _changed(self, name: str) -> GdfmError:
        return GdfmError(
            f"{self.folder / name} is missing or has changed since it was written.\n"
            "Copy the dataset again, or run `gdfm preprocess` again."
        )


def sweep(folder: Path, current: Iterable[str], *, spares_readers: bool = True) -> None:
    """Delete the files of earlier versions and killed runs, unless someone may be reading.

    Where no lock can tell, a reader gets a day.
    """
    listed = {folder / name for name in current}
    with without_readers(folder) as is_unread:
        if is_unread is False and spares_readers:
            return
        before_s = time.time() - DAY_S if is_unread is None and spares_readers else math.inf
        for table in (*TABLES, *migrations.RETIRED_TABLES):
            for path in sorted((folder / table).rglob("*"), reverse=True):
                if _OUR_FILE.fullmatch(path.name) and path not in listed:
                    if path.stat().st_mtime < before_s:
                        path.unlink()
                elif path.is_dir() and not any(path.iterdir()):
                    path.rmdir()


def open_version(folder: Path, *, check_files: bool = True) -> Version:
    """For a reader. While the result exists, writers leave its files in place."""
    reading, stamp = Reading(folder), _manifest_stamp(folder)
    version = Version(folder, read_manifest(folder), reading, stamp)
    return version.check_files() if check_files else version


def open_without_lock(folder: Path) -> Version:
    """Open it for a reader that stays for months. Its files may go once it is not current."""
    return replace(open_version(folder), _reading=None)


def _manifest_stamp(folder: Path) -> tuple[int, int] | None:
    with suppress(OSError):
        status = (folder / MANIFEST_NAME).stat()
        return status.st_ino, status.st_mtime_ns
    return None


def lock_for_writing(folder: Path) -> AbstractContextManager[Path]:
    """Keeps other writers out, and yields a scratch folder on the same disk."""
    return claim_output(folder, "dataset")


def current_version(folder: Path) -> Version:
    """For the writer that has the lock."""
    return Version(folder, read_manifest(folder))


def readable_version(folder: Path) -> Version | None:
    """For the writer that has the lock, and may replace what it finds."""
    with suppress(GdfmError):
        return current_version(folder)
    return None


def forgotten_files_in(folder: Path) -> list[Path]:
    """For when no manifest lists them."""
    return sorted((folder / "forgotten").glob("*.parquet"))


def publish_validation(built: Path, folder: Path) -> Path:
    publish_folder(built, folder / VALIDATION)
    return validation_page(folder)


@dataclass(frozen=True)
class NewVersion:
    """A version that is being built, on top of `previous` or of nothing."""

    folder: Path
    scratch: Path
    previous: Version | None
    version_id: str = field(default_factory=lambda: new_version_id())

    def part_file(self, table: str, day: int, first_time_s: int) -> str:
        return f"{table}/day={day:05}/{first_time_s:012}-{self.version_id}.parquet"

    def table_file(self, table: str) -> str:
        return f"{table}/{self.version_id}.parquet"

    def report_file(self, kind: str, number: int) -> str:
        return f"reports/{kind}/{number:06}-{self.version_id}.parquet"

    def lines_file(self, table: str, first_line: int) -> str:
        return f"{table}/{first_line:012}-{self.version_id}.parquet"

    def rewritten_file(self, name: str) -> str:
        """The name for a file's new content."""
        if not self.is_stored(name):
            return name
        folder, _, file = name.removesuffix(".parquet").rpartition("/")
        return f"{folder}/{file.partition('-')[0]}-{new_version_id()}.parquet"

    def is_stored(self, name: str) -> bool:
        return self.previous is not None and name in self.previous.manifest.file_sizes

    def path(self, name: str) -> Path:
        """Locate a new file or a stored one."""
        return (self.folder if self.is_stored(name) else self._built).resolve() / name

    def path_to_write(self, name: str) -> Path:
        (self._built / name).parent.mkdir(parents=True, exist_ok=True)
        return self._built / name

    def checked_path(self, name: str) -> Path:
        """Locate a file whose rows will be kept. A stored one is hashed first."""
        if self.previous and self.is_stored(name):
            return self.previous.checked_path(name)
        return self.path(name)

    @property
    def validation_folder(self) -> Path:
        return self._built / VALIDATION

    def with_fingerprints(
        self,
        manifest: Manifest,
        each: Callable[[Callable[[Path], str], Iterable[Path]], Iterator[str]],
    ) -> Manifest:
        """The manifest with its files' sizes and hashes. `each` is a `map` for the hashing."""
        names = manifest.all_files()
        new = [name for name in names if not self.is_stored(name)]
        sizes = {name: self.path(name).stat().st_size for name in new}
        hashes = dict(zip(new, each(sha256_of, map(self.path, new)), strict=True))
        if self.previous:
            sizes |= self.previous.manifest.file_sizes
            hashes |= self.previous.manifest.file_sha256
        return replace(
            manifest,
            file_sizes={name: sizes[name] for name in names},
            file_sha256={name: hashes[name] for name in names},
        )

    def publish(self, manifest: Manifest, views_script: str) -> None:
        write_json(self._built / MANIFEST_NAME, manifest.to_dict())
        (self._built / VIEWS_NAME).write_text(views_script, encoding="utf-8")
        new = [name for name in manifest.file_sizes if not self.is_stored(name)]
        publish_files(self._built, self.folder, new)
        (self.folder / READERS).touch()
        replaced = self.previous or readable_version(self.folder)
        publish_validation(self.validation_folder, self.folder)
        (self.folder / REPORT / PAGE).unlink(missing_ok=True)  # it shows the old version
        publish_together(self._built, self.folder, [VIEWS_NAME, MANIFEST_NAME])
        for name in replaced.manifest.file_sizes.keys() - manifest.file_sizes if replaced else ():
            with suppress(OSError):
                os.utime(self.folder / name)  # from when its readers' day counts
        Version(self.folder, manifest).sweep()
        clear_failure(self.folder)

    def failed_page(self) -> Path:
        """A place beside the dataset, for the page of a log that could not even be read."""
        with claim_output(self._failed, "report"):
            (self._failed / "quarantine.parquet").unlink(missing_ok=True)
            shutil.rmtree(self._failed / VALIDATION, ignore_errors=True)
            (self._failed / VALIDATION).mkdir()
        return validation_page(self._failed)

    def keep_as_failed(self) -> Path:
        """Puts its report and its quarantine beside the dataset, and returns the report's page."""
        with claim_output(self._failed, "report"):
            shutil.rmtree(self._failed / VALIDATION, ignore_errors=True)
            shutil.move(self.validation_folder, self._failed / VALIDATION)
            shutil.move(
                self.path(self.table_file("quarantine")), self._failed / "quarantine.parquet"
            )
        return validation_page(self._failed)

    @property
    def _built(self) -> Path:
        return self.scratch / "dataset"

    @property
    def _failed(self) -> Path:
        return failed_folder(self.folder)


def new_version_id() -> str:
    return uuid.uuid4().hex[:12]


def beside(folder: Path, suffix: str) -> Path:
    named = folder if folder.name not in ("", "..") else folder.resolve()
    return named.with_name(f"{named.name}.{suffix}")


def failed_folder(folder: Path) -> Path:
    return beside(folder, "failed")


def clear_failure(folder: Path) -> None:
    if is_ours(failed_folder(folder), "report"):
        shutil.rmtree(failed_folder(folder))
