"""A shard set's index: which rows lie in which shard and split, and reading their columns a piece at a time."""

from collections.abc import Iterator, Sequence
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
    """Numbers the faces of a shard set from 0, shard after shard. It knows no label; `LabelColumn` reads one."""

    def __init__(self, data: ShardSet) -> None:
        self.data = data
        self.shards = data.manifest.shards
        self.starts = np.cumsum([0, *(shard.count for shard in self.shards)])  # Each shard's first row, and the end.

    def __len__(self) -> int:
        return int(self.starts[-1])

    def shards_in(self, splits: Sequence[str]) -> list[int]:
        """The numbers of the shards of these splits."""
        for split in splits:
            if split not in self.data.splits:
                raise unknown_name(f"split in {self.data.name} called", split, self.data.splits)
        return [number for number, shard in enumerate(self.shards) if shard.split in splits]

    def rows_in(self, splits: Sequence[str]) -> Rows:
        return self.rows_of_shards(self.shards_in(splits))

    def rows_of_shards(self, shards: Sequence[int]) -> Rows:
        ranges = [np.arange(self.starts[shard], self.starts[shard + 1], dtype=np.int32) for shard in shards]
        return np.concatenate(ranges)

    def by_shard(self, rows: Rows) -> list[Rows]:
        """Ascending `rows`, cut into a view for each shard."""
        bounds = np.searchsorted(rows, self.starts.astype(rows.dtype)).tolist()
        return [rows[start:stop] for start, stop in pairwise(bounds)]

    def locate(self, rows: Rows) -> tuple[Rows, Rows]:
        """Each row's shard, and its position in that shard."""
        shards = np.searchsorted(self.starts, rows, "right") - 1
        return shards, rows - self.starts[shards]

    def blocks(self, column: str, shards: Sequence[int], at_least: int = 0) -> Iterator[tuple[Rows, pa.ChunkedArray]]:
        """A column's values in ascending `shards`, with their rows, in pieces that are small beside the index."""
        largest_shard = max(shard.count for shard in self.shards)
        shards_in_block = max(1, max(BLOCK, at_least) // largest_shard)
        for first in range(0, len(shards), shards_in_block):
            block = shards[first : first + shards_in_block]
            yield self.rows_of_shards(block), self.data.index([column], block)[column]

    def records(self, columns: Sequence[str], rows: Rows) -> Iterator[pa.Table]:
        """These columns of ascending `rows`, a shard's worth at a time."""
        for shard, rows_of_shard in enumerate(self.by_shard(rows)):
            if len(rows_of_shard):
                yield self.data.index(columns, [shard]).take(rows_of_shard - self.starts[shard])
