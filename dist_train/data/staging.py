"""Serving samples from a remote shard set: from the cache where a shard is staged, and by byte range where not."""

import hashlib
import os
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import BinaryIO

import xxhash

from dist_train.data.cache import Cache
from dist_train.data.remote import Garbled, Remote
from shards.errors import Failure
from shards.format import Shard
from shards.progress import log

Forecast = Callable[[], dict[int, float]]  # The shards that come next, soonest first, and the rows used from each.
Sample = tuple[int, int, int, int]  # shard, offset, size, checksum

WORTH_STAGING = 0.3  # The share of a shard that a node must be about to use, if it cannot keep it.
ABANDONED_AFTER = 60  # seconds without being wanted, for a shard of another set
LOOK_EVERY = 0.05  # seconds


class StagedStore:
    """Reads never wait for staging, so neither the cap nor a slow download can change or hold up a batch."""

    def __init__(self, shards: Sequence[Shard], remote: Remote, cache: Cache, node_share: float) -> None:
        """`node_share` is the share of every batch that this node's ranks read."""
        self._shards, self.remote, self._cache, self._node_share = shards, remote, cache, node_share
        self._ours = {cache.path(shard) for shard in shards}
        self._given_up: set[int] = set()
        self._forecast: Forecast | None = None
        self._stager: threading.Thread | None = None
        self._turn = threading.Lock()
        self.used = 0  # bytes

    def name(self, shard: int) -> str:
        return f"{self.remote.name}/{self._shards[shard].path}"

    def read(self, samples: Sequence[Sample]) -> list[bytes | None]:
        found = [self._cached(*sample) for sample in samples]
        if missing := [number for number, content in enumerate(found) if content is None]:
            wanted = [(self._shards[samples[number][0]].path, *samples[number][1:]) for number in missing]
            for number, content in zip(missing, self.remote.ranges(wanted), strict=True):
                found[number] = content
        with self._turn:
            self.used += sum(sample[2] for sample in samples)
        return found

    def _cached(self, shard: int, offset: int, size: int, checksum: int) -> bytes | None:
        content = self._cache.read(self._shards[shard], offset, size)
        if content is not None and xxhash.xxh3_64_intdigest(content) != checksum:
            self._cache.path(self._shards[shard]).unlink(missing_ok=True)
            return None
        return content

    def expect(self, forecast: Forecast) -> None:
        """Say what will be read next. The stager ends once it has nothing new to act on."""
        with self._turn:
            self._forecast = forecast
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
            except (Garbled, Failure, OSError) as error:
                self._given_up.add(number)
                log.warning(f"{self.name(number)} is read by byte range, since staging it failed: {error}")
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
