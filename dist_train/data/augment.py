"""Drawing augmentation parameters, which the loaders apply in the order: reduce, resize, gain, noise, flip, crop."""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dist_train.data.randomness import seed_for, uniform

NOISE_SIGMA = 12
NOISE_OFFSETS = 1 << 18
GAINS = (0.7, 1.3)
SUBSAMPLINGS = (2, 4)


@dataclass(frozen=True)
class Augmentation:
    """The chance of each change. They are drawn independently."""

    noise: float = 0
    brightness: float = 0
    subsample: float = 0
    flip: float = 0


AUGMENTATIONS = {"vmer": Augmentation(0.25, 0.25, 0.25, 0.5), "flip": Augmentation(flip=0.5), "none": Augmentation()}
TRIAL = Augmentation(0.5, 0.5, 0.5, 0.5)  # For comparing loaders: a small batch should show every change.


class PixelPlan(NamedTuple):
    """What to do to each sample of a batch."""

    side: NDArray[np.int32]  # Of the stored crop.
    factor: NDArray[np.int32]  # Decode at 1/1, 1/2, 1/4 or 1/8 of that, averaging pixels.
    inset: NDArray[np.int32]  # Then drop this many pixels from each edge.
    gain: NDArray[np.float32]
    noise: NDArray[np.int32]  # Where its noise starts in the pool, or -1 for none.
    flip: NDArray[np.bool_]


class RandomCrop(NamedTuple):
    """The square that is cut from each sample of a batch, after all else."""

    side: int
    corners: NDArray[np.int64]  # Top and left.


def draw(seed: int, step: int, places: int | NDArray[np.intp]) -> NDArray[np.float64]:
    """A row of random numbers for each of some `places` in a global batch, or for that many from its start."""
    places = np.arange(places) if isinstance(places, int) else places
    return uniform(seed_for(seed, "augment", step), 5 * places[:, None] + np.arange(5))


def draw_corners(seed: int, step: int, places: NDArray[np.intp], slack: int) -> NDArray[np.int64]:
    """The top and left, from 0 to `slack`, of the random crops at some `places` in a global batch."""
    drawn = uniform(seed_for(seed, "crop", step), 2 * places[:, None] + np.arange(2))
    return (drawn * (slack + 1)).astype(np.int64)


def plan(how: Augmentation, draws: NDArray[np.float64], sides: NDArray[np.int32], size: int, zoom: float) -> PixelPlan:
    """`zoom` is the share of each crop's side to keep, around its centre."""
    noise, offset, brightness, subsample, flip = draws.T

    def either(values: tuple[float, float], drawn: NDArray[np.float64], chance: float) -> NDArray[np.float64]:
        return np.where(drawn < chance / 2, values[0], np.where(drawn < chance, values[1], 1))

    # Halve for as long as the input size is still covered, so that the bilinear resize never has to skip pixels.
    factor = 1 << np.searchsorted([2, 4, 8], sides * zoom / size, "right")
    factor = np.maximum(factor, either(SUBSAMPLINGS, subsample, how.subsample)).astype(np.int32)
    reduced = -(-sides // factor)
    return PixelPlan(
        side=sides,
        factor=factor,
        inset=np.minimum(np.rint(reduced * (1 - zoom) / 2), (reduced - 1) // 2).astype(np.int32),
        gain=either(GAINS, brightness, how.brightness).astype(np.float32),
        noise=np.where(noise < how.noise, offset * NOISE_OFFSETS, -1).astype(np.int32),
        flip=flip < how.flip,
    )


@lru_cache(2)
def noise_pool(size: int) -> NDArray[np.int8]:
    """Gaussian noise, drawn once. Cutting a sample's noise from it is many times cheaper than drawing it anew."""
    radius, angle = uniform(seed_for("noise"), np.arange(2 * (3 * size * size + NOISE_OFFSETS))).reshape(-1, 2).T
    normal = np.sqrt(-2 * np.log1p(-radius)) * np.cos(2 * np.pi * angle)
    pool: NDArray[np.int8] = np.rint(NOISE_SIGMA * normal).astype(np.int8)
    return pool
