"""Groups of rows, each named by a number, and joining them."""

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
