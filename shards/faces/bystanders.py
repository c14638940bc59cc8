"""Finding the faces in a photo besides that of its subject."""

from collections.abc import Sequence

from shards.faces.crop import Box
from shards.faces.detectors import Face, prominence
from shards.faces.detectors.yunet import SIZES, YuNet
from shards.faces.photo import Photo

MIN_SCORE = 0.7  # A photo's subject may be less sure, but many of the further faces below this are no faces.
MAX_OVERLAP = 0.5  # A box with more than this share inside another, or the reverse, is of the same face.
QUICK_SCALE = 0.4  # A quick look is at no more than this share of the photo's size.


def quick_sizes(photo: Photo) -> list[int]:
    """Return the size of one more pass, unless the first has seen about as much."""
    size = min(SIZES[1], round(QUICK_SCALE * max(photo.width, photo.height)))
    return [size] if size > 1.25 * SIZES[0] else []


def thorough_sizes(photo: Photo) -> list[int]:
    """Return the sizes at which all faces are seen: up to the photo's own, or the detector's largest."""
    longer_side = max(photo.width, photo.height)
    return sorted(
        {SIZES[0], *quick_sizes(photo), *(min(size, longer_side) for size in SIZES if longer_side > SIZES[0])}
    )


def bystanders(
    photo: Photo, subject: Face, found: Sequence[Face], detector: YuNet | None, sizes: Sequence[int]
) -> list[Face]:
    """Return the other faces, the most prominent first: those `found` with the subject, and any at further `sizes`."""
    candidates = list(found)
    if detector:
        for size in sizes:
            candidates += detector.at_size(photo, size)
    kept = [subject]
    for face in sorted(candidates, key=lambda face: -face.score):
        if face.score >= MIN_SCORE and not any(_are_same(face.box, other.box) for other in kept):
            kept.append(face)
    return sorted(kept[1:], key=lambda face: -prominence(face, photo.width, photo.height))


def _are_same(one: Box, other: Box) -> bool:
    width = min(one.x + one.w, other.x + other.w) - max(one.x, other.x)
    height = min(one.y + one.h, other.y + other.h) - max(one.y, other.y)
    return width > 0 and width * height > MAX_OVERLAP * min(one.w * one.h, other.w * other.h)
