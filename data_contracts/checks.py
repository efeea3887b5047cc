"""The rules of the raw, click, snapshot and count tables.

A check is an SQL aggregate that DuckDB takes over every row, and a bound on its value.
`expectations/contracts.py` has those on one table as Great Expectations suites. The rows that they
see are defined by `sql/checks/`.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import pairwise

from gdfm.data_contracts.columns import (
    Column,
    click_columns,
    count_columns,
    outcome_columns,
    raw_column,
    snapshot_columns,
)
from gdfm.data_contracts.spec.model import CONVERSION, IGNORED, REFUNDED, Spec
from gdfm.data_contracts.spec.naming import delay_name, flag_name, logged_time_name
from gdfm.data_contracts.support.quoting import identifier, literal

_NEVER_S = 2**62
FEW_CONVERSIONS = 5
"""So few may be lost whatever their share, or a quiet hour would fail for one bad row."""


@dataclass(frozen=True)
class Check:
    name: str
    description: str
    measure: str
    at_most: float = 0
    offends: str | None = None
    """For a rule on single rows, the condition that picks out the rows which break it."""
    is_of_column: bool = False
    """It follows from one column's declaration, so it may quote a user's names."""
    screen: str | None = None
    """A quicker aggregate, which is true if any row may offend. Only then is `measure` taken."""

    @property
    def key(self) -> str:
        return f"column {self.name}" if self.is_of_column else self.name


def raw_checks(spec: Spec, holds_actions: bool = False) -> list[Check]:
    """On the rows that staging keeps, of click files or of the joined shape's conversion files."""
    columns = [c for c in (spec.action_columns if holds_actions else spec.raw_columns) if c.source]
    if spec.behaviours_of(IGNORED, REFUNDED):  # such a row needs few of its columns
        columns = [replace(c, optional=c.name != "behaviour") for c in columns]
    return [_declared(raw_column(spec, column)) for column in columns] + [
        _rule(
            f"known_{column.name}",
            f"{column.name} is one of {', '.join(column.choices)}",
            f"{identifier(column.name)} not in ({', '.join(map(literal, column.choices))})",
            is_of_column=True,
        )
        for column in columns
        if column.choices
    ]


FILE_CHECKS = [
    Check("as_written", "Each file is there, with the size and SHA-256 in the manifest", ""),
    Check("readable", "Each file opens as Parquet, with all its columns", ""),
]
"""Measured without SQL."""


def accounting_checks(max_bad_share: float) -> list[Check]:
    """On one row of totals, in which stored files are counted afresh."""
    return [
        Check(
            "every_row_accounted_for",
            "Each input line is stored, merged by a named rule or quarantined",
            "max(abs(input_lines - stored_clicks - stored_quarantine - merged - elsewhere))",
        ),
        Check(
            "bad_row_share",
            f"At most {max_bad_share * 100:g}% of the rows are quarantined",
            "max((stored_quarantine - late_clicks) / greatest(data_lines, 1))",
            at_most=max_bad_share,
        ),
    ]


ORDER_CHECKS = [
    Check(
        "every_conversion_accounted_for",
        "Each stored report of a conversion is in one order, or is not yet due",
        "max(abs(reported_conversions - derived_conversions))",
    ),
    Check(
        "all_money_accounted_for",
        "Their amounts add up to those of the orders and of their earlier versions, within 1e-9",
        "max(unexplained_billionths)",
        at_most=1,
    ),
]
"""On the same row, where the dataset keeps reports."""


def lost_conversions_check(at_most: float) -> Check:
    """On the same row. Conversions are rare, so a small share of all rows may hold them all."""
    return Check(
        "lost_conversion_share",
        f"At most {at_most * 100:g}% of the conversions are quarantined, or {FEW_CONVERSIONS}",
        f"max(if(quarantined_conversions > {FEW_CONVERSIONS}, "
        "quarantined_conversions / (quarantined_conversions + read_conversions), 0))",
        at_most=at_most,
    )


def click_checks(spec: Spec, nameless: Iterable[str] = ()) -> list[Check]:
    """On each click, beside its outcome. The columns `nameless` have had ids forgotten."""
    delay = identifier(delay_name(CONVERSION))
    mature = f"click_time_s + {spec.label_window_s} <= complete_until"
    columns = {column.name: column for column in outcome_columns(spec) + click_columns(spec)}
    columns |= {name: replace(columns[name], nullable=True) for name in nameless if name in columns}
    return [
        Check(
            "numbered_once",
            "No click_id is given twice, or lies past the last one given",
            "count(*) - count(distinct if(click_id < $next_click_id, click_id, null))",
            offends="click_id <= previous_click_id or click_id >= $next_click_id",
            screen="bool_or(click_id <= previous_click_id or click_id >= $next_click_id)",
        ),
        _rule(
            "in_time_order",
            "No click is earlier than the one before it",
            "click_time_s < previous_time_s",
        ),
        _rule(
            "filed_by_day",
            "Each click lies in its file's time range, which starts on the file's day",
            "not is_in_its_part",
        ),
        _rule(
            "one_outcome_per_click",
            "Outcomes line up with their clicks",
            "outcome_click_id is distinct from click_id",
        ),
        _rule(
            "label_follows_delay",
            "The label is above 0 with a conversion, 0 once W has passed without one, or null",
            f"sign(label) is distinct from (case when {delay} is not null then 1 "
            f"when {mature} then 0 end)",
        ),
        _rule(
            "delay_has_logged_time",
            "Every delay comes from a logged action",
            _any_of(
                f"{identifier(delay_name(action))} is not null "
                f"and {identifier(logged_time_name(action))} is null"
                for action in spec.actions
            ),
        ),
        *(_declared(column) for column in columns.values()),
    ]


