"""The page's bar charts, as SVG paths. They stretch with the screen, and print."""

import math
from dataclasses import dataclass

import numpy as np

from gdfm.pipelines.forecasting.nowcasting.triangle import Floats, Integers

_HEIGHT, _STEP, _WIDTH = 200, 10, 8
_ROUND_TOPS = (1, 1.2, 1.6, 2, 3, 4, 5, 6, 8, 10)


@dataclass(frozen=True)
class Bars:
    top: float
    view_box: str
    paths: dict[str, str]
    """What is `seen`, `coming` and `leaving`, and the `band` of the interval."""


def bars(figures: Floats, day: Integers, days: int) -> Bars | None:
    """Draw rows of seen, expected, low and high on these days, or return None if all are 0."""
    if not (highest := float(np.nan_to_num(figures).max(initial=0))) > 0:
        return None
    unit = 10 ** math.floor(math.log10(highest))
    top = next(unit * size for size in _ROUND_TOPS if unit * size >= highest)
    figures = np.where(np.isnan(figures), figures[:, :1], figures).clip(min=0)
    seen, expected, low, high = (_HEIGHT * (1 - figures.T / top)).round().astype(int)

    def path(shape: str, offset: int, bottom: Integers, upper: Integers) -> str:
        spans = np.stack([day * _STEP + offset, bottom, upper], axis=1)[bottom > upper]
        return "".join(shape.format(*span) for span in spans.tolist())

    box, floor = f"M{{0}} {{1}}V{{2}}h{_WIDTH}V{{1}}z", np.full(len(day), _HEIGHT)
    paths = {
        "seen": path(box, 1, floor, np.maximum(seen, expected)),
        "coming": path(box, 1, seen, expected),
        "leaving": path(box, 1, expected, seen),
        "band": path("M{} {}V{}", _STEP // 2, low, high),
    }
    return Bars(top, f"0 0 {days * _STEP} {_HEIGHT}", {n: d for n, d in paths.items() if d})
