"""Figures as SVG images that a page can embed."""

import base64
import io
from typing import Literal

from matplotlib.figure import Figure

Place = Literal["outside right upper", "outside upper center"]


def embed(figure: Figure, legend_at: Place = "outside right upper") -> str:
    """With the legend of its first axes, if that has one."""
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    handles, labels = figure.axes[0].get_legend_handles_labels()
    if labels:
        columns = 1 if "right" in legend_at else min(4, len(labels))
        figure.legend(handles, labels, loc=legend_at, frameon=False, ncols=columns)
    image = io.BytesIO()
    figure.savefig(image, format="svg")
    return f"data:image/svg+xml;base64,{base64.b64encode(image.getvalue()).decode()}"
