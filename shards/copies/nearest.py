"""Each sketch's nearest neighbour, in a time that grows only with their number.

The sketches are sorted by a coarse code and cut into blocks, within which all pairs are compared. Copies usually share
a block under one of several codes.
"""

from concurrent.futures import Executor
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from shards.copies import sketch
from shards.copies.sketch import Floats, Sketches
from shards.groups import Ints

DIMENSIONS, CODE_BITS = 48, 20
BLOCK = 256  # rows
BLOCKS_AT_ONCE = 4  # Their products fit in a core's cache.
ROWS_AT_ONCE = 16 * BLOCK * BLOCKS_AT_ONCE
MANY_CODES, FEW_CODES, FEW_FROM = 12, 6, 500_000  # rows
LEARNED_FROM = 2_048  # rows
SHIFT, ZOOM, STRETCH = 0.018, 0.06, 0.03  # The deviations of the recrops that descriptors should withstand.
NOISE = 0.02  # The variance that saving a photo again adds to a term.


class Neighbours(NamedTuple):
    """For each row that was searched, the place of its nearest among those rows."""

    places: NDArray[np.int32]
    closeness: Floats  # Up to 1, and -inf where there is no neighbour.


def nearest(sketches: Sketches, rows: Ints, pool: Executor, sides: NDArray[np.bool_] | None = None) -> Neighbours:
    """Among some `rows` of the sketches. With `sides`, a row's neighbour is on the other side."""
    search = _Search(sketches, rows, pool, sides)
    codes = 1 if len(rows) <= BLOCK else MANY_CODES if len(rows) < FEW_FROM else FEW_CODES
    for seed in range(codes):
        search.compare_by_code(seed)
    return search.found


class _Search:
    def __init__(self, sketches: Sketches, rows: Ints, pool: Executor, sides: NDArray[np.bool_] | None) -> None:
        self._pool, self._sides = pool, sides
        self._pieces = [slice(start, start + ROWS_AT_ONCE) for start in range(0, len(rows), ROWS_AT_ONCE)]
        self._descriptors = np.empty((len(rows), DIMENSIONS), np.int8)
        centre, directions = _steady_directions(sketches[rows[:: -(-len(rows) // LEARNED_FROM)]])

        def describe(piece: slice) -> None:
            values = (sketch.terms_of(sketches[rows[piece]]) - centre) @ directions
            self._descriptors[piece] = np.rint(127 * values / (np.linalg.norm(values, axis=1, keepdims=True) + 1e-9))

        list(pool.map(describe, self._pieces))
        self.found = Neighbours(np.zeros(len(rows), np.int32), np.full(len(rows), -np.inf, np.float32))

    def compare_by_code(self, seed: int) -> None:
        axes = np.linalg.qr(np.random.default_rng(seed).normal(size=(CODE_BITS, CODE_BITS)))[0].astype(np.float32)
        bit_values = 2 ** np.arange(CODE_BITS, dtype=np.float32)

        def codes_with_places(piece: slice) -> NDArray[np.int64]:
            signs = self._descriptors[piece, :CODE_BITS].astype(np.float32) @ axes > 0
            codes: NDArray[np.int64] = (signs.astype(np.float32) @ bit_values).astype(np.int64)
            return codes << 32 | np.arange(piece.start, piece.start + len(codes))

        order = np.sort(np.concatenate(list(self._pool.map(codes_with_places, self._pieces)))).astype(np.int32)
        list(self._pool.map(partial(self._compare, order), self._pieces))

    def _compare(self, order: NDArray[np.int32], piece: slice) -> None:
        """Pieces share no row, so threads need no lock."""
        places = order[piece]
        whole = len(places) - len(places) % BLOCK
        for start in range(0, whole, BLOCK * BLOCKS_AT_ONCE):
            self._compare_blocks(places[start : min(whole, start + BLOCK * BLOCKS_AT_ONCE)].reshape(-1, BLOCK))
        if whole < len(places):
            self._compare_blocks(places[None, -BLOCK:])

    def _compare_blocks(self, blocks: NDArray[np.int32]) -> None:
        vectors = np.take(self._descriptors, blocks, axis=0).astype(np.float32)
        products = vectors @ np.ascontiguousarray(vectors.swapaxes(1, 2))  # Of whole numbers, so exact on any machine.
        own = np.arange(blocks.shape[1])
        products[:, own, own] = -np.inf
        if self._sides is not None:
            sides = self._sides[blocks]
            np.putmask(products, sides[:, :, None] == sides[:, None, :], -np.inf)
        best = products.argmax(axis=2)
        closeness = np.take_along_axis(products, best[:, :, None], axis=2)[:, :, 0] / 127**2
        is_closer = closeness > self.found.closeness[blocks]
        self.found.closeness[blocks[is_closer]] = closeness[is_closer]
        self.found.places[blocks[is_closer]] = np.take_along_axis(blocks, best, axis=1)[is_closer]


def _steady_directions(sample: Sketches) -> tuple[Floats, Floats]:
    """The terms' mean, and the directions in which these photos differ most for how little a recrop moves them.

    This is linear discriminant analysis, with each photo a class. The best direction comes first.
    """
    terms, spectra = sketch.terms_of(sample), sketch.spectra_of(sample)
    random, identity = np.random.default_rng(0), np.eye(terms.shape[1])
    zoom = random.normal(0, ZOOM, (len(sample), 1))
    down, across = (_recropping(zoom, random) for _ in range(2))
    moved = sketch.terms_in(down @ spectra @ across.swapaxes(1, 2)) - terms
    within = moved.T @ moved / len(sample) + NOISE * identity
    centre = terms.mean(axis=0)
    between = (terms - centre).T @ (terms - centre) / len(sample)
    whitening = np.linalg.inv(np.linalg.cholesky(within))
    ratios, axes = np.linalg.eigh(whitening @ between @ whitening.T + 0.05 * identity)
    best = np.argsort(-ratios)[:DIMENSIONS]
    directions = whitening.T @ axes[:, best] / ratios[best] ** 0.25  # So that the first few do not decide alone.
    return centre, directions.astype(np.float32)


def _recropping(zoom: NDArray[np.float64], random: np.random.Generator) -> Floats:
    """For each zoom, the matrix that recrops the cosine terms along one axis."""
    centres = sketch.pixel_centres(sketch.SIDE)
    scale = 1 + zoom + random.normal(0, STRETCH, zoom.shape)
    positions = 0.5 + random.normal(0, SHIFT, zoom.shape) + scale * (centres - 0.5)
    plain = sketch.cosines(centres, sketch.FREQUENCIES)
    matrices: Floats = plain.T @ sketch.cosines(positions, sketch.FREQUENCIES) / (sketch.SIDE / 2)
    return matrices
