"""95% intervals whose unit is the identity, since the images of one person are right or wrong together.

A few people rarely include the one whom the model always gets wrong, and a class that is all right shows no variance at
all. So each end of an interval is worked out as if there were one more identity, at that extreme, in the class where it
would count most: the pseudo-identity. For an accuracy over one image a person, this is the Clopper-Pearson interval.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

Numbers = NDArray[Any]
TAIL = 0.025  # The chance of a miss, on each side.
# The pseudo-identity counts as less than one if identities have many images, which are rarely all wrong, or all right.
MIN_PSEUDO_COUNT = 0.7
DIGITS = 12  # Further ones depend on the order of the rows.


def mean_interval(
    values: Numbers,
    identities: Numbers,
    classes: Numbers | None = None,
    mix: Numbers | None = None,
    *,
    reach: float = 1,
    is_size: bool = False,
    worst_of: int = 1,
) -> list[float]:
    """Return the interval of the mean of `values` or, with `classes`, of the mean of the classes' means.

    The classes are weighted by `mix`, or equally.
    Values are booleans, for an accuracy, or run from -`reach` to `reach`, for a difference or a signed error. With
    `is_size` they run from 0, and lower is better, as for an absolute error.
    A mean that was picked as the `worst_of` several is bad partly by chance, which moves its better end.
    """
    minimum, maximum = (0, 1) if values.dtype == bool else (0 if is_size else -reach, reach)
    width = maximum - minimum
    mean = _ClusteredMean((values - np.float64(minimum)) / width, identities, classes, mix)
    low = mean.bound(extreme=0, tail=TAIL / worst_of if is_size else TAIL)
    high = mean.bound(extreme=1, tail=TAIL if is_size else TAIL / worst_of)
    return [round(minimum + width * bound, DIGITS) for bound in (low, high)]


class _Cells(NamedTuple):
    """Rows grouped into cells, each of which is one identity's part of one class. Each array has an entry a cell."""

    identities: Numbers
    codes: Numbers  # The class.
    sizes: Numbers
    weights: Numbers  # The cell's share of the rows of its class.
    means: Numbers


def _group_into_cells(values: Numbers, identities: Numbers, codes: Numbers, class_count: int) -> _Cells:
    _, identity_of_row = np.unique(identities, return_inverse=True)
    cell_keys, cell_of_row = np.unique(identity_of_row * class_count + codes, return_inverse=True)
    cell_identities, cell_codes = np.divmod(cell_keys, class_count)
    sizes = np.bincount(cell_of_row)
    weights = sizes / np.bincount(codes)[cell_codes]
    means = np.bincount(cell_of_row, values) / sizes
    return _Cells(cell_identities, cell_codes, sizes, weights, means)


class _ClusteredMean:
    """A weighted mean of classes' means, of values from 0 to 1, and its variance from identity to identity."""

    def __init__(self, values: Numbers, identities: Numbers, classes: Numbers | None, mix: Numbers | None) -> None:
        if classes is None:
            classes = np.zeros(len(values), int)
        present, codes = np.unique(classes, return_inverse=True)
        shares = np.ones(len(present)) if mix is None else mix[present]
        self.class_shares = shares / shares.sum()
        self.class_means = np.bincount(codes, values) / np.bincount(codes)
        self.estimate = float(self.class_means @ self.class_shares)

        cells = _group_into_cells(values, identities, codes, len(present))
        deviations = self._weighted_deviations(cells)
        self.variance = self._sum_of_squares_by_identity(cells, deviations)
        self.class_variances = np.bincount(cells.codes, deviations**2)
        # One over the effective number of identities.
        self.concentration = self._sum_of_squares_by_identity(cells, cells.weights)

        # In each class, the pseudo-identity is modelled on the identity of a random image.
        self.typical_weights = np.bincount(cells.codes, cells.weights**2)
        typical_sizes = np.bincount(cells.codes, cells.weights * cells.sizes)
        self.pseudo_counts = MIN_PSEUDO_COUNT + (1 - MIN_PSEUDO_COUNT) / typical_sizes

    def _weighted_deviations(self, cells: _Cells) -> Numbers:
        """Return how far each cell pulls its class's mean.

        Cells lie nearer to their own class's mean than to its true one, which is corrected for. A cell that is alone in
        its class has only the mean of all classes to go by.
        """
        cells_in_class = np.bincount(cells.codes)[cells.codes]
        has_company = cells_in_class > 1
        centres = np.where(has_company, self.class_means[cells.codes], self.estimate)
        identity_count = cells.identities.max() + 1
        class_shrinkage = np.where(has_company, (cells_in_class - 1) / cells_in_class, 1)
        shrinkage = class_shrinkage * identity_count / max(1, identity_count - 1)
        deviations: Numbers = cells.weights * (cells.means - centres) / np.sqrt(np.minimum(1, shrinkage))
        return deviations

    def _sum_of_squares_by_identity(self, cells: _Cells, cell_values: Numbers) -> float:
        """Weight each cell's value by its class's share, total those by identity, and add up the squared totals."""
        totals = np.bincount(cells.identities, self.class_shares[cells.codes] * cell_values)
        return float(np.square(totals).sum())

    def bound(self, extreme: int, tail: float) -> float:
        """Return the interval's lower end for an `extreme` of 0, and its upper end for 1."""
        moments = self._moments_with_pseudo_identity(extreme)
        if moments is None:
            return float(extreme)
        mean, variance = moments
        # The end is a quantile of the beta distribution that has this mean and variance.
        sample_size = max(1e-3, mean * (1 - mean) / max(variance, 1e-18) - 1)
        alpha = sample_size * mean
        beta = sample_size * (1 - mean)
        if extreme:
            return max(float(special.betaincinv(alpha, beta, 1 - tail)), self.estimate)
        return min(float(special.betaincinv(alpha, beta, tail)), self.estimate)

    def _moments_with_pseudo_identity(self, extreme: int) -> tuple[float, float] | None:
        """Return the mean and its variance once an identity at `extreme` has joined the class where it counts most.

        Return None if it would move nothing, because every value is at that extreme already.
        """
        weights = self.typical_weights
        # One more identity dilutes the others of a class that decides the variance, but hardly those of many classes.
        dilutions = weights * np.minimum(1, self.class_shares**2 * weights / self.concentration)
        shifts = (extreme - self.class_means) * self.pseudo_counts * weights / (1 + self.pseudo_counts * dilutions)
        code = int(np.argmax(np.abs(shifts) * self.class_shares))
        shift = shifts[code]
        if abs(shift) < 1e-12:
            return None

        share = self.class_shares[code]
        dilution = dilutions[code]
        pseudo_count = self.pseudo_counts[code]
        old_class_variance = self.class_variances[code]
        added_variance = (dilution + 1 / pseudo_count) * shift**2
        new_class_variance = (old_class_variance + added_variance) / (1 + pseudo_count * dilution) ** 2
        variance = self.variance + share**2 * (new_class_variance - old_class_variance)
        small_sample_factor = 1 + self.concentration / (1 + self.concentration)
        return self.estimate + share * shift, variance / small_sample_factor
