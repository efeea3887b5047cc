"""What a method may ask of the stream, and what it gets."""

from dataclasses import dataclass, fields

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from gdfm.training.data.dataset import UNKNOWN, Clicks
from gdfm.training.devices import send

_AS_ELAPSED = torch.empty(0)


@dataclass(frozen=True)
class Schedule:
    """When a method sees a click."""

    offsets_s: tuple[int, ...] = ()
    """This long after the click."""
    at_actions: tuple[str, ...] = ()
    """When these actions happen."""
    final_label: bool = False
    """Also hand over the label, known or not. Only an oracle may ask for it."""


@dataclass(frozen=True)
class Reveals:
    """Clicks as they were known `elapsed_s` after they happened. A click can appear repeatedly."""

    click_id: Tensor
    features: Tensor
    """[rows, fields]"""
    entry: Tensor
    """Which entry of the schedule brought the row: its offsets count from 0, then its actions."""
    elapsed_s: Tensor
    due: Tensor
    """[rows, revealing times]: which revealing times have come."""
    seen: Tensor
    """[rows, revealing times, actions]: what each action showed, and 0 where not due."""
    delay_s: Tensor
    """[rows, actions]: -1 for an action that has not happened yet."""
    final_label: Tensor
    """-1 unless the schedule asks for it."""
    frozen: Tensor
    """[rows, outputs]: what the method's `frozen_outputs` gave for the click."""
    age_s: Tensor = _AS_ELAPSED
    """How old the click is in the stream. It is more than `elapsed_s` if the row came late."""

    def __post_init__(self) -> None:
        if self.age_s is _AS_ELAPSED:
            object.__setattr__(self, "age_s", self.elapsed_s)

    @property
    def converted(self) -> Tensor:
        """[rows]: whether a conversion has been seen so far."""
        return self.delay_s[:, 0] != UNKNOWN

    def __len__(self) -> int:
        return len(self.click_id)

    def __getitem__(self, rows: slice | Tensor) -> "Reveals":
        if isinstance(rows, Tensor) and rows.dtype == torch.bool and rows.shape == (len(self),):
            return self._take(rows.nonzero()[:, 0].to(self.click_id.device))
        return Reveals(*(getattr(self, column.name)[rows] for column in fields(self)))

    def _take(self, rows: Tensor) -> "Reveals":
        """The rows at these positions from 0, several times faster than by indexing."""
        return Reveals(*(getattr(self, c.name).index_select(0, rows) for c in fields(self)))

    def _sent_to(self, device: torch.device) -> "Reveals":
        return Reveals(*(send(getattr(self, column.name), device) for column in fields(self)))


def reveal(
    clicks: Clicks,
    entry: NDArray[np.int64],
    elapsed_s: NDArray[np.int64],
    revealing_times_s: list[int],
    device: torch.device,
    *,
    final_label: bool,
    age_s: NDArray[np.int64] | None = None,
) -> Reveals:
    """Hide everything about each click that was still to come after its `elapsed_s`."""
    due = np.array(revealing_times_s) <= elapsed_s[:, None]
    columns = {
        "click_id": clicks.click_id,
        "features": clicks.features,
        "entry": entry,
        "elapsed_s": elapsed_s,
        "age_s": elapsed_s if age_s is None else age_s,
        "due": due,
        "seen": clicks.snapshots * due[:, :, None],
        "delay_s": np.where(clicks.delay_s <= elapsed_s[:, None], clicks.delay_s, UNKNOWN),
        "final_label": (clicks.label if final_label else np.full(len(clicks), UNKNOWN)).astype(int),
        "frozen": clicks.frozen,
    }
    return Reveals(**{name: torch.from_numpy(a) for name, a in columns.items()})._sent_to(device)
