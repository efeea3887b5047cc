"""A folder of published models: the one in use at its top, and earlier ones to go back to."""

import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.files import check_version, read_json, sha256_of, write_json
from gdfm.data_contracts.support.options import takes
from gdfm.data_contracts.support.output import claim_output
from gdfm.data_contracts.support.publishing import publish_file, publish_together
from gdfm.data_contracts.support.shapes import check_shape
from gdfm.pipelines.options import Rollback
from gdfm.training.persistence.names import MODEL_NAME

INDEX_NAME = "published.json"
WEIGHTS_FILE = "model.onnx.data"
"""Only a very large model has it."""
MODELS_FORMAT_VERSION = 1
_KEPT_VERSIONS = 24
_ENTRY = {"number": int, "learned_until_s": int, "fingerprint": str, "file_sha256": dict[str, str]}


def read_index(models: Path) -> dict[str, Any]:
    """Return the folder's index.

    `versions` ends with the one in use, and `set_aside` has those that were rolled back from.
    `withdrawn` has the fingerprints of the latter. While `stays`, nothing new is published.
    """
    path, later = models / INDEX_NAME, {"set_aside": [], "stays": False}
    if not path.exists():
        empty = {"published": 0, "versions": [], "withdrawn": []}
        return {"format_version": MODELS_FORMAT_VERSION} | empty | later
    try:
        index = read_json(path)
        index |= {key: value for key, value in later.items() if key not in index}
        check_version(path, index["format_version"], MODELS_FORMAT_VERSION)
        check_shape(index["published"], int, "published")
        check_shape(index["withdrawn"], list[str], "withdrawn")
        for version in [index["versions"][-1], *kept_versions(index)]:
            for key, kind in _ENTRY.items():
                check_shape(version[key], kind, key)
    except (ValueError, LookupError, TypeError) as error:
        raise GdfmError(f"{path} is damaged ({error}). Restore it from a copy.") from error
    return index


def kept_versions(index: dict[str, Any]) -> list[dict[str, Any]]:
    return sorted([*index["versions"], *index["set_aside"]], key=lambda entry: entry["number"])


def add_version(models: Path, scratch: Path, files: Path, facts: dict[str, Any]) -> int:
    """Publish what is in the folder `files`, and return its number."""
    index = read_index(models)
    number = index["published"] + 1
    hashes = {path.name: sha256_of(path) for path in sorted(files.iterdir())}
    shutil.rmtree(version_folder(models, number), ignore_errors=True)  # left by a kill
    for name in hashes:
        publish_file(files / name, version_folder(models, number) / name)
    versions = [*index["versions"], {"number": number, **facts, "file_sha256": hashes}]
    versions = versions[-_KEPT_VERSIONS:]
    set_aside = [old for old in index["set_aside"] if old["number"] > number - _KEPT_VERSIONS]
    changes = {"published": number, "versions": versions, "set_aside": set_aside}
    put_in_use(models, scratch, index | changes)
    return int(number)


@takes(Rollback)
def rollback(options: Rollback) -> dict[str, Any]:
    """Put the previous version in `models` back in use, and return its entry in the index.

    The entry also says whether it `stays`, and has all `kept` versions.
    """
    folder = Path(options.models).expanduser()
    if not (folder / INDEX_NAME).exists():
        raise GdfmError(f"{folder} holds no published model. `gdfm refresh` publishes them.")
    if options.only_lists:
        index = read_index(folder)
    else:
        with claim_output(folder, "models") as scratch:
            index = _moved(read_index(folder), options, folder)
            put_in_use(folder, scratch, index)
    kept = [entry | {"is_withdrawn": entry in index["set_aside"]} for entry in kept_versions(index)]
    return dict(index["versions"][-1], stays=index["stays"], kept=kept)


def _moved(index: dict[str, Any], options: Rollback, folder: Path) -> dict[str, Any]:
    versions, kept = index["versions"], {e["number"]: e for e in kept_versions(index)}
    index = index | {"stays": options.stay or (index["stays"] and not options.release)}
    if options.to is None and options.release:
        return index
    if options.to is None and len(versions) < 2:
        raise GdfmError(
            f"Version {versions[-1]['number']} is the oldest in {folder}, and stays in use."
        )
    number = versions[-2]["number"] if options.to is None else options.to
    if number not in kept:
        raise GdfmError(f"{folder} keeps no version {number}, only {', '.join(map(str, kept))}.")
    versions = [*(entry for entry in versions if entry["number"] < number), kept[number]]
    set_aside = [entry for entry in kept.values() if entry not in versions]
    withdrawn = dict.fromkeys([*index["withdrawn"], *(e["fingerprint"] for e in set_aside)])
    withdrawn.pop(kept[number]["fingerprint"], None)
    changes = {"set_aside": set_aside, "withdrawn": list(withdrawn)[-_KEPT_VERSIONS:]}
    return index | changes | {"versions": versions}


def put_in_use(models: Path, scratch: Path, index: dict[str, Any]) -> None:
    """Copy the index's last version to the top, and delete those that it does not keep."""
    version = index["versions"][-1]
    source = version_folder(models, version["number"])
    names = [Path(name).name for name in version["file_sha256"]]
    for name, sha256 in zip(names, version["file_sha256"].values(), strict=True):
        if not (source / name).is_file() or sha256_of(source / name) != sha256:
            raise GdfmError(f"{source / name} is missing or has changed. The model in use stays.")
        shutil.copyfile(source / name, scratch / name)
    write_json(scratch / INDEX_NAME, index)
    publish_together(scratch, models, [*names, INDEX_NAME])
    if WEIGHTS_FILE not in names:
        (models / WEIGHTS_FILE).unlink(missing_ok=True)
    kept = {version_folder(models, entry["number"]) for entry in kept_versions(index)}
    for folder in (models / "versions").iterdir():
        if folder.name.isdecimal() and folder not in kept:
            shutil.rmtree(folder)


def version_folder(models: Path, number: int) -> Path:
    return models / "versions" / f"{number:06}"


def home_of(folder: Path) -> Path:
    """Return the published folder that keeps this one as a version, or else this one itself."""
    is_kept = folder.parent.name == "versions" and (folder.parent.parent / INDEX_NAME).exists()
    return folder.parent.parent if is_kept else folder


def number_of(models: Path, model_sha256: str) -> int | None:
    """Return the number under which the model with this fingerprint was published, if it was."""
    with suppress(GdfmError):  # a model can score without its index
        index = read_index(models)
        for entry in reversed([*index["set_aside"], *index["versions"]]):
            if entry["file_sha256"].get(MODEL_NAME) == model_sha256:
                return int(entry["number"])
    return None
