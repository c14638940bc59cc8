"""Measuring how faces sit in a set of crops, and telling whether another image is framed alike."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from shards.common.downloads import NotFetched
from shards.common.progress import log
from shards.copies.sketch import PADDED_SIDE, photo_in
from shards.faces import turning
from shards.faces.crop import Box, square_around
from shards.faces.detectors import choose, load_detector, yunet
from shards.faces.photo import Photo, decode_grey
from shards.format import Framing, Measurement

SAMPLE_SIZE = 128  # crops
SAMPLE_PASSES = 16  # The sample is ordered as so many passes over the set.
GIVE_UP_AFTER = 8  # crops in a row, from the first, that show no face
# A sample in which this many crops lie turned, and this share of them, is warned of.
MIN_TURNED = 2
MIN_TURNED_SHARE = 0.02
MAD_TO_DEVIATION = 1.4826  # From the median absolute deviation to the standard one.
USUAL_WITHIN = 4  # deviations
# A face within these tolerances is always usual, since a detector's boxes waver. That for larger faces is the wider
# one, because reframing a face that is too large would only add black around it.
MIN_TOLERANCE_SMALLER = 0.28  # Of the logarithm of its size.
MIN_TOLERANCE_LARGER = 0.5
MIN_TOLERANCE_OFF_CENTRE = 0.2  # Of the crop's side.


class Placement(NamedTuple):
    """Where a face is in the square around its image, in shares of that square's side."""

    face_ratio: float
    x: float  # Of its centre.
    y: float


def placement(face: Box, photo: Photo) -> Placement:
    """Return where `face` would lie if the whole photo were taken as a crop."""
    whole = square_around(photo)
    centre_x = face.x + face.w / 2 - whole.x
    centre_y = face.y + face.h / 2 - whole.y
    return Placement(max(face.w, face.h, 1) / whole.w, centre_x / whole.w, centre_y / whole.w)


def is_usual(found: Placement, usual: Measurement) -> bool:
    """Tell whether a face has about the size and position that `usual` describes."""
    growth = np.log(found.face_ratio / usual.face_ratio)
    min_size_tolerance = MIN_TOLERANCE_LARGER if growth > 0 else MIN_TOLERANCE_SMALLER
    size_tolerance = max(min_size_tolerance, USUAL_WITHIN * usual.size_spread)
    offset = max(abs(found.x - usual.centre[0]), abs(found.y - usual.centre[1]))
    offset_tolerance = max(MIN_TOLERANCE_OFF_CENTRE, USUAL_WITHIN * usual.place_spread)
    return bool(abs(growth) <= size_tolerance and offset <= offset_tolerance)


def sample_positions(count: int) -> list[int]:
    """Return which of `count` crops to measure, in an order whose first few are spread over all of them."""
    evenly_spaced = np.linspace(0, count, min(count, SAMPLE_SIZE), endpoint=False).astype(int)
    return [int(position) for start in range(SAMPLE_PASSES) for position in evenly_spaced[start::SAMPLE_PASSES]]


def measured(framing: Framing, jpegs: Iterable[bytes]) -> Framing:
    """Return `framing` with what YuNet finds in `jpegs`, which are some of its crops.

    YuNet's weights are downloaded only if no face ratio is known. Without them, `framing` is returned as it is.
    """
    is_unknown = framing.face_ratio is None
    try:
        yunet.WEIGHTS.path(download=is_unknown)
    except NotFetched as reason:
        if is_unknown:
            log.warning(f"The crops' framing cannot be measured. {reason}")
        return framing
    measurement = _measure(jpegs)
    if measurement is None:
        return framing.model_copy(update={"shows_faces": False})
    ratio = framing.face_ratio or measurement.face_ratio
    return framing.model_copy(update={"face_ratio": ratio, "shows_faces": True, "measured": measurement})


def _measure(jpegs: Iterable[bytes]) -> Measurement | None:
    """Return None unless most of the crops show a face."""
    detector = load_detector("yunet", turning.THRESHOLD)
    placements = []
    visible_shares = []
    examined = 0
    turned = 0
    for jpeg in jpegs:
        examined += 1
        photo = Photo(jpeg)
        faces = detector(photo)
        if turning.upright(photo, faces, detector, "central").turns:
            turned += 1
        if faces:
            face = choose(faces, "central", photo)
            placements.append(placement(face.box, photo))
            visible_shares.append(_visible_shares(jpeg))
        if examined == GIVE_UP_AFTER and not placements and not turned:
            break
    _warn_of_turned(turned, examined)
    if 2 * len(placements) <= examined:
        return None
    return _summarise(np.array(placements), np.array(visible_shares))


def _warn_of_turned(turned: int, examined: int) -> None:
    if turned and turned >= max(min(MIN_TURNED, examined), MIN_TURNED_SHARE * examined):
        log.warning(
            f"{turned} of the {examined} crops that were looked at show a face that lies sideways or upside down. "
            "--detector none and --detector boxes store faces as they lie. "
            "Build with --detector yunet, which turns them upright, or turn the source images."
        )


def _visible_shares(jpeg: bytes) -> tuple[float, float]:
    """Return the shares of a crop's width and height that lie inside any black padding."""
    grey = decode_grey(jpeg, 4 * PADDED_SIDE)
    rows, columns = photo_in(grey)
    return (columns.stop - columns.start) / len(grey), (rows.stop - rows.start) / len(grey)


def _summarise(placements: np.ndarray, visible_shares: np.ndarray) -> Measurement:
    """Medians are used, since the detector sometimes takes a bystander."""
    values = np.column_stack([np.log(placements[:, 0]), placements[:, 1:]])  # The logarithm of the size, x and y.
    medians = np.median(values, axis=0)
    deviations = MAD_TO_DEVIATION * np.median(np.abs(values - medians), axis=0)
    return Measurement(
        faces=len(placements),
        face_ratio=round(float(np.exp(medians[0])), 3),
        size_spread=round(float(deviations[0]), 3),
        centre=medians[1:].round(3).tolist(),
        place_spread=round(float(deviations[1:].max()), 3),
        visible=np.quantile(visible_shares, 0.75, axis=0).round(3).tolist(),
    )
