"""95% intervals of what is worked out from several scores: their widest gap, their lowest ratio, and their mean.

Each is joined from the scores' own intervals (Newcombe; Zou and Donner), and so keeps their allowance for few people.
"""

from collections.abc import Sequence
from functools import cache

import numpy as np
from scipy import special

from dist_train.scores.intervals import DIGITS, TAIL, Numbers
from dist_train.scores.types import Estimate

RANGE_DRAWS = 4000  # for simulating the range of several groups' values
Intervals = Sequence[Sequence[float]]


def _margins(estimates: Sequence[float], intervals: Intervals) -> tuple[Numbers, Numbers, Numbers]:
    """The values, and how far each interval reaches below and above its value."""
    values = np.array(estimates)
    lows, highs = np.array(intervals).T
    return values, values - lows, highs - values


def gap_interval(
    estimates: Sequence[float], intervals: Intervals, largest_of: int = 1, widest: float = 1.0
) -> list[float]:
    """Return the interval of the highest of some groups' values less the lowest, which is at most `widest`.

    The largest of many differences is above zero even if the groups are alike. So the lower end is the largest that
    holds for all pairs at once (Tukey), each pair's interval being joined from its groups' (Newcombe). It is lower
    still for a gap that was picked as the `largest_of` several.
    """
    lower_ends, upper_ends = _ends_of_gaps(estimates, intervals, largest_of)
    return [max(0.0, float(lower_ends.max())), min(widest, float(upper_ends.max()))]


def surest_pair(estimates: Sequence[float], intervals: Intervals, largest_of: int) -> tuple[int, int, list[float]]:
    """Return the positions of the higher and the lower of the two values that most surely differ, and that interval."""
    lower_ends, upper_ends = _ends_of_gaps(estimates, intervals, largest_of)
    higher, lower = divmod(int(lower_ends.argmax()), len(estimates))
    return higher, lower, [float(lower_ends[higher, lower]), float(upper_ends[higher, lower])]


def _ends_of_gaps(estimates: Sequence[float], intervals: Intervals, largest_of: int) -> tuple[Numbers, Numbers]:
    """In both matrices, an entry is for its row's group less its column's."""
    values, margins_below, margins_above = _margins(estimates, intervals)
    gaps = values[:, None] - values
    np.fill_diagonal(gaps, -np.inf)
    widening = _multiple_comparison_factor(len(values), largest_of)
    lower_ends = gaps - widening * np.hypot(margins_below[:, None], margins_above)
    return lower_ends, gaps + np.hypot(margins_above[:, None], margins_below)


def ratio_interval(estimates: Sequence[float], intervals: Intervals, lowest_of: int = 1) -> list[float]:
    """Return the interval of the lowest of some groups' shares over the highest.

    As for a gap, the end that would show a difference holds for all pairs at once.
    """
    values, margins_below, margins_above = _margins(estimates, intervals)
    widening = _multiple_comparison_factor(len(values), lowest_of)
    is_pair = ~np.eye(len(values), dtype=bool)
    lowest = _least_ratios(values, margins_below, margins_above)[is_pair].min()
    surest_excess = _least_ratios(values, widening * margins_below, widening * margins_above)[is_pair].max()
    return [min(1.0, float(lowest)), 1 / max(1.0, float(surest_excess))]


def _least_ratios(values: Numbers, margins_below: Numbers, margins_above: Numbers) -> Numbers:
    """For each pair, the r at which the interval of the row's value less r times the column's just reaches zero."""
    tops, bottoms = values[:, None], values
    below = np.minimum(margins_below, values)[:, None]
    room = tops**2 - below**2
    divisors = tops * bottoms + np.sqrt((below * bottoms) ** 2 + margins_above**2 * room)
    ratios: Numbers = room / np.maximum(divisors, np.finfo(float).tiny)
    return ratios


def mean_of(estimates: Sequence[Estimate], influences: Sequence[Numbers], identities: Numbers) -> Estimate:
    """The mean of several scores of the same images. `influences` say how far each image pulls each score."""
    _, identity_of_row = np.unique(identities, return_inverse=True)
    pulls = np.array([np.bincount(identity_of_row, influence) for influence in influences])
    lengths = np.linalg.norm(pulls, axis=1, keepdims=True)
    directions = pulls / np.where(lengths > 1e-12, lengths, np.inf)
    correlations = (directions @ directions.T).clip(min=0)  # A margin for few people must not cancel another.
    np.fill_diagonal(correlations, 1)
    values, *margins = _margins([found.value for found in estimates], [found.interval or () for found in estimates])
    below, above = (np.sqrt(margin @ correlations @ margin) / len(values) for margin in margins)
    mean = float(values.mean())
    return Estimate(mean, [round(float(end), DIGITS) for end in (mean - below, mean + above)])


@cache
def _multiple_comparison_factor(groups: int, families: int) -> float:
    """Return how many times the range of many groups' values exceeds the difference of two, by chance."""
    if families > 1:  # Bonferroni's bound, since draws would be too few so far out.
        comparisons = families * groups * (groups - 1) / 2
        critical = -special.ndtri(TAIL / comparisons)
    else:
        noise = np.random.default_rng(0).standard_normal((RANGE_DRAWS, groups))
        critical = np.quantile(np.ptp(noise, axis=1), 1 - 2 * TAIL) / np.sqrt(2)
    critical_for_one_pair = -special.ndtri(TAIL)
    return max(1.0, float(critical / critical_for_one_pair))
