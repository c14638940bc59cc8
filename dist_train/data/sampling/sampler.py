"""Which rows the global batch of a step holds: a pure function of the data, the settings, the seed and the step."""

from functools import partial
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from dist_train.data.index import FaceIndex, Rows
from dist_train.data.randomness import permutation, seed_for
from dist_train.data.sampling.quotas import Quotas
from dist_train.data.sampling.stream import ShuffledRows

MOST_REPEATS = 100  # Of a row, for each draw of one of the largest class.
MOST_EPOCHS_IN_A_PASS = 20  # Through the largest class.
MANY_STEPS = 10**9


def _capped_weights(sizes: list[int]) -> list[int]:
    """Equal, unless a class is so small that its rows would be repeated too often.

    A class of n rows is repeated no more than n times as often as the largest, so that a handful cannot dominate.
    """
    return [min(max(sizes), size * min(size, MOST_REPEATS)) for size in sizes]


def _balanced_subset(index: FaceIndex, rows: Rows) -> Rows:
    """As many rows of each class as the smallest has. The seed has no say in which, as it has none in the splits."""
    codes = index.codes[rows]
    members = {code: rows[codes == code] for code in np.unique(codes).tolist()}
    least = min(map(len, members.values()))
    chosen = [some[permutation(seed_for("subset", code), len(some))[:least]] for code, some in members.items()]
    return np.sort(np.concatenate(chosen))


class Sampler:
    def __init__(self, index: FaceIndex, rows: Rows, sampling: str, batch_size: int, seed: int, window: int) -> None:
        self._codes, self._mixed = index.codes, sampling == "shuffle"
        self._rows = index.by_shard(_balanced_subset(index, rows) if sampling == "balanced-subset" else rows)
        table = np.array(list(map(index.counts, self._rows)))  # shard, class
        self.counts = table.sum(axis=0)
        lengths = (
            {-1: table.sum(axis=1)} if self._mixed else {n: table[:, n] for n in np.flatnonzero(self.counts).tolist()}
        )
        kinds: dict[tuple[str, str | None], int] = {}
        strata = np.array([kinds.setdefault((shard.split, shard.main_class), len(kinds)) for shard in index.shards])
        self._streams = [
            ShuffledRows(each, partial(self._rows_of, code), strata, window, seed_for(seed, "stream", code))
            for code, each in lengths.items()
        ]
        self.shards_in_use = len(self._streams) * (window + 2 * len(kinds))  # At most, at any step.
        sizes = [stream.size for stream in self._streams]
        if sampling == "auto":
            sampling = "balanced" if len(set(_capped_weights(sizes))) == 1 else "capped"
        self.sampling = sampling
        weights = {"balanced": [1] * len(sizes), "capped": _capped_weights(sizes)}.get(sampling, sizes)
        self.quotas = Quotas(weights, batch_size)
        # An epoch ends when the class that is drawn most often for its size has been drawn once.
        epoch = min(sum(weights) * size // weight for size, weight in zip(sizes, weights, strict=True))
        if sampling == "capped":
            epoch = max(epoch, sum(weights) // MOST_EPOCHS_IN_A_PASS)
        self.steps_per_epoch = max(1, epoch // batch_size)

    def shares(self) -> NDArray[np.float64]:
        """How many samples of each class a batch holds, on average."""
        mean_quotas = self.quotas.before(MANY_STEPS) / MANY_STEPS
        if self._mixed:
            return mean_quotas.sum() * self.counts / self.counts.sum()
        shares = np.zeros(len(self.counts))
        shares[self.counts > 0] = mean_quotas
        return shares

    def _rows_of(self, code: int, shard: int) -> Rows:
        rows = self._rows[shard]
        return rows if code < 0 else rows[self._codes[rows] == code]

    def batch(self, step: int) -> Rows:
        """In class order, so that dealing it out to ranks in turn gives each the same mix to within one sample."""
        starts = self.quotas.before(step)
        counts = self.quotas.before(step + 1) - starts
        rows = np.concatenate(
            [piece for n in np.flatnonzero(counts) for piece in self._streams[n].take(int(starts[n]), int(counts[n]))]
        )
        return rows[np.argsort(self._codes[rows], kind="stable")] if self._mixed else rows

    def forecast(self, step: int) -> dict[int, float]:
        """The shards that the coming steps read, soonest first, and about how many rows they take from each."""
        starts = self.quotas.before(step).tolist()
        upcoming: dict[int, float] = {}
        for windows in zip(*map(ShuffledRows.forecast, self._streams, starts), strict=True):
            for shard, rows in chain.from_iterable(window.items() for window in windows):
                upcoming[shard] = upcoming.get(shard, 0) + rows
        return upcoming
