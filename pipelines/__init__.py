"""Simulating and preparing logs, comparing methods, the Prefect flows, and the command line."""

from typing import TYPE_CHECKING

from gdfm.data_contracts._lazy import lazy_exports

if TYPE_CHECKING:
    from gdfm.pipelines._compare.steps import compare
    from gdfm.pipelines._preprocess.steps import preprocess
    from gdfm.pipelines._simulate import simulate

__all__ = ["compare", "preprocess", "simulate"]
__getattr__ = lazy_exports(
    __name__,
    {"compare": "_compare.steps", "preprocess": "_preprocess.steps", "simulate": "_simulate"},
)
