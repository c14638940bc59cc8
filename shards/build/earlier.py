"""What a build has read before, so that running it again can tell whether the sources are still the same."""

from pathlib import Path

import numpy as np

from shards.build import spool
from shards.format import ShardSet, hex_numbers

NOT_READ = 0  # The content hash of an input that could not be read.
ABSENT = ("missing file", "unreadable file")


class Changed(Exception):
    """The sources differ from those that were read, at an input or after it. Its ordinal and name are given."""


class Spooled:
    """The inputs in a part's spool."""

    def __init__(self, spools: list[Path], count: int) -> None:
        self._stamps, self._hashes = np.zeros((2, count), np.uint64)
        self.lacked_files = False  # Whether some input was not there to be read.
        for path in spools:
            batch = spool.read(path)
            ordinals = batch["ordinal"].to_numpy()
            self._stamps[ordinals] = batch["stamp"].to_numpy()
            self._hashes[ordinals] = batch["content_hash"].fill_null(NOT_READ).to_numpy()
            reasons = batch["reason"].drop_null().to_pylist()
            self.lacked_files |= any(reason.startswith(ABSENT) for reason in reasons)

    def expected(self, ordinal: int, stamp: int) -> int | None:
        """The content hash that an input must have, or None if its file has not been touched since."""
        is_untouched = stamp and self._stamps[ordinal] == stamp
        return None if is_untouched else int(self._hashes[ordinal])


class Indexed:
    """The inputs in a finished set's index."""

    def __init__(self, data: ShardSet) -> None:
        keys, hashes = [], []
        for shard in range(len(data.manifest.shards)):
            table = data.index(["key", "source_hash"], [shard])
            keys.append(hex_numbers(table["key"], start=1))
            hashes.append(hex_numbers(table["source_hash"]))
        order = np.argsort(np.concatenate(keys))
        self._keys, self._hashes = np.concatenate(keys)[order], np.concatenate(hashes)[order]
        self._was_asked = np.zeros(len(order), bool)

    def _place(self, key: int) -> int | None:
        place = int(np.searchsorted(self._keys, np.uint64(key)))
        return place if place < len(self._keys) and self._keys[place] == key else None

    def has(self, key: int) -> bool:
        return self._place(key) is not None

    def expected(self, key: int) -> int | None:
        """The content hash that an input must have, or None if it was rejected, as a later one of its name is."""
        place = self._place(key)
        if place is None or self._was_asked[place]:
            return None
        self._was_asked[place] = True
        return int(self._hashes[place])
