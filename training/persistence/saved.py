"""Files of tensors and plain values, which are checked before they are read and run no code."""

import pickle
import zipfile
from pathlib import Path
from typing import Any

import torch

from gdfm.data_contracts.spec.model import Spec
from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.files import check_version
from gdfm.training.settings import Settings

RUN_FORMAT_VERSION = 3


def run_format_version(spec: Spec, settings: Settings) -> int:
    """Return the lowest version that can describe the run, so that older releases can serve it."""
    if settings.adaptive or not spec.fits_format_2:
        return 3
    return 1 if spec.fits_format_1 else 2


def save_tensors(path: Path, content: dict[str, Any]) -> None:
    """`content` has its `format_version`."""
    with path.open("wb") as file:
        torch.save(content, file)


def load_tensors(path: Path, device: torch.device | str = "cpu") -> dict[str, Any]:
    with path.open("rb") as file:  # one handle, in case another version is published meanwhile
        try:
            if changed := zipfile.ZipFile(file).testzip():  # PyTorch ignores its own checksums
                raise zipfile.BadZipFile(f"wrong checksum of {changed}")
            file.seek(0)
            content: dict[str, Any] = torch.load(file, device, weights_only=True)
            version = content["format_version"]
        except (
            zipfile.BadZipFile,
            pickle.UnpicklingError,
            RuntimeError,
            LookupError,
            ValueError,
            EOFError,
            TypeError,
            OSError,
        ) as error:
            raise damaged_error(path) from error
    check_version(path, version, RUN_FORMAT_VERSION)
    return content


def damaged_error(path: Path) -> GdfmError:
    return GdfmError(
        f"{path} is cut off, has changed, or was not written by gdfm.\n"
        "Restore it from a copy, or delete it and train again."
    )
