"""Imports on first use, so that a command loads only the heavy libraries that it needs."""

import sys
from collections.abc import Callable
from importlib import import_module, util


def lazy_exports(package: str, modules: dict[str, str]) -> Callable[[str], object]:
    """A module `__getattr__` that finds each name in the given submodule of `package`."""

    def export(name: str) -> object:
        if name not in modules:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(import_module(f"{package}.{modules[name]}"), name)

    return export


def defer_import(name: str) -> None:
    """Make whoever imports this submodule get one that loads when it is first used."""
    spec = None if name in sys.modules else util.find_spec(name)
    if spec and spec.loader:
        spec.loader = util.LazyLoader(spec.loader)
        module = sys.modules[name] = util.module_from_spec(spec)
        spec.loader.exec_module(module)
        package, _, leaf = name.rpartition(".")
        setattr(sys.modules[package], leaf, module)
