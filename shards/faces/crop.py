"""Crop geometry: the square around a face, and cutting it out of a photo."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from shards.faces.photo import Photo, Pixels, Rejected


class Box(NamedTuple):
    """A rectangle in the pixels of the upright source photo. It may reach past the photo's edges."""

    x: int
    y: int
    w: int
    h: int


def face_ratio(margin: float) -> float:
    """Return the share of a crop's side that the face spans, with `margin` of its own size on each side of it."""
    return 1 / (1 + 2 * margin)


def margin_for(ratio: float) -> float:
    """Return the margin that gives the face ratio `ratio`."""
    return (1 / ratio - 1) / 2


def square(box: Box, margin: float) -> Box:
    """Return the square that is centred on `box`, with `margin` of its longer side as room on each side."""
    side = max(1, round(max(box.w, box.h) / face_ratio(margin)))
    return Box(box.x + (box.w - side) // 2, box.y + (box.h - side) // 2, side, side)


def square_around(photo: Photo) -> Box:
    """Return the smallest square that has the whole photo in its middle."""
    return square(Box(0, 0, photo.width, photo.height), margin=0)


def in_source(box: Box, photo: Photo) -> Box:
    """Return where a box in a turned view of a photo lies in the photo itself."""
    width, height = photo.width, photo.height
    for _ in range(photo.turns):  # Each step is a quarter turn back.
        box = Box(box.y, width - box.x - box.w, box.h, box.w)
        width, height = height, width
    return box


def check_box(box: Box, photo: Photo) -> None:
    """Reject a box that is all but empty, or of which less than a quarter lies inside the photo."""
    width_inside = min(box.x + box.w, photo.width) - max(box.x, 0)
    height_inside = min(box.y + box.h, photo.height) - max(box.y, 0)
    is_mostly_outside = 4 * width_inside * height_inside < box.w * box.h
    if width_inside < 2 or height_inside < 2 or is_mostly_outside:
        raise Rejected(f"bad box: {tuple(box)} lies mostly outside the {photo.width}x{photo.height} image, or is empty")


def cut(photo: Photo, region: Box, max_size: int, tilt: float = 0.0) -> Pixels:
    """Cut out the square `region`, at most `max_size` wide, and turned back by `tilt` degrees.

    The result is black where the region leaves the photo.
    """
    size = min(region.w, max_size)
    if not tilt:
        return _cut_upright(photo, region, size)
    extra = math.ceil(region.w * (math.sqrt(2) - 1) / 2)  # Room for the corners to turn in.
    wider_side = region.w + 2 * extra
    wider_region = Box(region.x - extra, region.y - extra, wider_side, wider_side)
    wider = _cut_upright(photo, wider_region, round(wider_side * size / region.w))
    centre = (len(wider) - 1) / 2
    transform = cv2.getRotationMatrix2D((centre, centre), tilt, 1.0)
    transform[:, 2] -= (len(wider) - size) / 2  # Keep the middle.
    turned: Pixels = cv2.warpAffine(wider, transform, (size, size))
    return turned


def _cut_upright(photo: Photo, region: Box, size: int) -> Pixels:
    pixels, reduction = photo.pixels(size / region.w)
    # The region, and the part of it that the photo covers, in the reduced pixels.
    x = round(region.x / reduction)
    y = round(region.y / reduction)
    side = round(region.w / reduction)
    left = max(x, 0)
    top = max(y, 0)
    visible = pixels[top : max(y + side, 0), left : max(x + side, 0)]
    # Where that part goes in the crop.
    x0 = round((left - x) * size / side)
    y0 = round((top - y) * size / side)
    x1 = round((left - x + visible.shape[1]) * size / side)
    y1 = round((top - y + visible.shape[0]) * size / side)
    canvas = np.zeros((size, size, 3), np.uint8)
    if x1 > x0 and y1 > y0:
        canvas[y0:y1, x0:x1] = visible if side == size else shrink(visible, x1 - x0, y1 - y0)
    return canvas


def shrink(pixels: Pixels, width: int, height: int) -> Pixels:
    """Resize without aliasing. Halving and then interpolating is several times faster than OpenCV's area filter."""
    # OpenCV would first copy a turned or mirrored view, so that is resized as it lies in memory.
    row_step, column_step = pixels.strides[:2]
    if abs(row_step) < abs(column_step):
        return cv2.transpose(shrink(pixels.swapaxes(0, 1), height, width))
    if row_step < 0:
        return cv2.flip(shrink(pixels[::-1], width, height), 0)
    if column_step < 0:
        return cv2.flip(shrink(pixels[:, ::-1], width, height), 1)
    while pixels.shape[1] > 2 * width or pixels.shape[0] > 2 * height:
        half = max(width, pixels.shape[1] // 2), max(height, pixels.shape[0] // 2)
        pixels = cv2.resize(pixels, half, interpolation=cv2.INTER_LINEAR)
    resized: Pixels = cv2.resize(pixels, (width, height), interpolation=cv2.INTER_LINEAR)
    return resized
