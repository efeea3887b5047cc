"""Checks what was read from JSON against the annotations of the dataclass that now holds it.

Training must run without pydantic.
"""

from dataclasses import is_dataclass
from types import UnionType
from typing import Any, Literal, get_args, get_origin


def check_shape(value: Any, kind: Any, name: str) -> None:
    """Raises `ValueError`, with the name of the first field that holds something else."""
    outer, inner = get_origin(kind), get_args(kind)
    if outer is UnionType:
        if value is not None:
            check_shape(value, inner[0], name)
    elif outer is Literal:
        if value not in inner:
            raise ValueError(f"{name} is none of {', '.join(inner)}")
    elif kind is not Any and not isinstance(value, int | float if kind is float else outer or kind):
        raise ValueError(f"{name} is no {(outer or kind).__name__}")
    elif outer:
        for element in value.values() if outer is dict else value:
            check_shape(element, inner[-1], name)
    elif is_dataclass(kind):
        for field, its_kind in kind.__annotations__.items():
            check_shape(getattr(value, field), its_kind, field)
