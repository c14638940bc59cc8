"""Charts, and pictures of any kind as data URLs."""

import base64
import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter
from PIL import Image

MAX_POINTS = 500
Estimate = tuple[float, float, float]  # The value, and the ends of its interval.
matplotlib.rcParams.update({"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False})


def _url(kind: str, content: io.BytesIO) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content.getvalue()).decode()}"


def chart_url(figure: Figure) -> str:
    figure.savefig(svg := io.BytesIO(), format="svg", metadata={"Date": None})
    return _url("svg+xml", svg)


def picture_url(path: Path) -> str:
    with Image.open(path) as image:
        image.crop((0, 0, image.width, min(image.height, 8000))).save(jpeg := io.BytesIO(), "JPEG", quality=88)
    return _url("jpeg", jpeg)


def curves(lines: Sequence[Mapping[str, Any]]) -> str | None:
    """A run's loss, validation, learning rate and speed against the step."""
    panels = {
        "Training loss": {"loss": ""},
        "Validation": {"val_accuracy": "accuracy", "val_balanced_accuracy": "balanced"},
        "Learning rate": {"lr": ""},
        "Images a second": {"images_per_second": ""},
    }
    panels = {title: series for title, series in panels.items() if any(series.keys() <= line.keys() for line in lines)}
    if not panels:
        return None
    figure = Figure((11.5, 2.7))
    figure.subplots_adjust(0.05, 0.18, 0.99, 0.88, wspace=0.36)
    for axes, (title, series) in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels.items(), strict=True):
        for key, name in series.items():
            points = np.array([(line["step"], line[key]) for line in lines if key in line])
            means = np.array([part.mean(axis=0) for part in np.array_split(points, min(len(points), MAX_POINTS))])
            axes.plot(*means.T, label=name, marker="." * (len(means) < 50))
        axes.set(title=title, xlabel="step", xlim=(0, 1.03 * lines[-1]["step"]))
        axes.xaxis.set_major_locator(MaxNLocator(4, integer=True))
        axes.grid(alpha=0.25)
        if len(series) > 1:
            axes.yaxis.set_major_formatter(PercentFormatter(1))
            axes.legend(frameon=False, fontsize="small")
        else:
            axes.set_ylim(0, 1.08 * axes.dataLim.ymax or 1)
    return chart_url(figure)


def estimates(
    heading: str,
    labels: Sequence[str],
    panels: Mapping[str, Mapping[str, Sequence[Estimate | None]]],
    percent: Sequence[str],
) -> Figure:
    """A row for each label, a panel for each measure, and a dot with its interval for each series of that."""
    tall = 0.3 + 0.05 * max(map(len, panels.values()))
    size = 0.075 * max(map(len, labels)) + 3.4 * len(panels), 1.2 + tall * len(labels)
    figure = Figure(size, layout="constrained")
    row = figure.subplots(1, len(panels), sharey=True, squeeze=False)[0]
    for axes, (title, series) in zip(row, panels.items(), strict=True):
        marks = []
        for number, values in enumerate(series.values()):
            x, low, high = np.array([value or (np.nan,) * 3 for value in values]).T
            y = np.arange(len(labels)) + 0.7 * ((number + 0.5) / len(series) - 0.5)
            marks.append(
                axes.errorbar(x, y, xerr=(x - low, high - x), fmt="osD^v"[number % 5], markersize=4, linewidth=1)
            )
        axes.set_title(title, fontsize="medium")
        axes.grid(axis="x", alpha=0.25)
        axes.xaxis.set_major_locator(MaxNLocator(5))
        for line in range(0, len(labels), 2):
            axes.axhspan(line - 0.5, line + 0.5, color="black", alpha=0.04, linewidth=0)
        if title in percent:
            axes.xaxis.set_major_formatter(PercentFormatter(1))
            axes.set_xlim(np.clip(axes.get_xlim(), -0.02, 1.02))
        else:
            axes.set_xlim(left=0)
        if len(series) > 1:
            figure.legend(marks, list(series), loc="outside lower center", ncols=4, frameon=False)
    row[0].set_yticks(range(len(labels)), labels)
    row[0].set_ylabel(heading, color="#5b6675")
    row[0].set_ylim(len(labels) - 0.5, -0.5)
    return figure
