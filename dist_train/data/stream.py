"""An endless shuffled sequence of some rows, readable at any position, that touches few shards at a time."""

import numpy as np

from dist_train.data.index import Rows
from dist_train.data.randomness import permutation, seed_for


class Stream:
    """Each cycle holds every row once: its shards are permuted, cut into windows, and each window is shuffled.

    Shards differ by split and main class (their `strata`), so a window takes an equal slice of every stratum.
    """

    def __init__(self, rows: Rows, shard_starts: Rows, strata: Rows, window: int, seed: int) -> None:
        self._rows, self._seed = rows, seed
        bounds = np.searchsorted(rows, shard_starts)
        self._firsts, self._lengths = bounds[:-1], np.diff(bounds)
        used = self._lengths > 0
        self._strata = [np.flatnonzero(used & (strata == stratum)) for stratum in np.unique(strata[used])]
        windows = -(-int(used.sum()) // window)
        sizes = np.array([self._lengths[shards].sum() for shards in self._strata])
        self._cuts = np.arange(windows + 1)[:, None] * sizes // windows  # window, stratum
        self._window_starts = self._cuts.sum(axis=1)
        self._latest: tuple[tuple[int, int], Rows] | None = None

    def take(self, position: int, count: int) -> list[Rows]:
        pieces = []
        while count:
            cycle, within = divmod(position, len(self._rows))
            window = int(np.searchsorted(self._window_starts, within, "right")) - 1
            if not self._latest or self._latest[0] != (cycle, window):
                self._latest = (cycle, window), self._shuffled(cycle, window)
            start = within - self._window_starts[window]
            pieces.append(piece := self._latest[1][start : start + count])
            position, count = position + len(piece), count - len(piece)
        return pieces

    def _shuffled(self, cycle: int, window: int) -> Rows:
        pieces = []
        for stratum, shards in enumerate(self._strata):
            shards = shards[permutation(seed_for(self._seed, cycle, "shards", stratum), len(shards))]
            lengths = self._lengths[shards]
            low, high = (self._cuts[window : window + 2, stratum, None] - np.cumsum(lengths) + lengths).clip(0, lengths)
            for place in np.flatnonzero(high > low):
                first = self._firsts[shards[place]]
                pieces.append(self._rows[first + low[place] : first + high[place]])
        rows = np.concatenate(pieces)
        return rows[permutation(seed_for(self._seed, cycle, "rows", window), len(rows))]
