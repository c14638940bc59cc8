"""An endless shuffled sequence of some rows, readable at any position, that touches few shards at a time."""

import math
from collections.abc import Callable

import numpy as np

from dist_train.data.index import Rows
from dist_train.data.randomness import permutation, seed_for

FORECAST_WINDOWS = 2  # The current one and the next.


class ShuffledRows:
    """A stream of cycles, each of which holds every row once.

    For each cycle the shards are permuted and cut into windows, and the rows of each window are shuffled. Shards differ
    by split and main class (their stratum), so a window takes an equal slice of every stratum.
    """

    def __init__(self, lengths: Rows, rows_of: Callable[[int], Rows], strata: Rows, window: int, seed: int) -> None:
        """`rows_of` gives the stream's ascending rows in one shard, and `lengths` says how many each shard has.

        `strata` holds each shard's stratum, and `window` is about how many shards are shuffled together.
        """
        self._lengths = lengths
        self._rows_of = rows_of
        self._seed = seed
        self.size = int(lengths.sum())

        has_rows = lengths > 0
        self._shards_by_stratum = [
            np.flatnonzero(has_rows & (strata == stratum)) for stratum in np.unique(strata[has_rows])
        ]
        stratum_sizes = np.array([lengths[shards].sum() for shards in self._shards_by_stratum])
        window_count = math.ceil(int(has_rows.sum()) / window)
        # `_cuts[window, stratum]` is the number of the stratum's rows that come before the window.
        self._cuts = np.arange(window_count + 1)[:, None] * stratum_sizes // window_count
        self._window_starts = self._cuts.sum(axis=1)
        self._cached: tuple[tuple[int, int], Rows] | None = None  # The cycle and window read last, and their rows.

    def take(self, position: int, count: int) -> list[Rows]:
        """Return the `count` rows from `position` on, as one piece for each window that they lie in."""
        pieces = []
        while count:
            cycle, window, offset = self._locate(position)
            piece = self._window_rows(cycle, window)[offset : offset + count]
            pieces.append(piece)
            position += len(piece)
            count -= len(piece)
        return pieces

    def forecast(self, position: int) -> list[dict[int, float]]:
        """Estimate how many rows each shard gives to the rest of the window at `position`, and to the next window."""
        windows = []
        for _ in range(FORECAST_WINDOWS):
            cycle, window, offset = self._locate(position)
            ranges = self._shard_ranges(cycle, window)
            window_size = sum(len(rows) for rows in ranges.values())
            unread_share = 1 - offset / window_size
            windows.append({shard: len(rows) * unread_share for shard, rows in ranges.items()})
            position += window_size - offset
        return windows

    def _locate(self, position: int) -> tuple[int, int, int]:
        """Return a position's cycle, its window, and its offset in that window."""
        cycle, offset_in_cycle = divmod(position, self.size)
        window = int(np.searchsorted(self._window_starts, offset_in_cycle, "right")) - 1
        return cycle, window, offset_in_cycle - int(self._window_starts[window])

    def _window_rows(self, cycle: int, window: int) -> Rows:
        """Return a window's shuffled rows. They are kept until another window is read."""
        if self._cached is None or self._cached[0] != (cycle, window):
            ranges = self._shard_ranges(cycle, window)
            rows = np.concatenate([self._rows_of(shard)[part.start : part.stop] for shard, part in ranges.items()])
            order = permutation(seed_for(self._seed, cycle, "rows", window), len(rows))
            self._cached = (cycle, window), rows[order]
        return self._cached[1]

    def _shard_ranges(self, cycle: int, window: int) -> dict[int, range]:
        """Return the shards of a window, each with the range of its rows that the window holds."""
        ranges = {}
        for stratum, unshuffled in enumerate(self._shards_by_stratum):
            shards = unshuffled[permutation(seed_for(self._seed, cycle, "shards", stratum), len(unshuffled))]
            lengths = self._lengths[shards]
            shard_starts = np.cumsum(lengths) - lengths
            window_cuts = self._cuts[window : window + 2, stratum, None]
            starts, stops = (window_cuts - shard_starts).clip(0, lengths)  # Counted from each shard's first row.
            for index in np.flatnonzero(stops > starts):
                ranges[int(shards[index])] = range(starts[index], stops[index])
        return ranges
