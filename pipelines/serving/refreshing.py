"""`gdfm refresh`: append, validate, train on, compare, and publish the model if it holds up."""

import hashlib
import shutil
from pathlib import Path
from typing import Any

from gdfm.data_contracts.store import open_version, read_manifest
from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.files import write_json
from gdfm.data_contracts.support.options import takes
from gdfm.data_contracts.support.output import claim_output
from gdfm.data_contracts.support.steps import step
from gdfm.data_contracts.support.times import parse_duration
from gdfm.pipelines.forecasting.steps import check_forecast, forecast
from gdfm.pipelines.options import Forecast, Refresh
from gdfm.pipelines.prepare.commands import append
from gdfm.pipelines.reports.summaries import describe_append, describe_forecast, describe_gate
from gdfm.pipelines.serving.exporting import write_export
from gdfm.pipelines.serving.gate import Thresholds, judge_candidate
from gdfm.pipelines.serving.registry import add_version, read_index
from gdfm.training.evaluation.summary import describe_run
from gdfm.training.persistence.journal import latest_checkpoint
from gdfm.training.persistence.model import SavedModel, copy_model, load_model
from gdfm.training.persistence.names import METRICS_NAME, MODEL_NAME
from gdfm.training.run import train

_HOLDOUT_WINDOWS = 3
_MOST_LISTED = 5


@takes(Refresh)
def refresh(options: Refresh) -> dict[str, Any]:
    """Returns the `manifest`, the `metrics`, the `comparison` and the `version` now in use.

    Raises `GdfmError` if the new data or the new model fails; the published model then stays.
    """
    thresholds = Thresholds(options.max_loss_increase, options.max_miscalibration)
    root, run_folder, folder = (
        Path(path).expanduser() for path in (options.data, options.run, options.models)
    )
    notify = options._notify or (lambda topic, summary: None)
    spec = read_manifest(root).spec
    usual_s = _HOLDOUT_WINDOWS * spec.stream_window_s + spec.revealing_times_s[0]
    holdout_s = usual_s if options.holdout is None else parse_duration(options.holdout)
    if options.forecast:  # so that a typo fails before anything is appended
        wanted = Forecast(root, options.forecast, run=run_folder, by=options.forecast_by)
        check_forecast(open_version(root), wanted)

    with claim_output(folder, "models") as scratch:
        index = read_index(folder)
        manifest = append(
            root,
            options.raw,
            until=options.until,
            memory_limit=options.memory_limit,
            max_bad_share=options.max_bad_share,
            max_lost_conversions=options.max_lost_conversions,
            cluster=options.cluster,
        )
        notify("dataset", describe_append(manifest, root))
        newest_s = min(manifest["complete_until"], manifest["parts"][-1]["last_time_s"])
        metrics = train(
            root,
            run_folder,
            method=options.method or (None if latest_checkpoint(run_folder) else "sequential"),
            device=options.device,
            settings=options.settings,
            resume=True,
            _until_s=newest_s - holdout_s,
        )
        notify("metrics", describe_run(metrics, run_folder))
        if options.forecast:  # also if the model is then refused: its rates are corrected there
            made = forecast(root, options.forecast, run=run_folder, by=options.forecast_by)
            notify("forecast", describe_forecast(made))
        result = {"manifest": manifest, "metrics": metrics, "comparison": None}

        files = scratch / "version"
        files.mkdir()
        shutil.copyfile(run_folder / METRICS_NAME, files / METRICS_NAME)
        if spec.history:
            copy_model(run_folder, files / MODEL_NAME, folder)
        else:
            shutil.copyfile(run_folder / MODEL_NAME, files / MODEL_NAME)
        candidate = load_model(files)
        fingerprint, in_use = _fingerprint(candidate), index["versions"][-1:]
        if fingerprint in [*index["withdrawn"], *(version["fingerprint"] for version in in_use)]:
            return result | {"version": in_use[0]["number"]}

        published = load_model(folder) if in_use else None
        if published and (published.bins, published.spec.classes) != (
            candidate.bins,
            candidate.spec.classes,
        ):
            raise GdfmError(f"{folder} holds models with other bins. Give --models a new folder.")
        comparison = judge_candidate(root, candidate, published, thresholds, options.segments or ())
        notify("calibration", describe_gate(comparison))
        if failures := comparison["failures"]:
            stays = f"version {in_use[0]['number']} stays in use" if in_use else "none is published"
            causes = "".join(f"\n- {failure}" for failure in failures[:_MOST_LISTED])
            raise GdfmError(f"The new model failed its comparison, so {stays}.{causes}")
        write_json(files / "comparison.json", comparison)
        facts = {"learned_until_s": metrics["learned_until_s"], "fingerprint": fingerprint}
        version = publish_model(candidate, folder, scratch, files, facts)
    return result | {"comparison": comparison, "version": version}


@step(may_retry=False)
def publish_model(
    model: SavedModel, models: Path, scratch: Path, files: Path, facts: dict[str, Any]
) -> int:
    write_export(model, files)
    return add_version(models, scratch, files, facts)


def _fingerprint(model: SavedModel) -> str:
    digest = hashlib.sha256()
    for tensor in model.scores.state_dict().values():
        digest.update(tensor.numpy().tobytes())
    return digest.hexdigest()
