"""Reading samples' JPEGs from their shards by offset, each checked against its checksum."""

import os
import weakref
from functools import lru_cache
from pathlib import Path

import numpy as np
import xxhash

from dist_train.data.index import FaceIndex, Rows
from shards.errors import InputError

OPEN_SHARDS = 128


class _OpenShard:
    """Closes when the last thread lets go of it."""

    def __init__(self, path: Path) -> None:
        self._descriptor = os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self._descriptor)

    def read(self, offset: int, size: int) -> bytes:
        return os.pread(self._descriptor, size, offset)


class Reader:
    def __init__(self, index: FaceIndex) -> None:
        self._index = index
        self._offsets, self._sizes, self._checksums = map(index.column, ("offset", "size", "checksum"))
        self.sides = index.column("crop_size")
        self._paths = paths = [index.data.folder / shard.path for shard in index.shards]
        self._open = lru_cache(OPEN_SHARDS)(lambda shard: _OpenShard(paths[shard]))

    def check_present(self, rows: Rows) -> None:
        for shard in np.flatnonzero(np.diff(np.searchsorted(rows, self._index.starts))):
            if not self._paths[shard].is_file():
                raise InputError(f"The shard {self._paths[shard]} is missing. Restore it, or build the set again.")

    def read(self, rows: Rows) -> list[bytes]:
        columns = (self._index.shard_of(rows), self._offsets[rows], self._sizes[rows], self._checksums[rows])
        jpegs: list[bytes] = []
        for shard, offset, size, checksum in zip(*(column.tolist() for column in columns), strict=True):
            jpeg = self._open(shard).read(offset, size)
            if xxhash.xxh3_64_intdigest(jpeg) != checksum:
                key = next(self._index.records(["key"], rows[len(jpegs) :][:1]))["key"][0]
                raise InputError(
                    f"Sample {key} in {self._paths[shard]} fails its checksum. "
                    "Restore that shard; `facetrain shards verify` finds any others."
                )
            jpegs.append(jpeg)
        return jpegs
