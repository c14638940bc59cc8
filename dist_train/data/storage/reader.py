"""Finding where some rows' JPEGs lie in a shard set, and reading them."""

from collections.abc import Callable
from functools import lru_cache, partial

import numpy as np
from numpy.typing import NDArray

from dist_train.data.index import FaceIndex, Rows
from dist_train.data.storage.jpegs import OPEN_SHARDS, SHARD, Jpegs, Samples, Unreadable
from dist_train.data.storage.stores import Store
from shards.errors import InputError

RECORD_COLUMNS = ["offset", "size", "checksum", "crop_size"]
RECORD_BYTES = 8 * len(RECORD_COLUMNS)


def _records_of_shard(index: FaceIndex, shard: int) -> bytes:
    """The RECORD_COLUMNS of each row, as bytes, which are several times quicker to take one row from than an array."""
    table = index.data.index(RECORD_COLUMNS, [shard])
    return np.stack([column.to_numpy().astype(np.uint64) for column in table.columns], axis=1).tobytes()


class SampleReader:
    """Reads rows' JPEGs. It keeps the index only for the shards in use, so its memory does not grow with the set."""

    def __init__(self, index: FaceIndex, store: Store, shards_in_use: int = 0) -> None:
        self._index = index
        self._store = store
        self._records_of = lru_cache(max(OPEN_SHARDS, 2 * shards_in_use))(partial(_records_of_shard, index))

    def locate(self, rows: Rows) -> tuple[Samples, NDArray[np.int32]]:
        """Where the rows' JPEGs lie, and their sides."""
        shards, positions = self._index.locate(rows)
        records_and_starts = zip(
            map(self._records_of, shards.tolist()), (positions * RECORD_BYTES).tolist(), strict=True
        )
        joined = b"".join([records[start : start + RECORD_BYTES] for records, start in records_and_starts])
        table = np.frombuffer(joined, np.uint64).reshape(len(rows), len(RECORD_COLUMNS))
        samples = np.column_stack([shards.astype(np.uint64), table[:, :-1]])
        return samples, table[:, -1].astype(np.int32)

    def supply[T](self, rows: Rows, samples: Samples, use: Callable[[Jpegs], T]) -> T:
        """Call `use`, and again with the bytes of whichever samples it could not read from this node's files."""
        recovered: dict[int, bytes] = {}
        while True:
            try:
                return use(Jpegs(samples, recovered))
            except Unreadable as unreadable:
                positions = unreadable.positions
            for position, content in zip(positions, self._store.recover(samples[positions]), strict=True):
                if content is None:
                    raise self._damaged(rows[position : position + 1], int(samples[position, SHARD]))
                recovered[position] = content

    def _damaged(self, row: Rows, shard: int) -> InputError:
        key = next(self._index.records(["key"], row))["key"][0]
        return InputError(
            f"Sample {key} in {self._store.name(shard)} fails its checksum. "
            "Restore that shard; `facetrain shards verify` finds any others."
        )

    def read(self, rows: Rows) -> tuple[list[bytes], NDArray[np.int32]]:
        """The JPEGs, and their sides."""
        samples, sides = self.locate(rows)
        return self.supply(rows, samples, lambda jpegs: jpegs.read(self._store.files)), sides
