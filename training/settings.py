"""Training settings, checked before any data loads."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields, replace
from typing import Any

from gdfm.data_contracts.support.errors import GdfmError

_MAX_WIDTH = 16_384
_LEAST_GROWTH = 1.5


@dataclass(frozen=True)
class Settings:
    """The defaults are the paper's. docs/training.md and docs/adaptive.md describe them."""

    embedding_size: int = 32
    embedding_std: float = 1.0
    hidden_sizes: tuple[int, ...] = (256, 256, 128)
    batch_size: int = 4096
    learning_rate: float = 1e-3
    weight_decay: float = 1e-6
    average_windows: float = 1.0
    small_log_steps: int = 500
    alpha: float = 2.0
    beta: float = 1.0
    anchor_weight: float = 0.01
    anchor_learns: bool = False
    action_model_learns: bool = False
    shared_trunk: bool = False
    wait_s: int = 0
    cache_frozen: bool = True
    mixed_precision: bool = True
    cuda_graphs: bool = True
    # These came after format 1 of a run.
    adaptive: bool = False
    embedding_rate: float = 0.05
    linear_part: bool = True
    follows_level: bool = True
    delays_learn: bool = True
    drift: float = 2e-4
    level_drift: float = 0.01
    crosses: int = 0
    orthogonal_rate: float = 0.0
    reveals_per_click: float = 0.0
    age_growth: float = 4.0

    def to_dict(self) -> dict[str, Any]:
        """Without what only `adaptive` reads, unless that is on."""
        values = asdict(self) | {"hidden_sizes": [*self.hidden_sizes]}
        names = list(values)
        return values if self.adaptive else {n: values[n] for n in names[: names.index("adaptive")]}

    def __post_init__(self) -> None:
        for setting in fields(self):
            value = getattr(self, setting.name)
            if isinstance(value, int | float) and not 0 <= value < math.inf:
                raise GdfmError(f"{setting.name} must be a finite number from 0, not {value}.")
        for name in ("batch_size", "learning_rate"):
            if not getattr(self, name):
                raise GdfmError(f"{name} must be above 0.")
        if self.average_windows < 1:
            raise GdfmError("average_windows must be at least 1, which means no averaging.")
        if self.age_growth < _LEAST_GROWTH:
            raise GdfmError(f"age_growth must be at least {_LEAST_GROWTH}, not {self.age_growth}.")
        widths = {"embedding_size": (self.embedding_size,), "hidden_sizes": self.hidden_sizes}
        for name, sizes in widths.items():
            if not sizes or not all(1 <= size <= _MAX_WIDTH for size in sizes):
                raise GdfmError(
                    f"{name} must be from 1 to {_MAX_WIDTH:,}, not {getattr(self, name)}."
                )


PRESETS = {
    "paper": Settings(),
    "tuned": Settings(
        embedding_size=16,
        embedding_std=0.02,
        hidden_sizes=(128, 64),
        weight_decay=1e-5,
        average_windows=4,
    ),
    "adaptive": Settings(
        embedding_size=8,
        embedding_std=0.008,
        hidden_sizes=(128, 64),
        weight_decay=0.0,
        average_windows=8.0,
        adaptive=True,
        embedding_rate=0.02,
        crosses=6,
        orthogonal_rate=0.007,
        reveals_per_click=2.0,
        age_growth=2.5,
    ),
}
DEFAULT_METHODS = {"paper": "gdfm", "strict": "sequential"}
DEFAULT_PRESETS = {"paper": "paper", "strict": "adaptive"}


def make_settings(preset: str, changes: Mapping[str, object]) -> Settings:
    """A preset with changes, which may be values or their text."""
    if preset not in PRESETS:
        raise GdfmError(f"Unknown preset {preset!r}. Choose from: {', '.join(PRESETS)}.")
    return replace(
        PRESETS[preset], **{name.strip(): _parse(name.strip(), v) for name, v in changes.items()}
    )


def _parse(name: str, value: object) -> Any:
    defaults = {setting.name: setting.default for setting in fields(Settings)}
    if name not in defaults:
        raise GdfmError(f"Unknown setting {name!r}. Choose from: {', '.join(defaults)}.")
    default, text = defaults[name], str(value).strip().lower()
    try:
        if isinstance(default, bool):
            return {"true": True, "false": False}[text]
        if isinstance(default, tuple):
            return tuple(int(size) for size in text.strip("[](),").split(","))
        return int(text) if isinstance(default, int) else float(text)
    except (KeyError, ValueError):
        example = str(default).lower().strip("()").replace(" ", "")
        raise GdfmError(f"{name} cannot be {value!r}. It takes a value like {example}.") from None
