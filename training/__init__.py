"""Trains and scores a method on a prepared dataset. Needs only torch, numpy and pyarrow."""

from typing import TYPE_CHECKING

from gdfm.data_contracts._lazy import lazy_exports

if TYPE_CHECKING:
    from gdfm.training._run import train

__all__ = ["train"]
__getattr__ = lazy_exports(__name__, {"train": "_run"})
