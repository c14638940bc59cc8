"""All the scores of an evaluation, put together."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dist_train.scores.audit import audit, surest_gap, unlike_groups, worst_cells
from dist_train.scores.intervals import mean_interval
from dist_train.scores.metrics import class_accuracies, headline, measures, values_of
from dist_train.scores.outcomes import Outcomes, partition
from dist_train.scores.rates import has_rates, rates_of
from dist_train.scores.thresholds import require_number, threshold_fields, thresholds_for
from dist_train.scores.types import Account, CalibrationBin, Estimate, Measures, Scores
from shards.labels.bands import far_out

CALIBRATION_BINS = 15


def assess(outcomes: Outcomes, account: Account, thresholds: Sequence[str] = ()) -> Scores:
    """Score the outcomes overall, by class and by group. Means over classes leave out those with no image."""
    require_number(thresholds, [outcomes])
    outcomes = replace(outcomes, thresholds=thresholds_for(outcomes, account.label, thresholds))
    overall = headline(outcomes)
    particulars = _on_numbers(outcomes) if outcomes.amounts else _on_classes(outcomes, overall)
    scores = Scores(
        **overall.as_dict(),
        **account.as_dict(),
        classes=list(outcomes.classes),
        per_class=_per_class(outcomes),
        **particulars,
        by=audit(outcomes),
    )
    if outcomes.amounts and len(strays := far_out(outcomes.amounts.truth)):
        note = (
            f"{len(strays):,} true value(s), such as {strays[0]:g}, lie far from the others, and count as they stand."
        )
        scores.notes = [*scores.notes, note]
    groups = {title: breakdown.groups for title, breakdown in scores.by.items()}
    if worst := worst_cells(outcomes, groups):
        scores.worst_group, scores.surest_worst_group = worst
    if gap := surest_gap(groups, outcomes.main_metric):
        scores.surest_gap = gap
    return scores


def assess_together(
    labels: Mapping[str, tuple[Outcomes, Account]], not_scored: Mapping[str, str], thresholds: Sequence[str] = ()
) -> Scores:
    """Score each of several labels. `not_scored` has the reason for any that the model or the table also has.

    A person must have the same identity in the outcomes of all.
    """
    require_number(thresholds, [outcomes for outcomes, _ in labels.values()])
    each = {}
    for name, (outcomes, account) in labels.items():
        groups = unlike_groups(outcomes, account.label)
        each[name] = assess(replace(outcomes, groups=groups), account, thresholds if outcomes.amounts else ())
    scores = next(iter(each.values())).model_copy()
    of_classes = [outcomes for outcomes, _ in labels.values() if not outcomes.amounts]
    if len(of_classes) > 1:
        scores.mean_accuracy, scores.mean_accuracy_interval = mean_over_labels(of_classes, balanced=False)
        balanced = mean_over_labels(of_classes, balanced=True)
        scores.mean_balanced_accuracy, scores.mean_balanced_accuracy_interval = balanced
    if not_scored:
        scores.labels_not_scored = dict(not_scored)
    scores.labels = each
    return scores


def mean_over_labels(labels: Sequence[Outcomes], *, balanced: bool) -> Estimate:
    """Each label counts the same. Its interval knows that the labels of one person may be wrong together."""
    parts, means = [], []
    shares: list[float] = []
    for outcomes in labels:
        own_parts = partition(outcomes.truth) if balanced else {0: np.arange(len(outcomes.truth))}
        part_of_row = np.empty(len(outcomes.truth), np.int64)
        for rows in own_parts.values():
            part_of_row[rows] = len(shares)
            shares.append(1 / (len(own_parts) * len(labels)))
            means.append(outcomes.right[rows].mean())
        parts.append(part_of_row)
    right = np.concatenate([outcomes.right for outcomes in labels])
    identities = np.concatenate([outcomes.identities for outcomes in labels])
    interval = mean_interval(right, identities, np.concatenate(parts), np.array(shares))
    return Estimate(float(np.dot(shares, means)), interval)


def _on_classes(outcomes: Outcomes, overall: Measures) -> dict[str, Any]:
    accuracies = class_accuracies(outcomes)
    bins = calibration_bins(outcomes)
    return {
        "error_mean": float(1 - accuracies.mean()),
        "error_std": float(accuracies.std()),
        "confusion": _confusion(outcomes),
        "beats_guessing": _beats_guessing(overall, len(accuracies)),
        "calibration_error": calibration_error(bins),
        "calibration": bins,
        **(rates_of(outcomes, np.arange(len(outcomes.truth))) if has_rates(outcomes) else {}),
    }


def _on_numbers(outcomes: Outcomes) -> dict[str, Any]:
    """A model beats guessing if its errors are surely smaller than a constant's, on the same images."""
    amounts, rows = outcomes.amounts, np.arange(len(outcomes.truth))
    errors, of_constant = values_of("mae", outcomes, rows), values_of("constant_mae", outcomes, rows)
    assert amounts and errors is not None and of_constant is not None
    gains = of_constant - errors
    least_gain, _ = mean_interval(gains, outcomes.identities, reach=float(np.abs(gains).max()) or 1)
    fields = {
        "constant_guess": outcomes.constant_guess,
        "beats_guessing": least_gain > 0 if of_constant.any() else None,
        **threshold_fields(outcomes, rows),
    }
    if amounts.low is not None and amounts.high is not None:
        fields["range_width"] = float((amounts.high - amounts.low).mean())
    return fields


def _per_class(outcomes: Outcomes) -> dict[str, Measures]:
    rows_by_class = partition(outcomes.truth)
    metric = outcomes.main_metric
    empty = Measures.model_validate({"n": 0, "identities": 0, metric: None, f"{metric}_interval": None})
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
