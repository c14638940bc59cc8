"""One study's results as a table: a line for each run and dataset, and for each mean over folds or seeds."""

import statistics
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from dist_train.experiments.definition import Study
from dist_train.experiments.folder import ResultRow
from dist_train.scores import formatting
from shards.tables import name_key

PAPER = "reported by the paper"
PER_CLASS, ERROR, TIME = "accuracy per class", "error per class", "ms for 64 images"


class Cell(NamedTuple):
    panel: str  # The figure's.
    value: float
    low: float
    high: float
    text: str


class Line(NamedTuple):
    labels: dict[str, str]
    images: int | None  # None if there is no result.
    cells: dict[str, Cell]
    run: str = ""


def _cells(study: Study, scores: Mapping[str, Any], milliseconds: float | None) -> Iterator[tuple[str, Cell]]:
    def estimate(panel: str, about: Mapping[str, Any], key: str) -> Cell:
        low, high = about[f"{key}_interval"]
        return Cell(panel, about[key], low, high, formatting.value(about, key))

    for column in study.columns:
        if column == "per_class":
            yield from (
                (name, estimate(PER_CLASS, about, "accuracy"))
                for name, about in scores["per_class"].items()
                if about["n"]
            )
        elif column == "error":
            mean, deviation = scores["error_mean"], scores["error_std"]
            yield ERROR, Cell(ERROR, mean, mean - deviation, mean + deviation, f"{mean:.1%} ± {deviation:.1%}")
        elif column == "batch_time" and milliseconds:
            yield TIME, Cell(TIME, milliseconds, milliseconds, milliseconds, f"{milliseconds:,.1f}")
        elif column in scores:
            yield formatting.TITLES[column], estimate(formatting.TITLES[column], scores, column)


def _mean(labels: dict[str, str], lines: Sequence[Line]) -> Line:
    """A mean of only some of the folds would pass for that of all, so there is none until all are there."""
    if not all(line.images for line in lines):
        return Line(labels, None, {})
    cells = {}
    for name, first in lines[0].cells.items():
        if all(name in line.cells for line in lines):
            values = [line.cells[name].value for line in lines]
            mean, error = statistics.fmean(values), statistics.stdev(values) / len(values) ** 0.5
            form = ",.1f" if name == TIME else ".1%"
            cells[name] = Cell(first.panel, mean, mean - error, mean + error, f"{mean:{form}} ± {error:{form}}")
    return Line(labels, sum(line.images or 0 for line in lines), cells)


class StudyTable:
    def __init__(
        self,
        study: Study,
        rows: Sequence[ResultRow],
        scores: Sequence[Mapping[str, Any] | None],
        timings: Mapping[str, float],
    ) -> None:
        self.study, self.lines = study, list[Line]()
        self.confusions: dict[str, tuple[list[str], list[list[int]]]] = {}
        axis, groups = study.mean_over, dict[tuple[str, ...], list[tuple[Line, Mapping[str, Any] | None]]]()
        for row, found in zip(rows, scores, strict=True):
            cells = dict(_cells(study, found, timings.get(row.run))) if found else {}
            line = Line(row.labels or {"run": row.run}, found["n"] if found else None, cells, row.run)
            groups.setdefault(tuple(value for key, value in line.labels.items() if key != axis), []).append(
                (line, found)
            )
        for key, members in groups.items():
            lines, whole = [line for line, _ in members], [found for _, found in members if found]
            self.lines += lines
            if axis and len(lines) > 1:
                self.lines.append(_mean(lines[0].labels | {axis: "mean"}, lines))
                if len(whole) == len(lines) and all(found["classes"] == whole[0]["classes"] for found in whole):
                    pooled = np.sum([found["confusion"] for found in whole], axis=0).tolist()
                    self.confusions[", ".join([*key, f"summed over {axis}"])] = whole[0]["classes"], pooled
        self.axes = list(self.lines[0].labels)
        self.columns = {name: cell.panel for line in self.lines for name, cell in line.cells.items()}

    def _paper(self, line: Line) -> list[str]:
        """Nothing if the study cites no paper, else one cell."""

        def fits(entry: Mapping[str, str]) -> bool:
            return all(
                name_key(line.labels.get(key, "")) == name_key(value)
                for key, value in entry.items()
                if key != "reports"
            )

        return ["; ".join(entry["reports"] for entry in self.study.paper if fits(entry))] * bool(self.study.paper)

    def text(self) -> list[list[str]]:
        rows = [
            [
                *(axis.replace("_", " ") for axis in self.axes),
                "images",
                *self.columns,
                *[PAPER] * bool(self.study.paper),
            ]
        ]
        for line in self.lines:
            cells = [line.cells[name].text if name in line.cells else "-" for name in self.columns]
            rows.append(
                [*line.labels.values(), f"{line.images:,}" if line.images else "no result", *cells, *self._paper(line)]
            )
        return rows

    def numbers(self) -> list[list[Any]]:
        """Fractions, unrounded. Each has the ends of its interval, or of its ±, beside it."""
        header = [name + end for name in self.columns for end in ("", " low", " high")]
        rows: list[list[Any]] = [[*self.axes, "images", *header, *[PAPER] * bool(self.study.paper), "folder"]]
        for line in self.lines:
            cells = [x for name in self.columns for x in (line.cells[name][1:4] if name in line.cells else [""] * 3)]
            rows.append([*line.labels.values(), line.images, *cells, *self._paper(line), line.run])
        return rows

    def panels(self) -> tuple[list[str], dict[str, dict[str, list[Any]]]]:
        """For `figures.estimates`: the lines that have a result, and their values."""
        lines, panels = [line for line in self.lines if line.cells], dict[str, dict[str, list[Any]]]()
        for name, panel in self.columns.items():
            panels.setdefault(panel, {})[name] = [
                line.cells[name][1:4] if name in line.cells else None for line in lines
            ]
        return [", ".join(line.labels.values()) for line in lines], panels
