"""Which rows the global batch of a step holds: a pure function of the data, the settings, the seed and the step."""

from itertools import chain

import numpy as np

from dist_train.data.index import FaceIndex, Rows
from dist_train.data.quotas import Quotas
from dist_train.data.randomness import permutation, seed_for
from dist_train.data.stream import Stream


class Sampler:
    def __init__(self, index: FaceIndex, rows: Rows, sampling: str, batch_size: int, seed: int, window: int) -> None:
        self._codes = index.codes
        self.counts = index.counts(rows)
        if sampling == "shuffle":
            members = {-1: rows}
        else:
            ordered = np.split(rows[np.argsort(self._codes[rows], kind="stable")], np.cumsum(self.counts)[:-1])
            members = {code: found for code, found in enumerate(ordered) if len(found)}
        if sampling == "balanced-subset":  # The same rows whatever the seed, as for the splits.
            least = min(map(len, members.values()))
            for code, found in members.items():
                members[code] = np.sort(found[permutation(seed_for("subset", code), len(found))[:least]])
            self.counts = np.minimum(self.counts, least)
        kinds: dict[tuple[str, str | None], int] = {}
        strata = np.array([kinds.setdefault((shard.split, shard.main_class), len(kinds)) for shard in index.shards])
        self._streams = [
            Stream(found, index.starts, strata, window, seed_for(seed, "stream", code))
            for code, found in members.items()
        ]
        sizes = [len(found) for found in members.values()]
        self.quotas = Quotas([1] * len(sizes) if sampling == "balanced" else sizes, batch_size)
        self.steps_per_epoch = max(1, (len(sizes) * min(sizes) if sampling == "balanced" else len(rows)) // batch_size)

    def batch(self, step: int) -> Rows:
        """In class order, so that dealing it out to ranks in turn gives each the same mix to within one sample."""
        starts = self.quotas.before(step)
        counts = self.quotas.before(step + 1) - starts
        rows = np.concatenate(
            [piece for n in np.flatnonzero(counts) for piece in self._streams[n].take(int(starts[n]), int(counts[n]))]
        )
        return rows[np.argsort(self._codes[rows], kind="stable")]

    def forecast(self, step: int) -> dict[int, float]:
        """The shards that the coming steps read, soonest first, and about how many rows they take from each."""
        starts = self.quotas.before(step).tolist()
        upcoming: dict[int, float] = {}
        for windows in zip(*map(Stream.forecast, self._streams, starts), strict=True):
            for shard, rows in chain.from_iterable(window.items() for window in windows):
                upcoming[shard] = upcoming.get(shard, 0) + rows
        return upcoming
