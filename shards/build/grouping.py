"""Grouping the inputs that are copies of one photo, and those that must stay on one side of any split."""

import numpy as np

from shards.build.input_table import InputTable
from shards.copies.search import find_copies
from shards.groups import Ints, equal_pairs, joined, repeated


def find_copy_groups(inputs: InputTable, *, search: bool = True) -> Ints:
    """Return, for each row, a number that it shares with the other copies of its photo, or 0 if there is none.

    Without a `search`, only rows that have the same face hash are copies.
    """
    order = np.argsort(inputs.key[inputs.kept])  # So that the way in which the spool was cut up has no say.
    by_key = inputs.kept[order]
    first_copy: Ints = np.arange(len(by_key))
    if search:
        first_copy = find_copies(inputs.read_sketches(by_key), lambda positions: inputs.read_jpegs(by_key[positions]))
    later_copies = np.flatnonzero(first_copy != np.arange(len(first_copy)))
    # Identical files share a face hash, so they are in one group from the start.
    group_of_kept = joined(inputs.face_hash[inputs.kept], order[later_copies], order[first_copy[later_copies]])
    copy_groups = np.zeros(len(inputs), np.uint64)
    copy_groups[inputs.kept] = np.where(repeated(group_of_kept), group_of_kept, 0)
    return copy_groups


def leak_groups(identity_hashes: Ints, content_hashes: Ints, copy_groups: Ints) -> Ints:
    """Give one number to all rows that are joined, directly or not, by an identity, a source file or a copy group."""
    groups = np.where(identity_hashes != 0, identity_hashes, content_hashes)
    one, other = np.concatenate([equal_pairs(content_hashes), equal_pairs(copy_groups, but=0)], axis=1)
    return joined(groups, one, other)
