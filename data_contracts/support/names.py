"""Matches names as people type them."""

import re
from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from functools import lru_cache


@lru_cache(maxsize=4_096)
def plain_name(name: str) -> str:
    """A column's name without case or spacing, so that `Click Time` is `click_time`."""
    return re.sub(r"[\s_-]+", "", name).casefold()


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the closest known word, if any is close."""
    by_case = {name.casefold(): name for name in known}
    close = get_close_matches(word.casefold(), by_case, n=1)
    return f" Did you mean {by_case[close[0]]!r}?" if close else ""


def listed(names: Sequence[str], most: int = 3) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if names[most:] else "")
