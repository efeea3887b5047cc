"""The staging models, and that no model goes without a test."""

from pathlib import Path

import pytest
from sql_models import ALIASED, CLICKS, EVENTS, assert_rows, run

from gdfm import sql


def test_every_model_has_a_test():
    for folder in ("staging", "marts", "changes"):
        files = (Path(__file__).parents[1] / folder).glob("test_*.py")
        tests = "".join(path.read_text(encoding="utf-8") for path in files)
        models = [path.stem for path in (Path(sql.__file__).parent / folder).glob("*.sql")]
        assert models and [name for name in models if f'"{folder}/{name}"' not in tests] == []


def test_a_click_is_found_by_its_ids_or_their_stand_in_or_its_first_row():
    clicks = """
        input_row user item _stand_in _first_row _order_time_s | join_key first_row has_order
        1         ann  hat  -         -          50            | ann/hat  1         true
        2         -    -    random    -          -             | random   2         false
        3         -    -    ''        -          -             | /3       3         false
        4         -    -    ''        3          -             | /3       3         false"""
    assert_rows(run("staging/staged_clicks", EVENTS, click_reports=clicks), clicks)


def test_an_action_is_known_when_reported_or_else_no_earlier_than_its_load():
    inputs = """
        input known_from_s replaced_from_s replaced_s
        0     0            40              500
        1     500          -               -"""
    reports = """
        input_row input time_s reported_time_s | known_time_s replaced_s
        1         0     39     -               | 39           -
        2         0     40     -               | 40           500
        3         1     40     -               | 500          -
        4         1     900    -               | 900          -
        5         1     40     70              | 70           -
        6         1     901    -               |
        7         1     40     901             |"""
    rows = run("staging/staged_actions", action_reports=reports, inputs=inputs, until_s=900)
    assert_rows(rows, reports)


def test_a_tie_stands_once_due_and_matters_if_it_leads_to_an_action():
    inputs = """
        input known_from_s replaced_from_s
        0     0            40
        1     500          -"""
    reports = """
        input_row input action join_key time_s | owner account known_time_s
        1         0     ^tied  pc/@ann  39     | pc    @ann    39
        2         0     ^tied  pc/@ann  40     |
        3         1     ^tied  tv/@ann  40     | tv    @ann    500
        4         1     ^tied  tv/@bob  600    | tv    @bob    600
        5         1     ^tied  car/@bob 600    |
        6         1     ^tied  pc/@ann  901    |
        7         1     cart   pc/hat   600    |"""
    given = {"action_reports": reports, "latest_actions": "join_key\npc/hat", "inputs": inputs}
    assert_rows(run("staging/staged_ties", ALIASED, until_s=900, **given), reports)


def orders_among(reports, spec):
    orders = {}
    for row in run("staging/staged_actions", spec, action_reports=reports):
        orders.setdefault(row["order_key"], []).append(row["input_row"])
    return sorted(map(sorted, orders.values()))


def test_an_order_id_is_new_under_another_user_after_w_or_out_of_reach():
    reports = """
        input_row conversion_id join_key time_s
        1         x             ann/hat  0
        2         x             bob/hat  W
        3         y             ann/hat  0
        4         y             bob/hat  W+1
        5         z             ann/hat  0
        6         z             ann/cap  R
        7         q             ann/hat  0
        8         q             ann/hat  R+1"""
    assert orders_among(reports, EVENTS) == [[1, 2], [3], [4], [5, 6], [7], [8]]


def test_an_order_without_an_id_is_its_click_and_outside_the_clicks_shape_its_time():
    reports = """
        input_row join_key time_s
        1         a        10
        2         a        10
        3         a        11
        4         b        10
        5         ''       10
        6         ''       10"""
    assert orders_among(reports, EVENTS) == [[1, 2], [3], [4], [5], [6]]
    assert orders_among(reports, CLICKS) == [[1, 2, 3], [4], [5], [6]]


