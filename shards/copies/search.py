"""Finding all the copies among some crops, or those of other crops that only sketches are left of."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from shards.common.progress import log
from shards.common.workers import cores
from shards.copies import confirm, sketch
from shards.copies.nearest import nearest
from shards.copies.sketch import Sketches
from shards.groups import Ints, equal_pairs, joined, repeated

Check = Callable[[Ints, Ints], NDArray[np.bool_]]
LONG_FROM = 200_000  # images
ALWAYS_CHECKED = 12_288  # pairs
ROWS_FOR_EACH_CHECK = 32  # A larger set has more pairs checked, whatever they turn out to be.
CHECKS_IN_A_ROUND, CHECKS_AT_ONCE = 4_096, 256
FRUITFUL = 0.005  # Checking goes on while this share of a round's pairs are copies.


@contextmanager
def _threads() -> Iterator[Executor]:
    """The matrices are small, so BLAS's own threads would only get in each other's way."""
    with threadpool_limits(1, "blas"), ThreadPoolExecutor(cores()) as pool:
        yield pool


def find_copies(sketches: Sketches, read: confirm.ReadJpegs) -> Ints:
    """For each row, the first row that is a copy of the same photo; most often that is itself."""
    is_long, start = len(sketches) >= LONG_FROM, time.monotonic()
    if is_long:
        log.info(f"Searching {len(sketches):,} images for copies of a photo.")
    firsts: Ints = np.arange(len(sketches), dtype=np.int32)
    marks = _marks(sketches)
    firsts = joined(firsts, *equal_pairs(marks, but=0))
    searched = firsts[(marks != 0) & (firsts == np.arange(len(firsts)))]
    del marks
    with _threads() as pool:
        while len(searched) > 1:
            found = nearest(sketches, searched, pool)
            places = np.arange(len(searched))
            is_second_of_pair = (found.places[found.places] == places) & (found.places < places)
            places = places[~is_second_of_pair]
            places = places[np.argsort(-found.closeness[places], kind="stable")]
            pairs = searched[places], searched[found.places[places]]
            one, other = _confirmed(*pairs, lambda a, b: confirm.are_copies(a, b, sketches, read), pool)
            if not len(one):
                break
            firsts = joined(firsts, one, other)
            # Rows that found each other may be copies of another such pair, so one of each group is searched again.
            searched = searched[(firsts[searched] == searched) & repeated(firsts)[searched]]
    if is_long:
        log.info(f"The search for copies took {time.monotonic() - start:.0f} seconds.")
    return firsts


def copies_among(sketches: Sketches, known: Sketches) -> NDArray[np.bool_]:
    """Which of `sketches` are copies of one that is `known`."""
    both = np.concatenate([sketches, known])
    searched = np.flatnonzero(_marks(both))
    is_asked = searched < len(sketches)
    is_copy = np.zeros(len(sketches), bool)
    if is_asked.all() or not is_asked.any():
        return is_copy

    def check(one: Ints, other: Ints) -> NDArray[np.bool_]:
        return confirm.likeness_of_sketches(both[one], both[other]).reaches(confirm.LIKELY)

    with _threads() as pool:
        found = nearest(both, searched, pool, is_asked)
        places = np.flatnonzero(is_asked & np.isfinite(found.closeness))
        places = places[np.argsort(-found.closeness[places], kind="stable")]
        is_copy[_confirmed(searched[places], searched[found.places[places]], check, pool)[0]] = True
    return is_copy


def _marks(sketches: Sketches) -> NDArray[np.uint64]:
    """A hash of each sketch, which is 0 for that of a flat image."""
    odd_numbers = np.random.default_rng(0).integers(0, 1 << 64, sketch.BYTES // 4, np.uint64) | np.uint64(1)
    pieces = np.array_split(sketches.view(np.uint32), 1 + len(sketches) // 16_384)
    return np.concatenate([piece @ odd_numbers for piece in pieces])


def _confirmed(one: Ints, other: Ints, check: Check, pool: Executor) -> tuple[Ints, Ints]:
    """Those of the pairs that are copies. The closest come first, and checking ends where copies have run out."""
    is_copy = np.zeros(len(one), bool)
    least = max(ALWAYS_CHECKED, len(one) // ROWS_FOR_EACH_CHECK)
    for start in range(0, len(one), CHECKS_IN_A_ROUND):
        stop = min(len(one), start + CHECKS_IN_A_ROUND)
        pieces = [slice(first, first + CHECKS_AT_ONCE) for first in range(start, stop, CHECKS_AT_ONCE)]
        is_copy[start:stop] = np.concatenate(list(pool.map(lambda piece: check(one[piece], other[piece]), pieces)))
        if stop >= least and is_copy[start:stop].mean() < FRUITFUL:
            break
    return one[is_copy], other[is_copy]
