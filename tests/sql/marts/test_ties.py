"""The models that take an action to the clicks of its account."""

from dataclasses import replace

from sql_models import ALIASED, assert_rows, run


def test_a_spell_ends_with_another_account_or_out_of_reach():
    ties = """
        time_s owner account known_time_s | account spell known_time_s
        1      pc    @ann    50           | @ann    1     50
        2      pc    @ann    2            | @ann    1     2
        3      pc    @ann    90           | @ann    1     2
        4      pc    @ann    4            | -       2     4
        4      pc    @bob    4            |
        5      pc    @bob    5            | @bob    3     5
        R+6    pc    @bob    R+6          | @bob    4     R+6"""
    assert_rows(run("marts/tie_spells", ALIASED, staged_ties=ties), ties)


def test_a_shared_device_is_divided_midway_between_the_ties_so_far():
    spells = """
        owner account time_s spell known_time_s
        pc    @bob    100    1     100
        pc    @ann    200    2     700
        pc    @bob    400    3     400
        tv    @ann    250    1     250"""
    actions = """
        order_key join_key time_s
        early     @ann/hat 199
        then      @ann/hat 240
        later     tv/hat   500"""
    windows = """
        order_key click_key from_s   until_s known_time_s
        then      pc/hat    150      240     700
        later     pc/hat    150      299     700
        later     @ann/hat  -7776500 500     250"""
    rows = run("marts/account_windows", ALIASED, tie_spells=spells, latest_actions=actions)
    assert_rows(rows, windows)


def test_the_last_or_the_first_open_click_of_all_windows_is_taken():
    given = {
        "account_windows": """
            order_key click_key from_s until_s not_before_s
            o         pc/hat    0      500     W+150
            o         tv/hat    250    W+150   W+150""",
        "click_fates": """
            input_row join_key click_time_s fate
            1         pc/hat   100          click
            2         pc/hat   300          click
            3         pc/hat   450          withdrawn
            4         pc/hat   501          click""",
        "stored_clicks": """
            input_row user item click_time_s _fate
            3         pc   hat  450          click
            5         tv   hat  200          click
            6         tv   hat  400          click""",
    }
    for attribution, click_row in (("last", 6), ("first", 2)):
        rows = run("marts/tied_clicks", replace(ALIASED, attribution=attribution), **given)
        assert_rows(rows, f"order_key click_row\no {click_row}")
