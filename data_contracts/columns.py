"""Each stored column, declared once. Files are written to these and checked against them."""

from dataclasses import dataclass, replace

from gdfm.data_contracts.likely_delays import SHORTEST_DELAY
from gdfm.data_contracts.manifest import CHANGES
from gdfm.data_contracts.spec.model import COST, ORDER_ID, VALUE, Feature, RawColumn, Spec
from gdfm.data_contracts.spec.naming import delay_name, flag_name, known_time_name, logged_time_name
from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.names import plain_name, suggestion

_RAW_TYPES = {
    "time": "BIGINT",
    "integer": "BIGINT",
    "id": "BIGINT",
    "hash": "UINTEGER",  # eight hexadecimal digits are 32 bits
    "number": "DOUBLE",
    "text": "VARCHAR",
    "category": "VARCHAR",
    "list": "VARCHAR",
    "key": "VARCHAR",
    "choice": "VARCHAR",
    "delay": "BIGINT",
    "flag": "BOOLEAN",
}


@dataclass(frozen=True)
class Column:
    name: str
    sql_type: str
    meaning: str
    nullable: bool = False
    lowest: int | None = None
    highest: int | None = None


CLICK_ID = Column("click_id", "BIGINT", "The click's number, which it keeps for good", lowest=0)
_LOST_DELAY = Column(
    "lost_delay_s", "BIGINT", "Seconds until it was lost, unless it converted", True
)
_COST = Column(COST, "DOUBLE", "What the click cost; null if unknown", True, 0)
_VALUE = Column(VALUE, "DOUBLE", "What its orders within W are worth; null if unknown", True, 0)
_ORDER_ID = Column(ORDER_ID, "VARCHAR", "The log's id of the order", True)
_INPUT_ROW = Column("input_row", "BIGINT", "The row's number in all the input")
_EARLIEST_TIME = Column("earliest_time_s", "BIGINT", "With only a date or an hour, its start", True)
_SOURCE = Column("source", "VARCHAR", "The input file")


def raw_column(spec: Spec, column: RawColumn) -> Column:
    # Clicks before the spec's start are sound, and are left out later.
    ranges = {"time": (0, spec.valid_until_s - 1), "id": (0, None), "delay": (0, None)}
    lowest, highest = ranges.get(column.kind, (None, None))
    return Column(
        column.name, _RAW_TYPES[column.kind], column.meaning, column.optional, lowest, highest
    )


def feature_column(feature: Feature) -> Column:
    widths = {"UTINYINT": 2**8, "USMALLINT": 2**16, "UINTEGER": 2**32}
    smallest = next(name for name, values in widths.items() if feature.bins <= values)
    of_kind = {"id": "hashed bin of", "text": "hashed bin of", "list": "bin of one value of"}
    meaning = f"The {of_kind.get(feature.kind, 'bin of')} {feature.source}"
    return Column(feature.name, smallest, meaning, False, 0, feature.bins - 1)


def click_columns(spec: Spec) -> list[Column]:
    """The columns of `clicks/`: what is known of a click when it happens."""
    return [
        CLICK_ID,
        _click_time(spec),
        *(raw_column(spec, column) for column in spec.id_columns),
        *(feature_column(feature) for feature in spec.features),
        *[_COST] * spec.has_cost,
    ]


def outcome_columns(spec: Spec) -> list[Column]:
    """The columns of `outcomes/`: a click's label and the delays of its actions."""
    columns = [CLICK_ID, _label(spec)]
    for action in spec.actions:
        longest_s = spec.label_window_s if action in spec.windowed_actions else None
        columns += [
            Column(
                delay_name(action),
                "BIGINT",
                f"Seconds until its {action}, after any repair",
                True,
                0,
                longest_s,
            ),
            Column(
                logged_time_name(action),
                "BIGINT",
                f"The time of its {action}, as logged",
                True,
                spec.valid_from_s,
            ),
        ]
    return [*columns, _VALUE] if spec.has_value else columns


