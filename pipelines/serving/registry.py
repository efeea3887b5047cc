"""A folder of published models: the one in use at its top, and earlier ones to go back to."""

import json
import shutil
from pathlib import Path
from typing import Any

from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.files import check_version, sha256_of, write_json
from gdfm.data_contracts.support.options import takes
from gdfm.data_contracts.support.output import claim_output
from gdfm.data_contracts.support.publishing import publish_file, publish_together
from gdfm.pipelines.options import Rollback

INDEX_NAME = "published.json"
MODELS_FORMAT_VERSION = 1
_KEPT_VERSIONS = 24


def read_index(models: Path) -> dict[str, Any]:
    """`versions` ends with the one in use. `withdrawn` has fingerprints of those rolled back."""
    path = models / INDEX_NAME
    if not path.exists():
        return {
            "format_version": MODELS_FORMAT_VERSION,
            "published": 0,
            "versions": [],
            "withdrawn": [],
        }
    try:
        index: dict[str, Any] = json.loads(path.read_bytes())
        check_version(path, index["format_version"], MODELS_FORMAT_VERSION)
        if not all(isinstance(version["number"], int) for version in index["versions"]):
            raise ValueError("a version has no number")
    except (ValueError, KeyError, TypeError) as error:
        raise GdfmError(f"{path} is damaged ({error}). Restore it from a copy.") from error
    return index


def add_version(models: Path, scratch: Path, files: Path, facts: dict[str, Any]) -> int:
    """Publish what is in the folder `files`, and return its number."""
    index = read_index(models)
    number = index["published"] + 1
    hashes = {path.name: sha256_of(path) for path in sorted(files.iterdir())}
    for name in hashes:
        publish_file(files / name, _folder(models, number) / name)
    versions = [*index["versions"], {"number": number, **facts, "file_sha256": hashes}]
    _put_in_use(
        models, scratch, index | {"published": number, "versions": versions[-_KEPT_VERSIONS:]}
    )
    return int(number)


@takes(Rollback)
def rollback(options: Rollback) -> dict[str, Any]:
    """Put the previous version in `models` back in use, and return its entry in the index."""
    folder = Path(options.models).expanduser()
    if not (folder / INDEX_NAME).exists():
        raise GdfmError(f"{folder} holds no published model. `gdfm refresh` publishes them.")
    with claim_output(folder, "models") as scratch:
        index = read_index(folder)
        *earlier, current = index["versions"]
        if not earlier:
            raise GdfmError(
                f"Version {current['number']} is the oldest in {folder}, and stays in use."
            )
        withdrawn = [*index["withdrawn"], current["fingerprint"]][-_KEPT_VERSIONS:]
        _put_in_use(folder, scratch, index | {"versions": earlier, "withdrawn": withdrawn})
    return dict(earlier[-1])


def _put_in_use(models: Path, scratch: Path, index: dict[str, Any]) -> None:
    version = index["versions"][-1]
    source = _folder(models, version["number"])
    names = [Path(name).name for name in version["file_sha256"]]
    for name, sha256 in zip(names, version["file_sha256"].values(), strict=True):
        if not (source / name).is_file() or sha256_of(source / name) != sha256:
            raise GdfmError(f"{source / name} is missing or has changed. The model in use stays.")
        shutil.copyfile(source / name, scratch / name)
    write_json(scratch / INDEX_NAME, index)
    publish_together(scratch, models, [*names, INDEX_NAME])
    kept = {_folder(models, entry["number"]) for entry in index["versions"]}
    for folder in (models / "versions").iterdir():
        if folder.name.isdecimal() and folder not in kept:
            shutil.rmtree(folder)


def _folder(models: Path, number: int) -> Path:
    return models / "versions" / f"{number:06}"
