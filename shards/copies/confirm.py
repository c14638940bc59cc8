"""Whether two crops are of one photo. Their sketches decide the clear cases, and their pixels the others."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from shards.copies import overlay, sketch
from shards.copies.overlay import Overlay
from shards.copies.sketch import Floats, Sketches
from shards.faces.crop import shrink
from shards.faces.photo import decode_grey
from shards.groups import Ints

ReadJpegs = Callable[[Ints], Sequence[bytes]]


class Bar(NamedTuple):
    """The correlations that two images must reach, once one is laid over the other."""

    tones: float  # Of their grey levels.
    details: float  # Of their edges.
    throughout: float  # Of their edges, in most parts of the image.


# Set on UTKFace, FairFace and CelebA, between copies that were made for the purpose and each photo's nearest other one.
POSSIBLE = Bar(0.95, 0.82, 0.75)
LIKELY = Bar(0.98, 0.94, 0.91)  # For when there are no pixels to ask.
CERTAIN = Bar(0.993, 0.98, 0.97)
BY_PIXELS = Bar(0.975, 0.9, 0.8)

CLOSE_SIDE, CLOSE_FREQUENCIES = 64, 32
_COARSE, _CLOSE = Overlay(sketch.FREQUENCIES), Overlay(CLOSE_FREQUENCIES)


class Likeness:
    """Of some pairs of images."""

    def __init__(self, how: Overlay, one: Floats, other: Floats, warp: Floats, details: Floats) -> None:
        edges = how.pixels(one * details, other * details, warp)
        tones = overlay.correlation_of_tones(*how.pixels(one, other, warp))
        self._found = np.stack([tones, overlay.correlation(*edges), overlay.correlation_throughout(*edges)], axis=1)
        self.warp = warp

    def reaches(self, bar: Bar) -> NDArray[np.bool_]:
        return np.all(self._found >= bar, axis=1)


def likeness_of_sketches(one: Sketches, other: Sketches) -> Likeness:
    fixed, moving = sketch.spectra_of(one), sketch.spectra_of(other)
    outlines = _COARSE.band(peak=8, power=1)
    warp = _COARSE.fit(fixed * outlines, moving * outlines, steps=3)
    return Likeness(_COARSE, fixed, moving, warp, _COARSE.band(peak=11, power=2))


def likeness_of_pixels(one: Sequence[bytes], other: Sequence[bytes], warp: Floats) -> Likeness:
    """Of JPEGs, starting from the warp that their sketches gave."""
    fixed, moving = _close_spectra(one), _close_spectra(other)
    outlines = _CLOSE.band(peak=10, power=1)
    warp = _CLOSE.fit(fixed * outlines, moving * outlines, steps=3, warp=warp)
    return Likeness(_CLOSE, fixed, moving, warp, _CLOSE.band(peak=16, power=2))


def _close_spectra(jpegs: Sequence[bytes]) -> Floats:
    greys = (decode_grey(jpeg, sketch.PADDED_SIDE) for jpeg in jpegs)
    images = [shrink(grey[sketch.photo_in(grey)], CLOSE_SIDE, CLOSE_SIDE) for grey in greys]
    return sketch.spectra_of_images(np.array(images), CLOSE_FREQUENCIES)


def are_copies(one: Ints, other: Ints, sketches: Sketches, read: ReadJpegs) -> NDArray[np.bool_]:
    """For pairs of rows."""
    likeness = likeness_of_sketches(sketches[one], sketches[other])
    found = likeness.reaches(CERTAIN)
    unsure = np.flatnonzero(likeness.reaches(POSSIBLE) & ~found)
    if len(unsure):
        close = likeness_of_pixels(read(one[unsure]), read(other[unsure]), likeness.warp[unsure])
        found[unsure] = close.reaches(BY_PIXELS)
    return found
