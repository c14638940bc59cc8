"""Reframing crops, so that the face spans more of them. The share that it spans is the face ratio."""

import math

from shards.errors import InputError
from shards.faces.crop import margin_for
from shards.format import Framing, ShardSet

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


def zoom_for(wanted: float, actual: float | None, data: ShardSet, tolerance: float | None = None) -> float:
    """The `zoom` for a shard set's crops, or an error if they cannot be reframed so."""
    remedy = f"Build it from the original photos with --detector yunet --margin {max(0, margin_for(wanted)):.3f}"
    if not actual:
        raise InputError(
            f"The face spans {wanted:.2f} of the model's input, but the framing of {data.name} is unknown. "
            f"{remedy}, or state how much of its crops the face spans, with --face-ratio when you build or evaluate."
        )
    kept = zoom(wanted, actual, tolerance or tolerance_between(data.manifest.framing))
    mismatch = f"The face spans {wanted:.2f} of the model's input and {actual:.2f} of a crop in {data.name}"
    if kept > 1:
        raise InputError(f"{mismatch}, whose crops lack the surroundings that the model expects. {remedy}.")
    if kept < 1 and data.manifest.settings["detector"] == "none":
        raise InputError(f"{mismatch}, which has no boxes to reframe it from. {remedy}.")
    return kept
