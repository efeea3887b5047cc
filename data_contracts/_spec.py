"""A dataset's spec: its raw layout, its features and its clock."""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from gdfm.data_contracts._errors import GdfmError

DATASETS = ("criteo", "taobao")
PROTOCOLS = ("paper", "strict")
CONVERSION = "conversion"
DAY_S = 86_400
EARLIEST_DATE_S = 10**8  # 1973

_MAX_HASH_WIDTH = 256
_UNITS_S = {"d": DAY_S, "h": 3_600, "min": 60, "s": 1}


@dataclass(frozen=True)
class RawColumn:
    name: str
    kind: Literal["time", "integer", "number", "id", "hash", "text", "key", "choice"]
    """A `key` is text by which rows are matched."""
    meaning: str
    optional: bool = False
    choices: list[str] = field(default_factory=list)
    header: str | None = None
    """In a published log, a pattern for what a header row may call this column."""
    source: str = ""
    """What the user's file calls it."""
    time_format: str = "seconds"


@dataclass(frozen=True)
class Feature:
    name: str
    source: str
    kind: Literal["number", "id", "code"]
    bins: int
    table: str | None = None
    """The embedding table, where several features share one."""


@dataclass(frozen=True)
class Spec:
    name: str
    title: str
    download: str
    published_file: str
    archive_member: str
    separator: str
    valid_from_s: int
    valid_until_s: int
    pretraining_s: int
    stream_window_s: int
    revealing_times_s: list[int]
    wait_s: int
    """How long ES-DFM and DEFER wait before they first learn from a click."""
    actions: list[str]
    """The conversion comes first."""
    tie_break: list[str]
    """What orders the clicks of one second."""
    raw_columns: list[RawColumn]
    ids: list[str]
    features: list[Feature]
    events_of: str | None = None
    """In an event log, the id whose rows must be brought together to make clicks."""
    parameters: dict[str, int] = field(default_factory=dict)
    """Constants of the dataset's own SQL."""
    rules: str = ""
    """The published log whose reader and SQL apply. A user's own log has none."""
    shape: Literal["clicks", "events", "joined"] = "clicks"
    time_zone: str = "UTC"
    classes: list[str] = field(default_factory=list)
    """Of a multi-class outcome. Their labels count from 1."""

    @property
    def label_window_s(self) -> int:
        return self.revealing_times_s[-1]

    @property
    def stream_start_s(self) -> int:
        return self.valid_from_s + self.pretraining_s

    @property
    def labels(self) -> int:
        """How many values the label has, 0 for no conversion included."""
        return 1 + max(1, len(self.classes))

    @property
    def has_dates(self) -> bool:
        """False for a log that counts seconds from its own start."""
        return self.valid_from_s >= EARLIEST_DATE_S

    @property
    def id_columns(self) -> list[RawColumn]:
        return [column for column in self.raw_columns if column.name in self.ids]

    def with_wider_hashes(self, times: int) -> "Spec":
        if not 1 <= times <= _MAX_HASH_WIDTH:
            raise GdfmError(f"--hash-width must be from 1 to {_MAX_HASH_WIDTH}, not {times}.")
        features = [replace(f, bins=f.bins * times) if f.kind == "id" else f for f in self.features]
        return replace(self, features=features)

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "Spec":
        nested: dict[str, Any] = {
            "raw_columns": [RawColumn(**column) for column in fields["raw_columns"]],
            "features": [Feature(**feature) for feature in fields["features"]],
        }
        return cls(**(fields | nested))


def load_spec(dataset: str) -> Spec:
    import yaml  # a bare training host has no YAML library, and reads the manifest instead

    name = dataset.lower()
    if name not in DATASETS:
        raise GdfmError(f"Unknown dataset {dataset!r}. Choose from: {', '.join(DATASETS)}.")
    fields = yaml.safe_load((Path(__file__).parent / "specs" / f"{name}.yaml").read_bytes())
    for key in ("pretraining", "stream_window", "wait"):
        fields[f"{key}_s"] = parse_duration(fields.pop(key))
    fields["revealing_times_s"] = [parse_duration(text) for text in fields.pop("revealing_times")]
    return Spec.from_dict(fields)


def parse_duration(text: str) -> int:
    """Seconds in a duration such as `15min` or `7d`."""
    match = re.fullmatch(r"([0-9]+)\s*(d|h|min|s)", text.strip().lower())
    if not match:
        raise GdfmError(f"{text!r} is not a duration. Write one like 90s, 15min, 2h or 7d.")
    return int(match[1]) * _UNITS_S[match[2]]


def format_duration(seconds: int) -> str:
    """A duration for people, in the largest unit that it reaches."""
    unit = next((unit for unit, size in _UNITS_S.items() if abs(seconds) >= size), "s")
    return f"{seconds / _UNITS_S[unit]:.4g} {unit}"
