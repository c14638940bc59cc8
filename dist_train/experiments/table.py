"""One study's results as a table: a line for each run and dataset, and for each mean over folds or seeds."""

import statistics
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from dist_train.experiments.cells import Cell, cells_of, headline_of, plus_minus_cell
from dist_train.experiments.definition import Study
from dist_train.experiments.folder import ResultRow
from dist_train.reporting.figures import Range
from dist_train.scores.formatting import ShownScore
from dist_train.scores.types import Scores
from shards.tables import name_key

PAPER = "reported by the paper"


class Line(NamedTuple):
    """One run on one dataset, or a mean of several."""

    labels: dict[str, str]  # Its value on each axis.
    images: int | None  # None if there is no result.
    cells: dict[str, Cell]  # By column.
    run: str = ""
    scores: Scores | None = None


class Confusion(NamedTuple):
    """A confusion matrix, with a row for each true class."""

    classes: list[str]
    counts: list[list[int]]


class StudyTable:
    """The lines of a study, in the forms that the report, the CSV file and the chart need."""

    def __init__(
        self, study: Study, rows: Sequence[ResultRow], scores: Sequence[Scores | None], timings: Mapping[str, float]
    ) -> None:
        """`scores` has an entry for each row, which is None while its run is unfinished."""
        self._study = study
        self.lines: list[Line] = []
        self.confusions: dict[str, Confusion] = {}

        has_several_labels = any(of_row.labels for of_row in scores if of_row)
        lines_by_other_axes: dict[tuple[str, ...], list[Line]] = {}
        for row, row_scores in zip(rows, scores, strict=True):
            line = _line(study, row, row_scores, timings.get(row.run), named=has_several_labels)
            other_axes = tuple(value for axis, value in line.labels.items() if axis != study.mean_over)
            lines_by_other_axes.setdefault(other_axes, []).append(line)
        for other_axes, lines in lines_by_other_axes.items():
            self.lines += lines
            if study.mean_over and len(lines) > 1:
                self.lines.append(_mean(lines, study.mean_over))
                confusion = _summed_confusion(lines)
                if confusion:
                    self.confusions[", ".join([*other_axes, f"summed over {study.mean_over}"])] = confusion

        self.axes = list(self.lines[0].labels)
        self._panel_of_column = {name: cell.panel for line in self.lines for name, cell in line.cells.items()}
        self._paper_columns = [PAPER] if study.paper else []

    def header(self) -> list[str]:
        return [*(axis.replace("_", " ") for axis in self.axes), "images", *self._panel_of_column, *self._paper_columns]

    def shown_cells(self, line: Line) -> list[ShownScore]:
        """A line's count of images, and its scores."""
        images = ShownScore(f"{line.images:,}" if line.images else "no result")
        return [
            images,
            *(line.cells[name].shown if name in line.cells else ShownScore("-") for name in self._panel_of_column),
        ]

    def paper_cells(self, line: Line) -> list[str]:
        """What the paper reports for a line, as one cell; or no cell if the study cites no paper."""

        def is_about_line(entry: Mapping[str, str]) -> bool:
            axes = entry.keys() - {"reports"}
            return all(name_key(line.labels.get(axis, "")) == name_key(entry[axis]) for axis in axes)

        if not self._study.paper:
            return []
        return ["; ".join(entry["reports"] for entry in self._study.paper if is_about_line(entry))]

    def text(self) -> list[list[str]]:
        """The header and the lines, as they are shown."""
        rows = [
            [*line.labels.values(), *map(str, self.shown_cells(line)), *self.paper_cells(line)] for line in self.lines
        ]
        return [self.header(), *rows]

    def numbers(self) -> list[list[Any]]:
        """The header and the lines as unrounded fractions. Each is followed by the ends of its range."""
        columns = [name + suffix for name in self._panel_of_column for suffix in ("", " low", " high")]
        rows: list[list[Any]] = [[*self.axes, "images", *columns, *self._paper_columns, "folder"]]
        for line in self.lines:
            numbers: list[Any] = []
            for name in self._panel_of_column:
                numbers += line.cells[name].numbers if name in line.cells else ("", "", "")
            rows.append([*line.labels.values(), line.images, *numbers, *self.paper_cells(line), line.run])
        return rows

    def panels(self) -> tuple[list[str], dict[str, dict[str, list[Range | None]]]]:
        """For `figures.estimates`: the names of the lines that have a result, and each panel's columns of values."""
        lines = [line for line in self.lines if line.cells]
        panels: dict[str, dict[str, list[Range | None]]] = {}
        for name, panel in self._panel_of_column.items():
            values = [line.cells[name].numbers if name in line.cells else None for line in lines]
            panels.setdefault(panel, {})[name] = values
        return [", ".join(line.labels.values()) for line in lines], panels

    def percent_panels(self) -> list[str]:
        """The panels whose values are shares."""
        cells = [cell for line in self.lines for cell in line.cells.values()]
        return [cell.panel for cell in cells if cell.number_format.endswith("%")]


def _line(study: Study, row: ResultRow, scores: Scores | None, milliseconds: float | None, *, named: bool) -> Line:
    labels = row.labels or {"run": row.run}
    if not scores:
        return Line(labels, None, {}, row.run)
    cells = dict(cells_of(study, scores, milliseconds, named=named))
    return Line(labels, headline_of(study, scores).n, cells, row.run, scores)


def _mean(lines: Sequence[Line], axis: str) -> Line:
    """A mean of only some of the folds would pass for that of all, so there is none until all are there."""
    labels = lines[0].labels | {axis: "mean"}
    if not all(line.images for line in lines):
        return Line(labels, None, {})
    cells = {}
    for name, first in lines[0].cells.items():
        if all(name in line.cells for line in lines):
            values = [line.cells[name].numbers[0] for line in lines]
            standard_error = statistics.stdev(values) / len(values) ** 0.5
            cells[name] = plus_minus_cell(first.panel, statistics.fmean(values), standard_error, first.number_format)
    counts = [line.images or 0 for line in lines]
    return Line(labels, max(counts) if axis == "seed" else sum(counts), cells)  # Seeds share their test images.


def _summed_confusion(lines: Sequence[Line]) -> Confusion | None:
    """None unless all the lines have scores, of one label and the same classes."""
    all_scores = [line.scores for line in lines if line.scores]
    if len(all_scores) < len(lines) or any(scores.classes != all_scores[0].classes for scores in all_scores):
        return None
    if any(scores.labels or not scores.confusion for scores in all_scores):
        return None
    return Confusion(all_scores[0].classes, np.sum([scores.confusion for scores in all_scores], axis=0).tolist())
