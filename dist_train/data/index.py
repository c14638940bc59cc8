"""A shard set's index as arrays, with one label chosen."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shards.errors import unknown
from shards.format import ShardSet

Rows = NDArray[np.integer[Any]]  # Row numbers in the index.


class FaceIndex:
    def __init__(self, data: ShardSet, label: str | None) -> None:
        self.data = data
        self.label, about = data.label(label)
        self.classes, self.ordinal = about.classes, about.ordinal
        self.shards = data.manifest.shards
        self.starts = np.cumsum([0, *(shard.count for shard in self.shards)])  # Each shard's first row.

    def column(self, name: str) -> NDArray[Any]:
        return np.concatenate([chunk.to_numpy() for chunk in self.data.index([name])[name].chunks])

    @cached_property
    def codes(self) -> NDArray[np.int16]:
        """Each row's class number, or -1."""
        numbers = {name: number for number, name in enumerate(self.classes)}
        pieces = []
        for chunk in self.data.index([self.label])[self.label].chunks:
            lookup = np.array([*(numbers[name] for name in chunk.dictionary.to_pylist()), -1], np.int16)
            pieces.append(lookup[chunk.indices.fill_null(-1).to_numpy()])
        return np.concatenate(pieces)

    def rows_in(self, splits: Sequence[str]) -> Rows:
        for split in splits:
            if split not in self.data.splits:
                raise unknown(f"split in {self.data.name} called", split, self.data.splits)
        numbers = (number for number, shard in enumerate(self.shards) if shard.split in splits)
        return np.concatenate([np.arange(*self.starts[number : number + 2], dtype=np.int32) for number in numbers])

    def labelled(self, rows: Rows) -> Rows:
        return rows[self.codes[rows] >= 0]

    def counts(self, rows: Rows) -> NDArray[np.intp]:
        """How many of some labelled rows each class has."""
        return np.bincount(self.codes[rows], minlength=len(self.classes))

    def shard_of(self, rows: Rows) -> Rows:
        return np.searchsorted(self.starts, rows, "right") - 1

    def records(self, columns: Sequence[str], rows: Rows) -> Iterator[pa.Table]:
        """The text columns of ascending `rows`, a shard's worth at a time."""
        bounds = np.searchsorted(rows, self.starts)
        for shard in np.flatnonzero(np.diff(bounds)).tolist():
            yield self.data.index(columns, [shard]).take(rows[bounds[shard] : bounds[shard + 1]] - self.starts[shard])
