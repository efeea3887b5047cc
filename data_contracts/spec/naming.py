"""The names of a dataset's own columns, which a user's columns must keep clear of."""

import re

STAND_IN = "forgotten-"
"""How the random key starts that takes the place of a forgotten id."""
BETWEEN_IDS = "\x1f"
"""It joins the ids of a key, here and as `chr(31)` in SQL."""
BETWEEN_FORMATS = "\n"
"""It joins the formats of a time column that has several."""
ALIAS_MARK = "\x1e"
"""In a key it starts a `user_alias`, which may be spelled like some user."""
HAS_STAND_IN = f"^{STAND_IN}|[{BETWEEN_IDS}{ALIAS_MARK}]{STAND_IN}[0-9a-f]{{32}}"
"""A pattern for a forgotten key. With a `user_alias`, each of a key's ids has its own stand-in."""

_RESERVED = {
    *("click_id", "click_time_s", "split", "label", "delay_s", "raw_delay_s", "watched_s"),
    *("line", "input_row", "join_key", "click_key", "behaviour", "event_time_s"),
    *("reported_time_s", "conversion_id", "outcome_class", "outcome_click_id"),
    *("previous_click_id", "previous_time_s", "is_in_its_part", "complete_until"),
    *("_input", "_first_row", "_stand_in", "_is_kept", "_order_time_s", "_fate", "_updated_time_s"),
    "_spread_s",
}


def is_reserved(name: str, actions: list[str]) -> bool:
    """Whether a user's column needs another name. Polars reads `*` and `^...$` as patterns."""
    of_actions = {
        f(action) for action in actions for f in (time_name, logged_time_name, delay_name)
    }
    return name.lower() in _RESERVED | of_actions or bool(re.match(r"\*$|\^", name))


def time_name(action: str) -> str:
    """The column with the time to which an action's delay runs."""
    return f"{action}_time_s"


def latest_name(time: str) -> str:
    """While a log is read: the column with the last second that a vague time may mean."""
    return f"^latest_{time}"


def earliest_name(time: str) -> str:
    """While a log is read: the column with the start of the day or hour that a time names."""
    return f"^earliest_{time}"


def known_time_name(action: str) -> str:
    return f"{action}_known_time_s"


def logged_time_name(action: str) -> str:
    return f"{action}_logged_time_s"


def delay_name(action: str) -> str:
    return f"{action}_delay_s"


def flag_name(action: str, delta_s: int) -> str:
    return f"{action}_at_{delta_s}s"
