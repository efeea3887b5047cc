"""From reports to clicks, and to orders with their clicks."""

from dataclasses import replace

from sql_models import CLICKS, EVENTS, JOINED, assert_rows, run


def order_lines(reports):
    keys = {row["order_key"] for row in run("marts/lone_actions", staged_actions=reports)}
    compound = "\n".join(["order_key", *keys])
    return run("marts/order_lines", staged_actions=reports, compound_orders=compound)


def test_one_report_of_each_click_is_the_click_and_keeps_its_id():
    clicks = """
        input_row join_key click_time_s input updated_time_s click_id | fate   click_id
        1         a        20           0     -              7        | repeat 7
        2         a        10           1     -              -        | click  7
        3         b        10           0     -              -        | repeat -
        4         b        10           1     -              -        | click  -
        5         c        20           0     60             -        | click  -
        6         c        10           1     50             -        | repeat -
        7         d        10           0     -              -        | click  -
        8         d        R+11         0     -              -        | click  -"""
    assert_rows(run("marts/click_fates", staged_clicks=clicks), clicks)


def test_a_report_that_is_no_click_says_why():
    clicks = """
        input_row join_key click_time_s input is_kept | fate
        9         e        10           0     false   | left_out
        10        f        9            0     true    | before_start
        11        g        901          0     true    | held_back
        12        h        10           2     true    | withdrawn"""
    spec, inputs = replace(JOINED, valid_from_s=10), "input replaced_from_s \n 0 - \n 1 - \n 2 10"
    rows = run("marts/click_fates", spec, staged_clicks=clicks, inputs=inputs, until_s=900)
    assert_rows(rows, clicks)


def test_in_an_event_log_only_a_repeated_row_is_the_same_click():
    clicks = """
        input_row first_row input | fate
        1         1         0     | repeat
        2         2         0     | click
        3         1         1     | click"""
    assert_rows(run("marts/click_fates", EVENTS, staged_clicks=clicks), clicks)


def test_the_latest_report_gives_the_amount_and_the_earliest_the_time():
    reports = """
        order_key time_s updated_time_s known_time_s load file_rank value | value logged_time_s
        updated   20     2              20           0    0         1     | 1     20
        updated   10     1              90           1    1         2     |
        known     20     -              90           0    0         3     | 3     10
        known     10     -              80           1    1         4     |
        load      10     -              90           1    0         5     | 5     10
        load      10     -              90           0    1         6     |
        name      10     -              90           0    1         7     | 7     10
        name      10     -              90           0    0         8     |"""
    assert_rows(order_lines(reports), reports)


def test_where_judges_an_order_by_its_latest_report():
    reports = """
        order_key known_time_s is_kept | stands was_kept known_time_s withdrawn_time_s
        rejected  10           true    | false  true     10           20
        rejected  20           false   |
        rejected  30           false   |
        approved  10           false   | true   true     20           -
        approved  20           true    |
        never     10           false   | false  false    10           10
        tie       10           true    | false  true     10           10  # the later line wins
        tie       10           false   |"""
    assert_rows(order_lines(reports), reports)


def test_rows_that_tie_and_differ_in_amount_are_named_unless_they_are_lines():
    reports = """
        order_key input_row conversion_line value | reports tied_rows
        differs   1         -               5     | 2       [1,2]
        differs   2         -               6     |
        repeats   3         -               5     | 2       -
        repeats   4         -               5     |
        lines     5         hat             5     | 1       -
        lines     6         cap             6     | 1       -"""
    assert_rows(order_lines(reports), reports)


def test_an_order_s_standing_lines_add_up():
    lines = """
        order_key action     value stands was_kept | status    value lines reports
        x         conversion 5     true   true     | stands    11    2     3
        x         conversion 6     true   true     |
        x         conversion 70    false  true     |
        x         ^refunded  5     true   true     |
        y         conversion 8     false  true     | withdrawn 8     1     1
        z         conversion -     false  false    | left_out  -     1     1"""
    assert_rows(run("marts/latest_actions", order_lines=lines), lines)


