"""Which earlier work in a run's folder can be used: a finished run, or a checkpoint."""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.files import sha256_of
from gdfm.training.methods import source_fingerprint
from gdfm.training.methods.base import Method
from gdfm.training.optimize.pretraining import Setup
from gdfm.training.persistence.journal import latest_checkpoint
from gdfm.training.persistence.names import METRICS_NAME, MODEL_NAME, PREDICTIONS_NAME
from gdfm.training.persistence.saved import damaged_error, load_tensors, run_format_version
from gdfm.training.settings import PRESETS

RUN_FILES = (MODEL_NAME, PREDICTIONS_NAME, "windows.parquet", METRICS_NAME)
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
        metrics: dict[str, Any] = json.loads((run / METRICS_NAME).read_bytes())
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
            if (preset := json.loads((run / METRICS_NAME).read_bytes())["preset"]) in PRESETS:
                return str(preset)
    return None


def find_checkpoint(run: Path) -> Checkpoint | None:
    path = latest_checkpoint(run)
    if path is None:
        return None
    content = load_tensors(path)
    if "window" not in content:
        raise damaged_error(path)
    return Checkpoint(path, content)


def check_continues(checkpoint: Checkpoint, setup: Setup, identity: Mapping[str, Any]) -> None:
    earlier, manifest = checkpoint.content, setup.dataset.manifest
    if earlier["dataset_version_id"] not in (manifest.version_id, *manifest.earlier_versions):
        raise GdfmError(
            f"{checkpoint.path} is of another dataset: {setup.dataset.root} is neither the one it "
            "was trained on nor appended from that.\nTrain without --resume, or into another --out."
        )
    before, now = (
        {key: run[key] for key in ("method", "seed")} | run["settings"]
        for run in (earlier, identity)
    )
    for key, value in ({"adaptive": False} | before).items():
        if ({"adaptive": False} | now).get(key) != value and key not in _ONLY_FOR_SPEED:
            raise GdfmError(
                f"{checkpoint.path} was trained with {key} {value}, not {now.get(key)}.\n"
                "Leave that option out to carry on, or train without --resume."
            )
