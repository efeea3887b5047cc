"""From a refund's reports to the amount that counts."""

from sql_models import CLICKS, assert_rows, run


def test_an_order_s_refund_is_shared_by_the_amounts_of_its_lines():
    lines = """
        input_row action     order_key join_key value
        1         conversion x         hat      30
        2         conversion x         cap      10
        3         ^refunded  x         ''       8
        4         ^refunded  y         bag      5"""
    shares = """
        input_row join_key value logged_value reports
        3         cap      2     8            1
        3         hat      6     8            0
        4         bag      5     5            1"""
    assert_rows(run("marts/latest_refunds", order_lines=lines), shares)


def test_a_refund_in_the_sale_s_row_takes_back_what_its_total_has_grown_by():
    lines = """
        logged_time_s action     value | value
        5             conversion 50    |
        10            ^refunded  20    | 20
        20            ^refunded  35    | 15
        30            ^refunded  -     | -"""
    assert_rows(run("marts/latest_refunds", CLICKS, order_lines=lines), lines)


def test_a_refund_goes_to_its_own_order_or_else_to_the_last_before_it():
    sales = """
        input_row order_key conversion_id time_s
        1         x         x             10
        2         y         y             20"""
    refunds = """
        input_row action    order_key conversion_id time_s | order_row fate    reveal_time_s
        3         ^refunded x         x             W      | 1         counted W
        4         ^refunded x         x             W+1    | 1         late    W+1
        5         ^refunded y         y             15     | 2         counted 20
        6         ^refunded unnamed   -             30     | 2         counted 30
        7         ^refunded unnamed   -             9      | -         no_sale 9
        8         ^refunded z         z             30     | -         no_sale 30
        9         ^refunded x         x             R+1    | -         no_sale R+1"""
    rows = run("marts/attributed_refunds", distinct_actions=refunds, attributed_actions=sales)
    assert_rows(rows, refunds)


def test_refunds_take_back_no_more_than_their_order_and_are_whole_with_the_click_s_last():
    actions = """
        input_row action     order_row time_s value fate    | value fate    ends_order is_whole
        1         conversion -         10     50    counted |
        2         conversion -         20     30    counted |
        3         ^refunded  1         30     20    counted | 20    counted false      false
        4         ^refunded  1         40     40    counted | 30    capped  true       false
        5         ^refunded  2         50     -     counted | 30    counted true       true
        6         ^refunded  2         W+1    5     late    | 0     late    false      false
        7         ^refunded  -         60     5     no_sale | 0     no_sale false      false"""
    assert_rows(run("marts/refunds", actions=actions), actions)


def test_a_later_row_of_the_sale_lowers_or_withdraws_its_refund():
    lines = """
        input_row order_key action     logged_time_s updated_time_s value | status    value
        1         x         conversion 5             2              50    |
        2         x         ^refunded  10            1              30    | stands    10
        3         x         ^refunded  20            2              10    | stands    0
        4         y         conversion 5             2              50    |
        5         y         ^refunded  10            1              30    | withdrawn 30"""
    sales = "input_row \n 2 \n 3 \n 5"
    assert_rows(run("marts/latest_refunds", CLICKS, order_lines=lines, staged_actions=sales), lines)


def test_a_blank_amount_gets_no_share_of_a_refund():
    lines = """
        join_key action     value | value
        hat      conversion 40    | 10
        cap      conversion -     | 0
        ''       ^refunded  10    |"""
    assert_rows(run("marts/latest_refunds", order_lines=lines), lines)
