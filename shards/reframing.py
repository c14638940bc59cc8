"""Telling whether two framings are alike, and how much to cut from crops if they are not."""

import math

from shards.format import Framing

TOLERANCE = 0.02
TOLERANCE_OF_ESTIMATES = 0.04
STANDARD_ERRORS = 3


def is_estimated(framing: Framing) -> bool:
    """Whether its ratio was copied from a measurement on a sample, rather than set by a margin or stated."""
    return framing.measured is not None and framing.measured.face_ratio == framing.face_ratio


def tolerance_between(*framings: Framing) -> float:
    """By what share two face ratios may differ, and still count as the same."""
    errors = [framing.measured.error for framing in framings if framing.measured and is_estimated(framing)]
    if not errors:
        return TOLERANCE
    return TOLERANCE_OF_ESTIMATES + STANDARD_ERRORS * math.hypot(*errors)


def zoom(wanted: float, actual: float, tolerance: float = TOLERANCE) -> float:
    """How much of each crop's side to keep, for a face that spans `actual` of it to span `wanted`."""
    return 1.0 if abs(actual / wanted - 1) <= tolerance else actual / wanted
