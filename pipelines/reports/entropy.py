"""Draws conditional entropy against the distance that is left after p(a|y)."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from gdfm.data_contracts.support.errors import GdfmError
from gdfm.training.theory import entropy_simulation

_MOST_PANELS = 36


def draw_entropy(ns: list[int], ms: list[int], samples: int, seed: int, out: Path) -> None:
    if out.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise GdfmError(f"--out {out} must end in .png, .svg or .pdf.")
    if len(ns) * len(ms) > _MOST_PANELS:
        raise GdfmError(f"One figure holds at most {_MOST_PANELS} panels. Give fewer n or m.")
    figure = Figure(figsize=(2 + 3 * len(ms), 1.5 + 2.5 * len(ns)), layout="constrained")
    grid = figure.subplots(len(ns), len(ms), squeeze=False, sharex="row", sharey=True)
    for n, row in zip(ns, grid, strict=True):
        for m, axes in zip(ms, row, strict=True):
            entropy, distance = entropy_simulation(n, m, samples=samples, seed=seed)
            axes.scatter(entropy, distance, s=3, alpha=0.25, linewidths=0, rasterized=True)
            groups = np.array_split(entropy.argsort(), min(samples, 15))
            means = ([values[group].mean() for group in groups] for values in (entropy, distance))
            axes.plot(*means, color="tab:red", label="mean")
            axes.set_title(f"n = {n}, m = {m}", fontsize=10)
    grid[0, 0].legend(frameon=False)
    figure.suptitle("Simulated: two p(y) that are 0.045 to 0.05 apart", fontsize=11)
    figure.supxlabel("Conditional entropy H(y|a), in nats", fontsize=10)
    figure.supylabel("Total variation between the two p(a)", fontsize=10)
    out = out.expanduser()
    out.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(out, dpi=130)
