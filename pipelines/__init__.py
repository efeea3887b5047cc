"""Preparing, checking and describing logs, comparing methods, the flows and the command line."""

from typing import TYPE_CHECKING

from gdfm.data_contracts._lazy import lazy_exports

if TYPE_CHECKING:
    from gdfm.pipelines._compare.steps import compare
    from gdfm.pipelines._init import init
    from gdfm.pipelines._preprocess.append import append
    from gdfm.pipelines._preprocess.steps import preprocess
    from gdfm.pipelines._report import report
    from gdfm.pipelines._serving.export import export
    from gdfm.pipelines._serving.predict import predict
    from gdfm.pipelines._serving.predictor import Predictor
    from gdfm.pipelines._serving.refresh import refresh
    from gdfm.pipelines._serving.registry import rollback
    from gdfm.pipelines._simulate import simulate
    from gdfm.pipelines._validation.steps import validate

__all__ = [
    "Predictor",
    "append",
    "compare",
    "export",
    "init",
    "predict",
    "preprocess",
    "refresh",
    "report",
    "rollback",
    "simulate",
    "validate",
]
__getattr__ = lazy_exports(
    __name__,
    {
        "Predictor": "_serving.predictor",
        "append": "_preprocess.append",
        "compare": "_compare.steps",
        "export": "_serving.export",
        "init": "_init",
        "predict": "_serving.predict",
        "preprocess": "_preprocess.steps",
        "refresh": "_serving.refresh",
        "report": "_report",
        "rollback": "_serving.registry",
        "simulate": "_simulate",
        "validate": "_validation.steps",
    },
)
