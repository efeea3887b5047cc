"""`model.pt`: the network that scores clicks, with all that it takes to bin them."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import nn

from gdfm.data_contracts.spec.model import Spec
from gdfm.data_contracts.support.errors import GdfmError
from gdfm.training.data.dataset import Dataset
from gdfm.training.methods.alternative import ThroughActions
from gdfm.training.networks.features import FeatureNetwork
from gdfm.training.networks.models import ConversionModel, Head, Scores
from gdfm.training.persistence.resuming import MODEL_NAME
from gdfm.training.persistence.saved import damaged_error, load_tensors, save_tensors
from gdfm.training.settings import make_settings

_NETWORKS = {ConversionModel: "conversion", ThroughActions: "through actions"}


@dataclass(frozen=True)
class SavedModel:
    scores: Scores
    spec: Spec
    protocol: str
    bins: dict[str, dict[str, Any]]
    method: str
    learned_until_s: int | None
    data: Path | None
    """Where its dataset was."""
    spellings: dict[str, dict[str, str]]


def save_model(
    path: Path, model: nn.Module, dataset: Dataset, metrics: Mapping[str, Any], run: Path
) -> None:
    content = {
        key: metrics[key]
        for key in ("format_version", "method", "settings", "protocol", "learned_until_s")
    } | {
        "network": _NETWORKS.get(type(model), "own"),
        "data": os.path.relpath(dataset.root.resolve(), run.resolve()),
        "spec": dataset.spec.to_dict(),
        "bins": dataset.manifest.bins,
        "spellings": dataset.manifest.spellings,
        "weights": {name: tensor.cpu() for name, tensor in model.state_dict().items()},
    }
    save_tensors(path, content)


def copy_model(run: Path, path: Path, home: Path) -> None:
    """To `path`, from where it will move to the folder `home` and look for its dataset."""
    content = load_tensors(run / MODEL_NAME)
    content["data"] = os.path.relpath(run.resolve() / content["data"], home.resolve())
    save_tensors(path, content)


def load_model(run: Path) -> SavedModel:
    """From a folder that holds `model.pt`, or from that file."""
    path = run.expanduser()
    path = path if path.is_file() else path / MODEL_NAME
    if not path.is_file():
        raise GdfmError(f"{run} holds no {MODEL_NAME}. Make one with `gdfm train`.")
    saved = load_tensors(path)
    if saved.get("network") == "own":
        raise GdfmError(
            f"{path} holds a network of {saved['method']}'s own, which gdfm cannot build.\n"
            "Load its `weights` into that class yourself."
        )
    try:
        spec, weights = Spec.from_dict(saved["spec"]), saved["weights"]
        settings = make_settings("paper", saved["settings"])
        with torch.random.fork_rng(devices=[]):
            network: nn.Module
            if "head.bias" in weights:
                network = ConversionModel(spec.features, settings, weights["head.bias"].abs())
            else:
                network = ThroughActions(
                    *(
                        nn.Sequential(
                            FeatureNetwork(spec.features, settings),
                            Head(settings, weights[f"{name}.1.bias"]),
                        )
                        for name in ("labels", "actions")
                    )
                )
        network.load_state_dict(weights)
    except (KeyError, TypeError, RuntimeError) as error:
        raise damaged_error(path) from error
    return SavedModel(
        Scores(network).eval().requires_grad_(False),
        spec,
        saved["protocol"],
        saved["bins"],
        saved["method"],
        saved.get("learned_until_s"),
        path.parent.resolve() / saved["data"] if "data" in saved else None,
        saved.get("spellings", {}),
    )
