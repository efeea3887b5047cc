"""The contracts of the stored tables, as Great Expectations' usual column expectations.

These are plain dicts, so that nothing here takes the seconds of its import. The rules that span
tables have no such form, and are only in `checks.py`.
"""

from itertools import pairwise
from typing import Any

from gdfm.data_contracts import columns
from gdfm.data_contracts.columns import Column
from gdfm.data_contracts.manifest import Manifest
from gdfm.data_contracts.spec.naming import flag_name

Expectation = dict[str, Any]
"""Its `type` and its `kwargs`."""


def contract_suites(manifest: Manifest) -> dict[str, list[Expectation]]:
    """By table. The telling ones come first."""
    spec, nameless = manifest.spec, manifest.forgotten_columns
    stays_visible = [
        _expect(
            "column_pair_values_a_to_be_greater_than_b",
            column_A=flag_name(action, later),
            column_B=flag_name(action, earlier),
            or_equal=True,
            ignore_row_if="either_value_is_missing",
        )
        for action in spec.actions
        for earlier, later in pairwise(spec.revealing_times_s)
    ]
    in_order = _expect("column_values_to_be_increasing", column="click_time_s")
    unique = _expect("column_values_to_be_unique", column="click_id")
    labels = _expect("column_values_to_be_in_set", column="label", value_set=[*range(spec.labels)])
    cells = [
        _expect("compound_columns_to_be_unique", column_list=["action", "delta_s", "a", "y"]),
        _expect("column_values_to_be_in_set", column="action", value_set=spec.actions),
    ]
    return {
        "clicks": _suite(columns.click_columns(spec), [unique, in_order], nameless),
        "outcomes": _suite(columns.outcome_columns(spec), [unique, labels], nameless),
        "snapshots": _suite(columns.snapshot_columns(spec), [unique, *stays_visible], nameless),
        "counts": _suite(columns.count_columns(spec), cells, nameless),
    }


def columns_in(expectation: Expectation) -> list[str]:
    kwargs = expectation["kwargs"]
    single = [kwargs[key] for key in ("column", "column_A", "column_B") if key in kwargs]
    return [*single, *kwargs.get("column_list", [])]


def with_columns_as(expectation: Expectation, names: dict[str, str]) -> Expectation:
    kwargs = dict(expectation["kwargs"])
    for key in kwargs.keys() & {"column", "column_A", "column_B"}:
        kwargs[key] = names[kwargs[key]]
    for key in kwargs.keys() & {"column_list", "column_set"}:
        kwargs[key] = [names[name] for name in kwargs[key]]
    return expectation | {"kwargs": kwargs}


def _suite(
    declared: list[Column], rules: list[Expectation], nameless: list[str]
) -> list[Expectation]:
    names = [column.name for column in declared]
    suite = [_expect("table_columns_to_match_set", column_set=names, exact_match=False), *rules]
    for column in declared:
        bounds = {"min_value": column.lowest, "max_value": column.highest}
        if bounds := {key: bound for key, bound in bounds.items() if bound is not None}:
            suite.append(_expect("column_values_to_be_between", column=column.name, **bounds))
    required = (c.name for c in declared if not c.nullable and c.name not in nameless)
    return suite + [_expect("column_values_to_not_be_null", column=name) for name in required]


def _expect(what: str, **kwargs: Any) -> Expectation:
    return {"type": f"expect_{what}", "kwargs": kwargs}
