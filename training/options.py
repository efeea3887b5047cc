"""The options of `train`, and those that other commands share with it."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, fields
from typing import TYPE_CHECKING, Annotated, Any

from gdfm.data_contracts.support.errors import GdfmError
from gdfm.data_contracts.support.options import AnyPath, Flag
from gdfm.training.settings import PRESETS, Settings

if TYPE_CHECKING:
    from gdfm.training.methods.base import Method

AUTO_DEVICE = "auto"


def _parse_changes(changes: list[str]) -> dict[str, str]:
    for change in changes:
        if "=" not in change:
            raise GdfmError(f"--set {change!r} has no value. Write KEY=VALUE, as in alpha=1.")
    return dict(change.split("=", 1) for change in changes)


Data = Annotated[AnyPath, Flag("a prepared dataset", "DATA")]
Preset = Annotated[
    str | None,
    Flag(
        "default: that of the runs in the folder, or else paper for a paper dataset and "
        "adaptive for a strict one",
        choices=tuple(PRESETS),
    ),
]
Device = Annotated[str, Flag("cpu, cuda, cuda:N, or auto for CUDA where it is present")]
Changes = Annotated[
    Mapping[str, object] | None,
    Flag(
        f"change one setting: {', '.join(setting.name for setting in fields(Settings))}",
        "KEY=VALUE",
        name="--set",
        plain_type=dict[str, Any] | None,
        combine=_parse_changes,
    ),
]


@dataclass(frozen=True)
class Train:
    """Pretrain a model, then score and learn from the stream, window by window."""

    data: Data
    out: Annotated[AnyPath, Flag("the run's folder", "RUN", name="--out")]
    _: KW_ONLY
    method: Annotated[
        "str | type[Method] | None",
        Flag(
            "sequential (default), gdfm (default for a paper dataset), pretrain, vanilla, oracle, "
            "oracle-replay, fnw, esdfm, defer, dfm, kdedfm, mmdfm, gdfm-alt, gdfm-no-alpha, "
            "gdfm-no-beta, gdfm-no-lambda, or your own as FILE.py:Class",
            "NAME",
            plain_type=str | None,
        ),
    ] = None
    seed: Annotated[int | None, Flag("default: 0")] = None
    preset: Preset = None
    device: Device = AUTO_DEVICE
    settings: Changes = None
    resume: Annotated[
        bool, Flag("carry on from RUN's checkpoint, with its method and settings, or else start")
    ] = False
    force: Annotated[bool, Flag("even if RUN holds this very run")] = False
    checkpoint_every_s: Annotated[float, Flag("", "SECONDS", name="--checkpoint-every")] = 60
    distributed: bool = False
    _until_s: int | None = None

    def __post_init__(self) -> None:
        if not self.checkpoint_every_s >= 0:
            raise GdfmError(
                f"--checkpoint-every must be 0 seconds or more, not {self.checkpoint_every_s}."
            )
