"""The methods, by name, and a user's own by where it is defined."""

import importlib.util
import inspect
import re
import sys
from pathlib import Path

from gdfm.data_contracts.support.errors import GdfmError
from gdfm.training.methods.alternative import GdfmAlt
from gdfm.training.methods.base import Method
from gdfm.training.methods.baselines import Oracle, OracleReplay, Pretrain, Vanilla
from gdfm.training.methods.delay_models import Dfm, KdeDfm, Mmdfm
from gdfm.training.methods.gdfm import Gdfm, GdfmNoAlpha, GdfmNoBeta, GdfmNoLambda
from gdfm.training.methods.importance import Defer, Esdfm, Fnw
from gdfm.training.methods.sequential import Sequential

_IN_TABLE_ORDER: tuple[type[Method], ...] = (
    *(Pretrain, Vanilla, Fnw, Esdfm, Defer, Dfm, KdeDfm, Mmdfm),
    *(Gdfm, GdfmNoAlpha, GdfmNoBeta, GdfmNoLambda, GdfmAlt, Sequential, Oracle, OracleReplay),
)
METHODS = {method.name: method for method in _IN_TABLE_ORDER}


def find_method(method: str | type[Method]) -> type[Method]:
    """From a name, `FILE.py:Class`, `module:Class` or the class itself."""
    if isinstance(method, str) and ":" not in method:
        if (name := method.strip().lower()) not in METHODS:
            raise GdfmError(
                f"Unknown method {method!r}. Choose from: {', '.join(METHODS)}; "
                "or give your own as FILE.py:Class."
            )
        return METHODS[name]
    found = _load(method) if isinstance(method, str) else method
    if not (isinstance(found, type) and issubclass(found, Method)) or inspect.isabstract(found):
        raise GdfmError(f"{method} is not a gdfm.training.Method with a schedule and a loss.")
    name = getattr(found, "name", "")
    if not re.fullmatch(r"[a-z0-9][a-z0-9-]*", name) or METHODS.get(name, found) is not found:
        raise GdfmError(
            f"{found.__name__} needs a `name` of its own, in lower-case letters, digits and dashes."
        )
    return found


def _load(reference: str) -> object:
    place, _, name = reference.strip().rpartition(":")
    if place.endswith(".py"):
        spec = importlib.util.spec_from_file_location(f"gdfm_method_{Path(place).stem}", place)
        if not Path(place).is_file() or spec is None or spec.loader is None:
            raise GdfmError(f"{place} does not exist.")
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
    else:
        try:
            module = importlib.import_module(place)
        except (ImportError, ValueError, TypeError) as error:
            raise GdfmError(
                f"Cannot import {place!r} ({error}). A file's name ends in .py."
            ) from error
    if not hasattr(module, name):
        raise GdfmError(f"{place} has no class {name!r}.")
    return getattr(module, name)
