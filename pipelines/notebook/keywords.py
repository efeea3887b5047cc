"""Rewords the commands' messages for Python, where each flag is a keyword."""

import re
import shlex
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.options import flag_name, options_of
from gdfm.pipelines.options import Forecast, Init, Preprocess
from gdfm.training.options import Train

_KEYWORDS = {
    flag_name(option): option.name
    for command in (Init, Preprocess, Forecast, Train)
    for option in options_of(command)
}


def with_keywords(message: str) -> str:
    """Write `as_of` for --as-of, and the answer to a draft's question as a call of `Log`."""
    message = re.sub(r"(?<=, as in )--set (.+)$", _as_call, message)
    return re.sub(
        r"`?(?<![\w-])(--[a-z-]+)(?:`|\b)",
        lambda flag: f"`{_KEYWORDS[flag[1]]}`" if flag[1] in _KEYWORDS else flag[0],
        message,
    )


@contextmanager
def naming_keywords() -> Iterator[None]:
    try:
        yield
    except GdfmError as error:
        error.args = (with_keywords(str(error)),)
        raise


def _as_call(answer: re.Match[str]) -> str:
    with suppress(ValueError):  # a long answer is cut short, and may have lost its closing quote
        name, _, value = shlex.split(answer[1])[0].partition("=")
        field, _, entry = name.partition(".")
        return f"Log(..., {field}={ ({entry: value} if entry else value)!r})"
    return answer[0]
