"""A shard set's index as arrays, with one label chosen."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shards.errors import unknown_name
from shards.format import ShardSet

Rows = NDArray[np.integer[Any]]  # Row numbers in the index.
BLOCK = 1 << 19  # rows


class FaceIndex:
    def __init__(self, data: ShardSet, label: str | None) -> None:
        self.data = data
        self.label, about = data.label(label)
        self.classes, self.ordinal = about.classes, about.ordinal
        self.shards = data.manifest.shards
        self.starts = np.cumsum([0, *(shard.count for shard in self.shards)])  # Each shard's first row.

    def blocks(self, column: str, shards: Sequence[int], at_least: int = 0) -> Iterator[tuple[Rows, pa.ChunkedArray]]:
        """A column's values in ascending `shards`, with their rows, in pieces that are small beside the index."""
        step = max(1, max(BLOCK, at_least) // max(shard.count for shard in self.shards))
        for first in range(0, len(shards), step):
            some = shards[first : first + step]
            yield self.rows_of_shards(some), self.data.index([column], some)[column]

    @cached_property
    def codes(self) -> NDArray[np.int16]:
        """Each row's class number, or -1."""
        numbers = {name: number for number, name in enumerate(self.classes)}
        is_main = self.label == self.data.manifest.main_label
        known = [numbers[shard.main_class] if is_main and shard.main_class else -1 for shard in self.shards]
        codes = np.repeat(np.array(known, np.int16), np.diff(self.starts))
        for rows, names in self.blocks(self.label, [shard for shard, code in enumerate(known) if code < 0]):
            joined = names.combine_chunks()
            lookup = np.array([*(numbers[name] for name in joined.dictionary.to_pylist()), -1], np.int16)
            codes[rows] = lookup[joined.indices.fill_null(-1).to_numpy()]
        return codes

    def shards_in(self, splits: Sequence[str]) -> list[int]:
        for split in splits:
            if split not in self.data.splits:
                raise unknown_name(f"split in {self.data.name} called", split, self.data.splits)
        return [number for number, shard in enumerate(self.shards) if shard.split in splits]

    def rows_in(self, splits: Sequence[str]) -> Rows:
        return self.rows_of_shards(self.shards_in(splits))

    def rows_of_shards(self, shards: Sequence[int]) -> Rows:
        return np.concatenate([np.arange(*self.starts[number : number + 2], dtype=np.int32) for number in shards])

    def by_shard(self, rows: Rows) -> list[Rows]:
        """Ascending `rows`, cut into a view for each shard."""
        bounds = np.searchsorted(rows, self.starts.astype(rows.dtype)).tolist()
        return [rows[start:stop] for start, stop in pairwise(bounds)]

    def labelled(self, rows: Rows) -> Rows:
        return rows[self.codes[rows] >= 0]

    def counts(self, rows: Rows) -> NDArray[np.intp]:
        """How many of some labelled rows each class has."""
        return np.bincount(self.codes[rows], minlength=len(self.classes))

    def shard_of(self, rows: Rows) -> Rows:
        return np.searchsorted(self.starts, rows, "right") - 1

    def locate(self, rows: Rows) -> Iterator[tuple[int, int]]:
        """Each row's shard, and its place in that."""
        shards = self.shard_of(rows)
        return zip(shards.tolist(), (rows - self.starts[shards]).tolist(), strict=True)

    def records(self, columns: Sequence[str], rows: Rows) -> Iterator[pa.Table]:
        """The text columns of ascending `rows`, a shard's worth at a time."""
        for shard, some in enumerate(self.by_shard(rows)):
            if len(some):
                yield self.data.index(columns, [shard]).take(some - self.starts[shard])
