"""Carrying out a plan with libjpeg-turbo and OpenCV. It imports no torch, so that a loader process starts quickly."""

from collections.abc import Sequence
from functools import lru_cache

import cv2
import numpy as np
from numpy.typing import NDArray

from dist_train.data.augment.plan import NO_NOISE, PixelPlan, noise_pool
from shards.faces.photo import Pixels, decode_reduced

_WARP_FLAGS = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP


def decode(out: NDArray[np.uint8], jpegs: Sequence[bytes], plan: PixelPlan) -> None:
    """Fill `out`, which is N×H×W×3, with the planned images."""
    size = (plan.size, plan.size)
    uncropped = np.empty((*size, 3), np.uint8)
    affine_maps = None if plan.warp is None else _for_opencv(plan.affine_maps())
    corners = None if plan.crop_corner is None else plan.crop_corner.tolist()
    columns = (plan.side, plan.reduction, plan.inset(), plan.gain, plan.noise_start, plan.flip)
    samples = zip(jpegs, *(column.tolist() for column in columns), strict=True)

    for number, (jpeg, side, reduction, inset, gain, noise_start, flip) in enumerate(samples):
        image = uncropped if corners else out[number]  # Each stage writes into this.
        reduced = decode_reduced(jpeg, (side, side), reduction)
        if affine_maps is None:
            cv2.resize(reduced[inset:-inset, inset:-inset] if inset else reduced, size, image)
        else:
            cv2.warpAffine(reduced, affine_maps[number], size, image, _WARP_FLAGS, cv2.BORDER_REPLICATE)
        if gain != 1:
            cv2.convertScaleAbs(image, image, gain)
        if noise_start != NO_NOISE:
            _add_noise(image, noise_start)
        if flip:
            cv2.flip(image, 1, image)
        if corners:
            top, left = corners[number]
            out[number] = image[top : top + plan.output_size, left : left + plan.output_size]


def _for_opencv(affine_maps: NDArray[np.float64]) -> NDArray[np.float64]:
    """OpenCV has the first pixel's centre at 0, where the plan has it at a half."""
    affine_maps[:, :, 2] += affine_maps[:, :, :2].sum(axis=2) / 2 - 0.5
    return affine_maps


def _add_noise(image: Pixels, start: int) -> None:
    brighter, darker = _unsigned_noise(len(image))
    flat = image.reshape(1, -1)
    stop = start + image.size
    cv2.add(flat, brighter[None, start:stop], flat)
    cv2.subtract(flat, darker[None, start:stop], flat)


@lru_cache(2)
def _unsigned_noise(size: int) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
    """What to add and what to subtract, since OpenCV saturates quickly only on unsigned bytes."""
    pool = noise_pool(size)
    return pool.clip(min=0).view(np.uint8), (-pool).clip(min=0).view(np.uint8)
