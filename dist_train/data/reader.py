"""Opening a shard set wherever it is, and reading samples' JPEGs by offset, each checked against its checksum."""

import os
import weakref
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np
import xxhash
from numpy.typing import NDArray

from dist_train.data.cache import Cache
from dist_train.data.index import FaceIndex, Rows
from dist_train.data.remote import Remote, cache_folder, is_url
from dist_train.data.staging import Forecast, Sample, StagedStore
from shards.errors import InputError
from shards.format import ShardSet

OPEN_SHARDS = 128


class _OpenShard:
    """Closes when the last thread lets go of it."""

    def __init__(self, path: Path) -> None:
        try:
            self._descriptor = os.open(path, os.O_RDONLY)
        except FileNotFoundError:
            raise InputError(f"The shard {path} is missing. Restore it, or build the set again.") from None
        weakref.finalize(self, os.close, self._descriptor)

    def ask_for(self, offset: int, size: int) -> None:
        if hasattr(os, "posix_fadvise"):
            os.posix_fadvise(self._descriptor, offset, size, os.POSIX_FADV_WILLNEED)

    def read(self, offset: int, size: int, checksum: int) -> bytes | None:
        content = os.pread(self._descriptor, size, offset)
        return content if xxhash.xxh3_64_intdigest(content) == checksum else None


class LocalStore:
    def __init__(self, data: ShardSet) -> None:
        self._paths = paths = [data.folder / shard.path for shard in data.manifest.shards]
        self._open = lru_cache(OPEN_SHARDS)(lambda shard: _OpenShard(paths[shard]))

    def name(self, shard: int) -> str:
        return str(self._paths[shard])

    def read(self, samples: Sequence[Sample]) -> list[bytes | None]:
        for shard, offset, size, _ in samples:  # So that a cold disk works on the whole batch at once.
            self._open(shard).ask_for(offset, size)
        return [self._open(shard).read(offset, size, checksum) for shard, offset, size, checksum in samples]

    def expect(self, forecast: Forecast) -> None:
        """There is nothing to prepare."""


class Opened(NamedTuple):
    data: ShardSet
    store: LocalStore | StagedStore


def open_data(
    location: str | Path, cache: str | Path | None = None, cache_gb: float | None = None, world_size: int = 1
) -> Opened:
    """A URL is always staged, and a folder if there is a `cache`."""
    if not is_url(location):
        data = ShardSet(location)
        if not cache:
            return Opened(data, LocalStore(data))
    remote, folder = Remote(str(location)), cache_folder(cache)
    data = remote.mirror(folder)
    node_share = min(1, int(os.environ.get("LOCAL_WORLD_SIZE", 1)) / world_size)
    return Opened(data, StagedStore(data.manifest.shards, remote, Cache(folder, cache_gb), node_share))


class Reader:
    """It holds the index's rows only for the shards in use, so neither memory nor start-up grows with the set."""

    def __init__(self, index: FaceIndex, store: LocalStore | StagedStore, shards_in_use: int = 0) -> None:
        self._index, self.store = index, store

        def places(shard: int) -> NDArray[np.uint64]:
            table = index.data.index(["offset", "size", "checksum", "crop_size"], [shard])
            return np.stack([column.to_numpy().astype(np.uint64) for column in table.columns], axis=1)

        self._places = lru_cache(max(OPEN_SHARDS, 2 * shards_in_use))(places)

    def read(self, rows: Rows) -> tuple[list[bytes], NDArray[np.int32]]:
        """The JPEGs, and their sides."""
        found = [(shard, *self._places(shard)[row].tolist()) for shard, row in self._index.locate(rows)]
        samples = [(shard, offset, size, checksum) for shard, offset, size, checksum, _ in found]
        jpegs = self.store.read(samples)
        if None in jpegs:
            place = jpegs.index(None)
            key = next(self._index.records(["key"], rows[place : place + 1]))["key"][0]
            raise InputError(
                f"Sample {key} in {self.store.name(samples[place][0])} fails its checksum. "
                "Restore that shard; `facetrain shards verify` finds any others."
            )
        return cast(list[bytes], jpegs), np.array([each[4] for each in found], np.int32)
