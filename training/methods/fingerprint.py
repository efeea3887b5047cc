"""A fingerprint of the code that makes a run, so that changing any of it makes its runs stale."""

import hashlib
import inspect
import re
import sys
import sysconfig
from functools import cache
from pathlib import Path
from types import ModuleType

import numpy as np
import torch

from gdfm import data_contracts, training
from gdfm.training.methods.base import Method

_INSTALLED = [Path(sysconfig.get_path(name)).resolve() for name in ("stdlib", "purelib", "platlib")]


def source_fingerprint(method: type[Method]) -> str | None:
    """Of our own code, the method's files, and those of the user's that they import."""
    digest = hashlib.sha256(_our_code())
    try:
        files = {Path(inspect.getfile(c)) for c in method.__mro__ if issubclass(c, Method)}
        if not method.__module__.startswith("gdfm."):
            _add_imports(sys.modules[method.__module__], files, set())
        for content in sorted(path.read_bytes() for path in files):
            digest.update(content)
    except (OSError, TypeError, KeyError):  # a class typed into a notebook has no file
        return None
    return digest.hexdigest()


@cache
def _our_code() -> bytes:
    digest = hashlib.sha256(f"{torch.__version__} {np.__version__}".encode())
    for package in (data_contracts, training):
        for path in sorted(Path(package.__path__[0]).rglob("*.py")):
            digest.update(path.read_bytes())
    return digest.digest()


def _add_imports(module: ModuleType, files: set[Path], seen: set[str]) -> None:
    """By the names in its source, since an imported constant does not say where it is from."""
    seen.add(module.__name__)
    words = set(re.findall(r"\w+", Path(inspect.getfile(module)).read_text("utf-8", "replace")))
    for name, other in list(sys.modules.items()):
        if name in seen or name.startswith("gdfm.") or name.rpartition(".")[2] not in words:
            continue
        path = Path(getattr(other, "__file__", None) or "").resolve()
        is_its_package = name.partition(".")[0] == module.__name__.partition(".")[0]
        is_users = is_its_package or not any(map(path.is_relative_to, _INSTALLED))
        if path.suffix == ".py" and path.is_file() and is_users and name != "__main__":
            files.add(path)
            _add_imports(other, files, seen)
