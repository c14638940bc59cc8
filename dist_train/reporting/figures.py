"""Figures, as data URLs."""

import base64
import io
from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter


def curve(lines: Sequence[Mapping[str, Any]], series: Mapping[str, str], *, percent: bool = False) -> str | None:
    """The metrics named in `series` (key: legend) against the step; None if no line has them."""
    lines = [line for line in lines if series.keys() <= line.keys()]
    if not lines:
        return None
    figure = Figure((4.4, 2.8), layout="constrained")
    axes = figure.subplots()
    for key, name in series.items():
        axes.plot(
            [line["step"] for line in lines], [line[key] for line in lines], label=name, marker="." * (len(lines) < 50)
        )
    axes.set_xlabel("step")
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    if percent:
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    else:
        axes.set_ylim(bottom=0)
    if len(series) > 1:
        axes.legend(frameon=False)
    svg = io.BytesIO()
    figure.savefig(svg, format="svg")
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()
