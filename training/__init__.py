"""Trains and scores a method on a prepared dataset. Needs only torch, numpy and pyarrow."""

import os
from typing import TYPE_CHECKING

from gdfm.data_contracts.support.lazy import lazy_exports

# An idle OpenMP thread spins for long, which starves another process on the same cores. It reads
# these once, when torch is first imported.
if "OMP_WAIT_POLICY" not in os.environ:
    os.environ.setdefault("GOMP_SPINCOUNT", "3000")
    os.environ.setdefault("KMP_BLOCKTIME", "0")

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
