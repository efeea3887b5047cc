"""Marks the steps of a command. The command line just calls them; a flow makes each a task."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

Runner = Callable[[str, "functools.partial[Any]", bool], Any]
"""Runs a step, given its name, its call, and whether it may be tried again."""

_RUNNER: ContextVar[Runner] = ContextVar("runner", default=lambda name, call, may_retry: call())


def step(
    *, may_retry: bool
) -> Callable[[Callable[Arguments, Result]], Callable[Arguments, Result]]:
    """A step may be retried if it starts afresh from its inputs, and does not change them."""

    def decorate(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        @functools.wraps(function)
        def run(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
            call = functools.partial(function, *args, **kwargs)
            result: Result = _RUNNER.get()(function.__name__, call, may_retry)
            return result

        return run

    return decorate


@contextmanager
def running_steps_with(runner: Runner) -> Iterator[None]:
    token = _RUNNER.set(runner)
    try:
        yield
    finally:
        _RUNNER.reset(token)
