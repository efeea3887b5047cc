"""Runs one SQL model alone, on tables that are written as text.

A table's first line names its columns. `-` is null, `''` is empty text, and `/` joins two ids.
`@` starts an account.
`W` is the label window, and `R` the reach of W + 90 days; they can be added to, as in `W+1`.

Where a model gives a row for a row, one table can hold both. What is left of `|` goes in. What is
right of it comes out, under the key in the first column, and a row with nothing there is dropped.
"""

import json
import re
from collections import Counter
from dataclasses import replace

import duckdb

from gdfm.data_contracts.manifest import UNKNOWN_INPUT
from gdfm.data_contracts.spec.model import REFUNDED, Spec
from gdfm.data_contracts.spec.naming import ALIAS_MARK, BETWEEN_IDS
from gdfm.sql.loader import fill_in, render

W = 1_000
CLICKS = Spec("shop", 5_000, 100, [100, W], 100, ["conversion"], [], [], [], click_key=["id"])
JOINED = replace(CLICKS, shape="joined", behaviours={"refund": REFUNDED})
EVENTS = replace(JOINED, shape="events", click_key=["user", "item"])
ALIASED = replace(EVENTS, user_alias="account")

# Each table's columns, as `name=default`. A default is SQL, and a bare name is null.
_CLICK_REPORT = """id user item click_time_s=0 input_row=row _input=0 _first_row _stand_in
    _spread_s _is_kept=true _updated_time_s _order_time_s click_id _fate"""
_CLICK = """join_key='a' click_time_s=0 input_row=row input=0 first_row=input_row is_kept=true
    spread_s updated_time_s has_order=false click_id stored_fate"""
_REPORT = """input=0 input_row=row action='conversion' join_key='a' time_s=0 logged_time_s=time_s
    earliest_time_s latest_time_s reported_time_s updated_time_s conversion_id conversion_line
    value outcome_class is_kept=true"""
_DERIVED = f"{_REPORT} order_key='o' known_time_s=logged_time_s load=input file_rank=input"
_COUNTED = f"{_DERIVED} withdrawn_time_s reports=1 reported_value=value"
_LATEST = f"{_COUNTED} status='stands' logged_value lines=1 other_clicks=0"
_ACTION = f"""{_LATEST} click_id=0 click_row filed_s=0 fate='counted' reveal_time_s=logged_time_s
    order_row"""
_TABLES = {
    "inputs": """input load=input file_rank=input known_from_s=0 after_s=0 until_s=9000
        latest_s=9000 replaced_from_s cut_row replaced_in replaced_s""",
    "replaced_rows": "line replaced_in=1 replaced_s=0",
    "stored_keys": "line=row row_key first_input=0 time_s=0 is_dropped=false",
    "compared_keys": "row_key",
    "current_keys": "row_key time_s=0",
    "old_end": "first_s bulk_from_s",
    "updated_times": "time_s",
    "files": "file span_s=[0,599] feed=''",
    "fingerprints": "file input input_row=row time_s key=0 content=0 blanks=0 "
    "updated_time_s click is_forgotten=false",
    **dict.fromkeys(
        ["tombstones", "records"],
        "input=0 input_row=row record time_s=0 reported_time_s updated_time_s",
    ),
    "click_times": "click click_s",
    "repeated_rows": """input=1 time_s reports=1 repeated=1 repeated_updated_s absent_updated_s
        repeated_click_s absent_click_s""",
    "repeated_minutes": "file minute clicks has_seconds=true earlier clicks_of_unknown_files",
    "candidates": "input=1 earlier=0 first_s head_s=0 has_moved_on=false fewest_reports=1",
    **dict.fromkeys(["click_reports", "stored_clicks"], _CLICK_REPORT),
    **dict.fromkeys(["action_reports", "stored_actions"], _REPORT),
    "staged_clicks": _CLICK,
    "click_fates": f"{_CLICK} file_rank=input fate='click'",
    "staged_actions": f"""{_DERIVED} own_time_s=logged_time_s line_key=conversion_line replaced_s
        version_time_s=known_time_s rank_time_s=known_time_s""",
    "order_lines": f"{_COUNTED} stands=true was_kept=true clicks_named=1",
    **dict.fromkeys(["latest_actions", "distinct_actions"], _LATEST),
    **dict.fromkeys(["attributed_actions", "derived_actions", "actions"], _ACTION),
    **dict.fromkeys(["old_actions", "new_actions"], _ACTION),
    "staged_ties": "owner account time_s input_row=row known_time_s=time_s load=0",
    "tie_spells": "owner account time_s spell=0 known_time_s=time_s load=0",
    "account_windows": """action='conversion' order_key join_key='a' not_before_s=0 click_key
        from_s until_s known_time_s load""",
    "compound_orders": "order_key",
    **dict.fromkeys(["touched", "touched_keys"], "join_key from_s"),
    "changed_reports": "join_key conversion_id time_s",
    "timed_clicks": """click_id click_time_s=0 conversion_time_s outcome_class
        conversion_logged_time_s=conversion_time_s""",
    "outcomes": "click_id click_time_s=0 conversion_delay_s",
    "stored_outcomes": """click_id label conversion_delay_s conversion_known_time_s
        conversion_withdrawn_time_s""",
    "stored_snapshots": "click_id click_time_s=0 conversion_at_100s conversion_at_1000s",
    "stored_refunds": "order_row value ends_order=false",
    "delays": "click_id click_time_s delay_s raw_delay_s",
    "stored_loads": "load clicks_until_s added_orders",
    "texts": "text",
}
_TYPES = {
    "varchar": r"id|user|item|text|feed|action|status|_stand_in|.*(fate|_key)|conversion_(id|line)"
    r"|owner|account|record",
    "boolean": r"_?is_.*|has_.*|stands|was_kept|ends_order|.*_at_\d+s",
    "double": r".*value",
    "bigint[]": r"span_s",
    "bigint": r".*",
}
_STORED = {name: f"stored_{name}" for name in ("outcomes", "snapshots", "refunds", "loads")}
_STORED["actions"] = "actions"
_UNLESS_GIVEN = {
    "inputs": "input\n0\n1\n2",
    "until_s": 10**9,
    "unknown_file": UNKNOWN_INPUT,
}


