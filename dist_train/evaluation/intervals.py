"""95% intervals that resample identities, since the images of one person are right or wrong together.

This is the Bayesian bootstrap: each draw weights the identities at random. Half an identity at each extreme is added,
which for one image a person gives Jeffreys' interval. Without that, a few dozen people rarely include the rare one
whom the model always gets wrong, and a nominal 95% covers as little as 70%.
"""

from collections.abc import Sequence
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dist_train.data.randomness import hashes

Numbers = NDArray[Any]
LEVEL = 0.95
DRAWS = 4000
WEIGHTS_AT_A_TIME = 4_000_000


def mean_interval(
    values: Numbers, identities: Numbers, classes: Numbers | None = None, mix: Numbers | None = None
) -> list[float]:
    """For the mean of `values` or, with `classes`, for the mean of the classes' means, weighted by `mix` or equally.

    Values are booleans, for an accuracy, or small whole numbers, for a difference or a signed error.
    """
    present, codes = np.unique(np.zeros(len(values), int) if classes is None else classes, return_inverse=True)
    order = np.lexsort([np.bincount(codes, values), np.bincount(codes)])  # So that their listed order changes no draw.
    present, codes = present[order], np.argsort(order)[codes]
    shares = np.ones(len(present)) if mix is None else mix[present]
    shares = shares / shares.sum()
    people = np.unique(identities, return_inverse=True)[1]
    cells, cell_of_row = np.unique(people * len(present) + codes, return_inverse=True)  # An identity's part of a class.
    person, code = np.divmod(cells, len(present))
    sizes, sums = np.bincount(cell_of_row), np.bincount(cell_of_row, values)
    class_sizes = np.bincount(code, sizes)
    means, typical = np.bincount(code, sums) / class_sizes, class_sizes / np.bincount(code)

    extremes: Any = np.array([[0.0], [1.0]])
    if values.dtype != bool:
        reach = np.maximum(np.abs(sums / sizes - means[code]).max(), 1 / typical)
        extremes = np.stack([means - reach, means + reach])
    random = np.random.default_rng(0)
    drawn_sizes, drawn_sums = _resampled(person, code, sizes, sums, random)
    imagined = random.standard_gamma(0.5 / np.sqrt(len(present)), (DRAWS, 2, len(present))) * typical
    draws = (drawn_sums + (imagined * extremes).sum(axis=1)) / (drawn_sizes + imagined.sum(axis=1)) @ shares
    low, high = np.quantile(draws, [(1 - LEVEL) / 2, (1 + LEVEL) / 2]).tolist()
    estimate = float(means @ shares)
    return [min(low, estimate), max(high, estimate)]


def _resampled(person: Numbers, code: Numbers, sizes: Numbers, sums: Numbers, random: np.random.Generator) -> Numbers:
    """Each draw's size and sum for each class. Identities with equal results are weighted as one, for speed."""
    marks = hashes(0, hashes(1, hashes(2, code) + sizes.astype(np.uint64)) + sums.astype(np.int64).view(np.uint64))
    firsts = np.flatnonzero(np.diff(person, prepend=-1))
    _, examples, alike = np.unique(np.add.reduceat(marks, firsts), return_index=True, return_counts=True)
    place = np.full(len(firsts), -1)
    place[examples] = np.arange(len(examples))
    place, classes = place[person], int(code.max()) + 1
    totals, step = np.zeros((2, DRAWS, classes)), WEIGHTS_AT_A_TIME // DRAWS
    for start in range(0, len(examples), step):
        counts, inside = alike[start : start + step], (place >= start) & (place < start + step)
        table = np.zeros((2, len(counts), classes))
        table[:, place[inside] - start, code[inside]] = sizes[inside], sums[inside]
        totals += random.standard_gamma(counts, (DRAWS, len(counts))) @ table
    return totals


def gap_interval(estimates: Sequence[float], intervals: Sequence[Sequence[float]]) -> list[float]:
    """For the best of some groups' values less the worst.

    The largest of many differences is above zero even if the groups are alike. So the lower end is the largest that
    holds for all pairs at once (Tukey), each pair's interval being joined from its groups' (Newcombe).
    """
    value, (low, high) = np.array(estimates), np.array(intervals).T
    noise = np.random.default_rng(0).standard_normal((DRAWS, len(value)))
    widening = max(1, np.quantile(np.ptp(noise, axis=1), LEVEL) / np.sqrt(2) / NormalDist().inv_cdf((1 + LEVEL) / 2))
    gaps, pairs = value[:, None] - value, ~np.eye(len(value), dtype=bool)
    below = gaps - widening * np.hypot((value - low)[:, None], high - value)
    above = gaps + np.hypot((high - value)[:, None], value - low)
    return [max(0.0, float(below[pairs].max())), min(1.0, float(above[pairs].max()))]
