from sql_models import run


def test_the_repeated_id_with_the_most_different_times_comes_first():
    clicks = """
        join_key click_time_s fate
        a        10           click
        a        10           repeat
        b        10           click
        b        20           repeat
        c        10           click
        c        R+11         click  # an id that is used again is no repeat"""
    rows = run("checks/shared_click_ids", click_fates=clicks)
    assert rows == [{"join_key": "b", "times": 2}, {"join_key": "a", "times": 1}]
