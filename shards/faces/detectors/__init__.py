"""Face detectors, and the rule that picks one face of several."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from shards.faces.crop import Box
from shards.faces.photo import Photo


class Face(NamedTuple):
    """A face that a detector has found, with its confidence from 0 to 1."""

    box: Box
    score: float
    tilt: float = 0.0  # Degrees, clockwise, of the line through the eyes.
    eye_height: float = 0.0  # Of the eyes above the middle of the box, as a share of its longer side.
    turn: float = 0.0  # How far the nose lies to one side of the eyes' middle, in distances between the eyes.


def load_detector(name: str, threshold: float) -> Any:
    """Return the detector `yunet` or `res10`. Called with a photo, it returns the faces that reach `threshold`."""
    if name == "res10":
        from shards.faces.detectors.res10 import Res10

        return Res10(threshold)
    from shards.faces.detectors.yunet import YuNet

    return YuNet(threshold)


def prominence(face: Face, width: int, height: int) -> float:
    """Return a score that is highest for a photo's subject: a large, sure face near the middle."""
    x, y, w, h = face.box
    distance_from_middle = math.hypot(x + (w - width) / 2, y + (h - height) / 2)
    return face.score * max(w, h) - distance_from_middle


def choose(faces: Sequence[Face], rule: str, photo: Photo) -> Face:
    """Pick one face: the most prominent if `rule` is `central`, and otherwise the one with the highest confidence."""
    if rule == "central":
        return max(faces, key=lambda face: prominence(face, photo.width, photo.height))
    return max(faces, key=lambda face: face.score)
