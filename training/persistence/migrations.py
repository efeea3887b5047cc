"""The only code that knows an older form of a checkpoint."""

from typing import Any

import torch
from torch import Tensor

from gdfm.training.settings import make_settings


def upgrade_checkpoint(content: dict[str, Any]) -> dict[str, Any]:
    """Return it as today's format has it. The run goes on with the model that it had."""
    # A setting that it lacks is off, whatever its preset has come to hold.
    settings = make_settings("paper", content["settings"]).to_dict()
    pretrained, method = dict(content["pretrained"]), dict(content["method_state"])
    if "swing" in method.get("_curves", {}):
        network = content["learner"]["network"]
        level = next(tensor for name, tensor in network.items() if name.endswith("level.seen"))
        method["_curves"] = _with_slowness(method["_curves"], len(level))
        pretrained["delay curves"] = _with_slowness(pretrained["delay curves"], len(level))
    return content | {"settings": settings, "pretrained": pretrained, "method_state": method}


def _with_slowness(curves: dict[str, Tensor], periods: int) -> dict[str, Tensor]:
    """Formats 1 and 2 had a passing swing in its place, and took no sample by the usual curve."""
    counts = torch.zeros(periods, 1, dtype=torch.float64)
    counts[1] = 100
    return {name: tensor for name, tensor in curves.items() if not name.startswith("swing")} | {
        "usual": torch.linspace(0, 1, len(curves["ages_s"]) + 1),
        "slowness.values": torch.zeros(periods, 1),
        "slowness.seen": counts,
        "slowness.expected": counts,
        "slowness.windows": torch.tensor(0),
    }