def snapshot_columns(spec: Spec) -> list[Column]:
    """What was seen of a click at each revealing time: one row a click, one flag a reveal."""
    flags = [
        Column(flag_name(action, delta_s), "BOOLEAN", "Happened by then; null until due", True)
        for delta_s in spec.revealing_times_s
        for action in spec.actions
    ]
    return [CLICK_ID, _click_time(spec), *flags]


def count_columns(spec: Spec) -> list[Column]:
    return [
        Column("action", "VARCHAR", "The action"),
        Column("delta_s", "BIGINT", "The revealing time", False, 0, spec.label_window_s),
        Column(
            "a",
            "TINYINT",
            "1 if the action was seen by then (a conversion: its label)",
            False,
            0,
            spec.labels - 1,
        ),
        Column("y", "TINYINT", "The label", False, 0, spec.labels - 1),
        Column("n", "BIGINT", "Pretraining clicks with that action and label", False, 0),
    ]


QUARANTINE_COLUMNS = [
    _SOURCE,
    Column("line", "BIGINT", "The line in that file, from 1", lowest=1),
    Column("reason", "VARCHAR", "Why the row was rejected"),
    Column("detail", "VARCHAR", "The field or value at fault"),
    Column("text", "VARCHAR", "The row as it was read"),
]


REFUND_COLUMNS = [
    Column(
        "click_id", "BIGINT", "The click whose conversion is taken back; null with no sale", True
    ),
    Column("refund_time_s", "BIGINT", "When the refund became known"),
    Column("value", "DOUBLE", "The amount that counts as taken back; null if unknown", True),
    Column(
        "is_whole",
        "BOOLEAN",
        "Whether it is the one after which nothing of the click's orders is left",
    ),
    Column("fate", "VARCHAR", "counted, capped at the sale's value, late (past W) or no_sale"),
    Column("logged_time_s", "BIGINT", "Its time, as logged"),
    Column("logged_value", "DOUBLE", "Its amount as logged, without a sign; null for all", True),
    _ORDER_ID,
    _SOURCE,
    Column("line", "BIGINT", "The line in that file, from 1"),
]
STORED_REFUND_COLUMNS = [
    *REFUND_COLUMNS,
    _INPUT_ROW,
    Column("order_row", "BIGINT", "The `input_row` of its order", True),
    Column("ends_order", "BOOLEAN", "Whether nothing of its order is left after it"),
]

ORDER_COLUMNS = [
    Column("click_id", "BIGINT", "The click that it goes to; null if there is none", True),
    _ORDER_ID,
    Column("order_time_s", "BIGINT", "When it happened"),
    Column("known_time_s", "BIGINT", "When we first heard of it"),
    Column("value", "DOUBLE", "Its amount as last reported, over its lines; null if unknown", True),
    Column("net_value", "DOUBLE", "That amount, less the refunds that count", True),
    Column("is_first", "BOOLEAN", "Whether it gives its click the label and the delay"),
    Column(
        "fate",
        "VARCHAR",
        "counted, late (past W), withdrawn, left_out, no_click, before_click or no_id",
    ),
]

LOAD_COLUMNS = [
    Column("load", "BIGINT", "The load's number, from 0"),
    Column("ran_at_s", "BIGINT", "When it ran, in Unix seconds; null if unknown", True),
    Column("files", "VARCHAR[]", "The files that it read"),
    Column("clicks_until_s", "BIGINT", "Up to when the clicks were then complete"),
    Column("conversions_until_s", "BIGINT", "Up to when the conversions were then complete"),
    Column("evidence", "VARCHAR", "Why the conversions were taken to reach that far"),
    *(Column(name, "BIGINT", f"How many {name.replace('_', ' ')} it had") for name in CHANGES),
]

