"""Whole shards on a node's own disk, shared by its processes and kept under a size cap."""

import fcntl
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import filelock

from shards.common.files import PARTIAL
from shards.format import Shard

MayEvict = Callable[[Path, float], bool]  # Takes a cached file, and the time when it was last wanted.
_SHARDS_AND_DOWNLOADS = "*.tar*"


class ShardCache:
    """A folder of shards, each named by its sha256.

    From its start, a download takes up its full size, and its process holds a lock on its file.
    """

    def __init__(self, folder: Path, gigabytes: float | None) -> None:
        """Without `gigabytes`, the cap is half of the space that would be free if the cache were empty."""
        self.folder = folder
        self._lock = filelock.FileLock(folder / "lock")
        with self._lock:
            cached_bytes = sum(status.st_size for status in self._live_files().values())
        if gigabytes is None:
            self.cap = (shutil.disk_usage(folder).free + cached_bytes) // 2
        else:
            self.cap = int(gigabytes * 1e9)

    def path(self, shard: Shard) -> Path:
        """Return where the shard lies once it is cached."""
        return self.folder / f"{shard.sha256}.tar"

    def is_downloading(self, shard: Shard) -> bool:
        """Return whether some process is downloading the shard."""
        return self._partial_path(shard).exists()

    def write_times(self) -> dict[Path, int]:
        """Return when each download that is under way was last written to, and 0 for each shard that is whole."""
        times = {}
        for path in self.folder.glob(_SHARDS_AND_DOWNLOADS):
            with suppress(FileNotFoundError):
                times[path] = path.stat().st_mtime_ns if path.suffix == PARTIAL else 0
        return times

    @contextmanager
    def room_for(self, shard: Shard, may_evict: MayEvict) -> Iterator[BinaryIO | None]:
        """Yield a file that becomes the cached shard if the block ends without an error.

        Yield None if the shard is cached already, is being downloaded, or would not fit even after evictions.
        """
        with self._lock:
            file = self._reserve(shard, may_evict)
        if not file:
            yield None
            return
        partial = self._partial_path(shard)
        with file:
            try:
                yield file
                file.flush()
                with self._lock:
                    partial.rename(self.path(shard))
            except BaseException:
                partial.unlink(missing_ok=True)
                raise

    def _partial_path(self, shard: Shard) -> Path:
        return self.folder / f"{shard.sha256}.tar{PARTIAL}"

    def _reserve(self, shard: Shard, may_evict: MayEvict) -> BinaryIO | None:
        """Make room for a shard, and open its download at full size. Call this with the lock held."""
        partial = self._partial_path(shard)
        files = self._live_files()
        if self.path(shard) in files or partial in files:
            return None

        excess = sum(status.st_size for status in files.values()) + shard.size - self.cap
        victims = []
        least_recently_wanted_first = sorted(files.items(), key=lambda item: item[1].st_mtime)
        for path, status in least_recently_wanted_first:
            if excess > 0 and path.suffix != PARTIAL and may_evict(path, status.st_mtime):
                victims.append(path)
                excess -= status.st_size
        if excess > 0:
            return None

        for victim in victims:
            victim.unlink(missing_ok=True)
        file = partial.open("wb")
        fcntl.flock(file, fcntl.LOCK_EX)
        file.truncate(shard.size)
        return file

    def _live_files(self) -> dict[Path, os.stat_result]:
        """Delete the downloads of dead processes, and return the files that remain. Call this with the lock held."""
        files = {}
        for path in self.folder.glob(_SHARDS_AND_DOWNLOADS):
            with suppress(FileNotFoundError):
                files[path] = path.stat()
                if path.suffix == PARTIAL and _delete_if_abandoned(path):
                    del files[path]
        return files


def _delete_if_abandoned(download: Path) -> bool:
    """Delete a download that no process holds a lock on, and return whether it was one."""
    with download.open("rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        download.unlink()
    return True
