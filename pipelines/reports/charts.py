"""Figures as SVG images that a page can embed, for a wide screen and a narrow one."""

import base64
import io
from collections.abc import Callable
from dataclasses import dataclass

import matplotlib as mpl
from matplotlib.figure import Figure

INK, GRID = "#222223", "#888889"
_NARROW_INCHES = 4.1
_THEME = (
    f"<style>:root{{color:{INK}}}@media (prefers-color-scheme:dark){{:root{{color:#ddd}}}}</style>"
)


@dataclass(frozen=True)
class Images:
    wide: str
    narrow: str


def drawn(draw: Callable[[Figure], object], width: float, height: float) -> Images:
    """With the legend of its first axes above it. What is drawn in `INK` follows dark mode."""
    return Images(embedded(draw, width, height, 4), embedded(draw, _NARROW_INCHES, height, 2))


def embedded(draw: Callable[[Figure], object], width: float, height: float, columns: int) -> str:
    """Return one image as a data URL. Its legend has so many `columns`."""
    inked = ("text.color", "axes.edgecolor", "axes.labelcolor", "xtick.color", "ytick.color")
    image = io.StringIO()
    with mpl.rc_context(dict.fromkeys(inked, INK) | {"grid.color": GRID, "grid.alpha": 0.25}):  # type: ignore[arg-type]
        draw(figure := Figure(figsize=(width, height), layout="constrained"))
        for axes in figure.axes:
            axes.spines[["top", "right"]].set_visible(False)
        handles, labels = figure.axes[0].get_legend_handles_labels()
        if labels:
            figure.set_figheight(height + 0.22 * ((len(labels) - 1) // columns))
            figure.legend(handles, labels, loc="outside upper center", frameon=False, ncols=columns)
        figure.savefig(image, format="svg", transparent=True)
    text = image.getvalue().replace(INK, "currentColor").replace("<defs>", f"<defs>{_THEME}", 1)
    return f"data:image/svg+xml;base64,{base64.b64encode(text.encode()).decode()}"
