"""From a run's newest model to a published version, as `refresh` and `rebuild` share it."""

import hashlib
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gdfm.data_contracts.manifest import Manifest
from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.files import write_json
from gdfm.data_contracts.support.steps import step
from gdfm.data_contracts.support.times import parse_duration
from gdfm.pipelines.operating.gate import Thresholds, judge_candidate
from gdfm.pipelines.options import Rebuild, Refresh
from gdfm.pipelines.reports.operations import describe_gate
from gdfm.pipelines.serving.exporting import write_export
from gdfm.pipelines.serving.registry import add_version, read_index
from gdfm.training.persistence.model import SavedModel, copy_model, load_model
from gdfm.training.persistence.names import METRICS_NAME, MODEL_NAME

_HOLDOUT_WINDOWS = 3
_MOST_LISTED = 5


@dataclass(frozen=True)
class Judged:
    model: SavedModel
    version: int | None
    """The one in use."""
    stays: bool
    comparison: dict[str, Any] | None = None
    """None if the model is not new, or if another stays."""

    @property
    def passes(self) -> bool:
        return self.comparison is not None and not self.comparison["failures"]

    def check(self, preface: str = "") -> None:
        if self.comparison and (failures := self.comparison["failures"]):
            stays = f"version {self.version} stays in use" if self.version else "none is published"
            causes = "".join(f"\n- {failure}" for failure in failures[:_MOST_LISTED])
            raise GdfmError(f"{preface}The new model failed its comparison, so {stays}.{causes}")


def learning_end_s(manifest: Manifest, holdout: str | None) -> int:
    """The clicks after it judge the model."""
    spec = manifest.spec
    usual_s = _HOLDOUT_WINDOWS * spec.stream_window_s + spec.revealing_times_s[0]
    newest_s = min(manifest.complete_until, manifest.parts[-1].last_time_s)
    return newest_s - (usual_s if holdout is None else parse_duration(holdout))


def judge_run(data: Path, run: Path, models: Path, options: Refresh | Rebuild) -> Judged:
    index, model = read_index(models), load_model(run)
    in_use = index["versions"][-1] if index["versions"] else {}
    is_known = _fingerprint(model) in [*index["withdrawn"], in_use.get("fingerprint")]
    if index["stays"] or is_known:
        return Judged(model, in_use["number"], index["stays"])
    thresholds = Thresholds(options.max_loss_increase, options.max_miscalibration)
    published = load_model(models) if in_use else None
    comparison = judge_candidate(data, model, published, thresholds, options.segments or ())
    if options._notify:
        options._notify("calibration", describe_gate(comparison))
    return Judged(model, in_use.get("number"), False, comparison)


def publish_if_passed(judged: Judged, run: Path, models: Path, scratch: Path) -> dict[str, Any]:
    version = judged.version
    if judged.comparison and judged.passes:
        version = publish_model(judged.model, judged.comparison, run, models, scratch)
    return {"comparison": judged.comparison, "version": version, "stays": judged.stays}


@step(may_retry=False)
def publish_model(
    model: SavedModel, comparison: dict[str, Any], run: Path, models: Path, scratch: Path
) -> int:
    (files := scratch / "version").mkdir()
    shutil.copyfile(run / METRICS_NAME, files / METRICS_NAME)
    if model.spec.history:
        copy_model(run, files / MODEL_NAME, models)
    else:
        shutil.copyfile(run / MODEL_NAME, files / MODEL_NAME)
    if (fingerprint := _fingerprint(model)) != _fingerprint(load_model(files)):
        raise GdfmError(f"{run} was trained on meanwhile, so nothing is published. Run this again.")
    write_json(files / "comparison.json", comparison)
    write_export(model, files)
    facts = {"learned_until_s": model.learned_until_s, "fingerprint": fingerprint}
    return add_version(models, scratch, files, facts)


def _fingerprint(model: SavedModel) -> str:
    digest = hashlib.sha256()
    for tensor in model.scores.state_dict().values():
        digest.update(tensor.numpy().tobytes())
    return digest.hexdigest()
