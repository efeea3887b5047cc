"""What the training loop asks of a method."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np
from torch import Tensor, nn

from gdfm.training.data.reveals import Reveals, Schedule
from gdfm.training.networks.models import ConversionModel
from gdfm.training.optimize.pretraining import Setup
from gdfm.training.settings import Settings


class Method(ABC):
    """A schedule and a loss. The constructor gets the pretrained model and fits any others."""

    name: ClassVar[str]
    fixed_settings: ClassVar[dict[str, Any]] = {}
    """Settings that this method holds at a value of its own, as an ablation does."""
    takes_classes: ClassVar[bool] = True
    """Whether it can learn a multi-class outcome."""
    _is_unbiased_at_each_age: ClassVar[bool] = False
    """Whether the reveals of any one age alone lead to the true rate, which a `Level` needs."""
    _selects_on_host: ClassVar[bool] = False
    """Whether `select` and `learn_auxiliaries` get their rows on the host, and send them on."""

    model: nn.Module
    """Bins to log q(y|x). It is trained with `loss`, scores the clicks, and is saved."""
    also_learns: Sequence[nn.Module] = ()
    """Other networks that `loss` trains."""
    frozen_outputs: Callable[[Tensor], Tensor] | None = None
    """Bins to [rows, outputs] that never change. They are computed once a click, not a reveal."""

    def __init__(self, model: ConversionModel, setup: Setup) -> None:
        self.model = model
        self.spec = setup.spec
        self.settings = setup.settings

    @abstractmethod
    def schedule(self) -> Schedule:
        """When the stream shows this method a click."""

    @abstractmethod
    def loss(self, rows: Reveals) -> Tensor:
        """Of one batch."""

    def select(self, rows: Reveals) -> Reveals:
        """Those of a window's rows that are worth a place in a batch."""
        return rows

    def learn_auxiliaries(self, rows: Reveals, rng: np.random.Generator, where: str) -> None:  # noqa: B027
        """Called with all of a window's rows, for networks that have an optimizer of their own."""

    @classmethod
    def _under(cls, settings: Settings) -> type["Method"]:
        """The class that does its work under these settings."""
        return cls

    @classmethod
    def _reveal_ages_s(cls, setup: Setup) -> list[int]:
        """List its reveals' ages, if it can pretrain on those while the labels are open."""
        return []

    def _end_window(self) -> None:  # noqa: B027
        """Called after each complete window, also one with no rows."""

    def details(self) -> dict[str, Any]:
        """What else metrics.json should say of this method."""
        return {}

    def state_dict(self) -> dict[str, Any]:
        """For a checkpoint: the attributes that are numbers or tensors, or have a `state_dict`."""
        plain = {k: v for k, v in vars(self).items() if isinstance(v, int | float | Tensor)}
        return plain | {name: part.state_dict() for name, part in self._stateful().items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        parts = self._stateful()
        for name, part in parts.items():
            part.load_state_dict(state[name])
        for name in state.keys() - parts.keys():
            value, now = state[name], getattr(self, name, None)
            setattr(self, name, value.to(now.device) if isinstance(now, Tensor) else value)

    def _stateful(self) -> dict[str, Any]:
        attributes = dict(vars(self))
        for name, value in vars(self).items():
            if isinstance(value, list | tuple):
                attributes |= {f"{name}.{place}": item for place, item in enumerate(value)}
        return {name: value for name, value in attributes.items() if hasattr(value, "state_dict")}


class AtEveryReveal(Method):
    """A method that sees each click at each revealing time."""

    def schedule(self) -> Schedule:
        return Schedule(offsets_s=tuple(self.spec.revealing_times_s))
