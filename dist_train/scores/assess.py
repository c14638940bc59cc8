"""All the scores of an evaluation, put together."""

import numpy as np

from dist_train.scores.audit import audit, worst_cells
from dist_train.scores.metrics import class_accuracies, headline, measures
from dist_train.scores.outcomes import Outcomes, partition
from dist_train.scores.types import Account, CalibrationBin, Measures, Scores

CALIBRATION_BINS = 15


def assess(outcomes: Outcomes, account: Account) -> Scores:
    """Score the outcomes overall, by class and by group. Means over classes leave out those with no image."""
    overall = headline(outcomes)
    accuracies = class_accuracies(outcomes)
    bins = calibration_bins(outcomes)
    scores = Scores(
        **overall.as_dict(),
        **account.as_dict(),
        classes=list(outcomes.classes),
        per_class=_per_class(outcomes),
        error_mean=float(1 - accuracies.mean()),
        error_std=float(accuracies.std()),
        confusion=_confusion(outcomes),
        beats_guessing=_beats_guessing(overall, len(accuracies)),
        calibration_error=calibration_error(bins),
        calibration=bins,
        by=audit(outcomes),
    )
    worst = worst_cells(outcomes, {title: breakdown.groups for title, breakdown in scores.by.items()})
    if worst:
        scores.worst_group, scores.surest_worst_group = worst
    return scores


def _per_class(outcomes: Outcomes) -> dict[str, Measures]:
    rows_by_class = partition(outcomes.truth)
    empty = Measures(n=0, identities=0, accuracy=None, accuracy_interval=None)
    return {
        name: measures(outcomes, rows_by_class[code]) if code in rows_by_class else empty
        for code, name in enumerate(outcomes.classes)
    }


def _confusion(outcomes: Outcomes) -> list[list[int]]:
    count = len(outcomes.classes)
    cells = outcomes.truth.astype(np.int64) * count + outcomes.predicted
    matrix: list[list[int]] = np.bincount(cells, minlength=count**2).reshape(count, count).tolist()
    return matrix


def _beats_guessing(overall: Measures, class_count: int) -> bool | None:
    """Whatever ignores the image has a balanced accuracy of one in the number of classes, or less."""
    if class_count < 2 or not overall.balanced_accuracy_interval:
        return None
    return overall.balanced_accuracy_interval[0] > 1 / class_count


def calibration_bins(outcomes: Outcomes) -> list[CalibrationBin]:
    """The predicted class's confidence against its accuracy, in bins of equal width. Empty without probabilities."""
    if outcomes.probabilities is None:
        return []
    confidence = outcomes.probabilities[np.arange(len(outcomes.truth)), outcomes.predicted].astype(np.float64)
    bin_of_row = np.ceil(confidence * CALIBRATION_BINS).astype(int).clip(1, CALIBRATION_BINS)
    return [
        CalibrationBin(
            n=len(rows), confidence=float(confidence[rows].mean()), accuracy=float(outcomes.right[rows].mean())
        )
        for rows in partition(bin_of_row).values()
    ]


def calibration_error(bins: list[CalibrationBin]) -> float | None:
    """The expected calibration error: how far confidence is from accuracy, on average."""
    if not bins:
        return None
    return sum(part.n * abs(part.confidence - part.accuracy) for part in bins) / sum(part.n for part in bins)
