"""Which rows the global batch of a step holds: a pure function of the data, the settings, the seed and the step."""

import math
from collections.abc import Sequence
from fractions import Fraction
from functools import partial

import numpy as np
from numpy.typing import NDArray

from dist_train.data.index import FaceIndex, Rows
from dist_train.data.randomness import permutation, seed_for
from dist_train.data.sampling.quotas import Quotas
from dist_train.data.sampling.stream import ShuffledRows
from dist_train.data.strata import NONE, Strata, Stratum
from shards.errors import InputError

MOST_REPEATS = 100  # Under `capped`: how many times as often a row may be drawn as one of the largest class.
MOST_EPOCHS_IN_A_PASS = 20  # Through the largest class.
MANY_STEPS = 10**9
ALL_CLASSES = -1  # The class of the one stream that `shuffle` has.


class Sampler:
    """Fills each batch from a shuffled stream of rows for each class, by quotas. Any step can be asked for at once."""

    def __init__(
        self, index: FaceIndex, strata: Strata, rows: Rows, sampling: str, batch_size: int, seed: int, window: int
    ) -> None:
        """`rows` are ascending and labelled. A stream shuffles `window` shards together."""
        if sampling == "shuffle" and strata.by:
            raise InputError("--sampling shuffle sets no quotas, and so cannot go with --balance-by.")
        self.balances_groups = bool(strata.by)
        if sampling == "balanced-subset":
            rows = _balanced_subset(rows, strata)
        if sampling == "auto" and strata.are_bands:  # Equal shares would pull every prediction towards the rare ages.
            sampling = "prior"
        self._codes = strata.codes
        self._rows_by_shard = index.by_shard(rows)
        self._ignores_classes = sampling == "shuffle"
        counts = np.array([strata.counts(rows_of_shard) for rows_of_shard in self._rows_by_shard])  # shard, class
        self.counts = counts.sum(axis=0)  # The rows of each stratum.

        if self._ignores_classes:
            rows_in_shards = {ALL_CLASSES: counts.sum(axis=1)}
        else:
            rows_in_shards = {code: counts[:, code] for code in np.flatnonzero(self.counts).tolist()}
        shard_kinds = _shard_kinds(index)
        self._streams = [
            ShuffledRows(lengths, partial(self._rows_of, code), shard_kinds, window, seed_for(seed, "stream", code))
            for code, lengths in rows_in_shards.items()
        ]
        kind_count = int(shard_kinds.max()) + 1
        self.shards_in_use = len(self._streams) * (window + 2 * kind_count)  # At most, at any step.

        sizes = [stream.size for stream in self._streams]
        kinds = [strata.kinds[code] for code in rows_in_shards]
        if sampling == "auto":
            whole_sizes = [size for size, kind in zip(sizes, kinds, strict=True) if kind.is_whole] or sizes
            sampling = "balanced" if len(set(_capped_weights(whole_sizes))) == 1 else "capped"
        self.sampling = sampling
        weights = _weights(sampling, sizes, kinds, by_groups=self.balances_groups)
        self.quotas = Quotas(weights, batch_size)
        is_capped = sampling == "capped" or (self.balances_groups and sampling == "prior")
        self.images_in_epoch = _images_in_epoch(sizes, weights, is_capped=is_capped)
        self.steps_per_epoch = max(1, self.images_in_epoch // batch_size)

    def batch(self, step: int) -> Rows:
        """The rows in class order, so that dealing them out in turn gives each rank about the same mix."""
        starts = self.quotas.before(step)
        counts = self.quotas.before(step + 1) - starts
        pieces = []
        for stream in np.flatnonzero(counts):
            pieces += self._streams[stream].take(int(starts[stream]), int(counts[stream]))
        rows = np.concatenate(pieces)
        return rows[np.argsort(self._codes[rows], kind="stable")] if self._ignores_classes else rows

    def shares(self) -> NDArray[np.float64]:
        """How many samples of each class a batch holds, on average."""
        mean_quotas = self.quotas.before(MANY_STEPS) / MANY_STEPS
        if self._ignores_classes:
            return mean_quotas.sum() * self.counts / self.counts.sum()
        shares = np.zeros(len(self.counts))
        shares[self.counts > 0] = mean_quotas
        return shares

    def forecast(self, step: int) -> dict[int, float]:
        """The shards that the coming steps read, soonest first, and about how many rows they take from each."""
        positions = self.quotas.before(step).tolist()
        forecasts = [stream.forecast(position) for stream, position in zip(self._streams, positions, strict=True)]
        upcoming: dict[int, float] = {}
        for windows in zip(*forecasts, strict=True):  # Every stream's current window, then every stream's next.
            for window in windows:
                for shard, rows in window.items():
                    upcoming[shard] = upcoming.get(shard, 0) + rows
        return upcoming

    def _rows_of(self, code: int, shard: int) -> Rows:
        rows = self._rows_by_shard[shard]
        return rows if code == ALL_CLASSES else rows[self._codes[rows] == code]


def _shard_kinds(index: FaceIndex) -> Rows:
    """A number for each shard, which those of one split and main class share."""
    numbers: dict[tuple[str, str | None], int] = {}
    return np.array([numbers.setdefault((shard.split, shard.main_class), len(numbers)) for shard in index.shards])


def _weights(sampling: str, sizes: list[int], kinds: Sequence[Stratum], *, by_groups: bool) -> list[int]:
    """The relative share of a batch that each stream gets.

    The streams fall into blocks. Each block keeps its share of the data, and only its own streams are evened out. So
    the rows that lack the first label, or a group, neither vanish nor upset the balance of the others.
    """
    blocks: dict[tuple[object, ...], list[int]] = {}
    for stream, kind in enumerate(kinds):
        keeps_own_share = kind.class_code == NONE or (by_groups and sampling == "prior")
        blocks.setdefault((kind.lacks_group, keeps_own_share and str(kind.class_code)), []).append(stream)

    shares = {}
    for streams in blocks.values():
        own_sizes = within = [sizes[stream] for stream in streams]
        if sampling == "balanced" and kinds[streams[0]].is_whole:
            within = [1] * len(streams)
        elif sampling in ("balanced", "capped") or (by_groups and sampling == "prior"):
            within = _capped_weights(own_sizes)
        for stream, weight in zip(streams, within, strict=True):
            shares[stream] = Fraction(weight * sum(own_sizes), sum(within))
    denominator = math.lcm(*(share.denominator for share in shares.values()))
    return [int(shares[stream] * denominator) for stream in range(len(sizes))]


def _capped_weights(sizes: list[int]) -> list[int]:
    """Equal, unless a class is so small that its rows would be repeated too often.

    A class of n rows is repeated no more than n times as often as the largest, so that a handful cannot dominate.
    """
    return [min(max(sizes), size * min(size, MOST_REPEATS)) for size in sizes]


def _images_in_epoch(sizes: list[int], weights: list[int], *, is_capped: bool) -> int:
    """An epoch ends when the class that is drawn most often for its size has been drawn once."""
    images = min(sum(weights) * size // weight for size, weight in zip(sizes, weights, strict=True))
    if is_capped:
        largest = sizes.index(max(sizes))
        one_pass = sum(weights) * sizes[largest] // weights[largest]
        return max(images, one_pass // MOST_EPOCHS_IN_A_PASS)
    return images


def _balanced_subset(rows: Rows, strata: Strata) -> Rows:
    """As many rows of each class as the smallest has. The seed has no say in which, as it has none in the splits."""
    codes = strata.codes[rows]
    rows_by_class = {code: rows[codes == code] for code in np.unique(codes).tolist()}
    others = [rows_by_class.pop(code) for code in list(rows_by_class) if not strata.kinds[code].is_whole]
    least = min(map(len, rows_by_class.values()), default=0)
    chosen = [
        members[permutation(seed_for("subset", code), len(members))[:least]] for code, members in rows_by_class.items()
    ]
    return np.sort(np.concatenate([*chosen, *others]))
