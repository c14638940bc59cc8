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
FINE_TERMS, COARSE_TERMS = 64, 128  # The lowest terms get a byte each, and the next ones half a byte.
FINE_STEPS, COARSE_STEPS = 16, 2.5  # In one root mean square of the terms.
BYTES = FINE_TERMS + COARSE_TERMS // 2

_ROW, _COLUMN = np.divmod(np.arange(FREQUENCIES**2), FREQUENCIES)
_TERMS = np.argsort(_ROW**2 + _COLUMN**2, kind="stable")[1 : 1 + FINE_TERMS + COARSE_TERMS]
_WHITENING = np.hypot(_ROW, _COLUMN)[_TERMS].astype(np.float32)  # A photo's terms fall off with their frequency.


def cosines(positions: NDArray[np.floating[Any]], frequencies: int) -> Floats:
    """The value of each frequency at `positions`, which run from 0 to 1 across the image."""
    values: Floats = np.cos(
        positions[..., None].astype(np.float32) * (np.pi * np.arange(frequencies)).astype(np.float32)
    )
    values[..., 0] = np.sqrt(0.5)
    return values


def pixel_centres(count: int) -> Floats:
    return ((np.arange(count) + 0.5) / count).astype(np.float32)


@cache
def _basis(side: int, frequencies: int) -> Floats:
    return cosines(pixel_centres(side), frequencies)


def spectra_of_images(images: Pixels, frequencies: int) -> Floats:
    """The cosine terms of square images, whose rows and columns are the last two axes."""
    basis = _basis(images.shape[-1], frequencies)
    return basis.T @ images.astype(np.float32) @ basis


def may_be_padded(grey: Pixels) -> bool:
    corners = grey.item(0, 0), grey.item(0, -1), grey.item(-1, 0), grey.item(-1, -1)
    return bool(sorted(corners)[1] < 2 * BLACK_BELOW)


def photo_in(grey: Pixels) -> tuple[slice, slice]:
    """The rows and columns inside any black borders, which different photos share and a recropped copy moves."""
    if not may_be_padded(grey):
        return slice(0, len(grey)), slice(0, len(grey))
    spans = []
    for axis in (1, 0):
        sums = cv2.reduce(grey, axis, cv2.REDUCE_SUM, dtype=cv2.CV_32S).ravel()
        lines = np.flatnonzero(sums >= BLACK_BELOW * len(grey))
        first, last = (lines[0], lines[-1]) if len(lines) > len(grey) // 4 else (0, len(grey) - 1)
        spans.append(slice(first + (first > 0), last + (last == len(grey) - 1)))  # The outermost line is partly black.
    return spans[0], spans[1]


def thumbnail(pixels: Pixels) -> Pixels:
    """Of a square crop, in RGB or grey."""
    grey = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY) if pixels.ndim == 3 else pixels
    return shrink(grey[photo_in(grey)], SIDE, SIDE)


def thumbnail_of_jpeg(jpeg: bytes, small: Pixels) -> Pixels:
    """`small` is the JPEG in grey, at `LEAST_SIDE` or more."""
    return thumbnail(decode_grey(jpeg, PADDED_SIDE)) if may_be_padded(small) else shrink(small, SIDE, SIDE)


def sketches_of(thumbnails: Sequence[Pixels]) -> Sketches:
    """Brightness and contrast are dropped. A flat image's sketch is all zeros, and matches nothing."""
    images = np.array(thumbnails, np.uint8).reshape(-1, SIDE, SIDE)
    terms = terms_in(spectra_of_images(images, FREQUENCIES))
    is_flat = np.linalg.norm(terms / _WHITENING, axis=1) < FLAT_BELOW * SIDE**2 / 2
    terms /= np.sqrt(np.square(terms).mean(axis=1, keepdims=True)) + 1e-9
    terms[is_flat] = 0
    fine = np.rint(terms[:, :FINE_TERMS] * FINE_STEPS).clip(-127, 127).astype(np.int8)
    coarse = np.rint(terms[:, FINE_TERMS:] * COARSE_STEPS).clip(-7, 7).astype(np.int8)
    low, high = np.split(coarse, 2, axis=1)
    return np.ascontiguousarray(np.concatenate([fine, (high << 4) | (low & 15)], axis=1)).view(np.uint8)


def sketches_in(column: "pa.FixedSizeBinaryArray") -> Sketches:
    """A view of an Arrow array of them."""
    sketches = np.frombuffer(column.buffers()[1], np.uint8, len(column) * BYTES, column.offset * BYTES)
    return sketches.reshape(-1, BYTES)


def terms_in(spectra: Floats) -> Floats:
    """Those that a sketch keeps: lowest frequency first, and scaled to about the same spread."""
    return np.take(spectra.reshape(-1, FREQUENCIES**2), _TERMS, axis=1) * _WHITENING


def terms_of(sketches: Sketches) -> Floats:
    signed = sketches.view(np.int8)
    halves = signed[:, FINE_TERMS:]
    terms = np.concatenate([signed[:, :FINE_TERMS], (halves << 4) >> 4, halves >> 4], axis=1).astype(np.float32)
    terms[:, :FINE_TERMS] /= FINE_STEPS
    terms[:, FINE_TERMS:] /= COARSE_STEPS
    return terms


def spectra_of(sketches: Sketches) -> Floats:
    """N × FREQUENCIES × FREQUENCIES, with zeros for the terms that were not kept."""
    spectra = np.zeros((len(sketches), FREQUENCIES**2), np.float32)
    spectra[:, _TERMS] = terms_of(sketches) / _WHITENING
    return spectra.reshape(-1, FREQUENCIES, FREQUENCIES)
