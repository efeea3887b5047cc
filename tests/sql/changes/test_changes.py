"""What a load touches, and what it has changed."""

from sql_models import ALIASED, EVENTS, assert_rows, run

TOUCHED = "join_key from_s \n a R+50"


def test_a_report_changes_when_the_end_or_the_start_passes_it_or_its_file_is_replaced():
    inputs = "input replaced_in replaced_from_s \n 0 - - \n 1 2 60 \n 2 1 60"
    clicks = "id click_time_s \n early 9 \n first 10 \n due 200"
    actions = """
        join_key input time_s reported_time_s
        stays    0     100    -
        reported 0     50     101
        not_due  0     201    -
        before   1     59     -
        replaced 1     60     -
        long_ago 2     60     -  # an earlier load replaced it"""
    tables = {"stored_clicks": clicks, "stored_actions": actions, "inputs": inputs}
    clock = {"earlier_until_s": 100, "until_s": 200, "earlier_start_s": 10, "load": 2}
    rows = run("changes/changed_reports", **tables, **clock)
    assert_rows(rows, "join_key time_s \n early 9 \n due 200 \n reported 50 \n replaced 60")


def test_every_key_of_a_changed_order_is_touched_from_its_earliest_report():
    changed = "join_key conversion_id time_s \n a x 500 \n c - 700 \n c - 600"
    stored = "join_key conversion_id time_s \n b x 100 \n c - 50 \n d y 100"
    rows = run("changes/touched_keys", changed_reports=changed, stored_actions=stored, margin_s=10)
    assert_rows(rows, "join_key from_s \n a 90 \n b 90 \n c 590")


def test_a_click_s_id_is_touched_from_that_click_on_but_a_user_is_not():
    clicks = "join_key click_time_s stored_fate \n a 20 click \n a 10 left_out \n b 90 click"
    keys = """
        join_key from_s | from_s
        a        50     | 20
        b        50     | 50
        c        50     | 50"""
    assert_rows(run("changes/touched", touched_keys=keys, staged_clicks=clicks), keys)
    rows = run("changes/touched", EVENTS, touched_keys=keys, staged_clicks=clicks)
    assert [row["from_s"] for row in rows] == [50, 50, 50]


def test_a_touched_key_s_clicks_are_read_as_far_back_as_an_action_can_reach():
    clicks = """
        input_row id click_time_s | join_key
        1         a  49           |
        2         a  50           | a
        3         b  50           |"""
    assert_rows(run("changes/touched_clicks", stored_clicks=clicks, touched_keys=TOUCHED), clicks)


def test_a_touched_key_s_actions_come_with_the_other_reports_of_their_orders():
    reports = """
        input_row join_key conversion_id time_s | join_key
        1         a        -             49     |
        2         a        -             50     | a
        3         a        x             50     | a
        4         a        x             60     | a
        5         b        x             40     | b
        6         b        y             50     |"""
    assert_rows(run("changes/touched_actions", stored_actions=reports, touched=TOUCHED), reports)


def test_new_actions_take_the_place_of_the_outdated_ones_from_the_touched_time_on():
    actions = """
        input_row join_key time_s | join_key
        1         a        R+49   |
        2         a        R+50   | a
        3         b        R+50   |"""
    tables = {"derived_actions": actions, "attributed_actions": actions, "touched": TOUCHED}
    assert_rows(run("changes/outdated_actions", **tables), actions)
    assert_rows(run("changes/new_actions", touches_all=0, **tables), actions)
    assert_rows(run("changes/new_actions", touches_all=1, **tables), "input_row \n 1 \n 2 \n 3")


def test_a_fate_has_changed_unless_it_stays_or_is_a_plain_new_click():
    clicks = """
        input_row stored_fate fate   click_id | fate
        1         click       click  0        |
        2         repeat      repeat 0        |
        3         -           click  -        |
        4         -           repeat -        | repeat
        5         click       repeat 7        | repeat
        6         -           click  7        | click
        7         held_back   click  -        | click"""
    assert_rows(run("changes/changed_fates", click_fates=clicks), clicks)


def test_a_load_counts_what_it_added_restated_and_withdrew():
    clicks = """
        stored_fate fate      click_id
        -           click     -
        held_back   click     -
        click       withdrawn 1
        click       repeat    2
        -           click     2  # a newer report of the same click"""
    old = "input_row value \n 1 5 \n 2 5 \n 3 - \n 4 5"
    new = """
        input_row value fate
        1         5     counted
        2         6     counted
        3         6     counted
        4         5     withdrawn
        5         5     no_click
        6         5     left_out"""
    counts = """
        added_clicks withdrawn_clicks added_orders restated_orders withdrawn_orders
        2            1                1            2               1"""
    rows = run("changes/change_counts", click_fates=clicks, old_actions=old, new_actions=new)
    assert_rows(rows, counts)


def test_a_change_reaches_the_later_actions_of_its_accounts():
    stored = """
        join_key action     time_s | time_s
        pc/@ann  ^tied      10     |
        tv/@ann  ^tied      10     |
        tv/@bob  ^tied      20     |
        tv/hat   conversion 99     |
        tv/cap   conversion 100    | 100
        @ann/hat cart       200    | 200
        @bob/hat conversion 200    |"""
    changed = "join_key time_s\npc/hat 100"
    rows = run("changes/tied_reports", ALIASED, stored_actions=stored, changed_reports=changed)
    assert_rows(rows, stored)
