"""From attributed actions to labels, snapshots and counts."""

from collections import Counter

from sql_models import JOINED, W, assert_rows, run


def test_the_first_order_gives_the_time_and_all_within_w_the_value():
    orders = """
        click_id time_s value fate    outcome_class
        1        20     5     counted 1
        1        10     6     counted 2
        1        W+1    70    late    1
        2        W+1    8     late    1
        -        10     9     no_id   1"""
    clicks = """
        click_id conversion_time_s conversion_value outcome_class
        1        10                11               2
        2        W+1               -                -"""
    assert_rows(run("marts/first_actions", actions=orders), clicks)


def test_a_click_s_conversion_is_withdrawn_with_its_last_order():
    orders = """
        click_id time_s value fate      withdrawn_time_s
        1        10     5     withdrawn 80
        1        20     6     withdrawn 70
        2        10     5     withdrawn 80
        2        20     6     counted   -"""
    clicks = """
        click_id conversion_time_s conversion_withdrawn_time_s withdrawn_delay_s withdrawn_value
        1        -                 80                          10                11
        2        20                -                           -                 -"""
    assert_rows(run("marts/first_actions", actions=orders), clicks)


def test_a_label_is_1_within_w_and_0_only_once_w_has_passed():
    clicks = """
        click_id click_time_s conversion_time_s | label conversion_delay_s conversion_logged_time_s
        1        0            W                 | 1     W                  W
        2        0            W+1               | 0     -                  W+1
        3        50           -                 | 0     -                  -
        4        51           -                 | -     -                  -
        5        51           51                | 1     0                  51"""
    rows = run("marts/outcomes", JOINED, timed_clicks=clicks, complete_until=W + 50)
    assert_rows(rows, clicks)


def test_a_snapshot_is_null_until_its_time_has_come():
    clicks = """
        click_id click_time_s conversion_delay_s | conversion_at_100s conversion_at_1000s
        1        0            100                | true               true
        2        0            101                | false              true
        3        0            -                  | false              false
        4        900          5                  | true               -
        5        901          5                  | -                  -"""
    assert_rows(run("marts/snapshots", outcomes=clicks, last_s=901, complete_until=W), clicks)


def test_counts_are_of_the_pretraining_clicks_that_were_watched_for_w():
    snapshots = """
        click_time_s conversion_at_100s conversion_at_1000s
        0            true               true
        0            false              true
        0            false              false
        4999         false              false
        4999         true               -
        5000         true               true  # the stream starts"""
    labels = "label \n 1 \n 1 \n 0 \n 0 \n 1 \n 1"
    rows = run("marts/counts", stored_snapshots=snapshots, stored_outcomes=labels)
    assert [(row["delta_s"], row["a"], row["y"], row["n"]) for row in rows] == [
        *[(100, 0, 0, 2), (100, 0, 1, 1), (100, 1, 0, 0), (100, 1, 1, 1)],
        *[(W, 0, 0, 2), (W, 0, 1, 0), (W, 1, 0, 0), (W, 1, 1, 2)],
    ]


def test_each_report_of_an_action_is_accounted_for_once():
    actions = """
        action     fate      reports lines
        conversion counted   3       2
        conversion late      1       1
        conversion withdrawn 2       1
        conversion no_click  1       1
        cart       counted   1       1
        cart       counted   1       1  # only a click's first counts
        ^refunded  no_sale   1       1"""
    counts = """
        section    name                  n
        accounting action                4
        accounting repeat                3
        accounting withdrawn             1
        accounting action_without_click  1
        accounting refund                1
        summary    orders                1
        summary    late_orders           1
        summary    withdrawn_orders      1
        summary    unmatched_conversions 1
        summary    further_lines         1
        summary    repeated_conversions  2"""
    rows = run("marts/action_counts", actions=actions)
    totals = Counter()
    for row in rows:  # a name may come twice
        totals[row["section"], row["name"]] += row["n"]
    assert_rows(
        [{"section": s, "name": name, "n": n} for (s, name), n in (+totals).items()], counts
    )


def test_the_chance_of_a_withdrawal_allows_for_conversions_that_are_still_young():
    # 1 of 4 goes at the age of 10 s, and 1 of the 2 that reach 30 s. So 3/4 * 1/2 stay for good.
    outcomes = """
        conversion_delay_s conversion_known_time_s conversion_withdrawn_time_s
        -                  50                      60
        -                  50                      80
        50                 -                       -
        80                 -                       -  # only 20 s old
        49                 -                       -  # from before any withdrawal could show
        -                  -                       -"""
    tables = {"stored_outcomes": outcomes, "stored_snapshots": "click_time_s" + "\n0" * 6}
    rows = run("marts/withdrawal_chances", JOINED, {"most_ages": 50}, end_s=100, **tables)
    assert_rows(rows, "age_s chance \n 0 0.625 \n 10 0.5 \n 30 0")


def test_a_hash_is_the_first_32_bits_of_the_md5():
    rows = run("marts/hashes", texts="text \n '' \n abc")  # two of RFC 1321's examples
    assert rows == [{"hash": 0xD41D8CD9}, {"hash": 0x90015098}]


def test_each_reported_amount_has_one_fate():
    orders = """
        action     value reported_value reports fate
        conversion 5     12             2       counted
        conversion -     3              2       counted
        conversion 1     1              1       no_click
        conversion 2     2              1       before_click
        cart       9     9              1       counted"""
    money = """
        fate      amount
        counted   5
        restated  10
        unmatched 3"""
    assert_rows(run("marts/money_by_fate", actions=orders), money)
