"""Short vectors, made from sketches, that are close for copies of a photo even if one of them was recropped."""

import math

import numpy as np
from numpy.typing import NDArray

from shards.copies import sketch
from shards.copies.sketch import Floats, Sketches
from shards.groups import Ints

DIMENSIONS = 48
NORM = 127  # A descriptor has about this length, so that it fits in int8.
MAX_SAMPLE = 2_048  # The directions are learned from at most so many sketches.
# The standard deviations of the recrops that descriptors should withstand.
SHIFT = 0.018
ZOOM = 0.06
STRETCH = 0.03
NOISE = 0.02  # The variance that saving a photo again adds to a term.


class Projection:
    """Turns sketches into descriptors, along directions that are learned from an even sample of `rows`."""

    def __init__(self, sketches: Sketches, rows: Ints) -> None:
        stride = math.ceil(len(rows) / MAX_SAMPLE)
        self._mean, self._directions = _stable_directions(sketches[rows[::stride]])

    def describe(self, sketches: Sketches) -> NDArray[np.int8]:
        """Return N × DIMENSIONS descriptors."""
        vectors = (sketch.unpack_terms(sketches) - self._mean) @ self._directions
        norms = np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-9
        descriptors: NDArray[np.int8] = np.rint(NORM * vectors / norms).astype(np.int8)
        return descriptors


def _stable_directions(sample: Sketches) -> tuple[Floats, Floats]:
    """Return the terms' mean, and the directions in which these photos differ most for how little a recrop moves them.

    This is linear discriminant analysis, with each photo a class. The best direction comes first.
    """
    terms = sketch.unpack_terms(sample)
    mean = terms.mean(axis=0)
    identity = np.eye(terms.shape[1])
    moves = _terms_after_random_recrops(sample) - terms
    within = moves.T @ moves / len(sample) + NOISE * identity
    between = (terms - mean).T @ (terms - mean) / len(sample)
    whitening = np.linalg.inv(np.linalg.cholesky(within))
    ratios, axes = np.linalg.eigh(whitening @ between @ whitening.T + 0.05 * identity)
    best = np.argsort(-ratios)[:DIMENSIONS]
    directions = whitening.T @ axes[:, best] / ratios[best] ** 0.25  # So that the first few do not decide alone.
    return mean, directions.astype(np.float32)


def _terms_after_random_recrops(sketches: Sketches) -> Floats:
    random = np.random.default_rng(0)
    zoom = random.normal(0, ZOOM, (len(sketches), 1))
    down = _recrop_matrices(zoom, random)
    across = _recrop_matrices(zoom, random)
    return sketch.kept_terms(down @ sketch.unpack_spectra(sketches) @ across.swapaxes(1, 2))


def _recrop_matrices(zoom: NDArray[np.float64], random: np.random.Generator) -> Floats:
    """Return, for each zoom, a matrix that recrops the cosine terms along one axis, with a random stretch and shift."""
    centres = sketch.pixel_centres(sketch.SIDE)
    scale = 1 + zoom + random.normal(0, STRETCH, zoom.shape)
    positions = 0.5 + random.normal(0, SHIFT, zoom.shape) + scale * (centres - 0.5)
    basis = sketch.cosines(centres, sketch.FREQUENCIES)
    matrices: Floats = basis.T @ sketch.cosines(positions, sketch.FREQUENCIES) / (sketch.SIDE / 2)
    return matrices
