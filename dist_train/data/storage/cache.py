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


class ShardCache:
    """Files are named by their sha256. A download holds its full size, and a lock on its file, from its start."""

    def __init__(self, folder: Path, gigabytes: float | None) -> None:
        self.folder = folder
        self._lock = filelock.FileLock(folder / "lock")
        with self._lock:
            held = sum(status.st_size for status in self._files().values())
        self.cap = int(gigabytes * 1e9) if gigabytes is not None else (shutil.disk_usage(folder).free + held) // 2

    def path(self, shard: Shard) -> Path:
        return self.folder / f"{shard.sha256}.tar"

    def is_arriving(self, shard: Shard) -> bool:
        """Whether some process is downloading it."""
        return self._partial(shard).exists()

    def writes(self) -> dict[Path, int]:
        """When each download that is under way was last written to, and 0 for each shard that is whole."""
        found = {}
        for path in self.folder.glob("*.tar*"):
            with suppress(FileNotFoundError):
                found[path] = path.stat().st_mtime_ns if path.suffix == PARTIAL else 0
        return found

    def _partial(self, shard: Shard) -> Path:
        return self.folder / f"{shard.sha256}.tar{PARTIAL}"

    def _files(self) -> dict[Path, os.stat_result]:
        """Call with the lock held. Clears away the downloads of dead processes."""
        found = {}
        for path in self.folder.glob("*.tar*"):
            with suppress(FileNotFoundError, BlockingIOError):
                found[path] = path.stat()
                if path.suffix == PARTIAL:
                    with path.open("rb") as file:
                        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                        path.unlink()
                        del found[path]
        return found

    @contextmanager
    def room_for(self, shard: Shard, may_evict: Callable[[Path, float], bool]) -> Iterator[BinaryIO | None]:
        """A file that becomes the cached shard if the block ends well; None if it is there, on its way, or too big.

        `may_evict` is asked about each cached file, with the time when it was last wanted.
        """
        path, partial = self.path(shard), self._partial(shard)
        file = None
        with self._lock:
            present = self._files()
            excess = sum(status.st_size for status in present.values()) + shard.size - self.cap
            victims = []
            for other, status in sorted(present.items(), key=lambda item: item[1].st_mtime):
                if excess > 0 and other.suffix != PARTIAL and may_evict(other, status.st_mtime):
                    victims.append(other)
                    excess -= status.st_size
            if excess <= 0 and path not in present and partial not in present:
                for victim in victims:
                    victim.unlink(missing_ok=True)
                file = partial.open("wb")
                fcntl.flock(file, fcntl.LOCK_EX)
                file.truncate(shard.size)
        if not file:
            yield None
            return
        with file:
            try:
                yield file
                file.flush()
                with self._lock:
                    partial.rename(path)
            except BaseException:
                partial.unlink(missing_ok=True)
                raise
