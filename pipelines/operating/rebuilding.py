"""`gdfm rebuild`: a new dataset and run beside the live ones, which go on until the swap."""

import hashlib
import time
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from gdfm.data_contracts import store
from gdfm.data_contracts.manifest import Manifest
from gdfm.data_contracts.spec.loading import load_spec
from gdfm.data_contracts.spec.model import Spec
from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.files import read_json
from gdfm.data_contracts.support.options import takes
from gdfm.data_contracts.support.output import claim_output, is_ours
from gdfm.data_contracts.support.progress import log
from gdfm.pipelines.loading.commands import append, prepare, writing
from gdfm.pipelines.loading.period import parse_until, start_before, with_pretraining
from gdfm.pipelines.loading.stored_reports import check_reports_suffice, load_reports
from gdfm.pipelines.operating.candidates import Judged, judge_run, learning_end_s, publish_if_passed
from gdfm.pipelines.operating.lost_days import check_no_day_is_lost, warn_of_missing_files
from gdfm.pipelines.operating.swapping import discard, finish_swap, staging, swap_dataset
from gdfm.pipelines.options import Preprocess, Rebuild
from gdfm.pipelines.reports.summaries import describe_dataset
from gdfm.pipelines.serving.past import has_history_for
from gdfm.pipelines.serving.registry import read_index
from gdfm.training.evaluation.summary import describe_run
from gdfm.training.methods import METHODS, find_method
from gdfm.training.persistence.model import load_model
from gdfm.training.persistence.names import METRICS_NAME
from gdfm.training.persistence.resuming import find_checkpoint
from gdfm.training.run import train
from gdfm.training.settings import make_settings

_WAIT_S = 3_600
"""For a refresh that is under way when it is time to swap."""
_READING = ("memory_limit", "max_bad_share", "max_lost_conversions", "cluster", "subfolders")


@takes(Rebuild)
def rebuild(options: Rebuild) -> dict[str, Any]:
    """Return the new `manifest`, and as `refresh` does the `metrics`, `comparison` and `version`.

    Until the swap a failure changes nothing. If the new model fails its comparison, this raises
    `GdfmError` after the swap, and the published model serves until a later one passes.
    """
    data = Path(options.data).expanduser()
    run, models = (Path(p).expanduser() if p else None for p in (options.run, options.models))
    notify = options._notify or (lambda topic, summary: None)
    learning_end_s(store.read_manifest(data), options.holdout)  # so that a typo fails at once
    _check_folders(run, models)
    built, result = staging(data) / "dataset", dict[str, Any]()
    with claim_output(staging(data), "rebuild"), ExitStack() as locks:
        if run:
            finish_swap(data, run, _WAIT_S)
        training = _training_options(run, options) if run else {}
        loads_then = _prepare(store.open_version(data), built, options)
        if run:
            _drop_other_run(staging(run), built, training)
            _train(built, staging(run), training, options)

        log.info("Swapping, once nothing else writes to %s.", data)
        if models:
            for_models = locks.enter_context(claim_output(models, "models", _WAIT_S))
        scratch = locks.enter_context(claim_output(data, "dataset", _WAIT_S))
        _catch_up(store.current_version(data), built, options, loads_then)
        version = store.current_version(built)
        result["manifest"] = version.manifest.to_dict()
        notify("dataset", describe_dataset(result["manifest"], data))
        judged = None
        if run:
            result["metrics"] = _train(built, staging(run), training, options)
            notify("metrics", describe_run(result["metrics"], run))
        if run and models:
            judged = judge_run(built, staging(run), models, options)
            _check_published_can_go_on(judged, models, version.manifest)

        swap_dataset(version, data, scratch)
        if run:
            finish_swap(data, run, _WAIT_S)
        if run and models and judged:
            result |= publish_if_passed(judged, run, models, for_models)
        discard(built)
    with suppress(OSError):
        staging(data).rmdir()
    if judged:
        judged.check(f"{data} and {run} are rebuilt. ")
    return result


def _check_folders(run: Path | None, models: Path | None) -> None:
    """Now, and not after hours of work."""
    for folder, is_its_kind in (
        (run, run and is_ours(run, "run")),
        (models, models and is_ours(models, "models")),
    ):
        if folder and folder.exists() and not is_its_kind and any(folder.iterdir()):
            raise GdfmError(f"{folder} holds other files, so it is left alone. Name another.")
    if models:
        read_index(models)


def _prepare(live: store.Version, built: Path, options: Rebuild) -> int:
    """Make the new dataset, and return how many loads the live one has had."""
    manifest = live.manifest
    spec = manifest.spec if options.spec is None else load_spec(options.spec)
    if spec.shape == "totals":
        raise GdfmError(f"{options.spec} is a spec of totals. Give it to `gdfm preprocess`.")
    if manifest.earlier_versions or options.until is not None:
        spec = replace(spec, complete_until_s=None)
    left = store.readable_version(built)  # by a rebuild that was cut short
    is_spent = left and (
        left.manifest.earlier_versions or manifest.grew_from(left.manifest.version_id)
    )
    spec = spec.with_wider_hashes(options.hash_width)
    if not _has_logs(options):
        _prepare_from_reports(live, spec, built, options, left if not is_spent else None)
        return len(manifest.loads)
    wanted = Preprocess(
        spec.name,
        options.raw,
        built,
        protocol=manifest.protocol if manifest.protocol in spec.protocols else None,
        **_ends(manifest, options),
        force=bool(is_spent),
        **{name: getattr(options, name) for name in _READING},
    )
    prepare(spec, wanted, heir_of=live)
    warn_of_missing_files(live, store.current_version(built))
    if not options.force:
        check_no_day_is_lost(live, store.current_version(built))
    return len(manifest.loads)


