"""The metrics. Each is computed for all images, and for every class, group and cell of an audit.

To add one that is a mean over images, add it to METRICS and give `Measures` its two fields. Files, tables and reports
then have it.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dist_train.scores.intervals import mean_interval
from dist_train.scores.outcomes import Outcomes, partition
from dist_train.scores.types import Measures

RowNumbers = NDArray[np.intp]


class Metric(NamedTuple):
    """How a score is computed and shown."""

    title: str
    # The value of each of some rows, which the score is the mean of; None where the metric does not apply.
    per_image: Callable[[Outcomes, RowNumbers], NDArray[Any] | None] | None = None
    number_format: str = ".1%"
    least_identities: int = 1  # With fewer, it gets no interval.


def _is_right(outcomes: Outcomes, rows: RowNumbers) -> NDArray[np.bool_]:
    return outcomes.right[rows]


def _is_within_one_class(outcomes: Outcomes, rows: RowNumbers) -> NDArray[np.bool_] | None:
    return None if outcomes.error is None else np.abs(outcomes.error[rows]) <= 1


def _classes_too_high(outcomes: Outcomes, rows: RowNumbers) -> NDArray[np.int64] | None:
    return None if outcomes.error is None else outcomes.error[rows]


METRICS = {
    "accuracy": Metric("accuracy", _is_right),
    "balanced_accuracy": Metric("balanced accuracy"),  # See `headline`.
    "standardised_accuracy": Metric("standardised accuracy"),  # See `audit`.
    "one_off_accuracy": Metric("one-off accuracy", _is_within_one_class),
    # Its interval has only the identities' own spread to go by.
    "signed_error": Metric("signed error", _classes_too_high, "+.2f", least_identities=5),
}


def measures(outcomes: Outcomes, rows: RowNumbers) -> Measures:
    """The metrics of some rows, with their intervals."""
    identities = outcomes.identities[rows]
    identity_count = len(np.unique(identities))
    fields: dict[str, Any] = {}
    for name, metric in METRICS.items():
        values = metric.per_image(outcomes, rows) if metric.per_image else None
        if values is None:
            continue
        fields[name] = float(values.mean())
        fields[f"{name}_interval"] = None
        if identity_count >= metric.least_identities:
            fields[f"{name}_interval"] = mean_interval(values, identities, reach=outcomes.largest_error)
    return Measures(n=len(rows), identities=identity_count, **fields)


def class_accuracies(outcomes: Outcomes) -> NDArray[np.float64]:
    """The accuracy of each class that has an image."""
    return np.array([outcomes.right[rows].mean() for rows in partition(outcomes.truth).values()])


def headline(outcomes: Outcomes) -> Measures:
    """The metrics of all the images together."""
    overall = measures(outcomes, np.arange(len(outcomes.truth)))
    overall.balanced_accuracy = float(class_accuracies(outcomes).mean())
    overall.balanced_accuracy_interval = mean_interval(outcomes.right, outcomes.identities, outcomes.truth)
    return overall
