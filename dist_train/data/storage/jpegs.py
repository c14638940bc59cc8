"""Reading samples' JPEGs from shard files by offset, each checked against its checksum. It imports no torch."""

import os
import weakref
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar

import numpy as np
import xxhash
from numpy.typing import NDArray

T = TypeVar("T")
Samples = NDArray[np.uint64]  # A row for each sample, with these columns:
SHARD, OFFSET, SIZE, CHECKSUM = range(4)
OPEN_SHARDS = 128


class Unreadable(Exception):
    """Some samples of a batch are not in the files, or fail their checksum there."""

    def __init__(self, places: list[int]) -> None:
        super().__init__(places)
        self.places = places


class _OpenShard:
    """Closes when the last thread lets go of it."""

    def __init__(self, path: str, folder: int | None) -> None:
        self.descriptor = os.open(path, os.O_RDONLY, dir_fd=folder)
        weakref.finalize(self, os.close, self.descriptor)


class ShardFiles:
    """Where each shard of a set lies on this node, if it is there."""

    def __init__(self, paths: Sequence[str] = (), folder: int | None = None, keep_open: int = OPEN_SHARDS) -> None:
        """Relative `paths` start from the open `folder`. At most `keep_open` files stay open between batches."""
        self.paths, self.folder, self._keep_open = paths, folder, keep_open
        self._open = lru_cache(keep_open)(lambda shard: _OpenShard(paths[shard], folder))

    def __reduce__(self) -> tuple[Any, ...]:
        return ShardFiles, (self.paths, self.folder, self._keep_open)

    def read(self, samples: Samples) -> list[bytes | None]:
        """None for a sample that is absent or damaged."""
        by_shard = defaultdict[int, list[tuple[int, int, int, int]]](list)
        for place, (shard, offset, size, checksum) in enumerate(samples.tolist()):
            by_shard[shard].append((place, offset, size, checksum))
        if hasattr(os, "posix_fadvise"):  # So that a cold disk works on the whole batch at once.
            for file, wanted in self._opened(by_shard):
                for _, offset, size, _ in wanted:
                    os.posix_fadvise(file.descriptor, offset, size, os.POSIX_FADV_WILLNEED)
        found: list[bytes | None] = [None] * len(samples)
        for file, wanted in self._opened(by_shard):
            for place, offset, size, checksum in wanted:
                content = os.pread(file.descriptor, size, offset)
                if xxhash.xxh3_64_intdigest(content) == checksum:
                    found[place] = content
        return found

    def _opened(self, by_shard: dict[int, T]) -> Iterator[tuple[_OpenShard, T]]:
        """Passes over the shards that are not there."""
        for shard, wanted in by_shard.items():
            with suppress(FileNotFoundError):
                yield self._open(shard), wanted


class Jpegs(NamedTuple):
    """A batch's JPEGs, still to be read, except for those that are `given` by their place in the batch."""

    samples: Samples
    given: dict[int, bytes]

    @classmethod
    def of(cls, contents: Sequence[bytes]) -> "Jpegs":
        samples = np.zeros((len(contents), 4), np.uint64)
        samples[:, SIZE] = [len(content) for content in contents]
        return cls(samples, dict(enumerate(contents)))

    def read(self, files: ShardFiles) -> list[bytes]:
        places = [place for place in range(len(self.samples)) if place not in self.given]
        found = dict(zip(places, files.read(self.samples[places]), strict=True)) | self.given
        if missing := [place for place in places if found[place] is None]:
            raise Unreadable(missing)
        return [found[place] or b"" for place in range(len(self.samples))]


def pack(out: NDArray[np.uint8], jpegs: Sequence[bytes]) -> None:
    """Put each JPEG at the start of its row of `out`."""
    for row, jpeg in zip(out, jpegs, strict=True):
        row[: len(jpeg)] = np.frombuffer(jpeg, np.uint8)
