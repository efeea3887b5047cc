"""The names of a dataset's own columns, which a user's columns must keep clear of."""

import re

from gdfm.data_contracts.spec.model import Spec

MADE_UP_KEY = "click_key"
_RESERVED = {
    *("click_id", "click_time_s", "split", "label", "delay_s", "raw_delay_s", "watched_s"),
    *("line", "input_row", "join_key", MADE_UP_KEY, "behaviour", "event_time_s"),
    *("reported_time_s", "conversion_id", "outcome_class", "outcome_click_id"),
    *("expected_click_id", "previous_time_s", "is_in_its_part", "complete_until"),
}


def is_reserved(name: str, actions: list[str]) -> bool:
    """Whether a user's column needs another name. Polars reads `*` and `^...$` as patterns."""
    of_actions = {
        f(action) for action in actions for f in (time_name, logged_time_name, delay_name)
    }
    return name.lower() in _RESERVED | of_actions or bool(re.match(r"\*$|\^", name))


def has_click_ids(spec: Spec) -> bool:
    """Whether the log itself gives each click an id."""
    return spec.shape != "events" and spec.click_key not in ([], [MADE_UP_KEY])


def time_name(action: str) -> str:
    """The column with the time at which an action became known."""
    return f"{action}_time_s"


def latest_name(time: str) -> str:
    """While a log is read: the column with the last second that a vague time may mean."""
    return f"^latest_{time}"


def logged_time_name(action: str) -> str:
    return f"{action}_logged_time_s"


def delay_name(action: str) -> str:
    return f"{action}_delay_s"


def flag_name(action: str, delta_s: int) -> str:
    return f"{action}_at_{delta_s}s"
