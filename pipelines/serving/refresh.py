"""`gdfm refresh`: append, validate, train on, compare, and publish the model if it holds up."""

import hashlib
import os
import shutil
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from gdfm.data_contracts.manifest import parse_manifest
from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.output import claim_output, write_json
from gdfm.data_contracts.support.steps import StepWrapper, unwrapped
from gdfm.data_contracts.support.times import parse_duration
from gdfm.pipelines.ingest.sources import AnyPath
from gdfm.pipelines.prepare.append import LATEST, append
from gdfm.pipelines.serving.export import write_export
from gdfm.pipelines.serving.gate import Thresholds, judge_candidate
from gdfm.pipelines.serving.registry import add_version, read_index
from gdfm.training.persistence.journal import latest_checkpoint
from gdfm.training.persistence.model import SavedModel, load_model
from gdfm.training.persistence.resuming import METRICS_NAME, MODEL_NAME
from gdfm.training.run import train

_HOLDOUT_WINDOWS = 3
_MOST_LISTED = 5


def refresh(
    data: str | os.PathLike[str],
    raw: AnyPath | Sequence[AnyPath],
    *,
    run: str | os.PathLike[str],
    models: str | os.PathLike[str],
    until: int | str = LATEST,
    holdout: str | None = None,
    max_loss_increase: float = 0.01,
    max_miscalibration: float = 1.5,
    segments: Sequence[str] = (),
    method: str | None = None,
    device: str = "auto",
    settings: Mapping[str, object] | None = None,
    memory_limit: str = "2GB",
    max_bad_share: float = 0.01,
    cluster: str | None = None,
    _step: StepWrapper = unwrapped,
    _notify: Callable[[str, dict[str, Any]], None] = lambda *_: None,
) -> dict[str, Any]:
    """Returns the `manifest`, the `metrics`, the `comparison` and the `version` now in use.

    Raises `GdfmError` if the new data or the new model fails; the published model then stays.
    """
    thresholds, folder = (
        Thresholds(max_loss_increase, max_miscalibration),
        Path(models).expanduser(),
    )
    root, run_folder = Path(data).expanduser(), Path(run).expanduser()
    spec = parse_manifest(root).spec
    usual_s = _HOLDOUT_WINDOWS * spec.stream_window_s + spec.revealing_times_s[0]
    holdout_s = usual_s if holdout is None else parse_duration(holdout)

    with claim_output(folder, "models") as scratch:
        index = read_index(folder)
        manifest = append(
            root,
            raw,
            until=until,
            memory_limit=memory_limit,
            max_bad_share=max_bad_share,
            cluster=cluster,
            _step=_step,
        )
        _notify("manifest", manifest)
        newest_s = min(manifest["complete_until"], manifest["parts"][-1]["last_time_s"])
        metrics = train(
            root,
            run_folder,
            method=method or (None if latest_checkpoint(run_folder) else "sequential"),
            device=device,
            settings=settings,
            resume=True,
            _until_s=newest_s - holdout_s,
            _step=_step,
        )
        _notify("metrics", metrics)
        result = {"manifest": manifest, "metrics": metrics, "comparison": None}

        files = scratch / "version"
        files.mkdir()
        for name in (MODEL_NAME, METRICS_NAME):
            shutil.copyfile(run_folder / name, files / name)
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
        comparison = _step(judge_candidate)(root, candidate, published, thresholds, segments)
        _notify("comparison", comparison)
        if failures := comparison["failures"]:
            stays = f"version {in_use[0]['number']} stays in use" if in_use else "none is published"
            causes = "".join(f"\n- {failure}" for failure in failures[:_MOST_LISTED])
            raise GdfmError(f"The new model failed its comparison, so {stays}.{causes}")
        write_json(files / "comparison.json", comparison)
        facts = {"learned_until_s": metrics["learned_until_s"], "fingerprint": fingerprint}
        version = _step(publish_model)(candidate, folder, scratch, files, facts)
    return result | {"comparison": comparison, "version": version}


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
