"""95% intervals whose unit is the identity, since the images of one person are right or wrong together.

A few people rarely include the one whom the model always gets wrong, and a class that is all right shows no variance at
all. So each end of an interval is worked out as if there were one more identity, at that extreme, in the class where it
would count most. For an accuracy over one image a person, this is the Clopper-Pearson interval.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special

Numbers = NDArray[Any]
TAIL = 0.025  # The chance of a miss, on each side.
LEAST_IMAGINED = 0.7  # Of an identity, if it has many images. All of those are rarely wrong, or right.
RANGE_DRAWS = 4000
DIGITS = 12  # Further ones depend on the order of the rows.


def mean_interval(
    values: Numbers,
    identities: Numbers,
    classes: Numbers | None = None,
    mix: Numbers | None = None,
    *,
    reach: int = 1,
    lowest_of: int = 1,
) -> list[float]:
    """For the mean of `values` or, with `classes`, for the mean of the classes' means, weighted by `mix` or equally.

    Values are booleans, for an accuracy, or whole numbers from -`reach` to `reach`, for a difference or a signed error.
    A mean that was picked as the `lowest_of` several is low partly by chance, which moves its upper end.
    """
    least, most = (0, 1) if values.dtype == bool else (-reach, reach)
    spread = _Spread((values - np.float64(least)) / (most - least), identities, classes, mix)
    low, high = spread.end(0, TAIL), spread.end(1, TAIL / lowest_of)
    return [round(least + (most - least) * end, DIGITS) for end in (low, high)]


class _Spread:
    """A weighted mean of classes' means, of values from 0 to 1, and its variance from identity to identity."""

    def __init__(self, values: Numbers, identities: Numbers, classes: Numbers | None, mix: Numbers | None) -> None:
        present, codes = np.unique(np.zeros(len(values), int) if classes is None else classes, return_inverse=True)
        shares = np.ones(len(present)) if mix is None else mix[present]
        self.shares = shares / shares.sum()
        self.means = np.bincount(codes, values) / np.bincount(codes)
        self.estimate = float(self.means @ self.shares)

        # A cell is one identity's part of one class.
        people = np.unique(identities, return_inverse=True)[1]
        cells, cell_of_row = np.unique(people * len(present) + codes, return_inverse=True)
        person, code = np.divmod(cells, len(present))
        sizes = np.bincount(cell_of_row)
        weights = sizes / np.bincount(codes)[code]  # Within its class.
        cell_means = np.bincount(cell_of_row, values) / sizes

        # Cells lie nearer to their own class's mean than to its true one. A lone cell has only all classes' to go by.
        counts, everyone = np.bincount(code)[code], person.max() + 1
        centres = np.where(counts > 1, self.means[code], self.estimate)
        shrinkage = np.where(counts > 1, (counts - 1) / counts, 1) * everyone / max(1, everyone - 1)
        deviations = weights * (cell_means - centres) / np.sqrt(np.minimum(1, shrinkage))
        self.variance = float(np.square(np.bincount(person, self.shares[code] * deviations)).sum())
        self.class_variances = np.bincount(code, deviations**2)
        self.usual_weights = np.bincount(code, weights**2)  # That of the identity of a random image.
        self.imagined = LEAST_IMAGINED + (1 - LEAST_IMAGINED) / np.bincount(code, weights * sizes)
        self.concentration = float(np.square(np.bincount(person, self.shares[code] * weights)).sum())

    def end(self, extreme: int, tail: float) -> float:
        """The lower end for an `extreme` of 0, and the upper for 1."""
        weights, imagined = self.usual_weights, self.imagined
        # One more identity dilutes the others of a class that decides the variance, but hardly those of many classes.
        dilutions = weights * np.minimum(1, self.shares**2 * weights / self.concentration)
        moves = (extreme - self.means) * imagined * weights / (1 + imagined * dilutions)
        mattering = int(np.argmax(np.abs(moves) * self.shares))
        share, dilution, move, amount = (each[mattering] for each in (self.shares, dilutions, moves, imagined))
        if abs(move) < 1e-12:
            return float(extreme)

        # That class's variance, once the imagined identity has joined it.
        before = self.class_variances[mattering]
        after = (before + (dilution + 1 / amount) * move**2) / (1 + amount * dilution) ** 2
        mean = self.estimate + share * move
        variance = (self.variance + share**2 * (after - before)) / (1 + self.concentration / (1 + self.concentration))
        size = max(1e-3, mean * (1 - mean) / max(variance, 1e-18) - 1)
        found = float(special.betaincinv(size * mean, size * (1 - mean), 1 - tail if extreme else tail))
        return max(found, self.estimate) if extreme else min(found, self.estimate)


def gap_interval(estimates: Sequence[float], intervals: Sequence[Sequence[float]], largest_of: int = 1) -> list[float]:
    """For the best of some groups' values less the worst, if that gap was picked as the `largest_of` several.

    The largest of many differences is above zero even if the groups are alike. So the lower end is the largest that
    holds for all pairs at once (Tukey), each pair's interval being joined from its groups' (Newcombe).
    """
    value, (low, high) = np.array(estimates), np.array(intervals).T
    gaps, pairs = value[:, None] - value, ~np.eye(len(value), dtype=bool)
    below = gaps - _widening(len(value), largest_of) * np.hypot((value - low)[:, None], high - value)
    above = gaps + np.hypot((high - value)[:, None], value - low)
    return [max(0.0, float(below[pairs].max())), min(1.0, float(above[pairs].max()))]


@cache
def _widening(groups: int, families: int) -> float:
    """By how much the range of many groups' values exceeds the difference of two, by chance."""
    if families > 1:  # Bonferroni's bound, since draws would be too few so far out.
        critical = -special.ndtri(TAIL / (families * groups * (groups - 1) / 2))
    else:
        noise = np.random.default_rng(0).standard_normal((RANGE_DRAWS, groups))
        critical = np.quantile(np.ptp(noise, axis=1), 1 - 2 * TAIL) / np.sqrt(2)
    return max(1.0, float(critical / -special.ndtri(TAIL)))
