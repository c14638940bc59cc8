"""Laying one image over another as well as can be, and comparing their pixels. Both are given as cosine terms."""

import math

import numpy as np

from shards.copies.sketch import Floats, cosines, pixel_centres

BORDER = 0.1  # The share of each edge that is left out, since a recropped copy lacks it.
LIMITS = np.array([0.12, 0.12, 0.25, 0.25], np.float32)  # Of a warp.
TILES, WORST_TILES = 4, 5  # Along each axis, and how many of them may be too plain to agree.
_NUDGE = np.float32(1e-3)


def _dot(one: Floats, other: Floats) -> Floats:
    products: Floats = np.einsum("np,np->n", one, other)
    return products


def _length(pixels: Floats) -> Floats:
    return np.sqrt(_dot(pixels, pixels))[:, None] + np.float32(1e-9)


class Overlay:
    """Compares pairs of images at one resolution.

    A warp says where the second of a pair is read: a shift down and across, then a stretch down and across.
    """

    def __init__(self, frequencies: int) -> None:
        self._frequencies = frequencies
        self._offsets = ((pixel_centres(frequencies) - 0.5) * (1 - 2 * BORDER)).astype(np.float32)
        self._plain = cosines(0.5 + self._offsets, frequencies)
        ahead, behind = (cosines(0.5 + self._offsets + nudge, frequencies) for nudge in (_NUDGE, -_NUDGE))
        self._slope = (ahead - behind) / (2 * _NUDGE)
        self._radius = np.hypot(*np.indices((frequencies, frequencies))).astype(np.float32)

    def band(self, peak: float, power: int) -> Floats:
        """A filter that passes the frequencies around `peak`, and the more narrowly the higher `power` is."""
        relative = self._radius / np.float32(peak)
        weights: Floats = (relative * np.exp(-(relative**2) / 2)) ** power
        return weights

    def fit(self, fixed: Floats, moving: Floats, steps: int, warp: Floats | None = None) -> Floats:
        """The warp that brings `moving` nearest to `fixed`, by Gauss-Newton steps."""
        plain, slope, count = self._plain, self._slope, len(self._offsets)
        image, down, across = (_drawn(fixed, *axes) for axes in ((plain, plain), (slope, plain), (plain, slope)))
        y, x = np.repeat(self._offsets, count), np.tile(self._offsets, count)
        effects = np.stack([image, down, across, down * y, across * x], axis=1) / _length(image)[:, None]
        inverse = np.linalg.inv(effects @ effects.swapaxes(1, 2) + 1e-5 * np.eye(5, dtype=np.float32))
        warp = np.zeros((len(fixed), 4), np.float32) if warp is None else warp
        for _ in range(steps):
            seen = self._warped(moving, warp)
            amounts = (inverse @ (effects @ seen[:, :, None]))[:, :, 0]
            gain = np.maximum(amounts[:, :1], 0.5 * _length(seen))
            warp = (warp - amounts[:, 1:] / gain).clip(-LIMITS, LIMITS)
        return warp

    def pixels(self, fixed: Floats, moving: Floats, warp: Floats) -> tuple[Floats, Floats]:
        """Of both, one over the other: N × pixels, with a mean of 0 and a length of 1."""
        one, other = _drawn(fixed, self._plain, self._plain), self._warped(moving, warp)
        return one / _length(one), other / _length(other)

    def _warped(self, spectra: Floats, warp: Floats) -> Floats:
        positions = 0.5 + warp[:, :2, None] + (1 + warp[:, 2:, None]) * self._offsets
        axes = cosines(positions, self._frequencies)
        return _drawn(spectra, axes[:, 0], axes[:, 1])


def _drawn(spectra: Floats, rows: Floats, columns: Floats) -> Floats:
    """The pixels at some positions, less their mean."""
    images = rows @ spectra @ columns.swapaxes(-1, -2)
    pixels = images.reshape(len(spectra), images.shape[1] * images.shape[2])
    centred: Floats = pixels - pixels.mean(axis=1, keepdims=True)
    return centred


def correlation(one: Floats, other: Floats) -> Floats:
    return _dot(one, other)


def correlation_of_tones(one: Floats, other: Floats) -> Floats:
    """With a bend allowed between their grey levels, as brightening makes where it reaches white."""
    found = []
    for source, target in ((one, other), (other, one)):
        bend: Floats = np.square(source)
        bend -= bend.mean(axis=1, keepdims=True)
        bend -= _dot(bend, source)[:, None] * source
        found.append(np.hypot(_dot(source, target).clip(0), _dot(bend, target) / _length(bend)[:, 0]))
    best: Floats = np.maximum(*found)
    return best


def correlation_throughout(one: Floats, other: Floats) -> Floats:
    """What most tiles of the two reach. One strong edge that they share, such as a frame's, does not raise it."""
    tile = math.isqrt(one.shape[1]) // TILES

    def sums(values: Floats) -> Floats:
        rows: Floats = values.reshape(-1, TILES, tile, TILES * tile).sum(axis=2)
        return rows.reshape(-1, TILES**2, tile) @ np.ones(tile, np.float32)

    tiles = sums(one * other) / (np.sqrt(sums(one * one) * sums(other * other)) + 1e-12)
    reached: Floats = np.sort(tiles, axis=1)[:, WORST_TILES]
    return reached
