"""Trains and scores a method on a prepared dataset. Needs only torch, numpy and pyarrow."""

from typing import TYPE_CHECKING

from gdfm.data_contracts._lazy import lazy_exports

if TYPE_CHECKING:
    from gdfm.training._methods.base import Method
    from gdfm.training._reveals import Reveals, Schedule
    from gdfm.training._run import train

__all__ = ["Method", "Reveals", "Schedule", "train"]
__getattr__ = lazy_exports(
    __name__,
    {"Method": "_methods.base", "Reveals": "_reveals", "Schedule": "_reveals", "train": "_run"},
)
