"""One training run, from its options to its published files."""

import copy
import math
import shutil
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from gdfm.data_contracts.coverage import is_pretraining_open, why_unscored, why_untrainable
from gdfm.data_contracts.store import read_manifest
from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.files import sha256_of, write_json
from gdfm.data_contracts.support.options import AnyPath, takes
from gdfm.data_contracts.support.output import claim_output
from gdfm.data_contracts.support.progress import log
from gdfm.data_contracts.support.publishing import publish_together
from gdfm.data_contracts.support.steps import step
from gdfm.training.data.dataset import Dataset
from gdfm.training.devices import find_device, reuse_freed_memory
from gdfm.training.evaluation.scoring import score_predictions
from gdfm.training.loop import Trainer, run_stream
from gdfm.training.methods import METHODS, find_method
from gdfm.training.methods.base import Method
from gdfm.training.networks.models import ConversionModel, score_names
from gdfm.training.optimize.learner import DivergedError
from gdfm.training.optimize.pretraining import Setup
from gdfm.training.optimize.ranks import Ranks, check_all_alike, join_ranks
from gdfm.training.optimize.starting import pretrain_model
from gdfm.training.optimize.worth import fit_worth
from gdfm.training.options import Train
from gdfm.training.persistence.journal import CHECKPOINT_NAME, UNFINISHED, Journal, Position
from gdfm.training.persistence.model import save_model
from gdfm.training.persistence.names import METRICS_NAME, MODEL_NAME, PREDICTIONS_NAME, WINDOWS_NAME
from gdfm.training.persistence.resuming import (
    RUN_FILES,
    Checkpoint,
    check_continues,
    find_checkpoint,
    finished_metrics,
    identify,
    judged_windows,
    method_of,
    preset_of,
)
from gdfm.training.settings import DEFAULT_METHODS, DEFAULT_PRESETS, make_settings


@takes(Train)
def train(options: Train) -> dict[str, Any]:
    """Train `method` on the dataset in `data`, write the run to `out`, and return its metrics.

    The defaults are seed 0 and `sequential`, or `gdfm` under the paper protocol; with `resume`,
    those of the checkpoint in `out`. The same run is not made twice, unless `force`. With
    `distributed`, all the processes of a `torchrun` make this call, and train one model together.
    """
    folder, method, resume = Path(options.out).expanduser(), options.method, options.resume
    preset, settings = options.preset, options.settings
    with ExitStack() as stack:
        ranks, found = Ranks(), find_device(options.device)
        if options.distributed:
            ranks, found = stack.enter_context(join_ranks(found))
        if ranks.is_first:
            scratch = stack.enter_context(claim_output(folder, "run"))
        else:
            scratch = Path(stack.enter_context(TemporaryDirectory(prefix="gdfm-")))
        checkpoint = ranks.first(find_checkpoint(folder) if resume and ranks.is_first else None)
        earlier: dict[str, Any] = checkpoint.content if checkpoint else {"seed": 0}
        if method is None and resume:
            method = earlier.get("method") or ranks.first(method_of(folder))
            if method and method not in METHODS:
                raise GdfmError(
                    f"{folder} was trained with your own {method}. Give --method again."
                )
        named = None if method is None else find_method(method)
        if checkpoint and preset in (None, earlier["preset"]):
            preset, settings = earlier["preset"], earlier["settings"] | dict(settings or {})
        preset = preset or ranks.first(preset_of([folder]))
        seed = earlier["seed"] if options.seed is None else options.seed
        setup = make_setup(Path(options.data), seed, preset, str(found), settings)
        setup = replace(setup, until_s=options._until_s, ranks=ranks)
        method_class = named or find_method(default_method(options.data))
        identity = identify(setup, method_class)
        check_all_alike(ranks.each(identity))
        if checkpoint:
            check_continues(checkpoint, setup, identity)
            has_grown = earlier["dataset_version_id"] != identity["dataset_version_id"]
            if has_grown and earlier.get("is_provisional"):
                log.info("More is known of the pretraining clicks, so the run starts afresh.")
                checkpoint = None
        check_can_train(setup, method_class)
        is_wanted = options.force or (resume and not checkpoint)
        metrics = finished_metrics(folder, identity) if ranks.is_first and not is_wanted else None
        if metrics:
            log.info("%s holds this very run already. --force makes it again.", folder)
            _discard(folder / UNFINISHED, scratch)
        return ranks.first(metrics) or ranks.first(
            _run(setup, method_class, folder, scratch, checkpoint, options.checkpoint_every_s)
        )


def default_method(data: AnyPath) -> str:
    return DEFAULT_METHODS[read_manifest(Path(data).expanduser()).protocol]


def run_method(
    setup: Setup,
    method: type[Method],
    out: Path,
    pretrained: Callable[[], ConversionModel],
) -> dict[str, Any]:
    """One of many runs that start from one pretrained model. It keeps no checkpoint."""
    with claim_output(out, "run") as scratch:
        return _run(setup, method, out, scratch, None, math.inf, pretrained)


def make_setup(
    data: Path, seed: int, preset: str | None, device: str, changes: Mapping[str, object] | None
) -> Setup:
    if seed < 0:
        raise GdfmError(f"--seed must be 0 or more, not {seed}.")
    make_settings(preset or "paper", changes or {})  # so that a typo fails before any data loads
    found = find_device(device)
    dataset = Dataset(data.expanduser())
    if not dataset.manifest.spec.features:
        raise GdfmError(
            f"{data} has no feature, and a model needs one.\nAdd `features`, `history` or "
            "`time_features: [hour]` to the spec, and prepare the log again."
        )
    preset = preset or DEFAULT_PRESETS[dataset.manifest.protocol]
    return Setup(dataset, make_settings(preset, changes or {}), seed, found, preset)


