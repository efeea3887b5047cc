"""Changes what a finished run's model says about its dataset, but not its weights."""

import shutil
from pathlib import Path
from typing import Any

from gdfm.data_contracts.support.files import read_json, sha256_of, write_json
from gdfm.data_contracts.support.publishing import publish_together
from gdfm.training.persistence.journal import CHECKPOINT_NAME, UNFINISHED
from gdfm.training.persistence.names import METRICS_NAME, MODEL_NAME
from gdfm.training.persistence.resuming import RUN_FILES
from gdfm.training.persistence.saved import damaged_error, load_tensors, save_tensors


def edit_run(source: Path, target: Path, scratch: Path, changes: dict[str, Any]) -> None:
    """In one step. The caller has the lock of `target`, which may be `source`."""
    names = [MODEL_NAME, METRICS_NAME]
    if source != target:
        names = [CHECKPOINT_NAME, *RUN_FILES]
        for name in names:
            shutil.copyfile(source / name, scratch / name)
        if (target / UNFINISHED).exists():
            (target / UNFINISHED).rename(scratch / UNFINISHED)
    save_tensors(scratch / MODEL_NAME, load_tensors(source / MODEL_NAME) | changes)
    try:
        metrics = read_json(source / METRICS_NAME)
        metrics["file_sha256"][MODEL_NAME] = sha256_of(scratch / MODEL_NAME)
    except (ValueError, KeyError, TypeError) as error:
        raise damaged_error(source / METRICS_NAME) from error
    write_json(scratch / METRICS_NAME, metrics)
    publish_together(scratch, target, names)
