"""Each stored column, declared once. Files are written to these and checked against them."""

from dataclasses import dataclass

from gdfm.data_contracts._spec import CONVERSION, Feature, RawColumn, Spec

_RAW_TYPES = {
    "time": "BIGINT",
    "integer": "BIGINT",
    "id": "BIGINT",
    "hash": "UINTEGER",  # eight hexadecimal digits are 32 bits
    "number": "DOUBLE",
    "text": "VARCHAR",
    "key": "VARCHAR",
    "choice": "VARCHAR",
}


@dataclass(frozen=True)
class Column:
    name: str
    sql_type: str
    meaning: str
    nullable: bool = False
    lowest: int | None = None
    highest: int | None = None


CLICK_ID = Column("click_id", "BIGINT", "The click's number, from 0, in time order", lowest=0)


def logged_time_name(action: str) -> str:
    return f"{action}_logged_time_s"


def delay_name(action: str) -> str:
    return f"{action}_delay_s"


def flag_name(action: str, delta_s: int) -> str:
    return f"{action}_at_{delta_s}s"


def raw_column(spec: Spec, column: RawColumn) -> Column:
    period = (spec.valid_from_s, spec.valid_until_s - 1)
    lowest, highest = {"time": period, "id": (0, None)}.get(column.kind, (None, None))
    return Column(
        column.name, _RAW_TYPES[column.kind], column.meaning, column.optional, lowest, highest
    )


def feature_column(feature: Feature) -> Column:
    widths = {"UTINYINT": 2**8, "USMALLINT": 2**16, "UINTEGER": 2**32}
    smallest = next(name for name, values in widths.items() if feature.bins <= values)
    return Column(
        feature.name, smallest, f"The bin of {feature.source}", False, 0, feature.bins - 1
    )


def click_columns(spec: Spec) -> list[Column]:
    """What a click is."""
    return [
        CLICK_ID,
        _click_time(spec),
        *(raw_column(spec, column) for column in spec.id_columns),
        *(feature_column(feature) for feature in spec.features),
    ]


def outcome_columns(spec: Spec) -> list[Column]:
    """What became of a click."""
    columns = [CLICK_ID, Column("label", "TINYINT", "Converted within W; null if open", True, 0, 1)]
    for action in spec.actions:
        longest_s = spec.label_window_s if action == CONVERSION else None
        columns += [
            Column(delay_name(action), "BIGINT", "Delay, after any repair", True, 0, longest_s),
            Column(logged_time_name(action), "BIGINT", "Time as logged", True, spec.valid_from_s),
        ]
    return columns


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
        Column("a", "TINYINT", "Whether the action had happened by then", False, 0, 1),
        Column("y", "TINYINT", "The label", False, 0, 1),
        Column("n", "BIGINT", "Pretraining clicks with that action and label", False, 0),
    ]


QUARANTINE_COLUMNS = [
    Column("source", "VARCHAR", "The input file"),
    Column("line", "BIGINT", "The line in that file, from 1", lowest=1),
    Column("reason", "VARCHAR", "Why the row was rejected"),
    Column("detail", "VARCHAR", "The field or value at fault"),
    Column("text", "VARCHAR", "The row as it was read"),
]


def _click_time(spec: Spec) -> Column:
    return raw_column(spec, RawColumn("click_time_s", "time", "When the click happened"))
