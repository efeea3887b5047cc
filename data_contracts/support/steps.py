"""Lets Prefect make a task of each step, while the command line just calls it."""

from collections.abc import Callable
from typing import ParamSpec, Protocol, TypeVar

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class StepWrapper(Protocol):
    def __call__(self, step: Callable[Arguments, Result], /) -> Callable[Arguments, Result]: ...


def unwrapped(step: Callable[Arguments, Result], /) -> Callable[Arguments, Result]:
    return step
