"""Laying one image over another as well as can be, and comparing their pixels. Both are given as cosine terms.

Every function works on a batch of pairs: the first axis of each array runs over the pairs.
"""

import math

import numpy as np

from shards.copies.sketch import Floats, cosines, pixel_centres

BORDER = 0.1  # The share of each edge that is left out, since a recropped copy lacks it.
WARP_LIMITS = np.array([0.12, 0.12, 0.25, 0.25], np.float32)
TILES = 4  # Along each axis.
WORST_TILES = 5  # So many of them may be too plain to agree.
_NUDGE = np.float32(1e-3)  # The step with which slopes are taken.


class Overlay:
    """Aligns pairs of images at one resolution. The `fixed` image of a pair stays, and the `moving` one is warped.

    A warp is four numbers that say where the moving image is read: a shift down and across, then a stretch of each.
    """

    def __init__(self, frequencies: int) -> None:
        self._frequencies = frequencies
        # Where the compared pixels lie along an axis, measured from the middle of the image.
        self._offsets = ((pixel_centres(frequencies) - 0.5) * (1 - 2 * BORDER)).astype(np.float32)
        self._basis = cosines(0.5 + self._offsets, frequencies)
        ahead = cosines(0.5 + self._offsets + _NUDGE, frequencies)
        behind = cosines(0.5 + self._offsets - _NUDGE, frequencies)
        self._basis_slope = (ahead - behind) / (2 * _NUDGE)
        self._radius = np.hypot(*np.indices((frequencies, frequencies))).astype(np.float32)

    def band_pass(self, peak: float, power: int) -> Floats:
        """Return a filter that passes the frequencies around `peak`, and the more narrowly the higher `power` is."""
        relative = self._radius / np.float32(peak)
        weights: Floats = (relative * np.exp(-(relative**2) / 2)) ** power
        return weights

    def fit(self, fixed: Floats, moving: Floats, steps: int, warp: Floats | None = None) -> Floats:
        """Return the warp that brings `moving` nearest to `fixed`, by Gauss-Newton steps from `warp` or from none."""
        jacobian = self._jacobian(fixed)
        damping = 1e-5 * np.eye(jacobian.shape[1], dtype=np.float32)
        inverse_hessian = np.linalg.inv(jacobian @ jacobian.swapaxes(1, 2) + damping)
        if warp is None:
            warp = np.zeros((len(fixed), len(WARP_LIMITS)), np.float32)
        for _ in range(steps):
            warped = self._render_warped(moving, warp)
            coefficients = (inverse_hessian @ (jacobian @ warped[:, :, None]))[:, :, 0]
            gain = np.maximum(coefficients[:, :1], 0.5 * _norm(warped))
            warp = (warp - coefficients[:, 1:] / gain).clip(-WARP_LIMITS, WARP_LIMITS)
        return warp

    def aligned_pixels(self, fixed: Floats, moving: Floats, warp: Floats) -> tuple[Floats, Floats]:
        """Return the pixels of both images, one laid over the other: N × pixels, with a mean of 0 and a norm of 1."""
        one = _render(fixed, self._basis, self._basis)
        other = self._render_warped(moving, warp)
        return one / _norm(one), other / _norm(other)

    def _jacobian(self, spectra: Floats) -> Floats:
        """Return how each pixel changes with the image's gain, and with each of the four numbers of a warp."""
        image = _render(spectra, self._basis, self._basis)
        slope_down = _render(spectra, self._basis_slope, self._basis)
        slope_across = _render(spectra, self._basis, self._basis_slope)
        y = np.repeat(self._offsets, len(self._offsets))
        x = np.tile(self._offsets, len(self._offsets))
        jacobian: Floats = np.stack([image, slope_down, slope_across, slope_down * y, slope_across * x], axis=1)
        jacobian /= _norm(image)[:, None]
        return jacobian

    def _render_warped(self, spectra: Floats, warp: Floats) -> Floats:
        shifts = warp[:, :2, None]
        stretches = warp[:, 2:, None]
        bases = cosines(0.5 + shifts + (1 + stretches) * self._offsets, self._frequencies)
        return _render(spectra, bases[:, 0], bases[:, 1])


def correlation(one: Floats, other: Floats) -> Floats:
    """Return the correlation of each pair of images, given as `Overlay.aligned_pixels` gives them."""
    return _dot(one, other)


def correlation_of_tones(one: Floats, other: Floats) -> Floats:
    """Return the correlation with a bend allowed between the grey levels, as brightening makes near white."""
    best: Floats = np.maximum(_quadratic_correlation(one, other), _quadratic_correlation(other, one))
    return best


def correlation_throughout(one: Floats, other: Floats) -> Floats:
    """Return the correlation that most tiles reach. One strong shared edge, such as a frame's, does not raise it."""
    norms = np.sqrt(_tile_sums(one * one) * _tile_sums(other * other))
    tile_correlations = _tile_sums(one * other) / (norms + 1e-12)
    reached: Floats = np.sort(tile_correlations, axis=1)[:, WORST_TILES]
    return reached


def _quadratic_correlation(source: Floats, target: Floats) -> Floats:
    """Return how well a parabola of `source`'s grey levels predicts those of `target`."""
    bend: Floats = np.square(source)
    bend -= bend.mean(axis=1, keepdims=True)
    bend -= _dot(bend, source)[:, None] * source  # What is left is orthogonal to `source`.
    linear_part = _dot(source, target).clip(0)
    bent_part = _dot(bend, target) / _norm(bend)[:, 0]
    combined: Floats = np.hypot(linear_part, bent_part)
    return combined


def _tile_sums(pixels: Floats) -> Floats:
    tile_side = math.isqrt(pixels.shape[1]) // TILES
    column_sums: Floats = pixels.reshape(-1, TILES, tile_side, TILES * tile_side).sum(axis=2)
    return column_sums.reshape(-1, TILES**2, tile_side) @ np.ones(tile_side, np.float32)


def _render(spectra: Floats, row_basis: Floats, column_basis: Floats) -> Floats:
    """Return the pixels at the positions that the bases were made for, flattened and less their mean."""
    images = row_basis @ spectra @ column_basis.swapaxes(-1, -2)
    pixels = images.reshape(len(spectra), images.shape[1] * images.shape[2])
    centred: Floats = pixels - pixels.mean(axis=1, keepdims=True)
    return centred


def _dot(one: Floats, other: Floats) -> Floats:
    products: Floats = np.einsum("np,np->n", one, other)
    return products


def _norm(pixels: Floats) -> Floats:
    """Return N × 1 norms, none of which is quite 0."""
    return np.sqrt(_dot(pixels, pixels))[:, None] + np.float32(1e-9)
