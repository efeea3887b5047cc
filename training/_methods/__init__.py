"""The methods, by name."""

from gdfm.data_contracts._errors import GdfmError
from gdfm.training._methods.base import Method
from gdfm.training._methods.baselines import Oracle, Pretrain, Vanilla
from gdfm.training._methods.gdfm import Gdfm

METHODS: dict[str, type[Method]] = {
    method.name: method for method in (Pretrain, Vanilla, Oracle, Gdfm)
}


def find_method(name: str) -> type[Method]:
    if name.lower() not in METHODS:
        raise GdfmError(f"Unknown method {name!r}. Choose from: {', '.join(METHODS)}.")
    return METHODS[name.lower()]
