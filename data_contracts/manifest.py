"""The manifest: the one file that says what a prepared dataset holds."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from gdfm.data_contracts.spec.model import Spec
from gdfm.data_contracts.support.shapes import check_shape

FORMAT_VERSION = 3
FORMAT_VERSION_WITH_TABLES = 4
"""That of a dataset which has read a database's table, and so has the `_OF_TABLES` fields."""
_OF_TABLES = ("row_key_files", "replaced_row_files")
PART_TABLES = ("clicks", "outcomes", "snapshots")
"""A part's files of these tables hold the same clicks in the same order."""
TABLES = (
    *PART_TABLES,
    "actions",
    "refunds",
    "reports",
    "counts",
    "quarantine",
    "loads",
    "forgotten",
    "row_keys",
    "replaced_rows",
)

UNKNOWN_INPUT = -1
"""Stands for the file of a report that was made from a dataset of an older format."""

FATES = {
    "click": "Kept as clicks",
    "action": "Joined to their click as an action",
    "refund": "Refunds",
    "repeat": "Repeats, and versions that a later one has restated",
    "withdrawn": "Withdrawn by a later report, or gone from their file",
    "inactive_user": "Dropped with a user who has too few events",
    "action_without_click": "Actions with no click to join",
    "action_without_id": "Actions with a placeholder for an id",
    "action_before_click": "Actions earlier than their click",
    "ignored": "Behaviours that the spec ignores",
    "left_out": "Left out by the spec's where",
    "deleted": "Deleted from their Delta table",
    "forgotten": "Sent again or late, with a forgotten id",
    "late_click": "Clicks that an earlier release dropped for coming late",
    "late_action": "Actions that an earlier release dropped for coming late",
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

CHANGES = (
    *("added_clicks", "restated_clicks", "withdrawn_clicks"),
    *("added_orders", "restated_orders", "withdrawn_orders"),
)

Basis = Literal[
    "end", "reports", "silence", "pauses", "dates", "stated", "stated_before", "unknown"
]
"""What a watermark of conversions rests on. That of an older format's load is unknown."""


@dataclass(frozen=True)
class Part:
    """The clicks of some whole minutes of one split, and what is derived for them."""

    day: int
    """The day of its first click, counted from the log's start."""
    rows: int
    first_time_s: int
    last_time_s: int
    files: dict[str, str]
    """Each table's file, as a path relative to the dataset."""
    tally: dict[str, int] = field(default_factory=dict)
    """Its share of the manifest's summary."""
    accounting: dict[str, int] = field(default_factory=dict)
    """Its share of the manifest's accounting."""
    from_s: int = 0
    """It is for all time from this on, up to the next part's."""
    money: dict[str, float] = field(default_factory=dict)
    """Its share of the manifest's money."""
    last_known_s: int = 0
    """The latest time at which we heard of any of its actions."""


@dataclass(frozen=True)
class ReportFile:
    """A file of action reports, or of the click reports that are not among a part's clicks."""

    kind: Literal["clicks", "actions"]
    file: str
    rows: int
    first_s: int
    last_s: int
    last_due_s: int
    """The time from which all its reports are due."""
    accounting: dict[str, int] = field(default_factory=dict)
    """Its click reports, by fate."""
    conversions: int = 0
    money: float = 0
    """The sum of those conversions' amounts."""


@dataclass(frozen=True)
class Input:
    """One reading of a file. A file that has changed is read again, as another input.

    Of a database's table, each later input has only the rows that were new, and `continues` it.
    """

    source: str
    lines: int
    text_sha256: str
    """The fingerprint of the text after unpacking, with LF line ends."""
    text_bytes: int = 0
    stamp: str = ""
    """The file's size and times. While they stay, it need not be read again."""
    head_sha256: str = ""
    """The fingerprint of the text's start. A file that starts otherwise is new."""
    is_simulated: bool | None = None
    """Whether `gdfm simulate` made it, if that is known."""
    location: str = ""
    """Its absolute path or URL."""
    load: int = 0
    continues: int | None = None
    """The input that it grew from, whose lines were not read again."""
    span_s: list[int] = field(default_factory=list)
    """The first and the last `time_s` of its reports, if it has any."""
    latest_s: int = 0
    """The latest time that it tells of."""
    replaced_from_s: int | None = None
    """Its reports from this time on no longer stand, since the file was written again."""
    is_cut: bool = False
    """Whether its last line no longer stands, having been read while half written."""
    replaced_in: int | None = None
    """The last load that set one of those two, or that replaced some of a table's rows."""


@dataclass(frozen=True)
class Load:
    """One `preprocess` or `append`."""

    version_id: str
    ran_at_s: int | None
    until_s: int
    """Reports up to this time were due."""
    clicks_until_s: int
    complete_until: int
    """The conversions' watermark. A click is watched only up to this time."""
    known_from_s: int
    """What it brought was known no earlier than this, unless the log says when."""
    next_click_id: int
    changed_from_s: int = 0
    """The time of the earliest click whose outcome it derived."""
    changes: dict[str, int] = field(default_factory=dict)
    """A count for each of `CHANGES`."""
    basis: Basis = "end"
    evidence: str = ""
    """The reason for `complete_until`, in words."""
    has_pauses: bool = False
    """Whether conversions pause at the same hours of each week."""
    watermarks: list[list[int]] = field(default_factory=list)
    """Pairs of a moment, and the time up to which conversions were known from then on, once they
    had happened. Without any, that pair is `known_from_s` and `complete_until`."""

    @property
    def lag_s(self) -> int:
        """How far the conversions end before the clicks. It is negative if they reach further."""
        return self.clicks_until_s - self.complete_until


@dataclass(frozen=True)
class Manifest:
    version_id: str
    spec: Spec
    protocol: str
    complete_until: int = -1
    """The last load's watermark of conversions."""
    bins: dict[str, dict[str, Any]] = field(default_factory=dict)
    inputs: list[Input] = field(default_factory=list)
    loads: list[Load] = field(default_factory=list)
    accounting: dict[str, int] = field(default_factory=dict)
    """Input lines by fate."""
    quarantine_reasons: dict[str, int] = field(default_factory=dict)
    summary: dict[str, int] = field(default_factory=dict)
    read_accounting: dict[str, int] = field(default_factory=dict)
    """The share of `accounting` that no stored report stands for."""
    read_summary: dict[str, int] = field(default_factory=dict)
    """The share of `summary` that was counted while reading, and cannot be derived."""
    money: dict[str, float] = field(default_factory=dict)
    """The amounts in the rows of conversions, by what became of them."""
    read_money: dict[str, float] = field(default_factory=dict)
    """The share of `money` that no stored report stands for."""
    examples: dict[str, list[list[int]]] = field(default_factory=dict)
    """For some counts of `read_summary`, the `input_row` and the time of a few rows."""
    parts: list[Part] = field(default_factory=list)
    reports: list[ReportFile] = field(default_factory=list)
    has_reports: bool = False
    """Whether the parts were derived from stored reports. A benchmark log need keep none."""
    has_raw_values: bool = False
    """Whether every click has the raw values of its numeric features."""
    has_own_start: bool = True
    """Whether the spec gives the start. Otherwise it moves back to take in a late click."""
    withdrawals: list[list[float]] = field(default_factory=list)
    """Pairs of a conversion's age, and the chance that it will still be withdrawn."""
    counts_files: list[str] = field(default_factory=list)
    quarantine_files: list[str] = field(default_factory=list)
    loads_files: list[str] = field(default_factory=list)
    file_sizes: dict[str, int] = field(default_factory=dict)
    file_sha256: dict[str, str] = field(default_factory=dict)
    max_bad_share: float = 0
    warnings: list[str] = field(default_factory=list)
    """What its validation warned of."""
    earlier_versions: list[str] = field(default_factory=list)
    """The versions that it grew from."""
    recipe: str = ""
    """A fingerprint of the options and inputs from which `gdfm preprocess` would make it again."""
    fields: dict[str, dict[str, list[int]]] = field(default_factory=dict)
    """For each kind of file and each of its fields: rows that have it, and rows that could."""
    conditions: dict[str, list[str]] = field(default_factory=dict)
    """In the joined shape, the parts of the spec's `where` that apply to each kind of file."""
    spellings: dict[str, dict[str, str]] = field(default_factory=dict)
    """How the log spells numbers, flags and lists in each text feature that has any."""
    forgotten_files: list[str] = field(default_factory=list)
    """The files with the salted hashes of the ids that must not be stored."""
    forgotten_columns: list[str] = field(default_factory=list)
    row_key_files: list[str] = field(default_factory=list)
    """The files with a key for each row that was read of a database's table."""
    replaced_row_files: list[str] = field(default_factory=list)
    """The files that list those rows that were since updated or deleted."""
    format_version: int = FORMAT_VERSION

    @property
    def input_lines(self) -> int:
        return sum(source.lines for source in self.inputs)

    @property
    def input_rows(self) -> int:
        """Count its lines, and the further rows that `unnest` made of them."""
        return self.input_lines + self.summary.get("unnested_rows", 0)

    @property
    def next_click_id(self) -> int:
        return self.loads[-1].next_click_id if self.loads else 0

    @property
    def end_s(self) -> int:
        """The latest time that either feed is known to reach."""
        return max(self.complete_until, self.loads[-1].clicks_until_s) if self.loads else -1

    @property
    def has_report_times(self) -> bool:
        """Whether the log says when an action became known. A mere date does: at its end."""
        is_said = self.spec.reads("reported_time_s") or self.read_summary.get("coarse_actions")
        return self.has_reports and bool(is_said)

    def place_of(self, input_row: int) -> tuple[str, int]:
        """Return the file and the line of a row, or blanks for a row of an older format."""
        line = input_row // self.spec.rows_per_line
        for source in self.inputs if line > 0 else ():
            if line <= source.lines:
                return source.source, line
            line -= source.lines
        return "", 0

    def grew_from(self, version_id: str) -> bool:
        """Say whether it is that version or a later one, in which click ids mean the same."""
        return version_id == self.version_id or version_id in self.earlier_versions

    def loads_by(self, version_id: str) -> int:
        """Count the loads that this earlier version had."""
        versions = [*self.earlier_versions, self.version_id]
        later = set(versions[versions.index(version_id) + 1 :])
        return sum(load.version_id not in later for load in self.loads)

    def changed_from_s(self, version_id: str) -> int:
        """Return the time of the earliest click that may have changed since that version."""
        later = self.loads[self.loads_by(version_id) :]
        return min((load.changed_from_s for load in later), default=self.complete_until + 1)

    def lines(self, *fates: str) -> int:
        return sum(self.accounting.get(fate, 0) for fate in fates)

    def files(self, table: str) -> list[str]:
        whole_tables = {
            "reports": [reports.file for reports in self.reports],
            "counts": self.counts_files,
            "quarantine": self.quarantine_files,
            "loads": self.loads_files,
            "forgotten": self.forgotten_files,
            "row_keys": self.row_key_files,
            "replaced_rows": self.replaced_row_files,
        }
        return whole_tables[table] if table in whole_tables else files_of(self.parts, table)

    def refund_files_since(self, time_s: int) -> list[str]:
        """List the files with the refunds of the clicks from this time on."""
        return files_of((part for part in self.parts if part.last_time_s >= time_s), "refunds")

    def all_files(self) -> list[str]:
        return [name for table in TABLES for name in self.files(table)]

    def to_dict(self) -> dict[str, Any]:
        fields = {"format_version": self.format_version} | asdict(self)
        fields["spec"] = self.spec.to_dict()
        if self.row_key_files or self.replaced_row_files:
            return fields | {"format_version": FORMAT_VERSION_WITH_TABLES}
        return {name: value for name, value in fields.items() if name not in _OF_TABLES}

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "Manifest":
        nested: dict[str, Any] = {
            "spec": Spec.from_dict(fields["spec"]),
            "inputs": [Input(**source) for source in fields["inputs"]],
            "loads": [Load(**load) for load in fields["loads"]],
            "parts": [Part(**part) for part in fields["parts"]],
            "reports": [ReportFile(**reports) for reports in fields["reports"]],
        }
        manifest = cls(**(fields | nested))
        check_shape(manifest, cls, "it")
        spec = manifest.spec
        if not (manifest.parts and spec.revealing_times_s and spec.actions):
            raise ValueError("it lists no parts, actions or revealing times")
        optional = _OF_TABLES if manifest.format_version < FORMAT_VERSION_WITH_TABLES else ()
        lacking = [name for name in cls.__annotations__ if name not in (*fields, *optional)]
        lacking += [name for name in manifest.all_files() if name not in manifest.file_sizes]
        binned = (feature.name for feature in spec.features if feature.kind != "code")
        lacking += [name for name in binned if name not in manifest.bins]
        if lacking:
            raise ValueError(f"it lacks the entry of {lacking[0]}")
        return manifest


def files_of(parts: Iterable[Part], table: str) -> list[str]:
    """List these parts' files of one table. A second one is under a key such as `refunds 2`."""
    return [name for part in parts for key, name in part.files.items() if key.split()[0] == table]


def pretraining_parts(spec: Spec, parts: Iterable[Part]) -> list[Part]:
    return [part for part in parts if part.first_time_s < spec.stream_start_s]
