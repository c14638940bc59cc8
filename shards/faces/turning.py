"""Finding which way up a photo's subject lies, in quarter turns.

YuNet also finds faces that lie sideways or upside down, and gives them the landmarks of upright ones. But it is less
sure of them, so scores are compared. A photo is turned only if both a close-up and the whole of it score better so.
"""

from collections.abc import Sequence

import numpy as np

from shards.faces import crop
from shards.faces.crop import Box
from shards.faces.detectors import Face, choose
from shards.faces.detectors.yunet import CLEAR_SCORE, MAX_ENLARGED_SIZE, SIZES, YuNet
from shards.faces.photo import Photo, Pixels, TurnedPhoto

THRESHOLD = 0.5  # That of the detector whose scores these are.
SURE_SCORE = 0.905  # Hardly any turned face reaches this, and most upright ones do.
# The eyes of an upside-down face are placed low in its box, so such a face must score more to be taken for upright.
USUAL_EYE_HEIGHT = 0.15
LOW_EYES_PENALTY = 0.08  # For eyes that are too low by the box's whole side.
SURE_GLANCE_SCORE = 0.87  # The same for a glance, which is a very small close-up.
MIN_GAIN = 0.02  # By this a face must beat itself as it lies, and upside down.
# A close-up that scores high needs only a small lead. That over sideways is the larger, since a tilted head scores well
# in two neighbouring turns.
HIGH_SCORE = 0.85
MIN_GAIN_OVER_SIDEWAYS = 0.06
# One that scores low, as a blurred or drawn face does, needs a wide lead.
LOW_SCORE = 0.6
WIDE_LEAD = 0.2
GLANCE_SIZE = 64  # pixels
CLOSE_UP_SIZE = 96
CLOSE_UP_MARGIN = 0.25
OTHER_TURNS = (1, 2, 3)


def upright(photo: Photo, faces: list[Face], detector: YuNet, rule: str) -> Photo:
    """Return the view of `photo` in which its subject is upright. That is nearly always `photo` itself.

    `faces` are those that YuNet found in the photo as it lies, and `rule` chooses the subject among them.
    """
    subject = choose(faces, rule, photo) if faces else None
    best_view = photo
    score_to_beat = max(CLEAR_SCORE, subject.score + MIN_GAIN) if subject else HIGH_SCORE
    for turns, sizes in _searches(photo, subject, detector):
        view = TurnedPhoto(photo, turns)
        found = detector(view, sizes)
        if not found:
            continue
        candidate = choose(found, rule, view)
        if candidate.score >= score_to_beat and _clear_winner(_scores_by_turns(view, candidate.box, detector)) == 0:
            best_view = view
            score_to_beat = candidate.score
    return best_view


def search_sizes(photo: Photo) -> list[int]:
    """Return the sizes at which to search with no hint of a face, leaving out those that cost much for this photo."""
    longer_side = max(photo.width, photo.height)
    limit = min(longer_side, max(MAX_ENLARGED_SIZE, longer_side / 3))
    return [SIZES[0], *(size for size in SIZES[1:-1] if size <= limit)]


def _searches(photo: Photo, subject: Face | None, detector: YuNet) -> list[tuple[int, Sequence[int]]]:
    """Return the turns that are worth a search of the whole photo, each with its sizes. Usually there are none."""
    if subject:
        if _is_sure(subject) or _is_upright_at_a_glance(photo, subject.box, detector):
            return []
        scores = _scores_by_turns(photo, subject.box, detector)
        if turns := _clear_winner(scores):
            return [(turns, SIZES)]
        if scores[0] == max(scores) and max(scores[0], subject.score) >= CLEAR_SCORE:
            return []
    return [(turns, search_sizes(photo)) for turns in OTHER_TURNS]


def _is_sure(face: Face) -> bool:
    eyes_too_low = max(0.0, USUAL_EYE_HEIGHT - face.eye_height)
    return face.score >= SURE_SCORE + LOW_EYES_PENALTY * eyes_too_low


def _is_upright_at_a_glance(photo: Photo, box: Box, detector: YuNet) -> bool:
    """Tell from a very small close-up, and from as few turns of it as will do, that the face in `box` is upright."""
    glance = _close_up(photo, box, GLANCE_SIZE)
    score = _middle_score(glance, detector)
    if score >= SURE_GLANCE_SCORE:
        return True
    other_scores = (_middle_score(np.rot90(glance, -turns), detector) for turns in OTHER_TURNS)
    return score >= LOW_SCORE and all(score > other for other in other_scores)


def _clear_winner(scores: list[float]) -> int | None:
    """Return the number of turns with the best score, if that is clearly above the others."""
    best = max(scores)
    turns = scores.index(best)
    upside_down = scores[(turns + 2) % 4]
    sideways = max(scores[(turns + 1) % 4], scores[(turns + 3) % 4])
    if best >= max(HIGH_SCORE, upside_down + MIN_GAIN, sideways + MIN_GAIN_OVER_SIDEWAYS):
        return turns
    if best >= max(LOW_SCORE, upside_down + WIDE_LEAD, sideways + WIDE_LEAD):
        return turns
    return None


def _scores_by_turns(photo: Photo, box: Box, detector: YuNet) -> list[float]:
    """Return the score of a close-up of the face in `box`, after each of 0 to 3 clockwise quarter turns."""
    close_up = _close_up(photo, box, CLOSE_UP_SIZE)
    return [_middle_score(np.rot90(close_up, -turns), detector) for turns in range(4)]


def _close_up(photo: Photo, box: Box, size: int) -> Pixels:
    pixels = crop.cut(photo, crop.square(box, CLOSE_UP_MARGIN), size)
    return crop.shrink(pixels, size, size)  # This enlarges a small face.


def _middle_score(close_up: Pixels, detector: YuNet) -> float:
    """Return the score of the face that fills a close-up, rather than of any neighbour, or 0 if there is none."""
    side = len(close_up)
    for face in detector.detect(close_up, 1.0, LOW_SCORE - WIDE_LEAD):
        x, y, w, h = face.box
        if x < side / 2 < x + w and y < side / 2 < y + h and max(w, h) > side / 3:
            return face.score
    return 0.0
