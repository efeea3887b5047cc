"""Preparing, checking and describing logs, comparing methods, the flows and the command line."""

from typing import TYPE_CHECKING

from gdfm.data_contracts.support.lazy import lazy_exports

if TYPE_CHECKING:
    from gdfm.pipelines.draft_spec import init
    from gdfm.pipelines.forecasting.forecast import forecast
    from gdfm.pipelines.loading.commands import append, preprocess
    from gdfm.pipelines.operating.forgetting import forget
    from gdfm.pipelines.operating.rebuilding import rebuild
    from gdfm.pipelines.operating.refreshing import refresh
    from gdfm.pipelines.operating.reporting import report
    from gdfm.pipelines.operating.status import status
    from gdfm.pipelines.own_model.table import training_set
    from gdfm.pipelines.reports.comparison.compare import compare
    from gdfm.pipelines.serving.exporting import export
    from gdfm.pipelines.serving.predictor import Predictor
    from gdfm.pipelines.serving.registry import rollback
    from gdfm.pipelines.serving.scoring import predict
    from gdfm.pipelines.simulation import simulate
    from gdfm.pipelines.validation.validating import validate

__all__ = [
    "Predictor",
    "append",
    "compare",
    "export",
    "forecast",
    "forget",
    "init",
    "predict",
    "preprocess",
    "rebuild",
    "refresh",
    "report",
    "rollback",
    "simulate",
    "status",
    "training_set",
    "validate",
]
__getattr__ = lazy_exports(
    __name__,
    {
        "Predictor": "serving.predictor",
        "append": "loading.commands",
        "compare": "reports.comparison.compare",
        "export": "serving.exporting",
        "forecast": "forecasting.forecast",
        "forget": "operating.forgetting",
        "init": "draft_spec",
        "predict": "serving.scoring",
        "preprocess": "loading.commands",
        "rebuild": "operating.rebuilding",
        "refresh": "operating.refreshing",
        "report": "operating.reporting",
        "rollback": "serving.registry",
        "simulate": "simulation",
        "status": "operating.status",
        "training_set": "own_model.table",
        "validate": "validation.validating",
    },
)
