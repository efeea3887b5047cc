"""`model.pt`: the network that scores clicks, with all that it takes to bin them."""

import copy
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from gdfm.data_contracts.migrations import upgrade_spec
from gdfm.data_contracts.spec.model import Spec
from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.progress import log
from gdfm.training.data.dataset import Dataset
from gdfm.training.methods.alternative import ThroughActions
from gdfm.training.networks.inference import evaluate
from gdfm.training.networks.models import ConversionModel, Head, Scores, score_names
from gdfm.training.networks.worth import WithWorth
from gdfm.training.persistence.graph import Replay, UntraceableError, trace
from gdfm.training.persistence.names import MODEL_NAME
from gdfm.training.persistence.saved import (
    damaged_error,
    load_tensors,
    save_tensors,
)
from gdfm.training.settings import make_settings

_NETWORKS = {ConversionModel: "conversion", ThroughActions: "through actions"}
_PROBES = 64
_FIRST_FORMAT_WITH_GRAPHS = 2


@dataclass(frozen=True)
class SavedModel:
    scores: nn.Module
    score_names: list[str]
    spec: Spec
    protocol: str
    bins: dict[str, dict[str, Any]]
    method: str
    learned_until_s: int | None
    data: Path | None
    """Where its dataset was."""
    spellings: dict[str, dict[str, str]]


def save_model(
    path: Path,
    model: nn.Module,
    dataset: Dataset,
    metrics: Mapping[str, Any],
    run: Path,
    worth: Mapping[str, Any],
) -> None:
    content: dict[str, Any] = {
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
    content |= {"worth": worth} if worth else {}
    save_tensors(path, content | _unless_standard(model, content, dataset.spec))


def _unless_standard(model: nn.Module, content: dict[str, Any], spec: Spec) -> dict[str, Any]:
    """What else it takes to load a network that a method has changed or brought."""
    rng, cpu = np.random.default_rng(0), torch.device("cpu")
    bins = np.stack([rng.integers(feature.bins, size=_PROBES) for feature in spec.features], axis=1)
    device = next(iter(model.state_dict().values()), torch.zeros(())).device
    scores = evaluate(model.eval(), bins, device)
    with suppress(KeyError, TypeError, RuntimeError):
        built = _build(spec, content).to(device)
        is_alike = [*map(type, built.modules())] == [*map(type, model.modules())]
        if is_alike and np.array_equal(evaluate(built, bins, device), scores):
            return {}
    try:
        graph = trace(
            model if device == cpu else copy.deepcopy(model).cpu(), torch.from_numpy(bins)
        )
        if not np.allclose(evaluate(Replay(graph), bins, cpu), scores, atol=1e-3):
            raise UntraceableError("its trace gives other scores")
    except UntraceableError as error:
        log.warning("This network cannot be traced, so it cannot be scored or exported: %s", error)
        return {"network": "own"}
    version = max(content["format_version"], _FIRST_FORMAT_WITH_GRAPHS)
    return {"format_version": version, "network": "graph", "graph": graph}


def _build(spec: Spec, saved: Mapping[str, Any]) -> nn.Module:
    if saved.get("network") == "graph":
        return Replay(saved["graph"]).eval()
    settings, weights = make_settings("paper", saved["settings"]), saved["weights"]

    def conversion_model() -> ConversionModel:
        crosses = next((weights[name] for name in weights if name.endswith(".crosses")), None)
        return ConversionModel(spec.features, settings, torch.ones(spec.labels), spec, crosses)

    network: nn.Module
    with torch.random.fork_rng(devices=[]):
        if "labels.1.bias" in weights:
            heads = (Head(settings, weights[f"{name}.1.bias"]) for name in ("labels", "actions"))
            network = ThroughActions(
                *(nn.Sequential(conversion_model().features, h) for h in heads)
            )
        else:
            network = conversion_model()
    network.load_state_dict(weights)
    return network.eval()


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
            "Train it again to see why, or load its `weights` into that class yourself."
        )
    try:
        spec = Spec.from_dict(upgrade_spec(saved["spec"]))
        scores: nn.Module = Scores(_build(spec, saved))
        if worth := saved.get("worth", {}):
            scores = WithWorth(scores, worth)
    except (KeyError, TypeError, ValueError, RuntimeError, UntraceableError) as error:
        raise damaged_error(path) from error
    return SavedModel(
        scores.eval().requires_grad_(False),
        [*score_names(spec), *worth],
        spec,
        saved["protocol"],
        saved["bins"],
        saved["method"],
        saved.get("learned_until_s"),
        path.parent.resolve() / saved["data"] if "data" in saved else None,
        saved.get("spellings", {}),
    )
