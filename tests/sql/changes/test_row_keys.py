"""How the keys of a table's rows are compared with those that were read."""

import pytest
from sql_models import assert_rows, run

LOOK_BACK = {"first_input": 0, "since_s": 100, "updated_times": "time_s \n 50"}
LOOK_BACK |= {"old_end": "first_s bulk_from_s \n 100 100"}


def test_a_row_in_the_look_back_is_missing_once_its_key_has_too_few_copies():
    stored = """
        row_key time_s first_input
        1       99     0  # too old
        2       50     0  # as old as a row that was updated
        3       -      0
        4       100    0
        4       100    0
        5       100    1  # of another table"""
    rows = run(
        "changes/compared_keys",
        stored_keys=stored,
        current_keys="row_key time_s \n 4 100",
        **LOOK_BACK,
    )
    assert_rows(rows, "line is_missing \n 2 true \n 3 true \n 4 false \n 5 true")


def test_dropped_rows_are_judged_again_only_if_one_is_back():
    stored = "row_key time_s is_dropped \n 1 100 true \n 2 101 true \n 3 102 false"
    for current, is_judged in (("3", "false"), ("2", "true")):
        keys = {"stored_keys": stored, "current_keys": f"row_key time_s \n {current} 101"}
        rows = run("changes/compared_keys", **keys, **LOOK_BACK)
        assert_rows(rows, f"line is_judged \n 1 {is_judged} \n 2 {is_judged} \n 3 true")


@pytest.mark.parametrize(
    ("present", "right"),
    [
        (range(100, 140), "100 100 40"),
        (range(130, 140), "130 130 10"),  # retention
        ([101, *range(130, 140)], "101 130 10"),  # and a stray
        ([101], "101 140 0"),
        (range(100, 110), "100 100 40"),  # too many for strays
        ([], "- - 0"),
    ],
)
def test_a_table_s_bulk_begins_after_its_strays(present, right):
    def keys(times_s):
        return "\n".join(["time_s", *map(str, times_s)])

    tables = {"stored_keys": keys(range(100, 140)), "current_keys": keys([50, *present])}
    rows = run("changes/old_end", **tables, first_input=0, since_s=100)
    assert_rows(rows, f"first_s bulk_from_s standing_in_bulk \n {right}")


def test_a_key_is_new_if_it_has_more_copies_than_were_read():
    current, compared = "row_key \n a \n b \n b \n c", "row_key \n a \n b \n d"
    rows = run("changes/new_keys", current_keys=current, compared_keys=compared)
    assert_rows(rows, "row_key copies_read \n b 1 \n c 0")


def test_only_the_rows_that_this_load_replaces_have_changed():
    tables = {
        "stored_actions": "join_key input_row \n earlier 1 \n now 2 \n stands 3",
        "replaced_rows": "line replaced_in \n 1 1 \n 2 2",
        "inputs": "input replaced_in \n 0 2",
    }
    clock = {"earlier_until_s": 10**9, "earlier_start_s": 0, "load": 2}
    assert_rows(run("changes/changed_reports", **tables, **clock), "join_key \n now")
