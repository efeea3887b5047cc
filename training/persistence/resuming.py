"""Which earlier work in a run's folder can be used: a finished run, or a checkpoint."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

from gdfm.data_contracts.manifest import Manifest
from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.files import read_json, sha256_of
from gdfm.training.methods.base import Method
from gdfm.training.methods.fingerprint import source_fingerprint
from gdfm.training.optimize.pretraining import Setup
from gdfm.training.persistence.journal import latest_checkpoint
from gdfm.training.persistence.migrations import upgrade_checkpoint
from gdfm.training.persistence.names import METRICS_NAME, MODEL_NAME, PREDICTIONS_NAME, WINDOWS_NAME
from gdfm.training.persistence.saved import damaged_error, load_tensors, run_format_version
from gdfm.training.settings import PRESETS

RUN_FILES = (MODEL_NAME, PREDICTIONS_NAME, WINDOWS_NAME, METRICS_NAME)
_ONLY_FOR_SPEED = ("cache_frozen", "mixed_precision", "cuda_graphs")


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    content: dict[str, Any]


def identify(setup: Setup, method: type[Method]) -> dict[str, Any]:
    """What decides a run's results. A finished run with the same need not be repeated."""
    settings = replace(setup.settings, **method.fixed_settings)
    return {
        "format_version": run_format_version(setup.spec, settings),
        "method": method.name,
        "method_sha256": source_fingerprint(method._under(settings)),
        "dataset": setup.spec.name,
        "dataset_version_id": setup.dataset.manifest.version_id,
        "protocol": setup.dataset.manifest.protocol,
        "seed": setup.seed,
        "settings": settings.to_dict(),
        "until_s": setup.until_s,
    }


def finished_metrics(run: Path, identity: Mapping[str, Any]) -> dict[str, Any] | None:
    """Of the run in this folder, if it is whole and is the one that `identity` describes."""
    with suppress(OSError, ValueError, KeyError):
        metrics = read_json(run / METRICS_NAME)
        is_same = identity["method_sha256"] and identity.items() <= metrics.items()
        if is_same and all(
            sha256_of(run / name) == sha for name, sha in metrics["file_sha256"].items()
        ):
            return metrics
    return None


def preset_of(runs: Iterable[Path]) -> str | None:
    """That of the first of these folders to hold a run, which a new default must not replace."""
    for run in runs:
        with suppress(OSError, ValueError, KeyError, TypeError):
            if (preset := read_json(run / METRICS_NAME)["preset"]) in PRESETS:
                return str(preset)
    return None


def method_of(run: Path) -> str | None:
    with suppress(OSError, ValueError, KeyError, TypeError):
        return str(read_json(run / METRICS_NAME)["method"])
    return None


def find_checkpoint(run: Path) -> Checkpoint | None:
    path = latest_checkpoint(run)
    if path is None:
        return None
    content = load_tensors(path)
    if "window" not in content:
        raise damaged_error(path)
    return Checkpoint(path, upgrade_checkpoint(content))


def judged_windows(
    run: Path, checkpoint: Checkpoint | None, manifest: Manifest
) -> list[dict[str, Any]]:
    """Return the finished run's metrics of the windows whose scores and labels still stand."""
    if checkpoint is None or checkpoint.path.parent != run:
        return []
    spec, content = manifest.spec, checkpoint.content
    end_s = min(
        spec.stream_start_s + content["window"] * spec.stream_window_s,
        manifest.changed_from_s(content["dataset_version_id"]) - spec.stream_window_s + 1,
    )
    with suppress(OSError, ValueError, KeyError, TypeError):
        path = run / WINDOWS_NAME
        if sha256_of(path) == read_json(run / METRICS_NAME)["file_sha256"][WINDOWS_NAME]:
            with pq.ParquetFile(path) as file:
                return [row for row in file.read().to_pylist() if row["start_s"] < end_s]
    return []


def check_continues(checkpoint: Checkpoint, setup: Setup, identity: Mapping[str, Any]) -> None:
    earlier, manifest = checkpoint.content, setup.dataset.manifest
    if not manifest.grew_from(earlier["dataset_version_id"]):
        raise GdfmError(
            f"{checkpoint.path} is of another dataset: {setup.dataset.root} is neither the one it "
            "was trained on nor appended from that.\nTo start afresh, delete that run or name "
            "another folder."
        )
    before, now = (
        {key: run[key] for key in ("method", "seed")} | run["settings"]
        for run in (earlier, identity)
    )
    for key, value in ({"adaptive": False} | before).items():
        if ({"adaptive": False} | now).get(key) != value and key not in _ONLY_FOR_SPEED:
            raise GdfmError(
                f"{checkpoint.path} was trained with {key} {value}, not {now.get(key)}.\n"
                "Leave that option out to carry on. To start afresh, name another folder."
            )
