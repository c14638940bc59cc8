"""Charts, and pictures of any kind as data URLs."""

import base64
import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.container import ErrorbarContainer
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.ticker import MaxNLocator, PercentFormatter
from PIL import Image

from dist_train.fonts import fonts_for, readable, text_width

Range = tuple[float, float, float]  # The value, and the ends of its interval.
Panels = Mapping[str, Mapping[str, Sequence[Range | None]]]
LogLines = Sequence[Mapping[str, Any]]

# matplotlib reads its settings both when a chart is made and when it is saved, so both happen in a context with these.
STYLE = {"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False}
DPI = 200
LABEL_SIZE = 10  # points
POINTS_PER_INCH = 72
MAX_PICTURE_HEIGHT = 8000  # pixels
MAX_POINTS = 500  # on a curve
MARK_POINTS_BELOW = 50  # A curve with fewer points shows each as a dot.
MARKERS = "osD^v"
ALL_LABELS = "Validation, all labels"
# For each panel's title, the keys of the log that it plots, with their names in the legend.
CURVE_PANELS = {
    "Training loss": {"loss": ""},
    "Validation": {"val_accuracy": "accuracy", "val_balanced_accuracy": "balanced", "val_worst_group": "worst group"},
    "Validation MAE": {"val_mae": ""},
    ALL_LABELS: {"val_score": ""},
    "Learning rate": {"lr": ""},
    "Images a second": {"images_per_second": ""},
}


@matplotlib.rc_context(STYLE)
def save(figure: Figure, path: Path, kind: str) -> None:
    """Write a chart to `path` in the format `kind`, such as `pdf` or `png`."""
    with fonts_for(_texts(figure)):
        figure.savefig(path, format=kind, dpi=DPI)


@matplotlib.rc_context(STYLE)
def chart_url(figure: Figure) -> str:
    """Return a chart as the data URL of an SVG image."""
    svg = io.BytesIO()
    with fonts_for(_texts(figure)):
        figure.savefig(svg, format="svg", metadata={"Date": None})
    return _data_url("svg+xml", svg)


def _texts(figure: Figure) -> list[str]:
    return [text.get_text() for text in figure.findobj(Text)]


def picture_url(path: Path) -> str:
    """Return an image file as the data URL of a JPEG. A very tall image loses its lower part."""
    jpeg = io.BytesIO()
    with Image.open(path) as image:
        top_part = image.crop((0, 0, image.width, min(image.height, MAX_PICTURE_HEIGHT)))
        top_part.save(jpeg, "JPEG", quality=88)
    return _data_url("jpeg", jpeg)


def _data_url(kind: str, content: io.BytesIO) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content.getvalue()).decode()}"


@matplotlib.rc_context(STYLE)
def curves(lines: LogLines) -> str | None:
    """Chart the loss, validation, learning rate and speed in a run's log against the step.

    Return the chart's data URL, or None if the log has none of those.
    """
    logged = {key for line in lines for key in line}
    panels = {
        title: {key: name for key, name in series.items() if key in logged}
        for title, series in CURVE_PANELS.items()
        if series.keys() & logged
    }
    if not panels:
        return None
    figure = Figure((2.875 * max(4, len(panels)), 2.7))
    figure.subplots_adjust(left=0.05, bottom=0.18, right=0.99, top=0.88, wspace=0.36)
    all_axes = figure.subplots(1, len(panels), squeeze=False)[0]
    for axes, (title, series) in zip(all_axes, panels.items(), strict=True):
        is_of_first_label = ALL_LABELS in panels and title in ("Validation", "Validation MAE")
        _draw_curve_panel(axes, f"{title}, first label" if is_of_first_label else title, series, lines)
    return chart_url(figure)


