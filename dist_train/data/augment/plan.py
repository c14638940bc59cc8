"""What is to be done to each sample of a batch. It imports no torch, since the loader's processes read it."""

from dataclasses import dataclass, fields, replace
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dist_train.data.randomness import seed_for, uniform

NOISE_SIGMA = 12
NOISE_OFFSETS = 1 << 18
NO_NOISE = -1


@dataclass
class PixelPlan:
    """The stages of decoding, in the order of the fields. Each array has an entry for each sample."""

    side: NDArray[np.int32]  # Of the stored crop.
    reduction: NDArray[np.int32]  # Decode at 1/1, 1/2, 1/4 or 1/8 of that, averaging pixels.
    zoom: float  # Keep this share of the side, around the centre,
    warp: NDArray[np.float64] | None  # under this N×2×2 linear map from the output's axes to the image's,
    size: int  # and resample it bilinearly to this side.
    gain: NDArray[np.float32]  # Multiply the brightness.
    noise_start: NDArray[np.int32]  # Add the noise that starts here in `noise_pool`, unless that is NO_NOISE.
    flip: NDArray[np.bool_]  # Mirror left and right.
    crop_corner: NDArray[np.int64] | None  # Cut a square with this top and left,
    output_size: int  # and this side.

    @classmethod
    def plain(cls, sides: NDArray[np.int32], size: int, zoom: float = 1.0) -> "PixelPlan":
        """The plan that only resizes."""
        # Halve for as long as `size` is still covered, so that the bilinear resize never has to skip pixels.
        halvings = np.searchsorted([2, 4, 8], sides * zoom / size, "right")
        return cls(
            side=sides,
            reduction=(1 << halvings).astype(np.int32),
            zoom=zoom,
            warp=None,
            size=size,
            gain=np.ones(len(sides), np.float32),
            noise_start=np.full(len(sides), NO_NOISE, np.int32),
            flip=np.zeros(len(sides), bool),
            crop_corner=None,
            output_size=size,
        )

    def take(self, samples: NDArray[np.intp]) -> "PixelPlan":
        """The plan of these samples, which may repeat."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        taken: dict[str, Any] = {name: value[samples] for name, value in values.items() if np.ndim(value)}
        return replace(self, **taken)

    def add_warp(self, linear_maps: NDArray[np.float64]) -> None:
        """Warps are multiplied together, so that a sample is resampled only once."""
        self.warp = linear_maps if self.warp is None else self.warp @ linear_maps

    def reduced_side(self) -> NDArray[np.int32]:
        return -(-self.side // self.reduction)

    def inset(self) -> NDArray[np.int32]:
        """How many pixels the zoom drops from each edge of the reduced image."""
        side = self.reduced_side()
        inset: NDArray[np.int32] = np.minimum(np.rint(side * (1 - self.zoom) / 2), (side - 1) // 2).astype(np.int32)
        return inset

    def affine_maps(self) -> NDArray[np.float64]:
        """Zoom, warp and resize as N×2×3 maps from the output's (x, y) to the reduced image's.

        The first pixel reaches from 0 to 1.
        """
        side = self.reduced_side()
        scale = (side - 2 * self.inset()) / self.size
        linear = scale[:, None, None] * (np.eye(2) if self.warp is None else self.warp)
        shift = side[:, None] / 2 - linear.sum(axis=2) * self.size / 2  # The centre stays the centre.
        return np.concatenate([linear, shift[:, :, None]], axis=2)


@lru_cache(2)
def noise_pool(size: int) -> NDArray[np.int8]:
    """Gaussian noise, drawn once. Cutting a sample's noise from it is many times cheaper than drawing it anew."""
    length = 3 * size * size + NOISE_OFFSETS
    radius, angle = uniform(seed_for("noise"), np.arange(2 * length)).reshape(-1, 2).T
    normal = np.sqrt(-2 * np.log1p(-radius)) * np.cos(2 * np.pi * angle)  # The Box-Muller transform.
    pool: NDArray[np.int8] = np.rint(NOISE_SIGMA * normal).astype(np.int8)
    return pool
