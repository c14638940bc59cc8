"""Each class against all the others: recall, false-positive rate, precision, selection rate, F1 and AUC."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dist_train.scores.contrasts import mean_of
from dist_train.scores.intervals import DIGITS, Numbers, mean_interval
from dist_train.scores.metrics import RowNumbers
from dist_train.scores.outcomes import Outcomes
from dist_train.scores.types import Estimate, Rates, as_fields

MOST_CLASSES = 30
MOST_CELLS = 1_000  # of class × group, in one part of an audit
Mask = NDArray[np.bool_]


class _Score(NamedTuple):
    estimate: Estimate
    influence: Numbers  # How far each image pulls it.


def has_rates(outcomes: Outcomes, group_count: int = 1) -> bool:
    class_count = len(outcomes.classes)
    return not outcomes.amounts and 2 <= class_count <= MOST_CLASSES and class_count * group_count <= MOST_CELLS


def rates_of(outcomes: Outcomes, rows: RowNumbers) -> dict[str, Any]:
    """The fields `rates`, `macro_f1` and `macro_auc` of some rows. A score with nothing to count is left out."""
    truth, predicted, identities = outcomes.truth[rows], outcomes.predicted[rows], outcomes.identities[rows]
    rates = {}
    averaged: dict[str, list[_Score]] = {"f1": [], "auc": []}
    for code, name in enumerate(outcomes.classes):
        is_true, is_predicted = truth == code, predicted == code
        estimates = {
            "recall": share(is_predicted[is_true], identities[is_true]),
            "false_positive_rate": share(is_predicted[~is_true], identities[~is_true]),
            "precision": share(is_true[is_predicted], identities[is_predicted]),
            "selection_rate": share(is_predicted, identities),
        }
        scores = {"f1": _f1(is_true, is_predicted, identities)}
        if outcomes.probabilities is not None:
            scores["auc"] = _auc(is_true, outcomes.probabilities[rows, code], identities)
        for metric, score in scores.items():
            if score:
                estimates[metric] = score.estimate
                averaged[metric].append(score)
        rates[name] = Rates(**as_fields(estimates))

    means = {
        f"macro_{metric}": mean_of([one.estimate for one in own], [one.influence for one in own], identities)
        for metric, own in averaged.items()
        if own
    }
    return {"rates": rates, **as_fields(means)}


def share(hits: Mask, identities: Numbers) -> Estimate | None:
    """None if there is no image to count."""
    return Estimate(float(hits.mean()), mean_interval(hits, identities)) if len(hits) else None


def _f1(is_true: Mask, is_predicted: Mask, identities: Numbers) -> _Score | None:
    """It rises with the share of hits among the images that are or were called the class, and takes that interval."""
    is_hit, is_involved = is_true & is_predicted, is_true | is_predicted
    overlap = share(is_hit[is_involved], identities[is_involved])
    if not overlap:
        return None
    f1, low, high = (2 * value / (1 + value) for value in (overlap.value, *(overlap.interval or ())))
    return _Score(Estimate(f1, [low, high]), is_hit - overlap.value * is_involved)


def _auc(is_true: Mask, probabilities: Numbers, identities: Numbers) -> _Score | None:
    """By DeLong's placements: the share of the other side that each image is rightly ranked against."""
    if is_true.all() or not is_true.any():
        return None
    placements = np.empty(len(is_true))
    placements[is_true] = _share_below(probabilities[is_true], probabilities[~is_true])
    placements[~is_true] = 1 - _share_below(probabilities[~is_true], probabilities[is_true])
    auc = float(placements[is_true].mean())
    # The AUC is the mean of either side, and takes on the errors of both. The mean of the two has half of each.
    halved = mean_interval(placements, identities, is_true.astype(int), is_size=True)
    interval = [round(float(np.clip(auc + 2 * (end - auc), 0, 1)), DIGITS) for end in halved]
    side_sizes = np.where(is_true, is_true.sum(), (~is_true).sum())
    return _Score(Estimate(auc, interval), (placements - auc) / side_sizes)


def _share_below(values: Numbers, others: Numbers) -> Numbers:
    """A tie counts as a half."""
    in_order = np.sort(others)
    below, up_to = np.searchsorted(in_order, values, "left"), np.searchsorted(in_order, values, "right")
    return (below + up_to) / (2 * len(others))
