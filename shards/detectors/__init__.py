"""Face detectors, and the rule that picks one face of several."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Protocol

from shards.crop import Box
from shards.photo import Photo


class Face(NamedTuple):
    box: Box
    score: float
    tilt: float = 0.0  # Degrees, clockwise, of the line through the eyes.


class Detector(Protocol):
    def __call__(self, photo: Photo) -> list[Face]: ...


def load_detector(name: str, threshold: float) -> Detector:
    if name == "res10":
        from shards.detectors.res10 import Res10

        return Res10(threshold)
    from shards.detectors.yunet import YuNet

    return YuNet(threshold)


def choose(faces: Sequence[Face], rule: str, photo: Photo) -> Face:
    """`central` takes the photo's subject: a large, sure face near the middle. `confident` takes the top score."""

    def prominence(face: Face) -> float:
        x, y, w, h = face.box
        return face.score * max(w, h) - math.hypot(x + (w - photo.width) / 2, y + (h - photo.height) / 2)

    return max(faces, key=prominence if rule == "central" else lambda face: face.score)
