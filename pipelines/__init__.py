"""Preparing, checking and describing logs, comparing methods, the flows and the command line."""

from typing import TYPE_CHECKING

from gdfm.data_contracts._lazy import lazy_exports

if TYPE_CHECKING:
    from gdfm.pipelines._compare.steps import compare
    from gdfm.pipelines._init import init
    from gdfm.pipelines._preprocess.steps import preprocess
    from gdfm.pipelines._report import report
    from gdfm.pipelines._simulate import simulate
    from gdfm.pipelines._validation.steps import validate

__all__ = ["compare", "init", "preprocess", "report", "simulate", "validate"]
__getattr__ = lazy_exports(
    __name__,
    {
        "compare": "_compare.steps",
        "init": "_init",
        "preprocess": "_preprocess.steps",
        "report": "_report",
        "simulate": "_simulate",
        "validate": "_validation.steps",
    },
)
