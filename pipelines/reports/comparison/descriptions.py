"""What the page says of each row. A method's sentence is the first paragraph of its docstring."""

import inspect

from gdfm.training.methods.base import Method


def describe_method(method: type[Method]) -> str:
    """Use the class's own docstring only, since an inherited one describes another method."""
    summary = " ".join(inspect.cleandoc(method.__doc__ or "").split("\n\n")[0].split())
    return summary or f"The class {method.__name__} has no docstring to describe it."


def describe_outside_scores(file_name: str) -> str:
    return (
        f"Another tool's scores, read from {file_name} and judged by the same clicks. They are "
        "one run, so no interval covers how its training varies. Whether it knew only the past "
        "is not checked."
    )
