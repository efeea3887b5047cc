"""Trains and scores a method on a prepared dataset. Needs only torch, numpy and pyarrow."""

from typing import TYPE_CHECKING

from gdfm.data_contracts.support.lazy import lazy_exports

if TYPE_CHECKING:
    from gdfm.training.data.reveals import Reveals, Schedule
    from gdfm.training.methods.base import Method
    from gdfm.training.run import train

__all__ = ["Method", "Reveals", "Schedule", "train"]
__getattr__ = lazy_exports(
    __name__,
    {
        "Method": "methods.base",
        "Reveals": "data.reveals",
        "Schedule": "data.reveals",
        "train": "run",
    },
)
