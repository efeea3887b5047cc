from sql_models import JOINED, assert_rows, run

from gdfm.data_contracts.columns import view_columns


def test_the_stored_loads_are_shown_and_an_older_dataset_has_none():
    loads = """
        load clicks_until_s added_orders
        0    100            3
        1    200            0"""
    assert_rows(run("views/loads", JOINED, {"has_loads": True}, stored_loads=loads), loads)
    context = {"has_loads": False, "dictionary": view_columns(JOINED)}
    assert run("views/loads", JOINED, context, stored_loads=loads) == []
