"""Face detectors, and the rule that picks one face of several."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from shards.faces.crop import Box
from shards.faces.photo import Photo


class Face(NamedTuple):
    box: Box
    score: float
    tilt: float = 0.0  # Degrees, clockwise, of the line through the eyes.


def load_detector(name: str, threshold: float) -> Any:
    """Something that, called with a photo, returns its faces."""
    if name == "res10":
        from shards.faces.detectors.res10 import Res10

        return Res10(threshold)
    from shards.faces.detectors.yunet import YuNet

    return YuNet(threshold)


def prominence(face: Face, width: int, height: int) -> float:
    """Highest for a photo's subject: a large, sure face near the middle."""
    x, y, w, h = face.box
    return face.score * max(w, h) - math.hypot(x + (w - width) / 2, y + (h - height) / 2)


def choose(faces: Sequence[Face], rule: str, photo: Photo) -> Face:
    return max(faces, key=lambda face: prominence(face, photo.width, photo.height) if rule == "central" else face.score)