def snapshot_checks(spec: Spec) -> list[Check]:
    """On each click's snapshots, beside its outcome."""
    deltas_s = spec.revealing_times_s
    reveals = [
        (identifier(flag_name(action, delta_s)), identifier(delay_name(action)), delta_s)
        for action in spec.actions
        for delta_s in deltas_s
    ]
    return [
        _rule(
            "one_row_per_click",
            "Snapshots line up with their clicks, and keep their time",
            "click_id is distinct from stored_click_id "
            "or click_time_s is distinct from stored_click_time_s",
        ),
        _rule(
            "exists_when_due",
            "A snapshot exists exactly when its revealing time has come",
            _any_of(
                f"({flag} is null) = (click_time_s <= $complete_until - {delta_s})"
                for flag, _, delta_s in reveals
            ),
        ),
        _rule(
            "stays_visible",
            "An action stays visible once it has been seen",
            _any_of(
                f"{identifier(flag_name(action, earlier))} "
                f"and not {identifier(flag_name(action, later))}"
                for action in spec.actions
                for earlier, later in pairwise(deltas_s)
            ),
        ),
        _rule(
            "shows_only_the_past",
            "An action is visible exactly when its delay is at most the revealing time",
            _any_of(
                f"{flag} <> (coalesce({delay}, {_NEVER_S}) <= {delta_s})"
                for flag, delay, delta_s in reveals
            ),
        ),
        _rule(
            "last_shows_label",
            "The snapshot at W shows the label",
            f"{identifier(flag_name(CONVERSION, deltas_s[-1]))} <> (label > 0)",
        ),
        _rule(
            "column_types",
            "Every column has its declared type",
            _any_of(_wrong_type(column) for column in snapshot_columns(spec)),
        ),
    ]


def count_checks(spec: Spec) -> list[Check]:
    """On each of Algorithm 2's cells, beside totals recounted from the delays."""
    cells = (spec.labels + 2 * len(spec.actions[1:])) * spec.labels * len(spec.revealing_times_s)
    return [
        Check(
            "every_cell_once",
            "There is one row for each action, revealing time, a and y",
            f"abs(count(*) - {cells}) + count(*) - count(distinct (action, delta_s, a, y))",
        ),
        _rule(
            "adds_up_to_clicks",
            "The counts of each action and revealing time add up to the pretraining clicks",
            "n_over_a_and_y is distinct from recounted_clicks",
        ),
        _rule(
            "adds_up_to_conversions",
            "Those with y above 0 add up to the pretraining conversions",
            "y > 0 and n_over_a is distinct from recounted_conversions",
        ),
        _rule(
            "adds_up_to_actions",
            "Those with a above 0 add up to the actions seen by the revealing time",
            "a > 0 and n_over_y is distinct from recounted_actions",
        ),
        _rule(
            "seen_conversions_are_labelled",
            "No click shows a conversion and has another label",
            f"action = {literal(CONVERSION)} and a > 0 and y <> a and n > 0",
        ),
        *(_declared(column) for column in count_columns(spec)),
    ]


def _rule(
    name: str,
    description: str,
    offends: str,
    screen: str | None = None,
    *,
    is_of_column: bool = False,
) -> Check:
    measure = f"coalesce(sum(({offends})::integer), 0)"
    return Check(name, description, measure, 0, offends, is_of_column, screen)


def _declared(column: Column) -> Check:
    name = identifier(column.name)
    faults, promises = [_wrong_type(column)], [column.sql_type]
    screens = [f"bool_or({_wrong_type(column)})"]
    if not column.nullable:
        faults.append(f"{name} is null")
        screens.append(f"count({name}) < count(*)")
        promises.append("never null")
    if column.lowest is not None:
        faults.append(f"{name} < {column.lowest}")
        screens.append(f"min({name}) < {column.lowest}")
        promises.append(f"at least {column.lowest:,}")
    if column.highest is not None:
        faults.append(f"{name} > {column.highest}")
        screens.append(f"max({name}) > {column.highest}")
        promises.append(f"at most {column.highest:,}")
    description = f"{column.meaning}: {', '.join(promises)}"
    return _rule(column.name, description, _any_of(faults), _any_of(screens), is_of_column=True)


def _wrong_type(column: Column) -> str:
    return f"typeof({identifier(column.name)}) <> {literal(column.sql_type)}"


def _any_of(conditions: Iterable[str]) -> str:
    return " or ".join(f"({condition})" for condition in conditions)
