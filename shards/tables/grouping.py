"""Numbering the groups of rows that share a key, and merging what each group says."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shards.groups import Ints
from shards.tables.column import NONE, Column


def numbered(keys: Ints) -> tuple[Ints, Ints]:
    """Number the distinct keys as they turn up. Return each row's number, and each number's first row."""
    encoded = pa.array(keys).dictionary_encode()
    numbers = encoded.indices.to_numpy()
    first_rows = np.empty(len(encoded.dictionary), np.int32)
    first_rows[numbers[::-1]] = np.arange(len(keys), dtype=np.int32)[::-1]
    return numbers, first_rows


def merged(column: Column, groups: Ints, group_count: int) -> tuple[Column, NDArray[np.bool_]]:
    """Return the first value that the rows of each group give, and whether another of them gives a different one."""
    rows = np.flatnonzero(column.known)[::-1]
    codes = np.full(group_count, NONE, column.codes.dtype)
    codes[groups[rows]] = column.codes[rows]
    disagrees = np.zeros(group_count, bool)
    disagrees[groups[column.known & (column.codes != codes[groups])]] = True
    return Column(column.texts, codes), disagrees
