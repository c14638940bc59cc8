"""Reframing crops, so that the face spans more of them. The share that it spans is the face ratio."""

from shards.errors import InputError
from shards.faces.crop import margin_for
from shards.format import ShardSet
from shards.reframing import tolerance_between, zoom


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
