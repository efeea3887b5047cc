"""The fields of a spec file. Their descriptions serve the JSON Schema and the error messages."""

import math
from contextlib import suppress
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    TypeAdapter,
    ValidationInfo,
    field_validator,
    model_validator,
)

from gdfm.data_contracts.spec.model import DATASETS, MAX_BINS
from gdfm.data_contracts.spec.values import (
    NOTHING,
    Text,
    Texts,
    TimeFeatures,
    TimeFormats,
    TimeZone,
    between,
    choose,
    count_between,
    duration,
    one_of,
    or_short_form,
    whole_number,
)
from gdfm.data_contracts.support.times import DAY_S, DELAY_UNITS_S, END_OF_TIME_S, HOUR_S

MAX_FEATURES = 200
MAX_ACTIONS = 8
MAX_CLASSES = 16
MAX_NUMBER_BINS = 4_096
MAX_LIST_SLOTS = 32
MAX_HISTORY_KEYS = 8

_KINDS = ("number", "category", "list", "id", "text", "hash")
_LONGEST_S = 3_650 * DAY_S
_FEW_ACTIONS = count_between(
    0, MAX_ACTIONS - 1, f"the limit is {MAX_ACTIONS}, the conversion included."
)


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _without_empty_fields(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        return {
            name: value
            for name, value in values.items()
            if value not in NOTHING or name not in cls.model_fields
        }


class FeatureFields(Section):
    kind: Annotated[str, one_of(*_KINDS)]
    """One of number, category, list, id, text, hash"""
    bins: int | None = None
    """How many bins it gets: by default 32 for a number, and else 10,007"""
    slots: Annotated[int, between(1, MAX_LIST_SLOTS)] | None = None
    """How many of a list's values the model sees, the most frequent first; by default 8"""

    @field_validator("bins", mode="before")
    @classmethod
    def _within_the_limit(cls, value: Any, info: ValidationInfo) -> int:
        is_number = info.data.get("kind") == "number"
        least = 3 if info.data.get("kind") in ("category", "list") else 2
        return whole_number(value, least, MAX_NUMBER_BINS if is_number else MAX_BINS)


def _are_distinct(classes: list[str]) -> list[str]:
    names = {name.strip().lower() for name in classes} - {""}
    if not 2 <= len(classes) <= MAX_CLASSES or len(names) < len(classes):
        raise ValueError(f"list from 2 to {MAX_CLASSES} different kinds of conversion.")
    return classes


def _amounts(given: Any) -> list[float]:
    with suppress(TypeError, ValueError):
        amounts = list(map(float, given if isinstance(given, list) else [given]))
        if all(map(math.isfinite, amounts)):
            return amounts
    raise ValueError("list numbers, such as [0, -1]. An empty cell or NULL is a blank already.")


class OutcomeFields(Section):
    column: Text
    """The name of a column with the kind of each conversion"""
    classes: Annotated[Texts, AfterValidator(_are_distinct)]
    """Its values, which become the labels 1, 2 and so on"""


class PublishedFields(Section):
    rules: Annotated[str, one_of(*DATASETS)]
    """The name of the log's SQL file of rules"""
    title: str
    """The log's name"""
    download: str
    """The address of its page"""
    published_file: str
    """The name of the file to download"""
    archive_member: str
    """The name of the log inside that file"""
    separator: str
    """The character between its fields"""
    valid_until: Annotated[int, between(1, END_OF_TIME_S)] = END_OF_TIME_S
    """The first second that is too late for one of its times"""
    header_patterns: dict[str, str] = {}
    """For some columns, a pattern for what a header may call them"""
    parameters: dict[str, Annotated[int, between(0, 10**9)]] = {}
    """The constants of its rules"""


Feature = Annotated[
    FeatureFields,
    or_short_form(lambda kind: {"kind": choose(kind, _KINDS)}, Literal[_KINDS] | FeatureFields),
]


class CommonFields(Section):
    name: Text | None = None
    """A name for reports; by default the spec's file name"""
    unnest: Text = ""
    """The name of a column of lists. Each element becomes a row of its own"""
    columns: Annotated[
        dict[str, Text],
        count_between(0, MAX_FEATURES, f"the limit is {MAX_FEATURES}."),
        Field(examples=[{"amount": "price * quantity"}]),
    ] = {}
    """Computed columns, each a DuckDB SQL expression of one row"""
    where: Text = ""
    """A DuckDB SQL condition. The rows that do not meet it are left out"""
    deleted: Text = ""
    """A SQL condition for the rows that delete their click or order. They need only its id"""

    features: Annotated[
        dict[str, Feature],
        count_between(0, MAX_FEATURES, f"the limit is {MAX_FEATURES}."),
        Field(examples=[{"campaign": "text"}]),
    ] = {}
    """The columns that are known at click time, in lines such as `campaign: text`"""
    time_features: TimeFeatures = []
    """Features of the click's time in time_zone: hour, weekday or both"""
    history: Annotated[
        Texts, count_between(0, MAX_HISTORY_KEYS, f"the limit is {MAX_HISTORY_KEYS}.")
    ] = []
    """Columns such as the user, whose earlier clicks and actions become features"""
    history_window: Annotated[int, duration(60, _LONGEST_S)] = 30 * DAY_S
    """How far back a click's history goes; by default 30d"""
    segments: Annotated[Texts, count_between(0, MAX_FEATURES, f"the limit is {MAX_FEATURES}.")] = []
    """More columns to keep, for grouping delays"""
    outcome: Annotated[OutcomeFields | None, Field(examples=[{"column": "order_size"}])] = None
    """The kinds of conversion, for a multi-class label"""
    reported_time: Text | None = None
    """The name of a column with the time at which an action became known"""
    conversion_id: Text | None = None
    """The name of a column whose value all the reports of one order share"""
    conversion_line: Text | None = None
    """A column's name, such as a SKU's, that tells an order's lines apart. Their amounts add up"""
    updated_time: Text | None = None
    """The name of a column with the time at which this version of the row was written"""
    value: Text | None = None
    """The name of a column with what a conversion is worth. A blank is unknown"""
    blank_values: Annotated[list[float], Field(examples=[[0]]), BeforeValidator(_amounts)] = []
    """Amounts of a conversion or a refund that stand for a blank, such as [0]"""
    cost: Text | None = None
    """The name of a column with what a click cost. A blank is unknown"""
    refund_time: Text | None = None
    """The name of a column, in a conversion's row, with the time at which it was taken back"""
    refund_value: Text | None = None
    """The name of a column with the amount taken back. A blank or 0 stands for all of it"""

    expectations: Annotated[
        list[dict[str, Any]],
        count_between(0, MAX_FEATURES, f"the limit is {MAX_FEATURES}."),
        Field(examples=[[{"type": "expect_column_values_to_not_be_null", "column": "price"}]]),
    ] = []
    """Your own checks, each a Great Expectations type with its arguments and a severity"""

    label_window: Annotated[int, duration(10, 365 * DAY_S)]
    """A duration such as 7d, for which a click can convert"""
    revealing_times: Texts = []
    """The ages at which the trainer looks at a click again; by default 0s, 15min, 1h, 1d and 7d"""
    pretraining: Annotated[int, duration(60, _LONGEST_S)] | None = None
    """The start on which bins and the first model are fitted; by default a quarter, up to 14d"""
    stream_window: Annotated[int, duration(60, _LONGEST_S)] = HOUR_S
    """How often the model is updated; by default 1h"""
    wait: Annotated[int, duration(0, _LONGEST_S)] | None = None
    """How long ES-DFM and DEFER wait; by default the first revealing time after 0"""
    start: Text | None = None
    """The time before which clicks are left out; by default the first click, rounded down"""
    complete_until: Text | None = None
    """The time up to which all conversions have arrived; by default it is inferred"""

    time_format: TimeFormats = {}
    """iso, seconds, milliseconds, microseconds, nanoseconds, spreadsheet, or patterns with %"""
    time_zone: TimeZone = "UTC"
    """The zone of times that name none, such as Europe/Paris; by default UTC"""
    blank_times: Texts = []
    """Placeholders that mean no time, such as [-1]"""
    blank_ids: Texts = []
    """Placeholders that mean no user, click or conversion id, such as [0], or [''] for a blank"""
    decimal: Annotated[str, one_of(".", ",")] | None = None
    """The decimal mark, a point or a comma"""
    published: PublishedFields | None = None
    """What only the two benchmark logs have"""


class OneKindOfFile(CommonFields):
    header: Texts = []
    """The columns in order, for files without a header row"""
    attribution: Annotated[Literal["last", "first"], one_of("last", "first")] = "last"
    """Which of several clicks gets a conversion: last, the default, or first"""


class BehaviourFields(CommonFields):
    behaviour: Text | None = None
    """The name of a column that says what happened"""
    conversion: Texts = []
    """The values in the behaviour column that are a conversion"""
    actions: Annotated[
        dict[str, Texts], _FEW_ACTIONS, Field(examples=[{"cart": "add_to_cart"}])
    ] = {}
    """Other things that follow a click, each with its values in the behaviour column"""
    refund: Texts = []
    """The values in the behaviour column that take a conversion back"""
    lost: Texts = []
    """The values in the behaviour column that say a lead is lost. A conversion wins over it"""
    ignore: Texts = []
    """The values in the behaviour column whose rows are left out"""
    files: Annotated[dict[str, Texts], Field(examples=[{"visit": "visits*"}])] = {}
    """For files with no behaviour column, each value with its files' names, as in `cart: carts*`"""


class ClicksFields(OneKindOfFile):
    """One row for each click, with its conversion's time or delay."""

    shape: Literal["clicks"]
    click_time: Text
    """The name of a column with the time of the click"""
    conversion_time: Text | None = None
    """The name of a column with the time of the conversion, which is blank without one"""
    conversion_delay: Text | None = None
    """The name of a column with the delay instead; a blank or negative one is no conversion"""
    delay_unit: Annotated[str, one_of(*DELAY_UNITS_S)] | None = None
    """The unit of conversion_delay; by default seconds"""
    converted: Text | None = None
    """The name of a column that flags conversions. Where it says no, a time or delay is none"""
    lost_time: Text | None = None
    """The name of a column with the time at which the lead was lost. A conversion wins over it"""
    click_id: Text | None = None
    """The name of a column whose value all the rows of one click share"""
    actions: Annotated[dict[str, Text], _FEW_ACTIONS, Field(examples=[{"cart": "carted_at"}])] = {}
    """Other things that follow a click, each with the column of its time"""


class EventsFields(OneKindOfFile, BehaviourFields):
    """One row for each thing that a user did."""

    shape: Literal["events"]
    event_time: Text
    """The name of a column with the time of the event"""
    user: Text
    """The name of a column that says who did it"""
    user_alias: Text | None = None
    """A column with a second id, such as the account. A row with both ties them, from then on"""
    item: Text | None = None
    """The name of a column that says to what. Without it, actions go to any click of the user"""
    click: Texts
    """Its values in the behaviour column"""


class JoinedFields(BehaviourFields):
    """Click files and conversion files, joined by an id."""

    shape: Literal["joined"]
    click_id: Text
    """The name of a column with the click's id"""
    click_time: Text
    """The name of a column with the time of the click"""
    conversion_time: Text
    """The name of a column, in the conversion files, with the time of the conversion"""
    conversion_click_id: Text | None = None
    """The name of the click id's column in the conversion files, if it differs"""
    conversion_files: Text = ""
    """A pattern for the conversion files' names, where their columns are like the clicks'"""
    restate: Texts = []
    """Behaviour values that give an order a new amount, naming it only by conversion_id"""
    retract: Texts = []
    """Behaviour values that withdraw an order for good, likewise"""


def _as_in(section: type[Section], name: str) -> Any:
    """Return another shape's field, with its default, its checks and its description."""
    return section.model_fields[name]


class TotalsFields(Section):
    """A report by day or week that is pulled again and again. It has only these fields."""

    shape: Literal["totals"]
    name: Text | None = _as_in(CommonFields, "name")
    period: Text
    """The name of a column with the day, or with the week as its first day or as a range"""
    conversions: Text
    """The name of a column with the period's conversions so far"""
    segments: Annotated[Texts, count_between(0, MAX_FEATURES, f"the limit is {MAX_FEATURES}.")] = []
    """The columns to keep apart, such as the campaign. The rows of one pull add up over others"""
    label_window: Annotated[int, duration(DAY_S, 365 * DAY_S)]
    """A duration such as 30d. A period is final that long after its end"""
    clicks: Text | None = None
    """The name of a column with the period's clicks"""
    value: Text | None = None
    """The name of a column with what those conversions are worth. A blank is unknown"""
    cost: Text | None = None
    """The name of a column with what the period cost. A blank is unknown"""
    reported_time: Text | None = None
    """The name of a column with the date of the pull; by default the file's name, or the load"""
    columns: dict[str, Text] = _as_in(CommonFields, "columns")
    where: Text = _as_in(CommonFields, "where")
    header: Texts = _as_in(OneKindOfFile, "header")
    time_format: TimeFormats = _as_in(CommonFields, "time_format")
    time_zone: TimeZone = _as_in(CommonFields, "time_zone")
    decimal: Annotated[str, one_of(".", ",")] | None = _as_in(CommonFields, "decimal")


SpecFields = ClicksFields | EventsFields | JoinedFields
"""The shapes of a log of clicks."""
SHAPES: dict[str, type[SpecFields | TotalsFields]] = {
    "clicks": ClicksFields,
    "events": EventsFields,
    "joined": JoinedFields,
    "totals": TotalsFields,
}


def json_schema() -> dict[str, Any]:
    schema = TypeAdapter(SpecFields | TotalsFields).json_schema()
    for section in schema["$defs"].values():
        for field in section["properties"].values():
            field.pop("default", None)  # they are in our own terms, such as seconds
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "gdfm spec",
        **schema,
    }
