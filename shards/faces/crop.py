"""Crop geometry: the square around a face, and cutting it out of a photo."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from shards.faces.photo import Photo, Pixels, Rejected


class Box(NamedTuple):
    """In the pixels of the upright source photo. It may reach past the photo's edges."""

    x: int
    y: int
    w: int
    h: int


def face_ratio(margin: float) -> float:
    return 1 / (1 + 2 * margin)


def margin_for(ratio: float) -> float:
    return (1 / ratio - 1) / 2


def square(box: Box, margin: float) -> Box:
    side = max(1, round(max(box.w, box.h) / face_ratio(margin)))
    return Box(box.x + (box.w - side) // 2, box.y + (box.h - side) // 2, side, side)


def check_box(box: Box, photo: Photo) -> None:
    width = min(box.x + box.w, photo.width) - max(box.x, 0)
    height = min(box.y + box.h, photo.height) - max(box.y, 0)
    if width < 2 or height < 2 or 4 * width * height < box.w * box.h:
        raise Rejected(f"bad box: {tuple(box)} lies mostly outside the {photo.width}x{photo.height} image, or is empty")


def cut(photo: Photo, region: Box, max_size: int, tilt: float = 0.0) -> Pixels:
    """The square `region`, black where it leaves the photo, at most `max_size` wide, turned back by `tilt` degrees."""
    size = min(region.w, max_size)
    if not tilt:
        return _scaled(photo, region, size)
    extra = math.ceil(region.w * (math.sqrt(2) - 1) / 2)  # Room for the corners to turn in.
    side = region.w + 2 * extra
    wide = _scaled(photo, Box(region.x - extra, region.y - extra, side, side), round(side * size / region.w))
    turn = cv2.getRotationMatrix2D(((len(wide) - 1) / 2,) * 2, tilt, 1.0)
    turn[:, 2] -= (len(wide) - size) / 2
    turned: Pixels = cv2.warpAffine(wide, turn, (size, size))
    return turned


def _scaled(photo: Photo, region: Box, size: int) -> Pixels:
    pixels, factor = photo.pixels(size / region.w)
    x, y, side = (round(value / factor) for value in region[:3])
    left, top = max(x, 0), max(y, 0)
    visible = pixels[top : max(y + side, 0), left : max(x + side, 0)]
    canvas = np.zeros((size, size, 3), np.uint8)
    x0, y0, x1, y1 = (
        round(edge * size / side)
        for edge in (left - x, top - y, left - x + visible.shape[1], top - y + visible.shape[0])
    )
    if x1 > x0 and y1 > y0:
        canvas[y0:y1, x0:x1] = visible if side == size else shrink(visible, x1 - x0, y1 - y0)
    return canvas


def shrink(pixels: Pixels, width: int, height: int) -> Pixels:
    """Resize without aliasing. Halving and then interpolating is several times faster than OpenCV's area filter."""
    while pixels.shape[1] > 2 * width or pixels.shape[0] > 2 * height:
        half = max(width, pixels.shape[1] // 2), max(height, pixels.shape[0] // 2)
        pixels = cv2.resize(pixels, half, interpolation=cv2.INTER_LINEAR)
    resized: Pixels = cv2.resize(pixels, (width, height), interpolation=cv2.INTER_LINEAR)
    return resized
