"""The numbers that a study's table shows of one evaluation, by the names of their columns."""

from collections.abc import Iterator
from typing import NamedTuple

from dist_train.experiments.definition import Study
from dist_train.reporting.figures import Range
from dist_train.scores.formatting import ShownScore, show
from dist_train.scores.metrics import METRICS
from dist_train.scores.overview import FEW_LABELS, lone_titles
from dist_train.scores.types import Estimate, Measures, Scores

ERROR, TIME, WORST_CLASS = "error per class", "ms for 64 images", "worst class"  # Panels of the chart.
WITHOUT_COPIES = "without copies"
FOR_NUMBERS = {"accuracy": "mae", "balanced_accuracy": "within_5"}  # What the default columns show of a number.
MACRO_TITLES = {"macro_f1": "macro F1", "macro_auc": "macro AUC"}
OF_AUDIT = {
    "worst_group": "worst group",
    "equalised_odds_gap": "equalised-odds gap",
    "demographic_parity_gap": "demographic-parity gap",
}


class Cell(NamedTuple):
    """One number of the table."""

    panel: str  # The part of the chart that shows it.
    numbers: Range
    shown: ShownScore
    number_format: str


Cells = Iterator[tuple[str, Cell]]


def headline_of(study: Study, scores: Scores) -> Measures:
    """The scores of all the images that the study counts."""
    return scores.with_seen if study.whole_split and scores.with_seen else scores


def cells_of(study: Study, scores: Scores, milliseconds: float | None, *, named: bool) -> Cells:
    """Columns are `named` after their labels if any of the study's runs has several."""
    yield from _means_over_labels(study, scores)
    labels = scores.each_label()
    are_few = len(labels) <= FEW_LABELS
    if "worst_class" in study.columns and not are_few:
        of_classes = {label: own for label, own in labels.items() if own.mae is None}
        classes = {f"{label} = {name}": of for label, own in of_classes.items() for name, of in own.per_class.items()}
        yield from _worst_class(classes, "accuracy")
    for label, own in labels.items():
        if are_few or own.mae is not None:  # For many, the means stand.
            for name, cell in _cells_of_label(study, own):
                prefix = f"{label}: " if named else ""
                yield prefix + name, cell._replace(panel=prefix + cell.panel)
    if "batch_time" in study.columns and milliseconds:
        yield TIME, Cell(TIME, (milliseconds, milliseconds, milliseconds), ShownScore(f"{milliseconds:,.1f}"), ",.1f")


def _means_over_labels(study: Study, scores: Scores) -> Cells:
    for metric in ("accuracy", "balanced_accuracy"):
        if metric in study.columns and (found := scores.estimate(f"mean_{metric}")):
            title = f"mean {METRICS[metric].title}"
            if study.whole_split and metric == "accuracy":
                yield title, _metric_cell(title, scores.estimate("mean_accuracy_with_seen") or found, metric)
                yield WITHOUT_COPIES, _metric_cell(title, found, metric)
            else:
                yield title, _metric_cell(title, found, metric)


def _cells_of_label(study: Study, scores: Scores) -> Cells:
    main = scores.main_metric
    for column in study.columns:
        metric = FOR_NUMBERS.get(column, column) if main == "mae" else column
        if column == "per_class":
            for name, of_class in scores.per_class.items():
                if found := of_class.estimate(main):
                    yield name, _metric_cell(f"{METRICS[main].title} per class", found, main)
        elif column == "worst_class":
            yield from _worst_class(scores.per_class, main)
        elif column == "error" and scores.error_mean is not None and scores.error_std is not None:
            yield ERROR, plus_minus_cell(ERROR, scores.error_mean, scores.error_std, ".1%")
        elif column in OF_AUDIT:
            yield from _audit_cells(column, scores)
        elif column in MACRO_TITLES and (found := scores.estimate(column)):
            yield MACRO_TITLES[column], _metric_cell(MACRO_TITLES[column], found, "accuracy")
        elif metric in METRICS and (found := scores.estimate(metric)):
            title = METRICS[metric].title
            yield title, _metric_cell(title, headline_of(study, scores).estimate(metric) or found, metric)
            if study.whole_split and metric == main:
                yield WITHOUT_COPIES, _metric_cell(title, found, metric)


def _worst_class(classes: dict[str, Measures], metric: str) -> Cells:
    """The class with the lowest accuracy, or a number's band with the highest error. The cell names it."""
    estimates = {name: found for name, scores in classes.items() if (found := scores.estimate(metric))}
    if estimates:
        pick = max if metric == "mae" else min
        name = pick(estimates, key=lambda name: estimates[name].value)
        cell = _metric_cell(WORST_CLASS, estimates[name], metric)
        yield WORST_CLASS, cell._replace(shown=cell.shown._replace(value=f"{name}: {cell.shown.value}"))


def _audit_cells(column: str, scores: Scores) -> Cells:
    """A cell for each label that the scores are broken down by."""
    for by in lone_titles(scores):
        breakdown = scores.by[by]
        if column != "worst_group":
            found = breakdown.estimate(column)
        elif cell := breakdown.worst_group:
            found = Estimate(getattr(cell, scores.main_metric), cell.interval)
        else:
            continue
        if found:
            yield f"{OF_AUDIT[column]}, by {by}", _metric_cell(OF_AUDIT[column], found, scores.main_metric)


def _metric_cell(panel: str, estimate: Estimate, metric: str) -> Cell:
    low, high = estimate.interval or (estimate.value, estimate.value)
    number_format = METRICS[metric].number_format
    return Cell(panel, (estimate.value, low, high), show(estimate, number_format), number_format)


def plus_minus_cell(panel: str, value: float, spread: float, number_format: str) -> Cell:
    text = f"{value:{number_format}} ± {spread:{number_format.lstrip('+')}}"
    return Cell(panel, (value, value - spread, value + spread), ShownScore(text), number_format)
