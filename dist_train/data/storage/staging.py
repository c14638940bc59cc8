"""Serving samples from a remote shard set: from the cache where a shard is staged, and by byte range where not."""

import hashlib
import os
import threading
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import BinaryIO

import numpy as np

from dist_train.data.storage.cache import MayEvict, ShardCache
from dist_train.data.storage.jpegs import SHARD, SIZE, Samples, ShardFiles
from dist_train.data.storage.remote import ByteRange, ChecksumMismatch, RemoteFiles
from shards.common.progress import log
from shards.errors import FacetrainError, InputError
from shards.format import Shard

Forecast = Callable[[], dict[int, float]]  # The shards that come next, soonest first, and the rows used from each.

WORTH_STAGING = 0.3  # The share of a shard that a node must be about to use, if it cannot keep it.
ABANDONED_AFTER = 60  # seconds without being wanted, for a shard of another set
POLL_SECONDS = 0.05


class StagedStore:
    """Reads a remote shard set, while a background thread (the stager) copies the coming shards to the cache.

    Reads do not wait for staging, so neither the cap nor a slow download can change or hold up a batch.
    The exception is a server that sends no byte ranges. From that, a sample can be had only with its whole shard.
    """

    def __init__(self, shards: Sequence[Shard], remote: RemoteFiles, cache: ShardCache, node_share: float) -> None:
        """`node_share` is the share of every batch that this node's ranks read."""
        self.remote = remote
        self.used = 0  # The bytes of all the samples that have been asked for.
        # An open file would keep its space after it is evicted.
        self.files = ShardFiles([str(cache.path(shard).absolute()) for shard in shards], keep_open=0)
        self._shards = shards
        self._cache = cache
        self._node_share = node_share
        self._own_paths = {cache.path(shard) for shard in shards}
        self._failed_shards: set[int] = set()  # The stager does not try these again.

        self._lock = threading.Lock()  # For `used`, the forecasts and the stager.
        self._pending_forecast: Forecast | None = None  # One that the stager has yet to act on.
        self._latest_forecast: Forecast = dict  # It forecasts no shards, until `expect` is called.
        self._stager: threading.Thread | None = None

    def name(self, shard: int) -> str:
        """Return a shard's address, for messages."""
        return f"{self.remote.name}/{self._shards[shard].path}"

    def progress(self) -> object:
        """Return a value that keeps changing while bytes arrive, for this process or for another on the node."""
        return self.remote.fetched, self._cache.write_times()

    def expect(self, forecast: Forecast, samples: Samples) -> None:
        """Note the `samples` that are being read, and have the stager fetch the shards that will be next."""
        with self._lock:
            self.used += int(samples[:, SIZE].sum())
            self._pending_forecast = forecast
            self._latest_forecast = forecast
            if not self._stager:
                self._stager = threading.Thread(target=self._run_stager, name="facetrain-stager", daemon=True)
                self._stager.start()

    def recover(self, samples: Samples) -> list[bytes | None]:
        """Fetch samples that `files` could not give. The result has None for one that is damaged in the store."""
        contents = self.files.read(samples)  # Their shards may have arrived meanwhile.
        missing = [position for position, content in enumerate(contents) if content is None]
        for number in np.unique(samples[missing, SHARD]).tolist():
            self._discard_if_corrupt(number, samples[missing])
        if not self.remote.has_ranges:
            return self._read_from_whole_shards(samples)
        ranges = [
            ByteRange(self._shards[number].path, offset, size, checksum)
            for number, offset, size, checksum in samples[missing].tolist()
        ]
        for position, content in zip(missing, self.remote.ranges(ranges), strict=True):
            contents[position] = content
        return contents

    def _cached_path(self, number: int) -> Path:
        return self._cache.path(self._shards[number])

    def _discard_if_corrupt(self, number: int, samples: Samples) -> None:
        """Delete a shard's cached copy if any of the `samples` that lie in it fails its checksum there."""
        path = self._cached_path(number)
        samples_in_shard = samples[samples[:, SHARD] == number]
        if path.exists() and None in self.files.read(samples_in_shard):
            path.unlink(missing_ok=True)

    def _read_from_whole_shards(self, samples: Samples) -> list[bytes | None]:
        contents: list[bytes | None] = [None] * len(samples)
        for number in np.unique(samples[:, SHARD]).tolist():
            self._stage_now(number)
            positions = np.flatnonzero(samples[:, SHARD] == number)
            for position, content in zip(positions.tolist(), self.files.read(samples[positions]), strict=True):
                contents[position] = content
        return contents

    def _stage_now(self, number: int) -> None:
        """Return once a shard is in the cache, whichever process downloads it.

        No shard that is about to be used is evicted for it, since that one would be fetched again for each batch.
        """
        shard = self._shards[number]
        path = self._cached_path(number)
        in_use = {number, *self._latest_forecast()}
        paths_in_use = {self._cached_path(other) for other in in_use}
        bytes_in_use = sum(self._shards[other].size for other in in_use)
        while not path.exists():
            try:
                was_staged = self._try_to_stage(shard, lambda other, _: other not in paths_in_use)
            except ChecksumMismatch:
                raise InputError(f"{self.name(number)} fails its checksum. Restore it, or upload it again.") from None
            has_no_room = not path.exists() and not self._cache.is_downloading(shard)
            if has_no_room and bytes_in_use > self._cache.cap:
                raise InputError(
                    f"{self.remote.name} sends only whole files, and the shards in use take "
                    f"{bytes_in_use / 1e9:.2g} GB, which is over the cache's {self._cache.cap / 1e9:.2g} GB. "
                    "Raise --cache-gb, or use a server that supports Range requests."
                )
            if not was_staged:
                time.sleep(POLL_SECONDS)

    def _run_stager(self) -> None:
        """Stage one shard after another, each by the newest forecast, and end when there is nothing new to act on."""
        while True:
            with self._lock:
                forecast = self._pending_forecast
                self._pending_forecast = None
                if not forecast:
                    self._stager = None
                    return
            if self._stage_next(forecast()):
                with self._lock:  # This forecast may hold more to stage, unless a newer one has come.
                    self._pending_forecast = self._pending_forecast or forecast
            else:
                time.sleep(POLL_SECONDS)

    def _stage_next(self, upcoming: dict[int, float]) -> bool:
        """Stage the first of the upcoming shards that there is room for, and return whether there was one."""
        upcoming_paths = set()
        absent = []
        for number in upcoming:
            path = self._cached_path(number)
            upcoming_paths.add(path)
            try:
                os.utime(path)  # The cache takes this for the time when the shard was last wanted.
            except FileNotFoundError:
                absent.append(number)

        for number in absent:
            if number in self._failed_shards:
                continue
            shard = self._shards[number]
            is_worth_evicting = self._node_share * upcoming[number] >= WORTH_STAGING * shard.count
            protected = upcoming_paths if is_worth_evicting else self._own_paths
            try:
                if self._try_to_stage(shard, partial(self._may_evict, protected)):
                    return True
            except (ChecksumMismatch, FacetrainError, OSError) as error:
                self._failed_shards.add(number)
                log.warning(f"{self.name(number)} is fetched as it is needed, since staging it failed: {error}")
        return False

    def _may_evict(self, protected: set[Path], path: Path, wanted_at: float) -> bool:
        """A shard of this set may go unless it is `protected`, and one of another set once it is abandoned."""
        if path in self._own_paths:
            return path not in protected
        return time.time() - wanted_at > ABANDONED_AFTER

    def _try_to_stage(self, shard: Shard, may_evict: MayEvict) -> bool:
        """Download a shard if the cache lacks it and can make room, and return whether it did."""
        with self._cache.room_for(shard, may_evict) as file:
            if not file:
                return False
            self.remote.retrying(shard.path, partial(self._download, shard, file))
            return True

    def _download(self, shard: Shard, file: BinaryIO) -> None:
        digest = hashlib.sha256()
        file.seek(0)  # An earlier try may have written to it.
        for chunk in self.remote.chunks(shard.path, shard.size):
            digest.update(chunk)
            file.write(chunk)
        if digest.hexdigest() != shard.sha256:
            raise ChecksumMismatch("it fails its checksum")
