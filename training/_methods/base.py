"""What the training loop asks of a method."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar

from torch import Tensor

from gdfm.training._networks import ConversionModel
from gdfm.training._pretraining import Setup
from gdfm.training._reveals import Reveals, Schedule


class Method(ABC):
    """A schedule and a loss for the pretrained `model`. Its constructor fits any other networks."""

    name: ClassVar[str]

    frozen_outputs: Callable[[Tensor], Tensor] | None = None
    """Bins to [rows, outputs] that never change. They are computed once a click, not a reveal."""

    def __init__(self, model: ConversionModel, setup: Setup) -> None:
        self.model = model
        self.spec = setup.dataset.spec

    @abstractmethod
    def schedule(self) -> Schedule: ...

    @abstractmethod
    def loss(self, rows: Reveals) -> Tensor: ...

    def predict(self, bins: Tensor) -> Tensor:
        """The probability of a conversion, [rows]."""
        log_q: Tensor = self.model(bins)
        return log_q[:, 1].exp()

    def details(self) -> dict[str, Any]:
        """What else metrics.json should say of this method."""
        return {}
