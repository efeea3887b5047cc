"""One training run, from its options to its published files."""

import copy
import os
import re
import time
from collections.abc import Callable, Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import torch

from gdfm.data_contracts._errors import GdfmError
from gdfm.data_contracts._output import claim_output, publish_file, write_json
from gdfm.data_contracts._steps import StepWrapper, unwrapped
from gdfm.training._dataset import Dataset
from gdfm.training._loop import PREDICTIONS_NAME, Streamed, run_stream
from gdfm.training._methods import METHODS, find_method, source_fingerprint
from gdfm.training._methods.base import Method
from gdfm.training._methods.baselines import final_label_loss
from gdfm.training._networks import ConversionModel
from gdfm.training._pretraining import Setup, pretrain
from gdfm.training._settings import DEFAULT_PRESETS, make_settings
from gdfm.training._stream import check_long_enough

RUN_FORMAT_VERSION = 1
RUN_FILES = ("model.pt", PREDICTIONS_NAME, "windows.parquet", "metrics.json")


def train(
    data: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    method: str | type[Method] = "gdfm",
    seed: int = 0,
    preset: str | None = None,
    device: str = "auto",
    settings: Mapping[str, object] | None = None,
    _step: StepWrapper = unwrapped,
) -> dict[str, Any]:
    """Train `method` on the dataset in `data`, write the run to `out`, and return its metrics."""
    method_class = find_method(method)
    setup = make_setup(Path(data), seed, preset, device, settings)
    return run_method(setup, method_class, Path(out), lambda: _step(pretrain_model)(setup), _step)


def make_setup(
    data: Path, seed: int, preset: str | None, device: str, changes: Mapping[str, object] | None
) -> Setup:
    if seed < 0:
        raise GdfmError(f"--seed must be 0 or more, not {seed}.")
    make_settings(preset or "paper", changes or {})  # so that a typo fails before any data loads
    found = _find_device(device)
    dataset = Dataset(data.expanduser())
    preset = preset or DEFAULT_PRESETS[dataset.manifest.protocol]
    return Setup(dataset, make_settings(preset, changes or {}), seed, found, preset)


def identify(setup: Setup, method: type[Method]) -> dict[str, Any]:
    """What decides a run's results. A finished run with the same need not be repeated."""
    settings = asdict(setup.settings) | method.fixed_settings
    return {
        "format_version": RUN_FORMAT_VERSION,
        "method": method.name,
        "method_sha256": source_fingerprint(method),
        "dataset": setup.spec.name,
        "dataset_version_id": setup.dataset.manifest.version_id,
        "protocol": setup.dataset.manifest.protocol,
        "seed": setup.seed,
        "settings": settings | {"hidden_sizes": [*setup.settings.hidden_sizes]},
    }


def check_can_train(setup: Setup, method: type[Method]) -> None:
    check_long_enough(setup.dataset)
    if setup.spec.classes and not method.takes_classes:
        able = ", ".join(name for name, other in METHODS.items() if other.takes_classes)
        raise GdfmError(
            f"{method.name} cannot learn this dataset's multi-class outcome. Choose from: {able}."
        )


def run_method(
    setup: Setup,
    method: type[Method],
    out: Path,
    pretrained: Callable[[], ConversionModel],
    step: StepWrapper,
) -> dict[str, Any]:
    check_can_train(setup, method)
    setup = replace(setup, settings=replace(setup.settings, **method.fixed_settings))
    out = out.expanduser()
    with claim_output(out, "run") as scratch:
        model = pretrained()
        started = time.perf_counter()
        prepared = step(prepare_method)(setup, method, model)
        streamed = step(run_stream)(setup, prepared, scratch)
        metrics = {
            **identify(setup, method),
            "preset": setup.preset,
            "device": str(setup.device),
            "stream_steps": streamed.steps,
            "seconds": round(time.perf_counter() - started, 2),
            **streamed.scorer.summary(),
            **prepared.details(),
        }
        step(save_run)(setup, streamed, metrics, scratch, out)
    return metrics


def pretrain_model(setup: Setup) -> ConversionModel:
    label_counts = setup.counts()[0, 0].sum(dim=0)
    return pretrain(
        setup,
        "conversion model",
        lambda: ConversionModel(setup.dataset.spec.features, setup.settings, label_counts),
        final_label_loss,
    )


def prepare_method(setup: Setup, method: type[Method], model: ConversionModel) -> Method:
    return method(copy.deepcopy(model), setup)


def save_run(
    setup: Setup,
    streamed: Streamed,
    metrics: dict[str, Any],
    scratch: Path,
    out: Path,
) -> None:
    manifest = setup.dataset.manifest
    # Only tensors and plain values, so that it loads with `weights_only=True`.
    checkpoint = {
        "format_version": RUN_FORMAT_VERSION,
        "method": metrics["method"],
        "settings": metrics["settings"],
        "protocol": manifest.protocol,
        "spec": asdict(manifest.spec),
        "bins": manifest.bins,
        "weights": {name: tensor.cpu() for name, tensor in streamed.model.state_dict().items()},
    }
    with (scratch / "model.pt").open("wb") as file:
        torch.save(checkpoint, file)
    pq.write_table(pa.Table.from_pylist(streamed.scorer.windows), scratch / "windows.parquet")
    write_json(scratch / "metrics.json", metrics)
    # metrics.json goes first and comes back last, so it never sits beside another run's files.
    (out / "metrics.json").unlink(missing_ok=True)
    for name in RUN_FILES:
        publish_file(scratch / name, out / name)


def _find_device(name: str) -> torch.device:
    name = name.lower()
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if not re.fullmatch(r"cpu|cuda(:(0|[1-9][0-9]?))?", name):
        raise GdfmError(f"Unknown device {name!r}. Choose from: auto, cpu, cuda, cuda:N.")
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise GdfmError(
            f"--device {name}: PyTorch {torch.__version__} finds {torch.cuda.device_count()} CUDA "
            "device(s). Use --device cpu, or install a CUDA build of PyTorch."
        )
    return device
