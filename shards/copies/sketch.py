"""A crop's sketch: the lowest cosine terms of its grey thumbnail, in 128 bytes. Its layout is part of the formats."""

from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

import cv2
import numpy as np
from numpy.typing import NDArray

from shards.faces.crop import shrink
from shards.faces.photo import Pixels, decode_grey

if TYPE_CHECKING:
    import pyarrow as pa

Floats = NDArray[np.float32]
Sketches = NDArray[np.uint8]  # N × BYTES

SIDE = 32  # Of a thumbnail.
LEAST_SIDE = 24  # A crop without padding need not be decoded any larger for it.
PADDED_SIDE = 96  # One with padding must be, for the photo's edge to be found.
BLACK_BELOW = 4  # The mean grey level of a row or column that is padding.
FLAT_BELOW = 1.0  # A thumbnail whose grey levels deviate less than this shows nothing to match.

FREQUENCIES = 16  # Along each axis.
FINE_TERMS = 64  # The lowest terms get a byte each.
COARSE_TERMS = 128  # The next ones get half a byte.
FINE_STEPS = 16  # Quantisation steps in one root mean square of the terms.
COARSE_STEPS = 2.5
BYTES = FINE_TERMS + COARSE_TERMS // 2

_ROW, _COLUMN = np.divmod(np.arange(FREQUENCIES**2), FREQUENCIES)
# The positions of the kept terms in a flattened spectrum. The lowest of all is only the brightness, and is left out.
_TERMS = np.argsort(_ROW**2 + _COLUMN**2, kind="stable")[1 : 1 + FINE_TERMS + COARSE_TERMS]
_WHITENING = np.hypot(_ROW, _COLUMN)[_TERMS].astype(np.float32)  # A photo's terms fall off with their frequency.


def cosines(positions: NDArray[np.floating[Any]], frequencies: int) -> Floats:
    """Return the value of each frequency's cosine at `positions`, which run from 0 to 1 across the image."""
    angular_frequencies = (np.pi * np.arange(frequencies)).astype(np.float32)
    values: Floats = np.cos(positions[..., None].astype(np.float32) * angular_frequencies)
    values[..., 0] = np.sqrt(0.5)
    return values


def pixel_centres(count: int) -> Floats:
    """Return the positions, from 0 to 1, of the centres of `count` pixels in a line."""
    return ((np.arange(count) + 0.5) / count).astype(np.float32)


@cache
def _basis(side: int, frequencies: int) -> Floats:
    return cosines(pixel_centres(side), frequencies)


def spectra_of_images(images: Pixels, frequencies: int) -> Floats:
    """Return the cosine terms of square images, whose rows and columns are the last two axes."""
    basis = _basis(images.shape[-1], frequencies)
    return basis.T @ images.astype(np.float32) @ basis


def may_be_padded(grey: Pixels) -> bool:
    """Tell, quickly, whether a crop could have a black border. That would darken at least two of its corners."""
    corners = grey.item(0, 0), grey.item(0, -1), grey.item(-1, 0), grey.item(-1, -1)
    second_darkest = sorted(corners)[1]
    return bool(second_darkest < 2 * BLACK_BELOW)


def photo_in(grey: Pixels) -> tuple[slice, slice]:
    """Return the rows and columns inside any black borders, which different photos share and a recropped copy moves."""
    if not may_be_padded(grey):
        return slice(0, len(grey)), slice(0, len(grey))
    return _lines_inside_padding(grey, summed_axis=1), _lines_inside_padding(grey, summed_axis=0)


def _lines_inside_padding(grey: Pixels, summed_axis: int) -> slice:
    side = len(grey)
    sums = cv2.reduce(grey, summed_axis, cv2.REDUCE_SUM, dtype=cv2.CV_32S).ravel()
    lit_lines = np.flatnonzero(sums >= BLACK_BELOW * side)
    if len(lit_lines) <= side // 4:  # A dark photo, rather than a padded one.
        return slice(0, side)
    first = lit_lines[0]
    last = lit_lines[-1]
    # The line next to any padding is partly black, so it is left out too.
    start = first + 1 if first > 0 else 0
    stop = last if last < side - 1 else side
    return slice(start, stop)


def thumbnail(pixels: Pixels) -> Pixels:
    """Return the grey thumbnail of a square crop, which may be in RGB or grey, without its padding."""
    grey = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY) if pixels.ndim == 3 else pixels
    return shrink(grey[photo_in(grey)], SIDE, SIDE)


def thumbnail_of_jpeg(jpeg: bytes, small: Pixels) -> Pixels:
    """Return the thumbnail of a JPEG that is already decoded as `small`: in grey, at `LEAST_SIDE` or more."""
    if may_be_padded(small):
        return thumbnail(decode_grey(jpeg, PADDED_SIDE))
    return shrink(small, SIDE, SIDE)


def sketches_of(thumbnails: Sequence[Pixels]) -> Sketches:
    """Return each thumbnail's sketch, which does not depend on brightness or contrast.

    A flat image's sketch is all zeros, and matches nothing.
    """
    images = np.array(thumbnails, np.uint8).reshape(-1, SIDE, SIDE)
    terms = kept_terms(spectra_of_images(images, FREQUENCIES))
    is_flat = np.linalg.norm(terms / _WHITENING, axis=1) < FLAT_BELOW * SIDE**2 / 2
    terms /= np.sqrt(np.square(terms).mean(axis=1, keepdims=True)) + 1e-9
    terms[is_flat] = 0
    fine = np.rint(terms[:, :FINE_TERMS] * FINE_STEPS).clip(-127, 127).astype(np.int8)
    coarse = np.rint(terms[:, FINE_TERMS:] * COARSE_STEPS).clip(-7, 7).astype(np.int8)
    low, high = np.split(coarse, 2, axis=1)
    packed_coarse = (high << 4) | (low & 15)
    return np.ascontiguousarray(np.concatenate([fine, packed_coarse], axis=1)).view(np.uint8)


def sketches_in(column: "pa.FixedSizeBinaryArray") -> Sketches:
    """Return the sketches in an Arrow array, without copying them."""
    sketches = np.frombuffer(column.buffers()[1], np.uint8, count=len(column) * BYTES, offset=column.offset * BYTES)
    return sketches.reshape(-1, BYTES)


def kept_terms(spectra: Floats) -> Floats:
    """Return the terms that a sketch keeps: lowest frequency first, and scaled to about the same spread."""
    return np.take(spectra.reshape(-1, FREQUENCIES**2), _TERMS, axis=1) * _WHITENING


def unpack_terms(sketches: Sketches) -> Floats:
    """Unpack sketches into their terms, in the order and at the spread that `kept_terms` gives."""
    signed = sketches.view(np.int8)
    fine = signed[:, :FINE_TERMS]
    packed_coarse = signed[:, FINE_TERMS:]
    low = (packed_coarse << 4) >> 4  # Shifting up and back again extends the sign.
    high = packed_coarse >> 4
    terms = np.concatenate([fine, low, high], axis=1).astype(np.float32)
    terms[:, :FINE_TERMS] /= FINE_STEPS
    terms[:, FINE_TERMS:] /= COARSE_STEPS
    return terms


def unpack_spectra(sketches: Sketches) -> Floats:
    """Unpack sketches into N × FREQUENCIES × FREQUENCIES, with zeros for the terms that were not kept."""
    spectra = np.zeros((len(sketches), FREQUENCIES**2), np.float32)
    spectra[:, _TERMS] = unpack_terms(sketches) / _WHITENING
    return spectra.reshape(-1, FREQUENCIES, FREQUENCIES)
