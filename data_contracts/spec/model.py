"""A dataset's spec: its raw layout, its features and its clock. `loading.py` reads one."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal

from gdfm.data_contracts.spec.sql_version import SQL_VERSION, with_sql_version
from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.times import DAY_S, EARLIEST_DATE_S, END_OF_TIME_S

DATASETS = ("criteo", "taobao")
PROTOCOLS = ("paper", "strict")
CONVERSION = "conversion"
CLICK = "click"
IGNORED = "ignored"
REFUNDED = "^refunded"
"""With the names of the actions, these three are what a behaviour can stand for."""
TIED = "^tied"
"""In place of an action: the report that a row has both a user and a `user_alias`."""
LOST = "lost"
"""The action after which a lead is not expected to convert, in a spec with `has_lost`."""

VALUE, COST = "conversion_value", "click_cost"
REFUND_TIME, REFUND_VALUE = "refunded_time_s", "refunded_value"
"""Raw columns, which the first two stay."""

ORDER_ID, ORDER_LINE, UPDATED_TIME = "conversion_id", "conversion_line", "updated_time_s"
"""The raw columns that tell orders, their lines and their versions apart."""

LOGGED_DELAY, LOGGED_FLAG = "conversion_delay_s", "label"
"""The raw columns of `conversion_delay` and `converted`. No feature can have these names."""

USER_ALIAS = "user_alias"
"""The raw column of that field, unless the clicks keep it under its own name."""
MAX_USERS_OF_AN_ACCOUNT = 50

STEP_OF_FILE = "step of the file"
"""The behaviour column of a log in which only the files' names say what happened."""

HISTORY_SLOTS = 5
MAX_ELEMENTS = 10_000
"""Of a list that is unnested."""
MAX_BINS = 2**24
MAX_ALL_BINS = 2**25
_MAX_HASH_WIDTH = 256
_REACH_PAST_WINDOW_S = 90 * DAY_S

ColumnKind = Literal[
    "time", "delay", "flag", "choice", "key",
    "integer", "number", "id", "hash", "text", "category", "list",
]  # fmt: skip
FeatureKind = Literal["number", "id", "text", "code", "category", "list", "clock", "count", "age"]
Shape = Literal["clicks", "events", "joined", "totals"]
"""A spec of totals has only its raw columns, its label window, and how its files are read."""

_FIRST_KINDS = ("number", "id", "text", "code")
_DERIVED_KINDS = ("clock", "count", "age")
_FIELDS_OF_FORMAT_3 = ("has_lost", "files", "user_alias", "restating", "retracting", "deleted")
_LATER_FIELDS = (
    *("columns", "where", "unnest", "blank_ids", "history", "history_window_s"),
    *("has_value", "has_cost", "has_refunds", "blank_values", "expectations"),
    *_FIELDS_OF_FORMAT_3,
)
"""Not in format 1. They are stored only where they are used."""


@dataclass(frozen=True)
class RawColumn:
    name: str
    kind: ColumnKind
    """A `key` is text by which rows are matched."""
    meaning: str
    optional: bool = False
    choices: list[str] = field(default_factory=list)
    header: str | None = None
    """In a published log, a pattern for what a header row may call this column."""
    source: str = ""
    """What the user's file calls it."""
    time_format: str = "seconds"
    """Or the unit of a delay."""


@dataclass(frozen=True)
class Feature:
    name: str
    source: str
    kind: FeatureKind
    bins: int
    table: str | None = None
    """The embedding table, where several features share one."""

    @property
    def is_hashed(self) -> bool:
        return self.kind in ("id", "text", "category", "list")

    @property
    def is_derived(self) -> bool:
        """Whether its source is worked out from the click's time and history, and not read."""
        return self.kind in _DERIVED_KINDS


