"""Whether a second model's worst group and gaps between groups differ from a first's, on the same images.

These scores are the extremes of many cells, so their intervals come from a Bayesian bootstrap over the identities,
which gives both models the same weights.
"""

import warnings
from collections.abc import Sequence

import numpy as np
from scipy import sparse

from dist_train.scores.audit import intersections, rows_of_groups
from dist_train.scores.intervals import TAIL, Numbers
from dist_train.scores.outcomes import Outcomes
from dist_train.scores.rates import MOST_CELLS
from dist_train.scores.types import Difference, PairedBreakdown

DRAWS = 1_000
MOST_UNITS = 2_000  # More identities are resampled in bunches, which vary as much in all.
# A cell in which both models are always right would never vary. So each gets this much of a person for each outcome.
PSEUDO_COUNT = 0.25


def paired_audit(first: Outcomes, second: Outcomes, *, intersect: bool = True) -> dict[str, PairedBreakdown]:
    """By each label of the groups, and each intersection. Both outcomes must have the same classes and groups."""
    breakdowns = {}
    for title, labels in intersections(first).items():
        if len(labels) > 1 and not intersect:
            continue
        groups = list(rows_of_groups(first, labels).values())
        if len(groups) > 1 and len(groups) * len(first.classes) <= MOST_CELLS:
            breakdowns[title] = _paired_breakdown(first, second, groups)
    return breakdowns


class _Resampling:
    """Means over some rows of each group: as they stand, and then under each draw of weights."""

    def __init__(self, identities: Numbers, groups: Sequence[Numbers]) -> None:
        self._random = np.random.default_rng(0)
        _, people = np.unique(identities, return_inverse=True)
        self._units = self._random.permutation(people.max() + 1)[people] % MOST_UNITS
        drawn = self._random.standard_exponential((DRAWS, self._units.max() + 1))
        self._weights = np.vstack([np.ones(drawn.shape[1]), drawn])
        self._group_count = len(groups)
        self._group_of_row = np.full(len(identities), -1)
        for number, rows in enumerate(groups):
            self._group_of_row[rows] = number

    def _sums(self, values: Numbers, is_counted: Numbers) -> Numbers:
        rows = np.flatnonzero(is_counted & (self._group_of_row >= 0))
        places = self._units[rows], self._group_of_row[rows]
        by_unit = sparse.csr_array((values[rows].astype(float), places), (self._weights.shape[1], self._group_count))
        sums: Numbers = self._weights @ by_unit
        return sums

    def means(self, values: Sequence[Numbers], is_counted: Numbers, largest: float = 1.0) -> Numbers:
        """model, draw, group. Each model's `values` run from 0 to `largest`. A group with no such row has NaN."""
        counts = self._sums(np.ones(len(is_counted)), is_counted)
        # The further people are wrong or right under the first model, and likewise under the second.
        further = self._random.standard_gamma(PSEUDO_COUNT, (2, 2, *counts.shape))
        further[:, :, 0] = 0
        at_largest = further[1].sum(axis=0), further[:, 1].sum(axis=0)
        sums = [self._sums(own, is_counted) + largest * extra for own, extra in zip(values, at_largest, strict=True)]
        return np.array(sums) / np.where(counts > 0, counts + further.sum(axis=(0, 1)), np.nan)


def _paired_breakdown(first: Outcomes, second: Outcomes, groups: Sequence[Numbers]) -> PairedBreakdown:
    resampling = _Resampling(first.identities, groups)
    everyone = np.ones(len(first.truth), bool)
    if first.error is not None and second.error is not None and first.amounts:
        errors = [np.abs(first.error), np.abs(second.error)]
        largest = float(np.quantile(errors, 0.95))
        cells = [resampling.means(errors, first.truth == code, largest) for code in np.unique(first.truth)]
        return PairedBreakdown(
            worst_group_mae=_difference(np.nanmax(cells, axis=(0, 3))),
            mae_gap=_difference(_widest_gap([resampling.means(errors, everyone, largest)])),
        )

    recalls, false_positive_rates, selection_rates = [], [], []
    for code in range(len(first.classes)):
        is_predicted = [first.predicted == code, second.predicted == code]
        recalls.append(resampling.means(is_predicted, first.truth == code))
        if len(first.classes) > 2:  # Of two classes, each one's false positives are the other's misses.
            false_positive_rates.append(resampling.means(is_predicted, first.truth != code))
        if len(first.classes) > 2 or not code:
            selection_rates.append(resampling.means(is_predicted, everyone))
    return PairedBreakdown(
        worst_group_accuracy=_difference(np.nanmin(recalls, axis=(0, 3))),
        equalised_odds_gap=_difference(_widest_gap([*recalls, *false_positive_rates])),
        demographic_parity_gap=_difference(_widest_gap(selection_rates)),
    )


def _widest_gap(families: Sequence[Numbers]) -> Numbers:
    """model, draw"""
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # A class may have no image at all.
        gaps: Numbers = np.nanmax(np.nanmax(families, axis=3) - np.nanmin(families, axis=3), axis=0)
    return gaps


def _difference(scores: Numbers) -> Difference:
    """Noise draws an extreme outwards. So the interval spans the draws, and also their mirror image in the estimate."""
    changes = scores[1] - scores[0]
    change, drawn = float(changes[0]), np.quantile(changes[1:], [TAIL, 1 - TAIL])
    reach = float(np.abs(drawn - change).max())
    first, second = scores[:, 0].tolist()
    return Difference(first=first, second=second, difference=change, interval=[change - reach, change + reach])
