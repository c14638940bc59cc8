"""Reading samples' JPEGs from shard files by offset, each checked against its checksum. It imports no torch."""

import os
import weakref
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import xxhash
from numpy.typing import NDArray

Samples = NDArray[np.uint64]  # A row for each sample, with these columns:
SHARD, OFFSET, SIZE, CHECKSUM = range(4)
_Read = tuple[int, int, int, int]  # A sample's position in its batch, and its offset, size and checksum.
OPEN_SHARDS = 128  # How many files stay open between batches, by default.


class Unreadable(Exception):
    """Some samples of a batch are not in the files, or fail their checksum there."""

    def __init__(self, positions: list[int]) -> None:
        super().__init__(positions)
        self.positions = positions  # In the batch.


class _OpenShard:
    """An open shard file, which closes when the last thread lets go of it."""

    def __init__(self, path: str, folder: int | None) -> None:
        self.descriptor = os.open(path, os.O_RDONLY, dir_fd=folder)
        weakref.finalize(self, os.close, self.descriptor)


class ShardFiles:
    """Reads samples from those shards of a set that lie on this node. It can be sent to a loader process."""

    def __init__(self, paths: Sequence[str] = (), folder: int | None = None, keep_open: int = OPEN_SHARDS) -> None:
        """Relative `paths` start from the descriptor `folder`. At most `keep_open` files stay open between batches."""
        self.paths = paths
        self.folder = folder
        self._keep_open = keep_open
        self._open = lru_cache(keep_open)(lambda shard: _OpenShard(paths[shard], folder))

    def __reduce__(self) -> tuple[Any, ...]:
        """Leave the open files out of a pickled copy."""
        return ShardFiles, (self.paths, self.folder, self._keep_open)

    def read(self, samples: Samples) -> list[bytes | None]:
        """Return each sample's JPEG, or None for one that is absent or damaged."""
        reads_by_shard: dict[int, list[_Read]] = defaultdict(list)
        for position, (shard, offset, size, checksum) in enumerate(samples.tolist()):
            reads_by_shard[shard].append((position, offset, size, checksum))
        self._announce(reads_by_shard)

        contents: list[bytes | None] = [None] * len(samples)
        for file, reads in self._open_present(reads_by_shard):
            for position, offset, size, checksum in reads:
                content = os.pread(file.descriptor, size, offset)
                if xxhash.xxh3_64_intdigest(content) == checksum:
                    contents[position] = content
        return contents

    def _announce(self, reads_by_shard: dict[int, list[_Read]]) -> None:
        """Tell the kernel of all the reads to come, so that a cold disk works on the whole batch at once."""
        if not hasattr(os, "posix_fadvise"):
            return
        for file, reads in self._open_present(reads_by_shard):
            for _, offset, size, _ in reads:
                os.posix_fadvise(file.descriptor, offset, size, os.POSIX_FADV_WILLNEED)

    def _open_present(self, reads_by_shard: dict[int, list[_Read]]) -> Iterator[tuple[_OpenShard, list[_Read]]]:
        """Yield each shard's open file with its reads, passing over the shards that are not there."""
        for shard, reads in reads_by_shard.items():
            with suppress(FileNotFoundError):
                yield self._open(shard), reads


class Jpegs(NamedTuple):
    """A batch's JPEGs, which are still to be read from the shards unless their bytes are `given`."""

    samples: Samples
    given: dict[int, bytes]  # By position in the batch.

    @classmethod
    def of(cls, contents: Sequence[bytes]) -> "Jpegs":
        """Make a batch of JPEGs that are all in memory already."""
        samples = np.zeros((len(contents), 4), np.uint64)
        samples[:, SIZE] = [len(content) for content in contents]
        return cls(samples, dict(enumerate(contents)))

    def read(self, files: ShardFiles) -> list[bytes]:
        """Return every JPEG of the batch, or raise `Unreadable` with the positions of those that `files` lack."""
        to_read = [position for position in range(len(self.samples)) if position not in self.given]
        contents = dict(self.given)
        missing = []
        for position, content in zip(to_read, files.read(self.samples[to_read]), strict=True):
            if content is None:
                missing.append(position)
            else:
                contents[position] = content
        if missing:
            raise Unreadable(missing)
        return [contents[position] for position in range(len(self.samples))]


def pack(out: NDArray[np.uint8], jpegs: Sequence[bytes]) -> None:
    """Put each JPEG at the start of its row of `out`."""
    for row, jpeg in zip(out, jpegs, strict=True):
        row[: len(jpeg)] = np.frombuffer(jpeg, np.uint8)
