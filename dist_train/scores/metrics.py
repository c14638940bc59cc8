"""Scores from true and predicted class numbers."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dist_train.scores.audit import audit, measures, worst_cells
from dist_train.scores.intervals import mean_interval
from dist_train.scores.outcomes import Outcomes, partition

BINS = 15


def score(truth: NDArray[np.integer], predicted: NDArray[np.integer], classes: Sequence[str]) -> dict[str, Any]:
    """Means over classes leave out those with no image, whose accuracy is None."""
    count = len(classes)
    confusion = np.bincount(truth.astype(np.int64) * count + predicted, minlength=count**2).reshape(count, count)
    sizes, right = confusion.sum(axis=1), confusion.diagonal()
    accuracies = right[sizes > 0] / sizes[sizes > 0]
    return {
        "n": len(truth),
        "classes": list(classes),
        "accuracy": float(right.sum() / len(truth)),
        "balanced_accuracy": float(accuracies.mean()),
        "per_class": {
            name: {"n": size, "accuracy": hits / size if size else None}
            for name, size, hits in zip(classes, sizes.tolist(), right.tolist(), strict=True)
        },
        "error_mean": float(1 - accuracies.mean()),
        "error_std": float(accuracies.std()),
        "confusion": confusion.tolist(),
    }


def headline(outcomes: Outcomes) -> dict[str, Any]:
    """The scores of all the images together, with their intervals."""
    truth = outcomes.truth
    accuracies = [outcomes.right[rows].mean() for rows in partition(truth).values()]
    return measures(outcomes, np.arange(len(truth))) | {
        "balanced_accuracy": float(np.mean(accuracies)),
        "balanced_accuracy_interval": mean_interval(outcomes.right, outcomes.identities, truth),
    }


def assess(outcomes: Outcomes) -> dict[str, Any]:
    """All scores, with their intervals: the content of metrics.json, less the account of what was not scored."""
    scores = score(outcomes.truth, outcomes.predicted, outcomes.classes) | headline(outcomes)
    members = partition(outcomes.truth)
    for code, about in enumerate(scores["per_class"].values()):
        about |= measures(outcomes, members[code]) if code in members else {"identities": 0, "accuracy_interval": None}
    # Whatever ignores the image has a balanced accuracy of one in the number of classes, or less.
    scores["beats_guessing"] = scores["balanced_accuracy_interval"][0] > 1 / len(members) if len(members) > 1 else None
    breakdowns = audit(outcomes)
    return worst_cells(outcomes, breakdowns) | scores | calibration(outcomes) | {"by": breakdowns}


def calibration(outcomes: Outcomes) -> dict[str, Any]:
    """The expected calibration error: how far confidence is from accuracy, over bins of equal width."""
    if outcomes.probabilities is None:
        return {"calibration_error": None, "calibration": []}
    confidence = outcomes.probabilities[np.arange(len(outcomes.truth)), outcomes.predicted].astype(np.float64)
    bins = [
        {"n": len(rows), "confidence": float(confidence[rows].mean()), "accuracy": float(outcomes.right[rows].mean())}
        for rows in partition(np.ceil(confidence * BINS).astype(int).clip(1, BINS)).values()
    ]
    error = sum(each["n"] * abs(each["confidence"] - each["accuracy"]) for each in bins) / len(confidence)
    return {"calibration_error": error, "calibration": bins}