@dataclass(frozen=True)
class Spec:
    name: str
    pretraining_s: int
    """0 if the spec gives none, until the first load sets it."""
    stream_window_s: int
    revealing_times_s: list[int]
    wait_s: int
    """How long ES-DFM and DEFER wait before they first learn from a click."""
    actions: list[str]
    """The conversion comes first."""
    raw_columns: list[RawColumn]
    """For the joined shape, those of the click files."""
    ids: list[str]
    """The raw columns that each click keeps."""
    features: list[Feature]
    shape: Shape = "clicks"
    valid_from_s: int = 0
    valid_until_s: int = END_OF_TIME_S
    time_zone: str = "UTC"
    classes: list[str] = field(default_factory=list)
    """Of a multi-class outcome. Their labels count from 1."""
    tie_break: list[str] = field(default_factory=lambda: ["input_row"])
    """What orders the clicks of one second."""

    # How the log is read.
    starts_with_log: bool = False
    """The spec gives no start, so `valid_from_s` is set once the log has been read."""
    complete_until_s: int | None = None
    action_columns: list[RawColumn] = field(default_factory=list)
    """For the joined shape, the columns of the conversion files."""
    conversion_files: str = ""
    click_key: list[str] = field(default_factory=list)
    """The ids by which an action finds its click. Without any, it is in the click's own row."""
    user_alias: str = ""
    """The raw column with a second id of the user, by which an action may find a click too."""
    behaviours: dict[str, str] = field(default_factory=dict)
    restating: list[str] = field(default_factory=list)
    retracting: list[str] = field(default_factory=list)
    """Behaviours of the conversion, whose rows are later versions of an order and name no click."""
    files: dict[str, list[str]] = field(default_factory=dict)
    """For some behaviours, patterns for the names of the files that hold only those."""
    attribution: Literal["last", "first"] = "last"
    header: list[str] = field(default_factory=list)
    """The columns of a file that does not name them."""
    decimal: str = ""
    blank_times: list[str] = field(default_factory=list)
    blank_ids: list[str] = field(default_factory=list)
    columns: dict[str, str] = field(default_factory=dict)
    """The SQL of each computed column. It may use those before it."""
    where: str = ""
    deleted: str = ""
    unnest: str = ""

    history: list[str] = field(default_factory=list)
    """The ids whose earlier clicks and actions are features."""
    history_window_s: int = 0

    has_value: bool = False
    has_cost: bool = False
    has_refunds: bool = False
    blank_values: list[float] = field(default_factory=list)
    has_lost: bool = False
    """Whether the action `LOST` closes a lead. A conversion wins over it, whichever came first."""

    expectations: list[dict[str, Any]] = field(default_factory=list)

    # What only a published log has.
    rules: str = ""
    """The name of its file in `sql/rules/`, which adds to the default rules or replaces them."""
    title: str = ""
    download: str = ""
    published_file: str = ""
    archive_member: str = ""
    separator: str = ""
    events_of: str | None = None
    """The id by which rows are grouped for the rules to make clicks, in place of matching."""
    parameters: dict[str, int] = field(default_factory=dict)
    """Constants of its own SQL."""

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
    def windowed_actions(self) -> list[str]:
        """Those that count only within W. The paper keeps Taobao's later carts and favourites."""
        return [CONVERSION] if self.events_of else self.actions

    @property
    def protocols(self) -> tuple[str, ...]:
        """The default comes first. `paper` needs an authors' release to follow."""
        return PROTOCOLS if self.rules else ("strict",)

    @property
    def is_fully_observed(self) -> bool:
        """Whether the log was published only once every click had been watched for W."""
        return bool(self.published_file)

    @property
    def has_fixed_layout(self) -> bool:
        """Whether its files have exactly `raw_columns`, as plain values that need no quotes."""
        return bool(self.separator)

    @property
    def has_dates(self) -> bool:
        """False for a log that counts seconds from its own start."""
        return self.valid_from_s >= EARLIEST_DATE_S

    @property
    def has_action_rows(self) -> bool:
        """Whether each action is an input line of its own."""
        return self.shape != "clicks"

    @property
    def adjusting(self) -> list[str]:
        return [*self.restating, *self.retracting]

    @property
    def has_click_versions_apart(self) -> bool:
        """Whether click files may have `updated_time` too, which then only dates deletions."""
        return self.shape == "joined" and bool(self.deleted) and self.reads(UPDATED_TIME)

    @property
    def has_kinds_of_file(self) -> bool:
        """Whether its files differ in their columns, by what they hold."""
        return self.shape == "joined" or bool(self.files)

    @property
    def rows_per_line(self) -> int:
        """A row's number is its line's times this, plus its place in the unnested list."""
        return MAX_ELEMENTS if self.unnest else 1

    @property
    def id_columns(self) -> list[RawColumn]:
        return [column for column in self.raw_columns if column.name in self.ids]

    @property
    def click_inputs(self) -> list[str]:
        """The raw columns that are known of a click when it happens."""
        sources = (feature.source for feature in self.features if not feature.is_derived)
        return list(dict.fromkeys([*self.ids, *sources, *[COST] * self.has_cost]))

    @property
    def has_click_ids(self) -> bool:
        return self.shape != "events" and bool(self.click_key)

    @property
    def reach_s(self) -> int:
        """Rows further apart than this are unrelated, so a load need look no further back."""
        return self.label_window_s + _REACH_PAST_WINDOW_S

    @property
    def has_first_kinds_only(self) -> bool:
        """Whether a server that knows only format 1 can bin its features."""
        return all(feature.kind in _FIRST_KINDS for feature in self.features)

    @property
    def fits_format_1(self) -> bool:
        return self.has_first_kinds_only and not any(getattr(self, n) for n in _LATER_FIELDS)

    @property
    def fits_format_2(self) -> bool:
        return self.to_dict().keys().isdisjoint(("sql_version", *_FIELDS_OF_FORMAT_3))

    @property
    def all_bins(self) -> int:
        return sum({f.table or f.name: f.bins for f in self.features}.values())

    def reads(self, name: str) -> bool:
        """Say whether either kind of file has this raw column, other than as a click's own."""
        columns = (*self.raw_columns, *self.action_columns)
        return name not in self.click_inputs and any(column.name == name for column in columns)

    def behaviours_of(self, *meanings: str) -> list[str]:
        return [value for value, meaning in self.behaviours.items() if meaning in meanings]

    def can_grow(self, protocol: str) -> bool:
        """Whether its dataset can be appended to."""
        return protocol == "strict" and not self.events_of

    def with_wider_hashes(self, times: int) -> "Spec":
        if not 1 <= times <= _MAX_HASH_WIDTH:
            raise GdfmError(f"--hash-width must be from 1 to {_MAX_HASH_WIDTH}, not {times}.")
        features = [replace(f, bins=f.bins * times) if f.is_hashed else f for f in self.features]
        wider = replace(self, features=features)
        if wider.all_bins > MAX_ALL_BINS:
            raise GdfmError(
                f"The features have {wider.all_bins:,} bins in all, and the limit is "
                f"{MAX_ALL_BINS:,}. Lower their bins, or --hash-width."
            )
        return wider

    def to_dict(self) -> dict[str, Any]:
        fields = asdict(self).items()
        used = {name: value for name, value in fields if value or name not in _LATER_FIELDS}
        return with_sql_version(used)

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "Spec":
        nested: dict[str, Any] = {
            "raw_columns": [RawColumn(**column) for column in fields["raw_columns"]],
            "action_columns": [RawColumn(**c) for c in fields.get("action_columns", [])],
            "features": [Feature(**feature) for feature in fields["features"]],
        }
        fields = fields | nested
        if (version := fields.pop("sql_version", SQL_VERSION)) != SQL_VERSION:
            raise ValueError(f"its sql_version is {version!r}")
        return cls(**fields)
