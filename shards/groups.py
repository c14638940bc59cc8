"""Groups of rows, each named by a number, and joining them."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.integer[Any]]


def repeated(values: Ints) -> NDArray[np.bool_]:
    """Tell, for each value, whether it occurs more than once."""
    ordered = np.sort(values)
    equals_previous = ordered[1:] == ordered[:-1]
    return among(values, ordered[1:][equals_previous])


def among(values: Ints, ordered: Ints) -> NDArray[np.bool_]:
    """Tell, for each value, whether the sorted array `ordered` has it. This takes far less memory than `np.isin`."""
    if not len(ordered):
        return np.zeros(len(values), bool)
    is_among: NDArray[np.bool_] = ordered[np.searchsorted(ordered, values).clip(max=len(ordered) - 1)] == values
    return is_among


def equal_pairs(values: Ints, but: int | None = None) -> tuple[Ints, Ints]:
    """Return enough pairs of rows to link all that have the same value, unless that value is `but`."""
    is_linked = repeated(values)
    if but is not None:
        is_linked &= values != but
    rows = np.flatnonzero(is_linked)
    rows = rows[np.argsort(values[rows], kind="stable")]
    equals_next = values[rows[:-1]] == values[rows[1:]]
    return rows[:-1][equals_next], rows[1:][equals_next]


def joins(one: Ints, other: Ints) -> tuple[Ints, Ints]:
    """Given pairs of groups that are to be one, return those groups, sorted, and the lowest that each is joined to.

    This is union-find, done on all the pairs at once.
    """
    differ = one != other
    groups, nodes = np.unique(np.concatenate([one[differ], other[differ]]), return_inverse=True)
    first, second = np.split(nodes, 2)
    roots = np.arange(len(groups))
    while (roots[first] != roots[second]).any():
        higher = np.maximum(roots[first], roots[second])
        lower = np.minimum(roots[first], roots[second])
        np.minimum.at(roots, higher, lower)
        while (roots != roots[roots]).any():  # Point each node straight at its root.
            roots = roots[roots]
    return groups, groups[roots]


def renamed(groups: Ints, old: Ints, new: Ints) -> Ints:
    """Return `groups` with each number in the sorted array `old` replaced by its counterpart in `new`."""
    if not len(old):
        return groups
    is_moved = among(groups, old)
    groups = groups.copy()
    groups[is_moved] = new[np.searchsorted(old, groups[is_moved])]
    return groups


def joined(groups: Ints, one: Ints, other: Ints) -> Ints:
    """Return each row's group, once the groups of the rows `one[i]` and `other[i]` are merged for every i."""
    old, new = joins(groups[one], groups[other])
    return renamed(groups, old, new)


class Members:
    """Finds the rows of a few groups without a pass over all rows, after a first one."""

    def __init__(self, groups: Ints, group_count: int) -> None:
        """Each row's group is a number from 0 to below `group_count`."""
        self._groups = groups
        self._group_count = group_count

    @cached_property
    def _sizes(self) -> Ints:
        return np.bincount(self._groups, minlength=self._group_count)

    @cached_property
    def _ends(self) -> Ints:
        return np.cumsum(self._sizes)

    @cached_property
    def _order(self) -> Ints:
        return np.argsort(self._groups, kind="stable")

    def count(self, groups: Ints) -> int:
        """Return how many rows these groups have."""
        return int(self._sizes[groups].sum())

    def of(self, groups: Ints) -> Ints:
        """Return the rows of these groups."""
        sizes = self._sizes[groups]
        shifts = self._ends[groups] - np.cumsum(sizes)  # From a row's place in the result to its place in the order.
        return self._order[np.repeat(shifts, sizes) + np.arange(sizes.sum())]
