"""Opening a shard set wherever it is. A store is what its images are then read through."""

import os
from pathlib import Path

import numpy as np

from dist_train.data.storage.cache import ShardCache
from dist_train.data.storage.jpegs import SHARD, Samples, ShardFiles
from dist_train.data.storage.remote import RemoteFiles, cache_folder, is_url
from dist_train.data.storage.staging import Forecast, StagedStore
from shards.common.waiting import in_background, wait_for
from shards.errors import InputError
from shards.format import ShardSet


class LocalStore:
    """A shard set that is read where it lies."""

    def __init__(self, data: ShardSet) -> None:
        self._folder = data.folder
        self._data = data  # It owns the descriptor that `files` reads through.
        self.files = ShardFiles([shard.path for shard in data.manifest.shards], data.descriptor)

    def name(self, shard: int) -> str:
        return str(self._folder / self.files.paths[shard])

    def recover(self, samples: Samples) -> list[bytes | None]:
        """Try again for samples that `files` could not give. There is no other copy of them."""
        for shard in np.unique(samples[:, SHARD]).tolist():
            if not os.access(self.files.paths[shard], os.F_OK, dir_fd=self.files.folder):
                raise InputError(f"The shard {self.name(shard)} is missing. Restore it, or build the set again.")
        return self.files.read(samples)

    def expect(self, forecast: Forecast, samples: Samples) -> None:
        """There is nothing to prepare for coming reads."""

    def progress(self) -> object:
        """A read from a disk shows no progress until it is done."""
        return None


Store = LocalStore | StagedStore


def open_shards(
    location: str | Path, cache: str | Path | None = None, cache_gb: float | None = None, world_size: int = 1
) -> tuple[ShardSet, Store]:
    """A URL is always staged on this node's disk, and a folder is if there is a `cache`."""
    if not is_url(location):
        data = wait_for(in_background(lambda: ShardSet(location)), f"the folder {location}")
        if not cache:
            return data, LocalStore(data)
        location = data.folder.resolve()  # A link may be pointed elsewhere in mid-run.
    remote = RemoteFiles(str(location))
    folder = cache_folder(cache)
    data = remote.mirror(folder)
    node_share = min(1, int(os.environ.get("LOCAL_WORLD_SIZE", 1)) / world_size)
    return data, StagedStore(data.manifest.shards, remote, ShardCache(folder, cache_gb), node_share)


def bytes_fetched_and_used(store: Store) -> tuple[int, int] | None:
    """What this process has downloaded so far, and what its batches took. None for a store that downloads nothing."""
    return (store.remote.fetched, store.used) if isinstance(store, StagedStore) else None
