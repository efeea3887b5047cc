"""One training run, from its options to its published files."""

import os
import re
import time
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import torch

from gdfm.data_contracts._errors import GdfmError
from gdfm.data_contracts._output import claim_output, publish_file, write_json
from gdfm.data_contracts._steps import StepWrapper, unwrapped
from gdfm.training._dataset import Dataset
from gdfm.training._loop import PREDICTIONS_NAME, run_stream
from gdfm.training._methods import find_method
from gdfm.training._methods.base import Method
from gdfm.training._methods.baselines import final_label_loss
from gdfm.training._metrics import Scorer
from gdfm.training._networks import ConversionModel
from gdfm.training._pretraining import Setup, pretrain
from gdfm.training._settings import DEFAULT_PRESETS, make_settings
from gdfm.training._stream import check_long_enough

RUN_FORMAT_VERSION = 1


def train(
    data: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    method: str = "gdfm",
    seed: int = 0,
    preset: str | None = None,
    device: str = "auto",
    settings: Mapping[str, object] | None = None,
    _step: StepWrapper = unwrapped,
) -> dict[str, Any]:
    """Train `method` on the dataset in `data`, write the run to `out`, and return its metrics."""
    started = time.perf_counter()
    method_class = find_method(method)
    if seed < 0:
        raise GdfmError(f"--seed must be 0 or more, not {seed}.")
    dataset = Dataset(Path(data))
    preset = preset or DEFAULT_PRESETS[dataset.manifest.protocol]
    setup = Setup(dataset, make_settings(preset, settings or {}), seed, _find_device(device))
    check_long_enough(dataset)

    with claim_output(Path(out), "run") as scratch:
        model = _step(pretrain_model)(setup)
        prepared = _step(prepare_method)(setup, method_class, model)
        scorer, steps = _step(run_stream)(setup, prepared, scratch)
        metrics = {
            "format_version": RUN_FORMAT_VERSION,
            "method": prepared.name,
            "dataset": dataset.spec.name,
            "dataset_version_id": dataset.manifest.version_id,
            "protocol": dataset.manifest.protocol,
            **scorer.summary(),
            "preset": preset,
            "seed": seed,
            "device": str(setup.device),
            "settings": asdict(setup.settings) | {"hidden_sizes": [*setup.settings.hidden_sizes]},
            "stream_steps": steps,
            "seconds": round(time.perf_counter() - started, 2),
            **prepared.details(),
        }
        _step(save_run)(setup, model, scorer, metrics, scratch, Path(out))
    return metrics


def pretrain_model(setup: Setup) -> ConversionModel:
    label_counts = torch.from_numpy(setup.dataset.counts()[0, 0].sum(axis=0))
    return pretrain(
        setup,
        "conversion model",
        lambda: ConversionModel(setup.dataset.spec.features, setup.settings, label_counts),
        final_label_loss,
    )


def prepare_method(setup: Setup, method: type[Method], model: ConversionModel) -> Method:
    return method(model, setup)


def save_run(
    setup: Setup,
    model: ConversionModel,
    scorer: Scorer,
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
        "weights": {name: tensor.cpu() for name, tensor in model.state_dict().items()},
    }
    with (scratch / "model.pt").open("wb") as file:
        torch.save(checkpoint, file)
    pq.write_table(pa.Table.from_pylist(scorer.windows), scratch / "windows.parquet")
    write_json(scratch / "metrics.json", metrics)
    # metrics.json goes first and comes back last, so it never sits beside another run's files.
    (out / "metrics.json").unlink(missing_ok=True)
    for name in ("model.pt", PREDICTIONS_NAME, "windows.parquet", "metrics.json"):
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
