"""How the keys of a table's rows are compared with those that were read."""

from sql_models import assert_rows, run

LOOK_BACK = {"first_input": 0, "since_s": 100, "updated_times": "time_s \n 50"}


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
        "changes/compared_keys", stored_keys=stored, current_keys="row_key \n 4", **LOOK_BACK
    )
    assert_rows(rows, "line is_missing \n 2 true \n 3 true \n 4 false \n 5 true")


def test_dropped_rows_are_judged_again_only_if_one_is_back():
    stored = "row_key time_s is_dropped \n 1 100 true \n 2 101 true \n 3 102 false"
    for current, is_judged in (("3", "false"), ("2", "true")):
        keys = {"stored_keys": stored, "current_keys": f"row_key \n {current}"}
        rows = run("changes/compared_keys", **keys, **LOOK_BACK)
        assert_rows(rows, f"line is_judged \n 1 {is_judged} \n 2 {is_judged} \n 3 true")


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
