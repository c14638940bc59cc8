"""Applying a plan with libjpeg-turbo and OpenCV. It imports no torch, so that a loader process starts quickly."""

from collections.abc import Sequence
from functools import lru_cache

import cv2
import numpy as np
from numpy.typing import NDArray

from dist_train.data.augment import PixelPlan, RandomCrop, noise_pool
from shards.faces.photo import decode_reduced


@lru_cache(2)
def _noise(size: int) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
    """What to add and what to subtract, since OpenCV saturates quickly only on unsigned bytes."""
    pool = noise_pool(size)
    return pool.clip(min=0).view(np.uint8), (-pool).clip(min=0).view(np.uint8)


def decode(out: NDArray[np.uint8], jpegs: Sequence[bytes], plan: PixelPlan, size: int, crop: RandomCrop | None) -> None:
    """Fill `out`, which is N×H×W×3, with images that are resized to `size` and then cropped."""
    cv2.setNumThreads(1)  # There is a batch for each core; OpenCV's own threads would only get in their way.
    length = 3 * size**2
    uncropped = np.empty((size, size, 3), np.uint8)
    corners = crop.corners.tolist() if crop else []
    samples = zip(jpegs, *(column.tolist() for column in plan), strict=True)
    for place, (jpeg, side, factor, inset, gain, noise, flip) in enumerate(samples):
        image = uncropped if crop else out[place]
        pixels = decode_reduced(jpeg, (side, side), factor)
        cv2.resize(pixels[inset:-inset, inset:-inset] if inset else pixels, (size, size), image)
        if gain != 1:
            cv2.convertScaleAbs(image, image, gain)
        if noise >= 0:
            brighter, darker = _noise(size)
            flat = image.reshape(1, length)
            cv2.add(flat, brighter[None, noise : noise + length], flat)
            cv2.subtract(flat, darker[None, noise : noise + length], flat)
        if flip:
            cv2.flip(image, 1, image)
        if crop:
            top, left = corners[place]
            out[place] = image[top : top + crop.side, left : left + crop.side]
