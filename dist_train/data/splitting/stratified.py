"""Holding out a share of some rows: whole groups, each class as near to that share as its groups allow.

A cell is the rows of one class in one group. A pure group has one cell, and a mixed group has several.
"""

import numpy as np
from numpy.typing import NDArray

from dist_train.data.randomness import hashes, seed_for
from shards.groups import Ints

MAX_PASSES = 8  # over the mixed groups
MAX_ADJUSTED_GROUPS = 20_000  # Among more mixed groups than this, a sample is enough to adjust with.
TOP_UP_CANDIDATES = 256  # The pure groups of a class that are tried for closing its last gap.


def stratified_group_split(
    groups: Ints, codes: Ints, fraction: float, purpose: str, counts: Ints | None = None
) -> NDArray[np.bool_]:
    """Return which entries to hold out, given each one's group and class code. An entry is a row, or `counts` of them.

    No class loses its last group, and a class with several gives up at least one. Groups are considered in the order
    of their hashes, which depends on the `purpose` and on no seed.
    """
    if not fraction or not len(codes):
        return np.zeros(len(codes), bool)
    group_hashes = hashes(seed_for(purpose), groups)
    order = np.argsort(group_hashes)
    group_of_entry = np.empty(len(codes), np.int64)
    group_of_entry[order] = _number_runs(group_hashes[order])

    class_count = int(codes.max()) + 1
    cell_keys, cell_of_entry = np.unique(group_of_entry[order] * class_count + codes[order], return_inverse=True)
    cell_sizes = np.bincount(cell_of_entry, None if counts is None else counts[order]).astype(np.int64)

    holdout = _Holdout(cell_keys // class_count, cell_keys % class_count, cell_sizes)
    holdout.fit_mixed_groups(fraction)
    holdout.fill_with_pure_groups(fraction)
    holdout.cover_every_class()
    return holdout.is_held[group_of_entry]


def _number_runs(values: Ints) -> Ints:
    """Number the runs of equal values from 0, and return the number of each value's run."""
    starts_new_run = np.append(False, np.diff(values) != 0)
    return np.cumsum(starts_new_run)


class _Holdout:
    """The groups that are held out so far, and the steps that choose them. The cells are sorted by group."""

    def __init__(self, cell_groups: Ints, cell_codes: Ints, cell_sizes: Ints) -> None:
        self._cell_groups = cell_groups
        self._cell_codes = cell_codes
        self._cell_sizes = cell_sizes

        # For each group:
        cell_counts = np.bincount(cell_groups)
        self._first_cells = np.append(0, np.cumsum(cell_counts))
        self._is_mixed = cell_counts > 1
        self.is_held = np.zeros(len(cell_counts), bool)

        # For each class:
        self._total_rows = np.bincount(cell_codes, cell_sizes)
        self._held_rows = np.zeros(len(self._total_rows))
        order = np.argsort(cell_codes.astype(np.int16), kind="stable")
        self._cells_by_class = np.split(order, np.cumsum(np.bincount(cell_codes))[:-1])

    def fit_mixed_groups(self, fraction: float) -> None:
        """Start from a random share of the mixed groups, then toggle any that brings the counts nearer the target."""
        mixed_groups = np.flatnonzero(self._is_mixed).tolist()
        sizes_if_mixed = np.where(self._is_mixed[self._cell_groups], self._cell_sizes, 0)
        targets = fraction * np.bincount(self._cell_codes, sizes_if_mixed)
        for group in mixed_groups[: int(fraction * len(mixed_groups))]:
            self._toggle(group)

        stride = 1 + len(mixed_groups) // MAX_ADJUSTED_GROUPS
        for _ in range(MAX_PASSES):
            was_held = self.is_held.copy()
            for group in mixed_groups[::stride]:
                if self._toggling_helps(group, targets):
                    self._toggle(group)
            if (was_held == self.is_held).all():
                break

    def fill_with_pure_groups(self, fraction: float) -> None:
        """Bring each class to its target: take pure groups while they fit, then any that leaves a smaller gap."""
        for code, class_cells in enumerate(self._cells_by_class):
            cells = class_cells[~self._is_mixed[self._cell_groups[class_cells]]]
            target = fraction * self._total_rows[code]
            running_sizes = np.cumsum(self._cell_sizes[cells])
            fitting = int(np.searchsorted(running_sizes, target - self._held_rows[code], "right"))
            self.is_held[self._cell_groups[cells[:fitting]]] = True
            self._held_rows[code] += self._cell_sizes[cells[:fitting]].sum()

            for cell in cells[fitting : fitting + TOP_UP_CANDIDATES]:
                shortfall = target - self._held_rows[code]
                if self._cell_sizes[cell] < 2 * shortfall:
                    self._toggle(self._cell_groups[cell])

    def cover_every_class(self) -> None:
        """For each class of which nothing is held out, take the smallest of its groups that can be spared."""
        group_sizes = np.bincount(self._cell_groups, self._cell_sizes)
        for code, cells in enumerate(self._cells_by_class):
            if self._held_rows[code]:
                continue
            groups = self._cell_groups[cells]
            for group in groups[np.argsort(group_sizes[groups], kind="stable")]:
                if self._toggle(group):
                    break

    def _changes_from_toggling(self, group: int) -> tuple[Ints, Ints]:
        """Return a group's classes, and how toggling it would change the number of held-out rows of each."""
        cells = slice(self._first_cells[group], self._first_cells[group + 1])
        sizes = self._cell_sizes[cells]
        changes = -sizes if self.is_held[group] else sizes
        return self._cell_codes[cells], changes

    def _toggling_helps(self, group: int, targets: NDArray[np.floating]) -> bool:
        """Return whether toggling a group would lower the sum of the classes' squared relative errors."""
        codes, changes = self._changes_from_toggling(group)
        errors = self._held_rows[codes] - targets[codes]
        growth = ((errors + changes) ** 2 - errors**2) / self._total_rows[codes] ** 2
        return bool(growth.sum() < 0)

    def _toggle(self, group: int) -> bool:
        """Take or give back a group. Return False, and do neither, if a class would have nothing left to train on."""
        codes, changes = self._changes_from_toggling(group)
        held_rows = self._held_rows[codes] + changes
        if (held_rows >= self._total_rows[codes]).any():
            return False
        self._held_rows[codes] = held_rows
        self.is_held[group] = not self.is_held[group]
        return True
