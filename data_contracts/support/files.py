"""What every stored format needs: fingerprints, JSON, and a check of its version."""

import hashlib
import json
from pathlib import Path
from typing import Any

from gdfm.data_contracts.support.errors import GdfmError


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def check_version(path: Path, found: int, newest_known: int) -> None:
    if found > newest_known:
        raise GdfmError(
            f"{path} has format version {found}, and this gdfm reads up to version "
            f"{newest_known}. Upgrade gdfm."
        )


def write_json(path: Path, content: dict[str, Any]) -> None:
    path.write_text(json.dumps(content, indent=1, allow_nan=False) + "\n", encoding="utf-8")


def read_json(path: Path) -> dict[str, Any]:
    """Raises `ValueError` for anything but an object."""
    try:
        content = json.loads(path.read_bytes())
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    if not isinstance(content, dict):
        raise ValueError("it is no JSON object")
    return content
