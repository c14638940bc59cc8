"""Measuring how faces sit in a set of crops, and telling whether another image is framed alike."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from shards.common.downloads import NotFetched
from shards.common.progress import log
from shards.copies.sketch import PADDED_SIDE, photo_in
from shards.faces.crop import Box, square
from shards.faces.detectors import choose, load_detector, yunet
from shards.faces.photo import Photo, decode_grey
from shards.format import Framing, Measurement

SAMPLE = 128  # crops
GIVE_UP_AFTER = 8  # crops in a row, from the first, that show no face
THRESHOLD = 0.5
MAD_TO_DEVIATION = 1.4826
USUAL_WITHIN = 4  # deviations
# Of what is usual, since a detector's boxes waver. Reframing a face that is too large would only add black around it.
LEAST_RANGE_BELOW, LEAST_RANGE_ABOVE, LEAST_PLACE_RANGE = 0.28, 0.5, 0.2


class Placement(NamedTuple):
    """Where a face is in the square around its image, in shares of that square's side."""

    face_ratio: float
    x: float  # Of its centre.
    y: float


def placement(face: Box, photo: Photo) -> Placement:
    whole = square(Box(0, 0, photo.width, photo.height), 0)
    x, y = face.x + face.w / 2 - whole.x, face.y + face.h / 2 - whole.y
    return Placement(max(face.w, face.h, 1) / whole.w, x / whole.w, y / whole.w)


def is_usual(found: Placement, usual: Measurement) -> bool:
    growth = np.log(found.face_ratio / usual.face_ratio)
    size_range = max(LEAST_RANGE_ABOVE if growth > 0 else LEAST_RANGE_BELOW, USUAL_WITHIN * usual.size_spread)
    place_gap = max(abs(found.x - usual.centre[0]), abs(found.y - usual.centre[1]))
    return bool(abs(growth) <= size_range and place_gap <= max(LEAST_PLACE_RANGE, USUAL_WITHIN * usual.place_spread))


def sample_places(count: int) -> list[int]:
    """Which of `count` crops to measure, in an order whose first few are spread over all of them."""
    spread = np.linspace(0, count, min(count, SAMPLE), endpoint=False).astype(int)
    return [int(place) for start in range(16) for place in spread[start::16]]


def measured(framing: Framing, jpegs: Iterable[bytes]) -> Framing:
    """`framing`, with what YuNet finds in some of its crops. The weights are downloaded only if nothing is known."""
    try:
        yunet.WEIGHTS.path(download=framing.face_ratio is None)
    except NotFetched as reason:
        if framing.face_ratio is None:
            log.warning(f"The crops' framing cannot be measured. {reason}")
        return framing
    detector = load_detector("yunet", THRESHOLD)
    placements, visible, looked = [], [], 0
    for looked, jpeg in enumerate(jpegs, 1):
        photo = Photo(jpeg)
        if faces := detector(photo):
            placements.append(placement(choose(faces, "central", photo).box, photo))
            visible.append(_visible_shares(jpeg))
        if looked == GIVE_UP_AFTER and not placements:
            break
    if 2 * len(placements) <= looked:
        return framing.model_copy(update={"shows_faces": False})
    found = _summary(np.array(placements), np.array(visible))
    ratio = framing.face_ratio or found.face_ratio
    return framing.model_copy(update={"face_ratio": ratio, "shows_faces": True, "measured": found})


def _visible_shares(jpeg: bytes) -> tuple[float, float]:
    grey = decode_grey(jpeg, 4 * PADDED_SIDE)
    rows, columns = photo_in(grey)
    return (columns.stop - columns.start) / len(grey), (rows.stop - rows.start) / len(grey)


def _summary(placements: np.ndarray, visible: np.ndarray) -> Measurement:
    """By medians, since the detector sometimes takes a bystander."""
    values = np.column_stack([np.log(placements[:, 0]), placements[:, 1:]])
    middle = np.median(values, axis=0)
    spread = MAD_TO_DEVIATION * np.median(np.abs(values - middle), axis=0)
    return Measurement(
        faces=len(placements),
        face_ratio=round(float(np.exp(middle[0])), 3),
        size_spread=round(float(spread[0]), 3),
        centre=middle[1:].round(3).tolist(),
        place_spread=round(float(spread[1:].max()), 3),
        visible=np.quantile(visible, 0.75, axis=0).round(3).tolist(),
    )
