"""The manifest: the one file that says what a prepared dataset holds."""

import hashlib
import json
import math
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

from gdfm.data_contracts.spec.model import Spec
from gdfm.data_contracts.support.errors import GdfmError

FORMAT_VERSION = 1
MANIFEST_NAME = "manifest.json"
PART_TABLES = ("clicks", "outcomes", "snapshots")
TABLES = (*PART_TABLES, "counts", "quarantine")

FATES = {
    "click": "Kept as clicks",
    "action": "Joined to their click as an action",
    "repeat": "Merged into an earlier event of the same kind",
    "inactive_user": "Dropped with a user who has too few events",
    "action_without_click": "Actions with no click to join",
    "action_before_click": "Actions earlier than their click",
    "late_click": "Appended clicks from a closed time, whose id is no open click's",
    "late_action": "Appended actions whose click is closed or unknown",
    "ignored": "Behaviours that the spec ignores",
    "before_start": "Clicks before the spec's start",
    "held_back": "Held back, being later than the log is complete",
    "read_before": "Read before, from a file that has grown since",
    "continued": "Further lines of a quoted field",
    "heading": "Title or header lines",
    "blank": "Blank lines",
    "quarantined": "Quarantined",
}
"""What can become of an input line. Every line has exactly one fate."""


@dataclass(frozen=True)
class Part:
    """Consecutive clicks of one day and split. Its files hold the same clicks in the same order."""

    day: int
    first_click_id: int
    rows: int
    first_time_s: int
    last_time_s: int
    files: dict[str, str]
    """For each of `PART_TABLES`, a path relative to the dataset."""
    tally: dict[str, int] = field(default_factory=dict)
    """Its share of the manifest's summary."""


HeldKind = Literal["clicks", "actions", "outcomes", "ids"]


@dataclass(frozen=True)
class Held:
    """A file of rows that only an append reads."""

    kind: HeldKind
    """Later clicks, later actions, later actions in stored clicks' own rows, or conversion ids."""
    file: str
    rows: int
    due_s: int
    """When its first row comes due, or its last id can be forgotten."""
    first_click_id: int | None = None
    """Of the part that its outcomes belong to."""


@dataclass(frozen=True)
class Input:
    source: str
    lines: int
    text_sha256: str
    """Of the text after unpacking, with LF line ends."""
    text_bytes: int = 0
    stamp: str = ""
    """The file's size and times. While they stay, it need not be read again."""


@dataclass(frozen=True)
class Manifest:
    version_id: str
    spec: Spec
    protocol: str
    complete_until: int
    bins: dict[str, dict[str, Any]]
    inputs: list[Input]
    accounting: dict[str, int]
    """Input lines by fate."""
    quarantine_reasons: dict[str, int]
    summary: dict[str, int]
    parts: list[Part]
    counts_files: list[str]
    quarantine_files: list[str]
    file_sizes: dict[str, int]
    file_sha256: dict[str, str] = field(default_factory=dict)
    max_bad_share: float = 1.0
    warnings: list[str] = field(default_factory=list)
    """Of its validation."""
    held: list[Held] = field(default_factory=list)
    earlier_versions: list[str] = field(default_factory=list)
    """Those that it grew from by appends."""
    recipe: str = ""
    """A fingerprint of the options and inputs from which `gdfm preprocess` would make it again."""
    format_version: int = FORMAT_VERSION

    @property
    def input_lines(self) -> int:
        return sum(source.lines for source in self.inputs)

    def lines(self, *fates: str) -> int:
        return sum(self.accounting.get(fate, 0) for fate in fates)

    def files(self, table: str) -> list[str]:
        if table in PART_TABLES:
            return [part.files[table] for part in self.parts]
        return {"counts": self.counts_files, "quarantine": self.quarantine_files}[table]

    def all_files(self) -> list[str]:
        return [
            *(name for table in TABLES for name in self.files(table)),
            *(h.file for h in self.held),
        ]

    def to_dict(self) -> dict[str, Any]:
        return {"format_version": self.format_version} | asdict(self)


def pretraining_parts(spec: Spec, parts: Iterable[Part]) -> list[Part]:
    return [part for part in parts if part.first_time_s < spec.stream_start_s]


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def is_as_written(
    data: Path, manifest: Manifest, name: str, *, trust_before_ns: float = -math.inf
) -> bool:
    """A file last changed before `trust_before_ns` is judged by its size alone."""
    path = data / name
    if not path.is_file() or path.stat().st_size != manifest.file_sizes[name]:
        return False
    is_trusted = name not in manifest.file_sha256 or path.stat().st_mtime_ns <= trust_before_ns
    return is_trusted or sha256_of(path) == manifest.file_sha256[name]


def check_version(path: Path, found: int, newest_known: int) -> None:
    if found > newest_known:
        raise GdfmError(
            f"{path} has format version {found}, and this gdfm reads up to version "
            f"{newest_known}. Upgrade gdfm."
        )


def changed_file_error(path: Path) -> GdfmError:
    return GdfmError(
        f"{path} is missing or has changed since it was written.\n"
        "Copy the dataset again, or run `gdfm preprocess` again."
    )


def read_manifest(data: Path) -> Manifest:
    """Read the manifest of the dataset in `data`, and check that its files are in place."""
    manifest = parse_manifest(data)
    written_ns = (data / MANIFEST_NAME).stat().st_mtime_ns
    for name in manifest.file_sizes:
        if not is_as_written(data, manifest, name, trust_before_ns=written_ns):
            raise changed_file_error(data / name)
    return manifest


def parse_manifest(data: Path) -> Manifest:
    path = data / MANIFEST_NAME
    if not path.is_file():
        raise GdfmError(
            f"{data} is not a prepared dataset: it has no {MANIFEST_NAME}.\n"
            "Make one with `gdfm preprocess`."
        )
    try:
        fields = json.loads(path.read_bytes())
        check_version(path, fields["format_version"], FORMAT_VERSION)
        nested = {
            "spec": Spec.from_dict(fields["spec"]),
            "inputs": [Input(**source) for source in fields["inputs"]],
            "held": [Held(**held) for held in fields.get("held", [])],
            "parts": [Part(**part) for part in fields["parts"]],
        }
        return Manifest(**(fields | nested))
    except (ValueError, KeyError, TypeError) as error:
        raise GdfmError(
            f"{path} is damaged or is not a gdfm manifest ({error}). Run `gdfm preprocess` again."
        ) from error
