"""Reframing crops so that the face spans more of them."""

from shards.crop import margin_for
from shards.errors import InputError
from shards.format import ShardSet

TOLERANCE = 0.02


def zoom(wanted: float, found: float) -> float:
    """How much of each crop's side to keep, for a face that spans `found` of it to span `wanted`."""
    return 1.0 if abs(found / wanted - 1) <= TOLERANCE else found / wanted


def zoom_for(wanted: float, found: float | None, data: ShardSet) -> float:
    """The same, refusing data that cannot be reframed so."""
    remedy = f"Build it from the original photos with --detector yunet --margin {max(0, margin_for(wanted)):.3f}"
    if not found:
        raise InputError(
            f"The face spans {wanted:.2f} of the model's input, but nobody measured the crops of {data.name}. "
            f"{remedy}, or state how much of them the face spans, with --face-ratio when you build or evaluate."
        )
    if (kept := zoom(wanted, found)) == 1:
        return kept
    mismatch = f"The face spans {wanted:.2f} of the model's input and {found:.2f} of a crop in {data.name}"
    if kept > 1:
        raise InputError(f"{mismatch}, whose crops lack the surroundings that the model expects. {remedy}.")
    if data.manifest.settings["detector"] == "none":
        raise InputError(f"{mismatch}, which has no boxes to reframe it from. {remedy}.")
    return kept
