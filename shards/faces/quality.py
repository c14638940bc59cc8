"""What can be measured of a crop without any label: its sharpness, its brightness and the turn of the head."""

import math

import cv2
import numpy as np

from shards.faces.detectors import choose
from shards.faces.face import cached_detector
from shards.faces.photo import Photo, decode_grey

SIDE = 96  # pixels, at which sharpness is measured: about what a small model sees
PADDING_BELOW = 6  # A line of pixels that is nowhere brighter is the builder's black padding.
LEAST_CONTRAST = 20  # grey levels; in a flatter picture, noise would pass for detail
DETECTION_SIZE = 128
DETECTION_THRESHOLD = 0.3


def sharpness_and_brightness(jpeg: bytes) -> tuple[float, float]:
    """The fine detail in the middle of the crop, beside its contrast; and the mean of the whole crop, from 0 to 1."""
    grey = cv2.resize(decode_grey(jpeg, SIDE), (SIDE, SIDE), interpolation=cv2.INTER_AREA)
    middle = grey[SIDE // 4 : -SIDE // 4, SIDE // 4 : -SIDE // 4]
    detail = cv2.Laplacian(middle, cv2.CV_32F)[1:-1, 1:-1].std()
    is_picture = grey >= PADDING_BELOW
    picture = grey[np.ix_(is_picture.any(axis=1), is_picture.any(axis=0))]
    return float(detail / max(middle.std(), LEAST_CONTRAST)), float(picture.mean() / 255) if picture.size else 0.0


def head_turn(jpeg: bytes) -> float:
    """0 for a face seen from the front, and 0.5 once the nose is in line with an eye. NaN if no face is found."""
    photo = Photo(jpeg)
    faces = cached_detector("yunet", DETECTION_THRESHOLD).at_size(photo, DETECTION_SIZE)
    return abs(choose(faces, "central", photo).turn) if faces else math.nan
