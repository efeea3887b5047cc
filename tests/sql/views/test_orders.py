from dataclasses import replace

from sql_models import JOINED, assert_rows, run


def test_each_order_shows_its_own_net_value_and_whether_it_is_its_click_s_first():
    refunds = "order_row value ends_order \n 2 1 false \n 2 2 false \n 4 - true"
    actions = """
        conversion_id input_row action     click_id time_s value fate      | net_value is_first
        gone          1         conversion 0        5      10    withdrawn | 0         false
        second        2         conversion 0        20     10    counted   | 7         false
        first         3         conversion 0        10     10    counted   | 10        true
        returned      4         conversion 1        10     -     counted   | 0         true
        late          5         conversion 2        W+1    10    late      | 10        false
        -             6         cart       0        1      -     counted   |"""
    spec, context = replace(JOINED, has_refunds=True), {"has_reports": True}
    assert_rows(
        run("views/orders", spec, context, actions=actions, stored_refunds=refunds), actions
    )


def test_without_reports_a_click_has_one_order_at_most():
    clicks = """
        click_id click_time_s delay_s raw_delay_s | order_time_s known_time_s is_first fate
        0        100          30      20          | 120          130          true     counted
        1        100          -       W+1         | W+101        W+101        false    late
        2        100          -       -           |"""
    assert_rows(run("views/orders", JOINED, {"has_reports": False}, delays=clicks), clicks)
