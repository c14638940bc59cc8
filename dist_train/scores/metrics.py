"""The metrics. Each is computed for all images, and for every class, group and cell of an audit.

To add one that is a mean over images, add it to METRICS and give `Measures` its two fields. Files, tables and reports
then have it.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dist_train.scores.intervals import mean_interval
from dist_train.scores.outcomes import NEAR, Outcomes, partition
from dist_train.scores.types import Estimate, Measures

RowNumbers = NDArray[np.intp]


class Metric(NamedTuple):
    """How a score is computed and shown."""

    title: str
    # The value of each of some rows, which the score is the mean of; None where the metric does not apply.
    per_image: Callable[[Outcomes, RowNumbers], NDArray[Any] | None] | None = None
    number_format: str = ".1%"
    least_identities: int = 1  # With fewer, it gets no interval.
    is_size: bool = False  # Whether it is the size of an error, so that lower is better.


def _is_right(outcomes: Outcomes, rows: RowNumbers) -> NDArray[np.bool_] | None:
    return None if outcomes.amounts else outcomes.right[rows]


def _is_within_one_class(outcomes: Outcomes, rows: RowNumbers) -> NDArray[np.bool_] | None:
    return None if outcomes.amounts or outcomes.error is None else np.abs(outcomes.error[rows]) <= 1


def _excess(outcomes: Outcomes, rows: RowNumbers) -> NDArray[Any] | None:
    return None if outcomes.error is None else outcomes.error[rows]


def _absolute_error(outcomes: Outcomes, rows: RowNumbers) -> NDArray[np.float64] | None:
    return np.abs(outcomes.error[rows]) if outcomes.amounts and outcomes.error is not None else None


def _is_near(outcomes: Outcomes, rows: RowNumbers) -> NDArray[np.bool_] | None:
    errors = _absolute_error(outcomes, rows)
    return None if errors is None else errors <= NEAR


def _is_in_range(outcomes: Outcomes, rows: RowNumbers) -> NDArray[np.bool_] | None:
    amounts = outcomes.amounts
    if not amounts or amounts.low is None or amounts.high is None:
        return None
    return (amounts.low[rows] <= amounts.truth[rows]) & (amounts.truth[rows] <= amounts.high[rows])


def _error_of_constant(outcomes: Outcomes, rows: RowNumbers) -> NDArray[np.float64] | None:
    if not outcomes.amounts or outcomes.constant_guess is None:
        return None
    return np.abs(outcomes.amounts.truth[rows] - outcomes.constant_guess)


METRICS = {
    "accuracy": Metric("accuracy", _is_right),
    "balanced_accuracy": Metric("balanced accuracy"),  # See `headline`.
    "standardised_accuracy": Metric("standardised accuracy"),  # See `audit`.
    "one_off_accuracy": Metric("one-off accuracy", _is_within_one_class),
    "mae": Metric("MAE", _absolute_error, ".2f", is_size=True),
    "standardised_mae": Metric("standardised MAE", None, ".2f", is_size=True),
    "within_5": Metric(f"within {NEAR}", _is_near),
    # Its interval has only the identities' own spread to go by.
    "signed_error": Metric("signed error", _excess, "+.2f", least_identities=5),
    "range_coverage": Metric("truth in range", _is_in_range),
    "constant_mae": Metric("MAE of a constant guess", _error_of_constant, ".2f", is_size=True),
}


def values_of(name: str, outcomes: Outcomes, rows: RowNumbers) -> NDArray[Any] | None:
    """Each row's value of a metric, or None where it does not apply."""
    per_image = METRICS[name].per_image
    return per_image(outcomes, rows) if per_image else None


def estimate(
    name: str, outcomes: Outcomes, rows: RowNumbers, mix: NDArray[np.float64] | None = None, worst_of: int = 1
) -> Estimate | None:
    """One metric of some rows. With a `mix`, their classes count by those shares, and each must have a row."""
    values = values_of(name, outcomes, rows)
    if values is None:
        return None
    classes = None if mix is None else outcomes.truth[rows]
    value = values.mean()
    if mix is not None:
        value = sum(mix[code] * values[members].mean() for code, members in partition(outcomes.truth[rows]).items())
    reach = max(outcomes.largest_error, float(values.max()))
    is_size = METRICS[name].is_size
    interval = mean_interval(
        values, outcomes.identities[rows], classes, mix, reach=reach, is_size=is_size, worst_of=worst_of
    )
    return Estimate(float(value), interval)


def measures(outcomes: Outcomes, rows: RowNumbers) -> Measures:
    """The metrics of some rows, with their intervals."""
    identity_count = len(np.unique(outcomes.identities[rows]))
    fields: dict[str, Any] = {}
    for name, metric in METRICS.items():
        if found := estimate(name, outcomes, rows):
            fields[name] = found.value
            fields[f"{name}_interval"] = found.interval if identity_count >= metric.least_identities else None
    return Measures(n=len(rows), identities=identity_count, **fields)


def class_accuracies(outcomes: Outcomes) -> NDArray[np.float64]:
    """The accuracy of each class that has an image."""
    return np.array([outcomes.right[rows].mean() for rows in partition(outcomes.truth).values()])


def headline(outcomes: Outcomes) -> Measures:
    """The metrics of all the images together."""
    overall = measures(outcomes, np.arange(len(outcomes.truth)))
    if outcomes.amounts:
        return overall
    overall.balanced_accuracy = float(class_accuracies(outcomes).mean())
    overall.balanced_accuracy_interval = mean_interval(outcomes.right, outcomes.identities, outcomes.truth)
    return overall
