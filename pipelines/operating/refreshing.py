"""`gdfm refresh`: append, validate, train on, compare, and publish the model if it holds up."""

from pathlib import Path
from typing import Any

from gdfm.data_contracts.store import read_manifest
from gdfm.data_contracts.support.options import takes
from gdfm.data_contracts.support.output import claim_output
from gdfm.pipelines.forecasting.forecast import check_forecast, forecast
from gdfm.pipelines.loading.commands import append
from gdfm.pipelines.loading.failures import recording_failure
from gdfm.pipelines.operating.candidates import Judged, judge_run, learning_end_s, publish_if_passed
from gdfm.pipelines.operating.swapping import finish_swap
from gdfm.pipelines.options import Forecast, Refresh
from gdfm.pipelines.reports.summaries import describe_append, describe_forecast
from gdfm.pipelines.serving.registry import read_index
from gdfm.training.evaluation.summary import describe_run
from gdfm.training.run import train


@takes(Refresh)
def refresh(options: Refresh) -> dict[str, Any]:
    """Returns the `manifest`, the `metrics`, the `comparison` and the `version` now in use.

    Raises `GdfmError` if the new data or the new model fails; the published model then stays.
    """
    data, run, models = (
        Path(path).expanduser() for path in (options.data, options.run, options.models)
    )
    notify = options._notify or (lambda topic, summary: None)
    with recording_failure(data, "refresh"):
        learning_end_s(read_manifest(data), options.holdout)  # so that a typo fails at once
        if options.forecast:
            wanted = Forecast(data, options.forecast, run=run, by=options.forecast_by)
            check_forecast(wanted)
        with claim_output(models, "models") as scratch:
            read_index(models)
            finish_swap(data, run)
            manifest = append(
                data,
                options.raw,
                until=options.until,
                memory_limit=options.memory_limit,
                max_bad_share=options.max_bad_share,
                max_lost_conversions=options.max_lost_conversions,
                cluster=options.cluster,
                subfolders=options.subfolders,
                conversions_until=options.conversions_until,
                look_back=options.look_back,
            )
            notify("dataset", describe_append(manifest, data))
            metrics = train(
                data,
                run,
                method=options.method,
                device=options.device,
                settings=options.settings,
                resume=True,
                _until_s=learning_end_s(read_manifest(data), options.holdout),
            )
            notify("metrics", describe_run(metrics, run))
            judged = judge_run(data, run, models, options)
            judged.check(_forecast(options, data, run, judged) if options.forecast else "")
            publication = publish_if_passed(judged, run, models, scratch)
    return {"manifest": manifest, "metrics": metrics} | publication


def _forecast(options: Refresh, data: Path, run: Path, judged: Judged) -> str:
    """Write the forecast, or say why the last one stays.

    A model that is refused still serves it, since the forecast corrects that one's rates. A broken
    feed does not.
    """
    assert options.forecast
    faults = judged.comparison["feed_failures"] if judged.comparison else []
    if faults and Path(options.forecast).expanduser().exists():
        return f"The forecast in {options.forecast} stays as it was. "
    made = forecast(data, options.forecast, run=run, by=options.forecast_by, _warnings=faults)
    if options._notify:
        options._notify("forecast", describe_forecast(made))
    return ""