ACTION_REPORT_COLUMNS = [
    Column("input", "BIGINT", "Its file's place in the manifest's `inputs`"),
    _INPUT_ROW,
    Column("action", "VARCHAR", "The conversion, another action, or a refund"),
    Column("join_key", "VARCHAR", "The ids by which it names a click; empty for none"),
    Column("time_s", "BIGINT", "The time of its row: in the clicks shape, the click's"),
    Column("logged_time_s", "BIGINT", "When it happened"),
    _EARLIEST_TIME,
    Column("latest_time_s", "BIGINT", "The last second that a vague time may mean", True),
    Column("reported_time_s", "BIGINT", "The spec's reported_time", True),
    Column("updated_time_s", "BIGINT", "The spec's updated_time", True),
    _ORDER_ID,
    Column("conversion_line", "VARCHAR", "The spec's conversion_line, or else the item", True),
    Column("value", "DOUBLE", "Its amount", True),
    Column("outcome_class", "TINYINT", "The label that it gives", True),
    Column("is_kept", "BOOLEAN", "Whether it meets the spec's where"),
]

ACTION_COLUMNS = [
    Column("click_id", "BIGINT", "The click that it goes to", True),
    Column("filed_s", "BIGINT", "That click's time, or without one its own `time_s`"),
    Column("action", "VARCHAR", "The conversion, another action, or a refund"),
    Column("fate", "VARCHAR", "As in the view `orders`, or no_sale for a refund"),
    Column("join_key", "VARCHAR", "The ids by which it names a click"),
    Column("input_row", "BIGINT", "The lowest among its reports"),
    Column("time_s", "BIGINT", "The earliest among its reports"),
    Column("logged_time_s", "BIGINT", "When it happened"),
    _EARLIEST_TIME,
    Column("reveal_time_s", "BIGINT", "The time to which its delay runs, or a refund was reported"),
    Column("known_time_s", "BIGINT", "When we first heard of it"),
    Column("withdrawn_time_s", "BIGINT", "When we heard that it no longer stands", True),
    Column("load", "BIGINT", "The load in which we first heard of it"),
    _ORDER_ID,
    Column("value", "DOUBLE", "Its amount, or a refund's share for this order", True),
    Column("logged_value", "DOUBLE", "A refund's amount as logged", True),
    Column("reported_value", "DOUBLE", "The sum of the amounts in all of an order's reports", True),
    Column("order_row", "BIGINT", "For a refund, the `input_row` of its order", True),
    Column("outcome_class", "TINYINT", "The label that it gives", True),
    Column("reports", "BIGINT", "How many reports it stands for"),
    Column("lines", "BIGINT", "How many of those are not repeats"),
    Column("other_clicks", "BIGINT", "How many other clicks they name"),
]
"""The columns of `actions/`: each order, other action and refund once, with its click."""


def click_report_columns(spec: Spec) -> list[Column]:
    """List the columns of `clicks/` with what it takes to derive a click again."""
    stored = click_columns(spec)
    names = {column.name for column in stored}
    numbers = [c for c in spec.raw_columns if c.name in spec.click_inputs and c.name not in names]
    marks = [Column("_is_deleted", "BOOLEAN", "Whether it meets the spec's deleted", True)]
    return [
        *stored,
        *(raw_column(spec, column) for column in numbers),
        _INPUT_ROW,
        Column("_input", "BIGINT", "Its file's place in the manifest's `inputs`"),
        Column("_first_row", "BIGINT", "Without an id, the earlier row that it repeats", True),
        Column("_stand_in", "VARCHAR", "A key in place of forgotten ids; empty for no id", True),
        Column("_is_kept", "BOOLEAN", "Whether it meets the spec's where"),
        *(marks if spec.deleted else []),
        Column("_updated_time_s", "BIGINT", "The spec's updated_time", True),
        Column("_spread_s", "BIGINT", "With only a date or an hour, the seconds to its end", True),
        Column("_order_time_s", "BIGINT", "The time of the conversion in its own row", True),
        _ORDER_ID,
        Column("_fate", "VARCHAR", "What became of it, as in the manifest's accounting", True),
    ]


