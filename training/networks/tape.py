"""Lets a network tell its optimizer which rows of its tables a batch has used."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn


@dataclass(frozen=True)
class Lookup:
    table: nn.Module
    index: Tensor
    values: Tensor
    """A leaf, at which the gradient stops."""


@dataclass(frozen=True)
class Blending:
    blend: nn.Module
    bins: Tensor
    ages_s: Tensor
    linear: Tensor
    deep: Tensor
    """Each part's logits, with the level at the click's time."""
    logits: Tensor
    """A leaf, at which the gradient stops."""


@dataclass
class Tape:
    ages_s: Tensor
    """Of the batch's rows."""
    lookups: list[Lookup] = field(default_factory=list)
    blendings: list[Blending] = field(default_factory=list)


_tape: ContextVar[Tape | None] = ContextVar("tape", default=None)


@contextmanager
def taping(ages_s: Tensor) -> Iterator[Tape]:
    token = _tape.set(tape := Tape(ages_s))
    try:
        yield tape
    finally:
        _tape.reset(token)


def tape_for(module: nn.Module) -> Tape | None:
    """Without one, a module is differentiated like any other."""
    return _tape.get() if module.training and torch.is_grad_enabled() else None
