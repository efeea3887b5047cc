"""What the training loop asks of a method."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np
from torch import Tensor, nn

from gdfm.training._networks import ConversionModel
from gdfm.training._pretraining import Setup
from gdfm.training._reveals import Reveals, Schedule


class Method(ABC):
    """A schedule and a loss. The constructor gets the pretrained model and fits any others."""

    name: ClassVar[str]
    fixed_settings: ClassVar[dict[str, Any]] = {}
    """Settings that this method holds at a value of its own, as an ablation does."""
    takes_classes: ClassVar[bool] = True
    """Whether it can learn a multi-class outcome."""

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

    def details(self) -> dict[str, Any]:
        """What else metrics.json should say of this method."""
        return {}


class AtEveryReveal(Method):
    """A method that sees each click at each revealing time."""

    def schedule(self) -> Schedule:
        return Schedule(offsets_s=tuple(self.spec.revealing_times_s))
