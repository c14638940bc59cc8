"""Serving samples from a remote shard set: from the cache where a shard is staged, and by byte range where not."""

import hashlib
import os
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np

from dist_train.data.storage.cache import ShardCache
from dist_train.data.storage.jpegs import SHARD, SIZE, Samples, ShardFiles
from dist_train.data.storage.remote import Garbled, RemoteFiles
from shards.common.progress import log
from shards.errors import FacetrainError, InputError
from shards.format import Shard

Forecast = Callable[[], dict[int, float]]  # The shards that come next, soonest first, and the rows used from each.

WORTH_STAGING = 0.3  # The share of a shard that a node must be about to use, if it cannot keep it.
ABANDONED_AFTER = 60  # seconds without being wanted, for a shard of another set
LOOK_EVERY = 0.05  # seconds


class StagedStore:
    """Reads do not wait for staging, so neither the cap nor a slow download can change or hold up a batch.

    The exception is a server that sends no byte ranges. From that, a sample can be had only with its whole shard.
    """

    def __init__(self, shards: Sequence[Shard], remote: RemoteFiles, cache: ShardCache, node_share: float) -> None:
        """`node_share` is the share of every batch that this node's ranks read."""
        self._shards, self.remote, self._cache, self._node_share = shards, remote, cache, node_share
        self._ours = {cache.path(shard) for shard in shards}
        # An open file would keep its space after it is evicted.
        self.files = ShardFiles([str(cache.path(shard).absolute()) for shard in shards], keep_open=0)
        self._given_up: set[int] = set()
        self._forecast: Forecast | None = None  # One that the stager has yet to act on.
        self._latest_forecast: Forecast = dict
        self._stager: threading.Thread | None = None
        self._turn = threading.Lock()
        self.used = 0  # bytes

    def name(self, shard: int) -> str:
        return f"{self.remote.name}/{self._shards[shard].path}"

    def progress(self) -> object:
        """Changes for as long as bytes arrive, for this process or for another on the node."""
        return self.remote.fetched, self._cache.writes()

    def recover(self, samples: Samples) -> list[bytes | None]:
        """Fetch samples that `files` could not give. None for one that is damaged in the store itself."""
        found = self.files.read(samples)  # Their shards may have arrived meanwhile.
        missing = [place for place, content in enumerate(found) if content is None]
        for number in np.unique(samples[missing, SHARD]).tolist():
            self._discard_if_spoiled(number, samples[missing])
        if not self.remote.has_ranges:
            return self._read_from_whole_shards(samples)
        wanted = [(self._shards[shard].path, *rest) for shard, *rest in samples[missing].tolist()]
        for place, content in zip(missing, self.remote.ranges(wanted), strict=True):
            found[place] = content
        return found

    def _discard_if_spoiled(self, number: int, samples: Samples) -> None:
        path = self._cache.path(self._shards[number])
        if path.exists() and None in self.files.read(samples[samples[:, SHARD] == number]):
            path.unlink(missing_ok=True)

    def _read_from_whole_shards(self, samples: Samples) -> list[bytes | None]:
        found: dict[int, bytes | None] = {}
        for number in np.unique(samples[:, SHARD]).tolist():
            self._stage_now(number)
            places = np.flatnonzero(samples[:, SHARD] == number)
            found.update(zip(places.tolist(), self.files.read(samples[places]), strict=True))
        return [found[place] for place in range(len(samples))]

    def _stage_now(self, number: int) -> None:
        """Refuses to evict a shard that is about to be used, since it would be fetched again for each batch."""
        shard, path = self._shards[number], self._cache.path(self._shards[number])
        in_use = [self._shards[each] for each in {number, *self._latest_forecast()}]
        wanted = set(map(self._cache.path, in_use))
        while not path.exists():
            try:
                with self._cache.room_for(shard, lambda other, _: other not in wanted) as file:
                    if file:
                        self._download(shard, file)
            except Garbled:
                raise InputError(f"{self.name(number)} fails its checksum. Restore it, or upload it again.") from None
            needed = sum(each.size for each in in_use)
            if not path.exists() and not self._cache.is_arriving(shard) and needed > self._cache.cap:
                raise InputError(
                    f"{self.remote.name} sends only whole files, and the shards in use take {needed / 1e9:.2g} GB, "
                    f"which is over the cache's {self._cache.cap / 1e9:.2g} GB. Raise --cache-gb, or use a server "
                    "that supports Range requests."
                )
            if not file:
                time.sleep(LOOK_EVERY)

    def expect(self, forecast: Forecast, samples: Samples) -> None:
        """Say what is being read, and what will be next. The stager ends once it has nothing new to act on."""
        with self._turn:
            self.used += int(samples[:, SIZE].sum())
            self._forecast = self._latest_forecast = forecast
            if not self._stager:
                self._stager = threading.Thread(target=self._stage, name="facetrain-stager", daemon=True)
                self._stager.start()

    def _stage(self) -> None:
        while True:
            with self._turn:
                forecast, self._forecast = self._forecast, None
                if not forecast:
                    self._stager = None
                    return
            if not self._stage_next(forecast()):
                time.sleep(LOOK_EVERY)
                continue
            with self._turn:
                self._forecast = self._forecast or forecast

    def _stage_next(self, upcoming: dict[int, float]) -> bool:
        """Stage the first shard that there is room for. Returns whether there was one."""
        wanted, absent = set(), []
        for number in upcoming:
            wanted.add(path := self._cache.path(self._shards[number]))
            try:
                os.utime(path)
            except FileNotFoundError:
                absent.append(number)
        for number in absent:
            shard = self._shards[number]
            worth_it = self._node_share * upcoming[number] >= WORTH_STAGING * shard.count

            def may_evict(path: Path, wanted_at: float, worth_it: bool = worth_it) -> bool:
                if path in self._ours:
                    return worth_it and path not in wanted
                return time.time() - wanted_at > ABANDONED_AFTER

            if number in self._given_up:
                continue
            try:
                with self._cache.room_for(shard, may_evict) as file:
                    if file:
                        self._download(shard, file)
                        return True
            except (Garbled, FacetrainError, OSError) as error:
                self._given_up.add(number)
                log.warning(f"{self.name(number)} is fetched as it is needed, since staging it failed: {error}")
        return False

    def _download(self, shard: Shard, file: BinaryIO) -> None:
        def attempt() -> None:
            digest = hashlib.sha256()
            file.seek(0)
            for chunk in self.remote.chunks(shard.path, shard.size):
                digest.update(chunk)
                file.write(chunk)
            if digest.hexdigest() != shard.sha256:
                raise Garbled("it fails its checksum")

        self.remote.retrying(shard.path, attempt)
