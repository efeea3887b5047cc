"""The manifest: the one file that says what a prepared dataset holds."""

from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from gdfm.data_contracts.spec.model import Spec
from gdfm.data_contracts.support.shapes import check_shape

FORMAT_VERSION = 2
"""In version 1 a part lies within one day, and the fields that have a default may be absent."""
PART_TABLES = ("clicks", "outcomes", "snapshots")
TABLES = (*PART_TABLES, "counts", "quarantine", "refunds", "forgotten")

FATES = {
    "click": "Kept as clicks",
    "action": "Joined to their click as an action",
    "refund": "Refunds",
    "repeat": "Merged into an earlier event of the same kind",
    "inactive_user": "Dropped with a user who has too few events",
    "action_without_click": "Actions with no click to join",
    "action_without_id": "Actions with a placeholder for an id",
    "action_before_click": "Actions earlier than their click",
    "late_click": "Appended clicks from a closed time, whose id is no open click's",
    "late_action": "Appended actions whose click is closed or unknown",
    "ignored": "Behaviours that the spec ignores",
    "left_out": "Left out by the spec's where",
    "deleted": "Deleted from their Delta table",
    "before_start": "Clicks before the spec's start",
    "held_back": "Held back, being later than the log is complete",
    "read_before": "Read before, from a file that has grown since",
    "continued": "Further lines of a quoted field",
    "heading": "Title or header lines",
    "totals": "Rows of totals",
    "blank": "Blank lines",
    "quarantined": "Quarantined",
}
"""What can become of an input line. Every line has exactly one fate, or one for each element
of its unnested list."""


@dataclass(frozen=True)
class Part:
    """Consecutive clicks of one split. Its files hold the same clicks in the same order."""

    day: int
    """Of its first click."""
    first_click_id: int
    rows: int
    first_time_s: int
    last_time_s: int
    files: dict[str, str]
    """For each of `PART_TABLES`, a path relative to the dataset."""
    tally: dict[str, int] = field(default_factory=dict)
    """Its share of the manifest's summary."""


HeldKind = Literal["clicks", "actions", "outcomes", "ids", "refunds"]


@dataclass(frozen=True)
class Held:
    """A file of rows that only an append reads."""

    kind: HeldKind
    """Later clicks, actions or refunds, later actions in stored clicks' rows, or conversion ids."""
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
    head_sha256: str = ""
    """Of the start of the text. A file that starts otherwise is new, without being read first."""
    is_simulated: bool | None = None
    """Whether `gdfm simulate` made it. Format 1 does not say."""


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
    fields: dict[str, dict[str, list[int]]] = field(default_factory=dict)
    """For each kind of file and each of its fields: rows that have it, and rows that could."""
    conditions: dict[str, list[str]] = field(default_factory=dict)
    """In the joined shape, the parts of the spec's `where` that apply to each kind of file."""
    spellings: dict[str, dict[str, str]] = field(default_factory=dict)
    """How the log spells numbers, flags and lists in each text feature that has any."""
    refund_files: list[str] = field(default_factory=list)
    """The last has those that an append may still change."""
    refunds_settled_s: list[int] = field(default_factory=list)
    """For each of the others, the time up to which it reaches."""
    forgotten_files: list[str] = field(default_factory=list)
    """Of the salted hashes of the ids that must not be stored."""
    forgotten_columns: list[str] = field(default_factory=list)
    format_version: int = FORMAT_VERSION

    @property
    def input_lines(self) -> int:
        return sum(source.lines for source in self.inputs)

    @property
    def input_rows(self) -> int:
        """Its lines, and the further rows that `unnest` made of them."""
        return self.input_lines + self.summary.get("unnested_rows", 0)

    def grew_from(self, version_id: str) -> bool:
        """Or is that version. Its click ids then mean the same."""
        return version_id == self.version_id or version_id in self.earlier_versions

    def lines(self, *fates: str) -> int:
        return sum(self.accounting.get(fate, 0) for fate in fates)

    def files(self, table: str) -> list[str]:
        if table in PART_TABLES:
            return [part.files[table] for part in self.parts]
        others = {"counts": self.counts_files, "quarantine": self.quarantine_files}
        return (others | {"refunds": self.refund_files, "forgotten": self.forgotten_files})[table]

    def refund_files_since(self, time_s: int) -> list[str]:
        """Those with the refunds that became known from this time."""
        return self.refund_files[bisect_left(self.refunds_settled_s, time_s) :]

    def all_files(self) -> list[str]:
        return [
            *(name for table in TABLES for name in self.files(table)),
            *(h.file for h in self.held),
        ]

    def to_dict(self) -> dict[str, Any]:
        return (
            {"format_version": self.format_version} | asdict(self) | {"spec": self.spec.to_dict()}
        )

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "Manifest":
        nested: dict[str, Any] = {
            "spec": Spec.from_dict(fields["spec"]),
            "inputs": [Input(**source) for source in fields["inputs"]],
            "held": [Held(**held) for held in fields.get("held", [])],
            "parts": [Part(**part) for part in fields["parts"]],
        }
        manifest = cls(**(fields | nested))
        check_shape(manifest, cls, "it")
        spec = manifest.spec
        if not (manifest.parts and spec.revealing_times_s and spec.actions and spec.features):
            raise ValueError("it lists no parts, features, actions or revealing times")
        lacking = [name for name in manifest.all_files() if name not in manifest.file_sizes]
        binned = (feature.name for feature in spec.features if feature.kind != "code")
        lacking += [name for name in binned if name not in manifest.bins]
        if lacking:
            raise ValueError(f"it lacks the entry of {lacking[0]}")
        return manifest


def pretraining_parts(spec: Spec, parts: Iterable[Part]) -> list[Part]:
    return [part for part in parts if part.first_time_s < spec.stream_start_s]