def _draw_curve_panel(axes: Axes, title: str, series: Mapping[str, str], lines: LogLines) -> None:
    for key, name in series.items():
        points = np.array([(line["step"], line[key]) for line in lines if key in line])
        bins = np.array_split(points, min(len(points), MAX_POINTS))
        steps, values = np.array([neighbours.mean(axis=0) for neighbours in bins]).T
        marker = "." if len(steps) < MARK_POINTS_BELOW else ""
        axes.plot(steps, values, label=name, marker=marker)
    axes.set(title=title, xlabel="step", xlim=(0, 1.03 * lines[-1]["step"]))
    axes.xaxis.set_major_locator(MaxNLocator(4, integer=True))
    axes.grid(alpha=0.25)
    if "val_score" in series:
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    elif len(series) > 1:  # Only the accuracies share a panel.
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.legend(frameon=False, fontsize="small")
    else:
        top = 1.08 * axes.dataLim.ymax
        axes.set_ylim(0, top or 1)


@matplotlib.rc_context(STYLE)
def estimates(heading: str, labels: Sequence[str], panels: Panels, percent: Sequence[str]) -> Figure:
    """Chart estimates as dots with their intervals: a row for each label, and a panel for each measure.

    `panels` holds each measure's series by name, and a series has an estimate, or None, for each label. The measures
    named in `percent` are shown as percentages. Write the chart with `save` or `chart_url`.
    """
    legend = [name for series in panels.values() if len(series) > 1 for name in series]
    with fonts_for(readable(text) for text in (heading, *labels, *panels, *legend)):
        return _estimates_figure(readable(heading), [readable(label) for label in labels], panels, percent)


def _estimates_figure(heading: str, labels: Sequence[str], panels: Panels, percent: Sequence[str]) -> Figure:
    most_series = max(len(series) for series in panels.values())
    label_width = max(text_width(label, LABEL_SIZE) for label in labels) / POINTS_PER_INCH
    row_height = 0.3 + 0.05 * most_series  # inches
    width = label_width + 3.4 * len(panels)
    height = 1.2 + row_height * len(labels)
    figure = Figure((width, height), layout="constrained")

    all_axes = figure.subplots(1, len(panels), sharey=True, squeeze=False)[0]
    for axes, (title, series) in zip(all_axes, panels.items(), strict=True):
        handles = _draw_estimates(axes, list(series.values()), len(labels))
        _style_estimate_panel(axes, readable(title), len(labels), as_percent=title in percent)
        if len(series) > 1:
            names = [readable(name) for name in series]
            figure.legend(handles, names, loc="outside lower center", ncols=4, frameon=False)

    leftmost = all_axes[0]
    leftmost.set_yticks(range(len(labels)), labels)
    leftmost.set_ylabel(heading, color="#5b6675")
    leftmost.set_ylim(len(labels) - 0.5, -0.5)  # The first label is at the top.
    return figure


def _draw_estimates(axes: Axes, series: Sequence[Sequence[Range | None]], row_count: int) -> list[ErrorbarContainer]:
    """Draw each series at its own height within the rows, and return their handles for a legend."""
    blank = (np.nan, np.nan, np.nan)
    handles = []
    for index, row_estimates in enumerate(series):
        values, lows, highs = np.array([estimate or blank for estimate in row_estimates]).T
        offset = 0.7 * ((index + 0.5) / len(series) - 0.5)
        heights = np.arange(row_count) + offset
        margins = (values - lows, highs - values)
        marker = MARKERS[index % len(MARKERS)]
        handles.append(axes.errorbar(values, heights, xerr=margins, fmt=marker, markersize=4, linewidth=1))
    return handles


def _style_estimate_panel(axes: Axes, title: str, row_count: int, *, as_percent: bool) -> None:
    axes.set_title(title, fontsize="medium")
    axes.grid(axis="x", alpha=0.25)
    axes.xaxis.set_major_locator(MaxNLocator(5))
    for row in range(0, row_count, 2):  # Every other row is shaded.
        axes.axhspan(row - 0.5, row + 0.5, color="black", alpha=0.04, linewidth=0)
    if as_percent:
        axes.xaxis.set_major_formatter(PercentFormatter(1))
        axes.set_xlim(np.clip(axes.get_xlim(), -0.02, 1.02))
    else:
        axes.set_xlim(left=min(0, axes.dataLim.xmin))