def check_can_train(setup: Setup, method: type[Method]) -> None:
    ages_s = method._under(setup.settings)._reveal_ages_s(setup)
    if cause := why_untrainable(setup.dataset.manifest, needs_final_labels=not ages_s):
        raise GdfmError(f"{setup.dataset.root} is too short to train {method.name} on: {cause}")
    if setup.spec.classes and not method.takes_classes:
        able = ", ".join(name for name, other in METHODS.items() if other.takes_classes)
        raise GdfmError(
            f"{method.name} cannot learn this dataset's multi-class outcome. Choose from: {able}."
        )


def _run(
    setup: Setup,
    method: type[Method],
    out: Path,
    scratch: Path,
    checkpoint: Checkpoint | None,
    every_s: float,
    pretrained: Callable[[], ConversionModel] | None = None,
) -> dict[str, Any]:
    """Only the first rank writes the run, and has its metrics."""
    reuse_freed_memory()
    fitted = dict(checkpoint.content["pretrained"]) if checkpoint else {}
    setup = replace(setup, settings=replace(setup.settings, **method.fixed_settings), fitted=fitted)
    header = identify(setup, method) | {"preset": setup.preset}
    if is_pretraining_open(setup.dataset.manifest):
        setup = replace(setup, open_ages_s=method._under(setup.settings)._reveal_ages_s(setup))
        header["is_provisional"] = True
    model = pretrained() if pretrained else pretrain_model(setup)
    started = time.perf_counter()
    trainer = Trainer(prepare_method(setup, method, model), setup)
    seen_version = (checkpoint.content if checkpoint else header)["dataset_version_id"]
    if not setup.ranks.is_first:
        if checkpoint:
            _restore(checkpoint, setup, trainer)
        window = checkpoint.content["window"] if checkpoint else 0
        run_stream(setup, trainer, Position(window), scratch, seen_version)
        return {}

    if not checkpoint:
        _discard(out / UNFINISHED, scratch)
    journal = Journal(out / UNFINISHED, score_names(setup.spec), header, every_s)
    if checkpoint:
        _restore(checkpoint, setup, trainer)
        journal.rewind(checkpoint.content, checkpoint.path)
        log.info("Carrying on from window %s.", f"{journal.window:,}")
    elif journal.has_checkpoints:
        journal.checkpoint(trainer.state_dict())
    try:
        run_stream(setup, trainer, journal, scratch, seen_version)
    except DivergedError:  # it would only diverge again
        _discard(journal.folder, scratch)
        raise
    scorer = score_predictions(
        setup.dataset, journal, judged_windows(out, checkpoint, setup.dataset.manifest)
    )
    metrics = {
        **header,
        "device": str(setup.device),
        "ranks": setup.ranks.count,
        "stream_steps": trainer.learner.steps,
        "learned_until_s": setup.spec.stream_start_s
        + journal.window * setup.spec.stream_window_s
        - 1,
        "seconds": round(time.perf_counter() - started, 2),
        **scorer.summary(),
        **trainer.method.details(),
    }
    if not metrics["scored_clicks"]:
        metrics["not_scored"] = why_unscored(setup.dataset.manifest)
    pq.write_table(pa.Table.from_pylist(scorer.windows), scratch / WINDOWS_NAME)
    save_run(setup, trainer, journal, metrics, scratch, out)
    return metrics


def _restore(checkpoint: Checkpoint, setup: Setup, trainer: Trainer) -> None:
    content = checkpoint.content
    has_grown = content["dataset_version_id"] != setup.dataset.manifest.version_id
    if has_grown and trainer.method.schedule().final_label:
        raise GdfmError(
            f"{trainer.method.name} learns from labels that were not yet known, so it cannot carry "
            "on after an append. Train it into a new folder."
        )
    try:
        trainer.load_state_dict(content)
    except (KeyError, RuntimeError, ValueError) as error:
        raise GdfmError(
            f"{checkpoint.path} does not fit {trainer.method.name} as it is now ({error}).\n"
            "Train it into a new folder."
        ) from error


@step(may_retry=True)
def prepare_method(setup: Setup, method: type[Method], model: ConversionModel) -> Method:
    with setup.seeded("method"):
        return method._under(setup.settings)(copy.deepcopy(model), setup)


@step(may_retry=False)
def save_run(
    setup: Setup,
    trainer: Trainer,
    journal: Journal,
    metrics: dict[str, Any],
    scratch: Path,
    out: Path,
) -> None:
    names = list(RUN_FILES)
    if journal.has_checkpoints:
        names.insert(0, CHECKPOINT_NAME)
        journal.write_checkpoint(scratch / CHECKPOINT_NAME, trainer.state_dict())
    else:
        (out / CHECKPOINT_NAME).unlink(missing_ok=True)
    journal.write_predictions(scratch / PREDICTIONS_NAME)
    worth = fit_worth(setup.dataset.version)
    save_model(scratch / MODEL_NAME, trainer.average.model, setup.dataset, metrics, out, worth)
    metrics["file_sha256"] = {name: sha256_of(scratch / name) for name in names[:-1]}
    write_json(scratch / METRICS_NAME, metrics)
    publish_together(scratch, out, names)
    _discard(journal.folder, scratch)


def _discard(folder: Path, scratch: Path) -> None:
    """In one step, so that a kill cannot leave a checkpoint without its scores."""
    if folder.exists():
        folder.rename(scratch / "discarded")
        shutil.rmtree(scratch / "discarded")
