"""Finding all the copies among some crops, or those of other crops that only sketches are left of."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from shards.common.progress import log
from shards.common.workers import cores
from shards.copies import confirm, sketch
from shards.copies.nearest import Neighbours, nearest
from shards.copies.sketch import Sketches
from shards.groups import Ints, equal_pairs, joined, repeated

PairCheck = Callable[[Ints, Ints], NDArray[np.bool_]]  # Tells, for each pair of rows, whether they are copies.

ANNOUNCED_FROM = 200_000  # images; a smaller search is over too soon to mention
ALWAYS_CHECKED = 12_288  # pairs
ROWS_FOR_EACH_CHECK = 32  # A larger set has more pairs checked, whatever they turn out to be.
CHECKS_PER_ROUND = 4_096
CHECKS_PER_CHUNK = 256  # A thread takes one chunk at a time.
MIN_HIT_RATE = 0.005  # Checking goes on while this share of a round's pairs are copies.
HASHED_AT_ONCE = 16_384  # sketches
_FLAT = 0  # The hash of a flat image's sketch.


def find_copies(sketches: Sketches, read: confirm.ReadJpegs) -> Ints:
    """Return, for each row, the first row that is a copy of the same photo; most often that is itself."""
    start = time.monotonic()
    is_announced = len(sketches) >= ANNOUNCED_FROM
    if is_announced:
        log.info(f"Searching {len(sketches):,} images for copies of a photo.")
    first_copy, searched = _group_equal_sketches(sketches)
    check = partial(confirm.are_copies, sketches=sketches, read=read)
    with _thread_pool() as pool:
        while len(searched) > 1:
            neighbours = nearest(sketches, searched, pool)
            one, other = _confirmed_pairs(searched, _one_of_each_pair(neighbours), neighbours, check, pool)
            if not len(one):
                break
            first_copy = joined(first_copy, one, other)
            # Rows that found each other may be copies of another such pair, so one of each group is searched again.
            is_first = first_copy[searched] == searched
            has_copies = repeated(first_copy)[searched]
            searched = searched[is_first & has_copies]
    if is_announced:
        log.info(f"The search for copies took {time.monotonic() - start:.0f} seconds.")
    return first_copy


def copies_among(sketches: Sketches, known: Sketches) -> NDArray[np.bool_]:
    """Tell which of `sketches` are copies of one that is `known`. No pixels are needed."""
    both = np.concatenate([sketches, known])
    searched = np.flatnonzero(_hashes(both) != _FLAT)
    is_query = searched < len(sketches)
    is_copy = np.zeros(len(sketches), bool)
    if is_query.all() or not is_query.any():
        return is_copy

    def check(one: Ints, other: Ints) -> NDArray[np.bool_]:
        return confirm.compare_sketches(both[one], both[other]).reaches(confirm.LIKELY)

    with _thread_pool() as pool:
        neighbours = nearest(both, searched, pool, sides=is_query)
        candidates = np.flatnonzero(is_query & np.isfinite(neighbours.similarity))
        copies, _ = _confirmed_pairs(searched, candidates, neighbours, check, pool)
    is_copy[copies] = True
    return is_copy


@contextmanager
def _thread_pool() -> Iterator[Executor]:
    """The matrices are small, so BLAS's own threads would only get in each other's way."""
    with threadpool_limits(1, "blas"), ThreadPoolExecutor(cores()) as pool:
        yield pool


def _group_equal_sketches(sketches: Sketches) -> tuple[Ints, Ints]:
    """Return the first row with each row's sketch, and the rows to search: one for each sketch that is not flat."""
    rows: Ints = np.arange(len(sketches), dtype=np.int32)
    hashes = _hashes(sketches)
    first_equal = joined(rows, *equal_pairs(hashes, but=_FLAT))
    return first_equal, rows[(hashes != _FLAT) & (first_equal == rows)]


def _hashes(sketches: Sketches) -> NDArray[np.uint64]:
    """Hash each sketch, by multiplying its words with random odd numbers and adding them up."""
    words = sketches.view(np.uint32)
    multipliers = np.random.default_rng(0).integers(0, 1 << 64, sketch.BYTES // 4, np.uint64) | np.uint64(1)
    chunks = np.array_split(words, 1 + len(words) // HASHED_AT_ONCE)
    return np.concatenate([chunk @ multipliers for chunk in chunks])


def _one_of_each_pair(neighbours: Neighbours) -> Ints:
    """Return all positions, except the later of any two that are each other's neighbour."""
    positions = np.arange(len(neighbours.positions))
    is_mutual = neighbours.positions[neighbours.positions] == positions
    is_later = neighbours.positions < positions
    return np.flatnonzero(~(is_mutual & is_later))


def _confirmed_pairs(
    searched: Ints, candidates: Ints, neighbours: Neighbours, check: PairCheck, pool: Executor
) -> tuple[Ints, Ints]:
    """Check `candidates`, which are positions in `searched`, against their neighbours, and return the rows that match.

    The most similar pairs come first, and checking ends where copies have run out.
    """
    candidates = candidates[np.argsort(-neighbours.similarity[candidates], kind="stable")]
    one = searched[candidates]
    other = searched[neighbours.positions[candidates]]

    def check_chunk(first: int) -> NDArray[np.bool_]:
        chunk = slice(first, first + CHECKS_PER_CHUNK)
        return check(one[chunk], other[chunk])

    is_copy = np.zeros(len(one), bool)
    min_checks = max(ALWAYS_CHECKED, len(one) // ROWS_FOR_EACH_CHECK)
    for start in range(0, len(one), CHECKS_PER_ROUND):
        stop = min(len(one), start + CHECKS_PER_ROUND)
        is_copy[start:stop] = np.concatenate(list(pool.map(check_chunk, range(start, stop, CHECKS_PER_CHUNK))))
        if stop >= min_checks and is_copy[start:stop].mean() < MIN_HIT_RATE:
            break
    return one[is_copy], other[is_copy]