def run(model, spec=JOINED, context=None, **given):
    """Return the model's rows. Of `given`, texts are its tables and numbers its parameters."""
    given = _UNLESS_GIVEN | given
    query = fill_in(render(model, spec, stored=_STORED, **context or {}), spec, **given)
    with duckdb.connect(config={"threads": 1}) as database:
        for name in _TABLES.keys() & re.findall(r"\w+", query):
            _create(database, name, given.get(name, ""))
        return database.sql(query).to_arrow_table().to_pylist()


def assert_rows(rows, table):
    """Compare the columns that the table names. The order of the rows does not matter."""
    names, *expected = (
        words[:1] + words[words.index("|") + 1 :] if "|" in words else words
        for words in _lines(table)
        if words[-1] != "|"
    )
    found = Counter(tuple(_comparable(row[name]) for name in names) for row in rows)
    wanted = Counter(tuple(_comparable(_cell(word)) for word in words) for words in expected)
    missing, extra = list((wanted - found).elements()), list((found - wanted).elements())
    assert found == wanted, f"Of {names},\nmissing: {missing}\nextra:   {extra}"


def _create(database, table, text):
    defaults = dict(column.partition("=")[::2] for column in _TABLES[table].split())
    types = {c: next(t for t in _TYPES if re.fullmatch(_TYPES[t], c)) for c in defaults}
    database.execute(f"create table {table} ({', '.join(f'{c} {t}' for c, t in types.items())})")
    names, *rows = _lines(re.sub(r"\|.*", "", text)) or [[]]
    assert set(names) <= set(defaults), f"{table} has only {list(defaults)}"
    for number, words in enumerate(rows, start=1):
        cells = dict(zip(names, map(_cell, words), strict=True))
        sql = {name: f"${name}" if name in cells else defaults[name] or "null" for name in defaults}
        columns = ", ".join(f"({sql[name]})::{types[name]} as {name}" for name in defaults)
        database.execute(
            f"insert into {table} select {columns} from (select {number} as row)", cells
        )


def _lines(text):
    """Split each line into words, without the comment after `#`."""
    return [words for line in text.splitlines() if (words := line.partition("#")[0].split())]


def _cell(word):
    if re.fullmatch(r"[WR]([+-]\d+)?", word):
        return {"W": W, "R": W + 90 * 86_400}[word[0]] + int(word[1:] or 0)
    try:
        return json.loads(word)
    except ValueError:
        return {"-": None, "''": ""}.get(
            word, word.replace("/", BETWEEN_IDS).replace("@", ALIAS_MARK)
        )


def _comparable(value):
    if isinstance(value, list):
        return tuple(value)
    return round(value, 6) if isinstance(value, float) else value