def test_a_minute_is_repeated_if_nearly_all_its_clicks_are():
    prints = """
        file time_s content blanks
        0    1      7       0
        1    1      7       0  # the same
        0    61     7       0
        1    61     7       0
        1    62     7       0  # one more
        0    121    7       0
        1    121    8       0  # another click in the same second
        0    181    7       1
        1    181    8       0  # a blank is filled in
        0    241    7       0
        0    242    7       0
        1    241    7       0
        1    242    7       0
        1    243    7       0  # one more among five"""
    minutes = """
        minute clicks earlier
        0      1      0
        1      2      -
        2      1      -
        3      1      0
        4      3      0"""
    rows = run("staging/repeated_minutes", fingerprints=prints, files="file\n0\n1")
    assert_rows([row for row in rows if row["file"] == 1], minutes)


def test_a_newer_export_repeats_most_clicks_or_all_of_a_few():
    minutes = """
        file minute clicks has_seconds earlier clicks_of_unknown_files | earlier
        1    0      3      true        0       -                       | 0
        1    5      90     true        -       -                       |  # it goes on after them
        2    0      2      true        0       -                       |
        2    1      90     true        -       -                       |  # most between differ
        2    2      2      true        0       -                       |
        3    0      1      true        0       -                       | 0
        4    0      1      false       0       -                       |  # it may be chance
        5    0      1      true        0       -                       |
        5    5      1      true        -       -                       |
        6    0      5      true        -       5                       | -1
        6    1      5      true        -       1                       |"""
    assert_rows(run("staging/newer_exports", repeated_minutes=minutes, files="file\n0"), minutes)


def test_a_rewritten_file_repeats_each_row_of_the_shared_span_once_at_most():
    prints = """
        input time_s key content
        0     5      1   0  # before the span
        0     11     2   0
        0     11     2   0
        1     11     2   9  # it repeats one of those two
        0     60     3   0
        1     60     3   9  # without seconds, the content must agree too
        1     71     4   0"""
    rows = run("staging/repeated_rows", fingerprints=prints, candidates="head_s\n11")
    assert_rows(rows, "time_s reports repeated \n 11 2 1 \n 60 1 0")


@pytest.mark.parametrize(
    ("pattern", "has_moved_on", "from_s"),
    [
        ("----++-+++", True, 4),  # a rolling export, of which one row was deleted
        ("+---++++++++", True, 4),  # with a stray old row
        ("----++-+++++++++++++", False, 4),  # trimmed, with nothing new
        ("-+++-+++-+", False, 0),  # deletions, also of its first row
        ("-+++++++++", False, 1),
        ("+-+--+-+--", True, None),  # other rows, as in a latest.csv
    ],
)
def test_a_file_replaces_its_earlier_self_but_for_the_old_end(pattern, has_moved_on, from_s):
    """Each sign is one second's row, which the new file repeats or lacks."""
    seconds = "".join(f"\n{second} {int(sign == '+')}" for second, sign in enumerate(pattern))
    candidates = f"first_s has_moved_on \n {pattern.index('+')} {str(has_moved_on).lower()}"
    rows = run(
        "staging/replaced_spans", repeated_rows=f"time_s repeated{seconds}", candidates=candidates
    )
    assert [row["from_s"] for row in rows] == [from_s] * (from_s is not None)


def test_an_order_of_a_click_older_than_the_export_s_is_not_deleted():
    seconds = """
        time_s repeated repeated_click_s absent_click_s
        10     1        8                -
        11     1        9                -
        12     0        -                2
        13     1        9                -
        14     0        -                9
        15     1        12               -"""
    candidates = "first_s has_moved_on \n 10 true"
    rows = run("staging/replaced_spans", repeated_rows=seconds, candidates=candidates)
    assert rows == [{"input": 1, "from_s": 13}]


def test_a_tombstone_takes_the_times_of_the_rows_before_it():
    tombstones = """
        input_row  record   updated_time_s  |  time_s  updated_time_s
        15         between  -               |  100     7
        16         dated    3               |  300     3
        17         early    -               |  400     10
        18         unknown  -               |  900     -
    """
    records = """
        input_row  record   time_s  updated_time_s
        10         between  100     7
        20         between  200     8
        11         dated    300     5
        21         early    400     9
    """
    found = run("staging/placed_tombstones", tombstones=tombstones, records=records, end_s=900)
    assert_rows(found, tombstones)
