"""Whether two crops are of one photo. Their sketches decide the clear cases, and their pixels the others."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from shards.copies import sketch
from shards.copies.overlay import Overlay, correlation, correlation_of_tones, correlation_throughout
from shards.copies.sketch import Floats, Sketches
from shards.faces.crop import shrink
from shards.faces.photo import decode_grey
from shards.groups import Ints

ReadJpegs = Callable[[Ints], Sequence[bytes]]


class Thresholds(NamedTuple):
    """The correlations that two images must reach, once one is laid over the other."""

    tones: float  # Of their grey levels.
    edges: float  # Of their edges.
    edges_throughout: float  # Of their edges, in most parts of the image.


# Set on UTKFace, FairFace and CelebA, between copies that were made for the purpose and each photo's nearest other one.
POSSIBLE = Thresholds(0.95, 0.82, 0.75)
LIKELY = Thresholds(0.98, 0.94, 0.91)  # For when there are only sketches, and no pixels.
CERTAIN = Thresholds(0.993, 0.98, 0.97)
BY_PIXELS = Thresholds(0.975, 0.9, 0.8)

FINE_SIDE = 64  # JPEGs are compared at this size.
FINE_FREQUENCIES = 32
_COARSE_OVERLAY = Overlay(sketch.FREQUENCIES)
_FINE_OVERLAY = Overlay(FINE_FREQUENCIES)


class Similarity:
    """The three correlations of `Thresholds` for some pairs of images, and the warp that aligned each pair."""

    def __init__(self, overlay: Overlay, fixed: Floats, moving: Floats, warp: Floats, edge_filter: Floats) -> None:
        self.warp = warp
        tones = overlay.aligned_pixels(fixed, moving, warp)
        edges = overlay.aligned_pixels(fixed * edge_filter, moving * edge_filter, warp)
        self._correlations = np.stack(
            [correlation_of_tones(*tones), correlation(*edges), correlation_throughout(*edges)], axis=1
        )

    def reaches(self, thresholds: Thresholds) -> NDArray[np.bool_]:
        """Tell, for each pair, whether it reaches all three thresholds."""
        return np.all(self._correlations >= thresholds, axis=1)


def are_copies(one: Ints, other: Ints, sketches: Sketches, read: ReadJpegs) -> NDArray[np.bool_]:
    """Tell, for each pair of rows, whether they show one photo. JPEGs are read only where the sketches leave doubt."""
    coarse = compare_sketches(sketches[one], sketches[other])
    is_copy = coarse.reaches(CERTAIN)
    unsure = np.flatnonzero(coarse.reaches(POSSIBLE) & ~is_copy)
    if len(unsure):
        fine = compare_jpegs(read(one[unsure]), read(other[unsure]), coarse.warp[unsure])
        is_copy[unsure] = fine.reaches(BY_PIXELS)
    return is_copy


def compare_sketches(one: Sketches, other: Sketches) -> Similarity:
    """Align each pair of sketches by their outlines, and measure how alike they then are."""
    fixed = sketch.unpack_spectra(one)
    moving = sketch.unpack_spectra(other)
    outline_filter = _COARSE_OVERLAY.band_pass(peak=8, power=1)
    warp = _COARSE_OVERLAY.fit(fixed * outline_filter, moving * outline_filter, steps=3)
    return Similarity(_COARSE_OVERLAY, fixed, moving, warp, edge_filter=_COARSE_OVERLAY.band_pass(peak=11, power=2))


def compare_jpegs(one: Sequence[bytes], other: Sequence[bytes], warp: Floats) -> Similarity:
    """Do as `compare_sketches` does in finer detail, starting from the `warp` that the sketches gave."""
    fixed = _fine_spectra(one)
    moving = _fine_spectra(other)
    outline_filter = _FINE_OVERLAY.band_pass(peak=10, power=1)
    warp = _FINE_OVERLAY.fit(fixed * outline_filter, moving * outline_filter, steps=3, warp=warp)
    return Similarity(_FINE_OVERLAY, fixed, moving, warp, edge_filter=_FINE_OVERLAY.band_pass(peak=16, power=2))


def _fine_spectra(jpegs: Sequence[bytes]) -> Floats:
    greys = (decode_grey(jpeg, sketch.PADDED_SIDE) for jpeg in jpegs)
    images = [shrink(grey[sketch.photo_in(grey)], FINE_SIDE, FINE_SIDE) for grey in greys]
    return sketch.spectra_of_images(np.array(images), FINE_FREQUENCIES)