def _ends(live: Manifest, options: Rebuild) -> dict[str, Any]:
    """Return where the new dataset ends: by default where the live one does, as it was told."""
    if options.until is not None:
        return {"until": options.until}
    load = live.loads[-1]
    is_stated = load.basis in ("stated", "stated_before") and not (
        live.spec.complete_until_s and len(live.loads) == 1
    )
    until_s = load.until_s if load.until_s <= time.time() else live.end_s
    return {"until": until_s, "conversions_until": load.complete_until if is_stated else None}


def _has_logs(options: Rebuild) -> bool:
    return not isinstance(options.raw, list | tuple) or bool(options.raw)


def _prepare_from_reports(
    live: store.Version, spec: Spec, built: Path, options: Rebuild, left: store.Version | None
) -> None:
    """What a rebuild that was cut short has `left` is kept, if it was made in the same way."""
    stored, has_own_start = live.manifest, not spec.starts_with_log
    check_reports_suffice(stored, spec)
    if options.spec is None:
        has_own_start = stored.has_own_start
    if spec.starts_with_log:
        start_s = start_before(stored.parts[0].first_time_s, spec.stream_window_s)
        spec = replace(spec, valid_from_s=start_s, starts_with_log=False)
    spec = with_pretraining(spec, stored.parts[0].first_time_s, stored.parts[-1].last_time_s)
    recipe = hashlib.sha256(repr([spec, options.until, stored.version_id]).encode()).hexdigest()
    if not (left and left.manifest.recipe == recipe and left.is_whole()):
        empty = Manifest(
            "", spec, stored.protocol, has_reports=True, has_own_start=has_own_start, recipe=recipe
        )
        _load_reports(live, built, options, empty)


def _load_reports(
    live: store.Version, built: Path, options: Rebuild, empty: Manifest | None
) -> None:
    with writing(built, options) as (folder, engine):
        previous = None if empty else store.current_version(folder)
        before = empty or store.read_manifest(folder)
        until_s = None if options.until is None else parse_until(options.until, before.spec)
        version = store.NewVersion(folder, engine.scratch, previous)
        load_reports(engine, version, before, live, until_s)


def _catch_up(live: store.Version, built: Path, options: Rebuild, loads_then: int) -> None:
    """Add what was appended to the live dataset meanwhile."""
    if len(live.manifest.loads) == loads_then:
        return
    if not _has_logs(options):
        _load_reports(live, built, options, None)
    else:
        reading = {name: getattr(options, name) for name in _READING}
        append(built, options.raw, **_ends(live.manifest, options), **reading)
        if not options.force:
            check_no_day_is_lost(live, store.current_version(built))


def _training_options(run: Path, options: Rebuild) -> dict[str, Any]:
    """Those of the live run, with what is given."""
    earlier: dict[str, Any] = {"method": "sequential", "seed": 0, "preset": None, "settings": {}}
    with suppress(OSError, ValueError, KeyError):
        metrics = read_json(run / METRICS_NAME)
        earlier = {key: metrics[key] for key in earlier}
    if options.method is None and earlier["method"] not in METHODS:
        raise GdfmError(
            f"{run} was trained with your own {earlier['method']}. Give --method again."
        )
    method = find_method(options.method or earlier["method"])
    fixed = METHODS[earlier["method"]].fixed_settings if earlier["method"] in METHODS else {}
    settings = {key: value for key, value in earlier["settings"].items() if key not in fixed}
    settings |= options.settings or {}
    make_settings(earlier["preset"] or "paper", settings)
    return earlier | {"method": method, "settings": settings, "device": options.device}


def _drop_other_run(left: Path, built: Path, training: dict[str, Any]) -> None:
    """What a rebuild that was cut short has trained is kept only if it is wanted again."""
    if not is_ours(left, "run"):
        return
    with suppress(GdfmError):
        if checkpoint := find_checkpoint(left):
            its, method = checkpoint.content, training["method"]
            wanted = its["settings"] | training["settings"] | method.fixed_settings
            if (
                store.read_manifest(built).grew_from(its["dataset_version_id"])
                and (its["method"], its["seed"]) == (method.name, training["seed"])
                and make_settings(its["preset"], wanted).to_dict() == its["settings"]
            ):
                return
    discard(left)


def _train(built: Path, run: Path, training: dict[str, Any], options: Rebuild) -> dict[str, Any]:
    end_s = learning_end_s(store.read_manifest(built), options.holdout) if options.models else None
    return train(built, run, resume=True, _until_s=end_s, **training)


def _check_published_can_go_on(judged: Judged, models: Path, manifest: Manifest) -> None:
    if judged.passes or judged.version is None:
        return
    if not has_history_for(load_model(models).spec, manifest.spec):
        cause = (
            "The published model needs history that the new dataset lacks, so nothing is swapped."
        )
        judged.check(f"{cause} ")
        raise GdfmError(f"{cause} End its stay with `gdfm rollback {models} --release`.")