def test_an_order_without_an_id_is_the_one_with_an_id_of_its_click_and_time():
    orders = """
        input_row conversion_id join_key time_s known_time_s | conversion_id known_time_s reports
        1         -             a        10     10           | x             10           2
        2         x             a        10     50           |
        3         -             a        11     11           | -             11           1
        4         -             b        10     10           | -             10           1"""
    assert_rows(run("marts/distinct_actions", latest_actions=orders), orders)


def test_a_click_s_later_row_without_its_order_withdraws_it():
    inputs = "input known_from_s latest_s \n 0 0 90 \n 1 500 90"
    blank_rows = "join_key input \n a 1 \n b 1 \n c 0"
    orders = """
        join_key input logged_time_s | status    withdrawn_time_s
        a        0     90            | withdrawn 500
        b        0     91            | stands    -  # that file ends before the order
        c        1     90            | stands    -  # the blank row is the older"""
    tables = {"latest_actions": orders, "click_fates": blank_rows, "inputs": inputs}
    assert_rows(run("marts/distinct_actions", CLICKS, **tables), orders)


TWO_CLICKS = "input_row click_time_s fate \n 1 100 click \n 2 200 click \n 3 250 repeat"


def test_an_order_goes_to_the_last_click_and_counts_within_w():
    orders = """
        input_row join_key time_s latest_time_s reported_time_s status    | click_row fate
        1         a        199    -             -               stands    | 1         counted
        2         a        200    -             -               stands    | 2         counted
        3         a        W+200  -             -               stands    | 2         counted
        4         a        W+201  -             -               stands    | 2         late
        5         a        300    -             W+201           stands    | 2         counted
        6         a        R+201  -             -               stands    | -         no_click
        7         a        99     -             -               stands    | -         no_click
        8         a        60     119           -               stands    | 1         counted
        9         b        300    -             -               stands    | -         no_click
        10        ''       300    -             -               stands    | -         no_id
        11        a        300    -             -               withdrawn | 2         withdrawn"""
    rows = run("marts/attributed_actions", EVENTS, distinct_actions=orders, click_fates=TWO_CLICKS)
    assert_rows(rows, orders)


def test_an_order_finds_the_click_of_its_id_that_is_in_reach():
    clicks = "input_row click_time_s \n 1 100 \n 2 R+5000"
    orders = """
        time_s latest_time_s | click_row fate
        99     -             | -         before_click
        60     119           | 1         counted
        W+100  -             | 1         counted
        R+100  -             | 1         late
        R+101  -             | -         no_click
        R+5001 -             | 2         counted"""
    assert_rows(
        run("marts/attributed_actions", distinct_actions=orders, click_fates=clicks), orders
    )


def test_first_attribution_takes_the_first_click_within_w():
    orders = """
        time_s | click_row filed_s fate
        99     | -         99      no_click
        W+100  | 1         100     counted
        W+101  | 2         200     counted
        W+201  | 2         200     late"""
    spec = replace(EVENTS, attribution="first")
    rows = run("marts/attributed_actions", spec, distinct_actions=orders, click_fates=TWO_CLICKS)
    assert_rows(rows, orders)


def test_only_an_action_with_one_report_and_no_refund_is_lone():
    reports = """
        order_key action     is_kept replaced_s value | status    value
        a         conversion true    -          5     | stands    5
        b         conversion false   -          5     | left_out  5
        c         conversion true    9          5     | withdrawn 5
        x         conversion true    -          5     |
        x         conversion true    -          6     |
        y         conversion true    -          5     |
        y         ^refunded  true    -          5     |"""
    assert_rows(run("marts/compound_orders", staged_actions=reports), "order_key \n x \n y")
    rows = run("marts/lone_actions", staged_actions=reports, compound_orders="order_key \n x \n y")
    assert_rows(rows, reports)
