"""Each sketch's approximate nearest neighbour, in a time that grows only with their number.

This is locality-sensitive hashing. The sketches' descriptors are sorted by a coarse code and cut into blocks, within
which all pairs are compared. Copies usually share a block under one of several codes.
"""

from collections.abc import Callable
from concurrent.futures import Executor
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from shards.copies.descriptors import DIMENSIONS, NORM, Projection
from shards.copies.sketch import Floats, Sketches
from shards.groups import Ints

CODE_BITS = 20
BLOCK = 256  # rows
BLOCKS_AT_ONCE = 4  # Their products fit in a core's cache.
ROWS_PER_CHUNK = 16 * BLOCK * BLOCKS_AT_ONCE  # A thread takes one chunk at a time.
CODES = 12
CODES_FOR_LARGE_SET = 6
LARGE_SET = 500_000  # rows


class Neighbours(NamedTuple):
    """For each row that was searched, the position of its nearest among those rows, and how near that is."""

    positions: NDArray[np.int32]
    similarity: Floats  # A cosine, or -inf where there is no neighbour.


def nearest(sketches: Sketches, rows: Ints, pool: Executor, sides: NDArray[np.bool_] | None = None) -> Neighbours:
    """Find neighbours among some `rows` of the sketches. With `sides`, a row's neighbour is on the other side."""
    search = _Search(sketches, rows, pool, sides)
    for seed in range(_code_count(len(rows))):
        search.compare_by_code(seed)
    return search.neighbours


def _code_count(row_count: int) -> int:
    if row_count <= BLOCK:  # One block holds every pair.
        return 1
    return CODES if row_count < LARGE_SET else CODES_FOR_LARGE_SET


class _Search:
    """The rows' descriptors, and the nearest neighbours that have been found so far."""

    def __init__(self, sketches: Sketches, rows: Ints, pool: Executor, sides: NDArray[np.bool_] | None) -> None:
        self._pool = pool
        self._sides = sides
        self._chunks = [slice(start, start + ROWS_PER_CHUNK) for start in range(0, len(rows), ROWS_PER_CHUNK)]
        self._descriptors = np.empty((len(rows), DIMENSIONS), np.int8)
        projection = Projection(sketches, rows)

        def describe(chunk: slice) -> None:
            self._descriptors[chunk] = projection.describe(sketches[rows[chunk]])

        self._for_each_chunk(describe)
        self.neighbours = Neighbours(np.zeros(len(rows), np.int32), np.full(len(rows), -np.inf, np.float32))

    def compare_by_code(self, seed: int) -> None:
        """Sort the rows by the code that `seed` picks, and compare those that then share a block."""
        self._for_each_chunk(partial(self._compare_chunk, self._order_by_code(seed)))

    def _for_each_chunk[T](self, work: Callable[[slice], T]) -> list[T]:
        return list(self._pool.map(work, self._chunks))

    def _order_by_code(self, seed: int) -> NDArray[np.int32]:
        """A code's bits are the signs of a descriptor's first dimensions, after a random rotation."""
        rotation, _ = np.linalg.qr(np.random.default_rng(seed).normal(size=(CODE_BITS, CODE_BITS)))
        axes = rotation.astype(np.float32)
        bit_values = 2 ** np.arange(CODE_BITS, dtype=np.float32)

        def sort_keys(chunk: slice) -> NDArray[np.int64]:
            """Put each row's code in the high 32 bits of a number, and its position in the low ones."""
            signs = self._descriptors[chunk, :CODE_BITS].astype(np.float32) @ axes > 0
            codes: NDArray[np.int64] = (signs.astype(np.float32) @ bit_values).astype(np.int64)
            positions = np.arange(chunk.start, chunk.start + len(codes))
            return (codes << 32) | positions

        sorted_keys = np.sort(np.concatenate(self._for_each_chunk(sort_keys)))
        return sorted_keys.astype(np.int32)  # This keeps only the low bits.

    def _compare_chunk(self, order: NDArray[np.int32], chunk: slice) -> None:
        """Chunks share no row, so threads need no lock."""
        positions = order[chunk]
        in_full_blocks = len(positions) - len(positions) % BLOCK
        step = BLOCK * BLOCKS_AT_ONCE
        for start in range(0, in_full_blocks, step):
            stop = min(in_full_blocks, start + step)
            self._compare_blocks(positions[start:stop].reshape(-1, BLOCK))
        if in_full_blocks < len(positions):  # The rest makes one more block, which overlaps the one before.
            self._compare_blocks(positions[None, -BLOCK:])

    def _compare_blocks(self, blocks: NDArray[np.int32]) -> None:
        """Compare all pairs within each block of positions, and keep any neighbour that is nearer than the last."""
        vectors = np.take(self._descriptors, blocks, axis=0).astype(np.float32)
        products = vectors @ np.ascontiguousarray(vectors.swapaxes(1, 2))  # Of whole numbers, so exact on any machine.
        diagonal = np.arange(blocks.shape[1])
        products[:, diagonal, diagonal] = -np.inf
        if self._sides is not None:
            sides = self._sides[blocks]
            np.putmask(products, sides[:, :, None] == sides[:, None, :], -np.inf)
        best = products.argmax(axis=2)
        similarity = np.take_along_axis(products, best[:, :, None], axis=2)[:, :, 0] / NORM**2
        is_nearer = similarity > self.neighbours.similarity[blocks]
        improved = blocks[is_nearer]
        self.neighbours.similarity[improved] = similarity[is_nearer]
        self.neighbours.positions[improved] = np.take_along_axis(blocks, best, axis=1)[is_nearer]