def report_outcome_columns(spec: Spec) -> list[Column]:
    """List the columns of `outcomes/` with those that say what was known when."""
    columns = [
        *outcome_columns(spec),
        *(
            Column(known_time_name(action), "BIGINT", "When we heard, if not at once", True)
            for action in spec.actions
        ),
        Column(SHORTEST_DELAY, "BIGINT", "With only a date or an hour, its least delay", True),
        Column("conversion_load", "BIGINT", "The load in which we heard of the conversion", True),
        Column("conversion_withdrawn_time_s", "BIGINT", "When its last order went", True),
        Column("withdrawn_delay_s", "BIGINT", "The delay that it had until then", True),
    ]
    if spec.has_value:
        columns.append(Column("withdrawn_value", "DOUBLE", "The value that it had", True))
    return columns


def view_columns(spec: Spec) -> dict[str, list[Column]]:
    """The data dictionary: what each view shows."""
    outcomes = {column.name: column for column in outcome_columns(spec)}
    ids = [
        replace(raw_column(spec, column), sql_type="VARCHAR")
        if column.kind == "hash"
        else raw_column(spec, column)
        for column in spec.id_columns
    ]
    views = {
        "clicks": [
            CLICK_ID,
            _click_time(spec),
            Column("split", "VARCHAR", "pretrain or stream"),
            _label(spec),
            *(outcomes[delay_name(action)] for action in spec.actions),
            *map(feature_column, spec.features),
            *_money(spec),
        ],
        "snapshots": [
            CLICK_ID,
            Column("delta_s", "BIGINT", "The revealing time", False, 0, spec.label_window_s),
            Column("reveal_time_s", "BIGINT", "The click's time plus the revealing time"),
            *(
                Column(action, "BOOLEAN", "Whether it had happened by then")
                for action in spec.actions
            ),
        ],
        "counts": count_columns(spec),
        "delays": [
            CLICK_ID,
            _click_time(spec),
            replace(outcomes[delay_name(spec.actions[0])], name="delay_s"),
            Column(
                "raw_delay_s", "BIGINT", "Seconds until it converted as logged, also past W", True
            ),
            Column("watched_s", "BIGINT", "Seconds until the conversions' watermark", lowest=0),
            *([_LOST_DELAY] if spec.has_lost else []),
            *ids,
            *_money(spec),
        ],
        "orders": ORDER_COLUMNS,
        "loads": LOAD_COLUMNS,
        "quarantine": QUARANTINE_COLUMNS,
    }
    return views | ({"refunds": REFUND_COLUMNS} if spec.has_refunds else {})


def kept_column(spec: Spec, name: str | None) -> RawColumn:
    """The one that `--by` names, as the dataset or the log spells it."""
    for spelling in ("name", "source"):
        for column in spec.id_columns:
            if name and plain_name(name) == plain_name(getattr(column, spelling)):
                return column
    raise GdfmError(
        f"Name one of the raw columns that this dataset keeps: {', '.join(spec.ids)}."
        f"{suggestion(name or '', spec.ids)}\nTo keep {repr(name) if name else 'another'}, list it "
        "under the spec's `segments`, and prepare the log again with that, or run `gdfm rebuild`."
    )


def _money(spec: Spec) -> list[Column]:
    net_label = Column("net_label", "TINYINT", "The label, but 0 once all is refunded", True)
    net_value = Column("net_value", "DOUBLE", "The value less the refunds known so far", True)
    return [
        *[replace(_VALUE, name="value")] * spec.has_value,
        *[replace(_COST, name="cost")] * spec.has_cost,
        *[net_label] * spec.has_refunds,
        *[net_value] * (spec.has_refunds and spec.has_value),
    ]


def _label(spec: Spec) -> Column:
    kinds = ", ".join(f"{number} {name}" for number, name in enumerate(spec.classes, start=1))
    meaning = f"{kinds or '1 converted'} within W, 0 did not, null if open"
    return Column("label", "TINYINT", meaning, True, 0, spec.labels - 1)


def _click_time(spec: Spec) -> Column:
    meaning = "When the click happened, in " + ("Unix seconds" if spec.has_dates else "seconds")
    return Column(
        "click_time_s", "BIGINT", meaning, False, spec.valid_from_s, spec.valid_until_s - 1
    )
