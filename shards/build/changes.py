"""What a build has read before, so that running it again can tell whether the sources are still the same."""

from pathlib import Path

import numpy as np

from shards.build import spool
from shards.format import ShardSet, hex_numbers

NOT_READ = 0  # The content hash of an input that could not be read.
ABSENT_REASONS = ("missing file", "unreadable file")


class SourcesChanged(Exception):
    """The sources differ from those that were read before, at the input `ordinal` or after it.

    `source` names the file that differs, if that is known.
    """

    def __init__(self, ordinal: int, source: str | None = None) -> None:
        super().__init__(ordinal, source)  # These let a worker process pickle it.
        self.ordinal = ordinal
        self.source = source


class SpooledInputs:
    """The inputs that an unfinished build has put in a part's spool, looked up by their ordinal."""

    def __init__(self, spool_files: list[Path], count: int) -> None:
        self._stamps = np.zeros(count, np.uint64)
        self._content_hashes = np.zeros(count, np.uint64)
        self.lacked_files = False  # Whether some input was not there to be read.
        for path in spool_files:
            batch = spool.read(path)
            ordinals = batch["ordinal"].to_numpy()
            self._stamps[ordinals] = batch["stamp"].to_numpy()
            self._content_hashes[ordinals] = batch["content_hash"].fill_null(NOT_READ).to_numpy()
            reasons = batch["reason"].drop_null().to_pylist()
            if any(reason.startswith(ABSENT_REASONS) for reason in reasons):
                self.lacked_files = True

    def expected_hash(self, ordinal: int, stamp: int) -> int | None:
        """Return the content hash that an input must have, or None if its file has not been touched since."""
        is_untouched = stamp != 0 and self._stamps[ordinal] == stamp
        return None if is_untouched else int(self._content_hashes[ordinal])


class IndexedInputs:
    """The inputs that a finished set has in its index, looked up by their key."""

    def __init__(self, data: ShardSet) -> None:
        keys = []
        content_hashes = []
        for shard in range(len(data.manifest.shards)):
            table = data.index(["key", "source_hash"], [shard])
            keys.append(hex_numbers(table["key"], start=1))  # A letter stands before the number.
            content_hashes.append(hex_numbers(table["source_hash"]))
        order = np.argsort(np.concatenate(keys))
        self._keys = np.concatenate(keys)[order]
        self._content_hashes = np.concatenate(content_hashes)[order]
        self._was_claimed = np.zeros(len(order), bool)

    def __contains__(self, key: int) -> bool:
        return self._position(key) is not None

    def claim_hash(self, key: int) -> int | None:
        """Return the content hash that an input must have, or None if the build rejected the input.

        Only the first call for a key gets the hash, since a build rejects later inputs of the same name.
        """
        position = self._position(key)
        if position is None or self._was_claimed[position]:
            return None
        self._was_claimed[position] = True
        return int(self._content_hashes[position])

    def are_all_claimed(self) -> bool:
        """Tell whether `claim_hash` has been called for every input of the index."""
        return bool(self._was_claimed.all())

    def _position(self, key: int) -> int | None:
        position = int(np.searchsorted(self._keys, np.uint64(key)))
        if position < len(self._keys) and self._keys[position] == key:
            return position
        return None
