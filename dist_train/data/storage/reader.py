"""Opening a shard set wherever it is, and finding where in it some rows' JPEGs lie."""

import os
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from dist_train.data.index import FaceIndex, Rows
from dist_train.data.storage.cache import ShardCache
from dist_train.data.storage.jpegs import OPEN_SHARDS, SHARD, Jpegs, Samples, ShardFiles, Unreadable
from dist_train.data.storage.remote import RemoteFiles, cache_folder, is_url
from dist_train.data.storage.staging import Forecast, StagedStore
from shards.common.waiting import in_background, wait_for
from shards.errors import InputError
from shards.format import ShardSet

T = TypeVar("T")
PLACE_COLUMNS = ["offset", "size", "checksum", "crop_size"]
PLACE_BYTES = 8 * len(PLACE_COLUMNS)


class LocalStore:
    """A shard set that is read where it lies."""

    def __init__(self, data: ShardSet) -> None:
        self._data = data
        self.files = ShardFiles([shard.path for shard in data.manifest.shards], data.descriptor)

    def name(self, shard: int) -> str:
        return str(self._data.folder / self.files.paths[shard])

    def recover(self, samples: Samples) -> list[bytes | None]:
        """There is no other copy of samples that `files` could not give."""
        for shard in np.unique(samples[:, SHARD]).tolist():
            if not os.access(self.files.paths[shard], os.F_OK, dir_fd=self.files.folder):
                raise InputError(f"The shard {self.name(shard)} is missing. Restore it, or build the set again.")
        return self.files.read(samples)

    def expect(self, forecast: Forecast, samples: Samples) -> None:
        """There is nothing to prepare."""

    def progress(self) -> object:
        """A read from a disk shows nothing until it is done."""
        return None


class OpenShards(NamedTuple):
    """A shard set, and what its shards are read through."""

    data: ShardSet
    store: LocalStore | StagedStore


def open_shards(
    location: str | Path, cache: str | Path | None = None, cache_gb: float | None = None, world_size: int = 1
) -> OpenShards:
    """A URL is always staged, and a folder if there is a `cache`."""
    if not is_url(location):
        data = wait_for(in_background(lambda: ShardSet(location)), f"the folder {location}")
        if not cache:
            return OpenShards(data, LocalStore(data))
        location = data.folder.resolve()  # A link may be pointed elsewhere in mid-run.
    remote, folder = RemoteFiles(str(location)), cache_folder(cache)
    data = remote.mirror(folder)
    node_share = min(1, int(os.environ.get("LOCAL_WORLD_SIZE", 1)) / world_size)
    return OpenShards(data, StagedStore(data.manifest.shards, remote, ShardCache(folder, cache_gb), node_share))


class SampleReader:
    """It holds the index's rows only for the shards in use, so neither memory nor start-up grows with the set."""

    def __init__(self, index: FaceIndex, store: LocalStore | StagedStore, shards_in_use: int = 0) -> None:
        self._index, self.store = index, store

        def places(shard: int) -> bytes:
            """As bytes, which are several times quicker to take one row from than an array is."""
            table = index.data.index(PLACE_COLUMNS, [shard])
            return np.stack([column.to_numpy().astype(np.uint64) for column in table.columns], axis=1).tobytes()

        self._places = lru_cache(max(OPEN_SHARDS, 2 * shards_in_use))(places)

    def locate(self, rows: Rows) -> tuple[Samples, NDArray[np.int32]]:
        """Where the rows' JPEGs lie, and their sides."""
        shards = self._index.shard_of(rows)
        starts = (rows - self._index.starts[shards]) * PLACE_BYTES
        pairs = zip(map(self._places, shards.tolist()), starts.tolist(), strict=True)
        joined = b"".join([places[start : start + PLACE_BYTES] for places, start in pairs])
        table = np.frombuffer(joined, np.uint64).reshape(len(rows), len(PLACE_COLUMNS))
        return np.column_stack([shards.astype(np.uint64), table[:, :-1]]), table[:, -1].astype(np.int32)

    def supply(self, rows: Rows, samples: Samples, use: Callable[[Jpegs], T]) -> T:
        """Call `use`, and again with the bytes of whichever samples it could not read from this node's files."""
        given: dict[int, bytes] = {}
        while True:
            try:
                return use(Jpegs(samples, given))
            except Unreadable as unreadable:
                places = unreadable.places
            for place, content in zip(places, self.store.recover(samples[places]), strict=True):
                if content is None:
                    key = next(self._index.records(["key"], rows[place : place + 1]))["key"][0]
                    raise InputError(
                        f"Sample {key} in {self.store.name(int(samples[place, SHARD]))} fails its checksum. "
                        "Restore that shard; `facetrain shards verify` finds any others."
                    )
                given[place] = content

    def read(self, rows: Rows) -> tuple[list[bytes], NDArray[np.int32]]:
        """The JPEGs, and their sides."""
        samples, sides = self.locate(rows)
        return self.supply(rows, samples, lambda jpegs: jpegs.read(self.store.files)), sides
