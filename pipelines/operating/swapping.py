"""Where a rebuild keeps its dataset and its run, and how they take the live ones' places.

The dataset goes first, in one step. A kill just after that leaves a finished run that belongs to
the live dataset, and the next `refresh` or `rebuild` puts it in place.
"""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from gdfm.data_contracts import store
from gdfm.data_contracts.support.files import read_json
from gdfm.data_contracts.support.output import claim_output, is_ours
from gdfm.data_contracts.support.steps import step
from gdfm.sql.connection import views_script
from gdfm.training.persistence.editing import edit_run
from gdfm.training.persistence.names import METRICS_NAME


def staging(live: Path) -> Path:
    return store.beside(live, "rebuilding")


@step(may_retry=False)
def swap_dataset(built: store.Version, data: Path, scratch: Path) -> None:
    """The caller has the lock of `data`. `built` stays whole, in case this is cut short."""
    version = store.NewVersion(data, scratch, None)
    for name in built.manifest.file_sizes:
        try:
            os.link(built.path(name), version.path_to_write(name))
        except OSError:  # another disk, or no links
            shutil.copyfile(built.path(name), version.path_to_write(name))
    shutil.copytree(built.folder / store.VALIDATION, version.validation_folder)
    version.publish(built.manifest, views_script(Path(), built.manifest))


def finish_swap(data: Path, run: Path, wait_s: float = 0) -> None:
    built = staging(run)
    if not (is_ours(built, "run") and is_run_of(built, data)):
        return
    with claim_output(run, "run", wait_s) as scratch:
        if not is_run_of(run, data):
            edit_run(built, run, scratch, {"data": os.path.relpath(data.resolve(), run.resolve())})
    discard(built)


def is_run_of(run: Path, data: Path) -> bool:
    with suppress(OSError, ValueError, KeyError):
        version_id = read_json(run / METRICS_NAME)["dataset_version_id"]
        return store.read_manifest(data).grew_from(version_id)
    return False


def discard(folder: Path) -> None:
    """Its hidden marker goes last, so that what a kill leaves is still known as ours."""
    for path in sorted(folder.iterdir(), key=lambda path: path.name.startswith(".gdfm-")):
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink()
    folder.rmdir()
