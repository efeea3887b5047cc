"""`gdfm forget`: takes ids out of a dataset, its run and its published models.

Each of the three changes in one step, and running it again finishes what a kill left.
"""

import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

from gdfm.data_contracts import store
from gdfm.data_contracts.spec.model import RawColumn, Spec
from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.files import read_json, sha256_of, write_json
from gdfm.data_contracts.support.options import takes
from gdfm.data_contracts.support.output import claim_output, is_ours
from gdfm.data_contracts.support.publishing import publish_file
from gdfm.pipelines.engine.local import Engine, open_engine
from gdfm.pipelines.forecasting.inputs.recent import read_columns
from gdfm.pipelines.loading.forgotten import Forgotten
from gdfm.pipelines.loading.publishing import publish_version
from gdfm.pipelines.loading.scrubbing import Scrubbed, scrub
from gdfm.pipelines.loading.stored_reports import with_reports
from gdfm.pipelines.operating.requests import column_named, read_ids
from gdfm.pipelines.operating.swapping import discard, finish_swap, staging
from gdfm.pipelines.options import Forget
from gdfm.pipelines.serving.exporting import write_description
from gdfm.pipelines.serving.registry import kept_versions, put_in_use, read_index, version_folder
from gdfm.pipelines.validation.scope import Scope
from gdfm.training.persistence.editing import edit_run
from gdfm.training.persistence.model import load_model
from gdfm.training.persistence.names import MODEL_NAME
from gdfm.training.persistence.saved import load_tensors, save_tensors

_COMPARISON = "comparison.json"
_MAY_NAME_IDS = (MODEL_NAME, "features.json", "test_vectors.json", _COMPARISON)


@takes(Forget)
def forget(options: Forget) -> dict[str, Any]:
    """Returns the `column`, the number of `ids`, and how many `clicks` and `files` had any.

    `unmatched` counts the ids that no stored click had.
    """
    data = Path(options.data).expanduser()
    run, models = (Path(p).expanduser() if p else None for p in (options.run, options.models))
    spec = store.read_manifest(data).spec
    for folder in (run, models):
        if folder and not (folder / MODEL_NAME).is_file():
            raise GdfmError(f"{folder} holds no {MODEL_NAME}, so nothing was forgotten.")
    column = column_named(options.column, spec, _specs_of(models))
    ids = read_ids(options.values, column, spec)
    with ExitStack() as locks:
        locks.enter_context(claim_output(staging(data), "rebuild"))
        if models:
            for_models = locks.enter_context(claim_output(models, "models"))
        scratch = locks.enter_context(store.lock_for_writing(data))
        _discard_rebuild(data, run)
        previous = store.current_version(data).check_files()
        gone = Forgotten.of(previous).plus(column.name, ids)
        unmatched = _unmatched(previous, column, ids)
        with open_engine(scratch) as engine:
            scrubbed = _from_dataset(engine, previous, gone)

        def for_model(its: Spec) -> Forgotten:
            """One from before a rebuild may have the ids under a name that is gone."""
            return gone.also_in({*its.ids} - {*spec.ids}, column.name)

        if run:
            with claim_output(run, "run") as for_run:
                _from_run(run, for_run, for_model)
        if models:
            _from_models(models, for_models, for_model)
    counts = {"ids": len(ids), "clicks": scrubbed.clicks, "files": scrubbed.files}
    return {"column": column.source, "unmatched": unmatched} | counts


def _specs_of(models: Path | None) -> Iterator[Spec]:
    for entry in kept_versions(read_index(models)) if models else ():
        assert models
        yield load_model(version_folder(models, entry["number"])).spec


def _unmatched(version: store.Version, column: RawColumn, ids: pl.Series) -> int:
    if column.kind == "list" or column.name not in version.manifest.spec.ids:
        return 0
    for part in version.manifest.parts:
        stored = read_columns(version, [part], "clicks", [column.name]).to_series()
        ids = ids.filter(~ids.is_in(stored.drop_nulls().unique().implode()))
    return len(ids)


def _discard_rebuild(data: Path, run: Path | None) -> None:
    """One that was cut short has the ids too."""
    for left in staging(data).glob("dataset*"):
        shutil.rmtree(left)
    if run:
        finish_swap(data, run)
        if is_ours(staging(run), "run"):
            discard(staging(run))


def _from_dataset(engine: Engine, previous: store.Version, gone: Forgotten) -> Scrubbed:
    version = store.NewVersion(previous.folder, engine.scratch, previous)
    before = with_reports(engine, version)
    scrubbed = scrub(version, before, gone, before.all_files())
    scope = Scope(gone.stored_in(version, scrubbed.manifest), version.path, 1.0)
    manifest = publish_version(engine, version, scope, {})
    store.Version(previous.folder, manifest).sweep(spares_readers=False)
    return scrubbed


def _from_run(run: Path, scratch: Path, gone_for: Callable[[Spec], Forgotten]) -> None:
    model = load_model(run)
    if (bins := gone_for(model.spec).out_of(model.spec, model.bins)) != model.bins:
        edit_run(run, run, scratch, {"bins": bins})


def _from_models(models: Path, scratch: Path, gone_for: Callable[[Spec], Forgotten]) -> None:
    index = read_index(models)
    for entry in kept_versions(index):
        folder, new = version_folder(models, entry["number"]), scratch / str(entry["number"])
        new.mkdir()
        model = load_model(folder)
        gone = gone_for(model.spec)
        if (bins := gone.out_of(model.spec, model.bins)) != model.bins:
            write_description(replace(model, bins=bins), new)
            save_tensors(new / MODEL_NAME, load_tensors(folder / MODEL_NAME) | {"bins": bins})
        comparison = read_json(folder / _COMPARISON)
        for row in comparison["calibration"]:
            is_its = row["segment"] in {*gone.hashes, *gone.computed(model.spec)}
            if is_its and gone.is_named_in(row["value"] or ""):
                row["value"] = None
        write_json(new / _COMPARISON, comparison)
        for name in reversed(_MAY_NAME_IDS):  # the model last: it tells that the others are done
            if (new / name).exists():
                publish_file(new / name, folder / name)
            entry["file_sha256"][name] = sha256_of(folder / name)
    put_in_use(models, scratch, index)
