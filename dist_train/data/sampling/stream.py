"""An endless shuffled sequence of some rows, readable at any position, that touches few shards at a time."""

from collections.abc import Callable

import numpy as np

from dist_train.data.index import Rows
from dist_train.data.randomness import permutation, seed_for


class ShuffledRows:
    """Each cycle holds every row once: its shards are permuted, cut into windows, and each window is shuffled.

    Shards differ by split and main class (their `strata`), so a window takes an equal slice of every stratum.
    """

    def __init__(self, lengths: Rows, rows_of: Callable[[int], Rows], strata: Rows, window: int, seed: int) -> None:
        """`rows_of` gives the stream's ascending rows in one shard, and `lengths` says how many each has."""
        self._lengths, self._rows_of, self._seed = lengths, rows_of, seed
        self.size = int(lengths.sum())
        used = self._lengths > 0
        self._strata = [np.flatnonzero(used & (strata == stratum)) for stratum in np.unique(strata[used])]
        windows = -(-int(used.sum()) // window)
        sizes = np.array([self._lengths[shards].sum() for shards in self._strata])
        self._cuts = np.arange(windows + 1)[:, None] * sizes // windows  # window, stratum
        self._window_starts = self._cuts.sum(axis=1)
        self._latest: tuple[tuple[int, int], Rows] | None = None

    def _locate(self, position: int) -> tuple[int, int, int]:
        """The cycle, the window, and the place in that window."""
        cycle, within = divmod(position, self.size)
        window = int(np.searchsorted(self._window_starts, within, "right")) - 1
        return cycle, window, within - int(self._window_starts[window])

    def take(self, position: int, count: int) -> list[Rows]:
        pieces = []
        while count:
            cycle, window, start = self._locate(position)
            if not self._latest or self._latest[0] != (cycle, window):
                self._latest = (cycle, window), self._shuffled(cycle, window)
            pieces.append(piece := self._latest[1][start : start + count])
            position, count = position + len(piece), count - len(piece)
        return pieces

    def forecast(self, position: int) -> list[dict[int, float]]:
        """About how many rows each shard gives to the rest of the window at `position`, and to the next window."""
        windows = []
        for _ in range(2):
            cycle, window, start = self._locate(position)
            pieces = self._pieces(cycle, window)
            size = sum(map(len, pieces.values()))
            windows.append({shard: len(rows) * (1 - start / size) for shard, rows in pieces.items()})
            position += size - start
        return windows

    def _shuffled(self, cycle: int, window: int) -> Rows:
        rows = np.concatenate(
            [self._rows_of(shard)[part.start : part.stop] for shard, part in self._pieces(cycle, window).items()]
        )
        return rows[permutation(seed_for(self._seed, cycle, "rows", window), len(rows))]

    def _pieces(self, cycle: int, window: int) -> dict[int, range]:
        """Which of each shard's rows a window has."""
        pieces = {}
        for stratum, shards in enumerate(self._strata):
            shards = shards[permutation(seed_for(self._seed, cycle, "shards", stratum), len(shards))]
            lengths = self._lengths[shards]
            low, high = (self._cuts[window : window + 2, stratum, None] - np.cumsum(lengths) + lengths).clip(0, lengths)
            for place in np.flatnonzero(high > low):
                pieces[int(shards[place])] = range(low[place], high[place])
        return pieces
