"""Reframing crops so that the face spans more of them."""

import math

from dist_train.data.index import FaceIndex
from dist_train.data.storage.reader import OpenShards, SampleReader
from shards.errors import InputError
from shards.faces.crop import margin_for
from shards.format import Framing, ShardSet

TOLERANCE, TOLERANCE_OF_ESTIMATES = 0.02, 0.04
STANDARD_ERRORS = 3
SHARDS_SAMPLED = 8


def framing_of(opened: OpenShards) -> Framing:
    """As the set records it. Crops that no detector has looked at, as in sets of format 1, are measured now."""
    from shards.faces.framing import measured, sample_places  # It brings ONNX Runtime, which a loader has no use for.

    data = opened.data
    framing = data.manifest.framing
    if framing.shows_faces is not None or data.manifest.settings.get("detector") not in ("none", "boxes"):
        return framing
    index = FaceIndex(data, None)
    step = -(-len(index.shards) // SHARDS_SAMPLED)  # A far store may send whole shards.
    rows = index.rows_of_shards(range(0, len(index.shards), step))
    return measured(framing, SampleReader(index, opened.store).read(rows[sample_places(len(rows))])[0])


def is_estimated(framing: Framing) -> bool:
    """Whether its ratio was measured on a sample, rather than set by a margin or stated."""
    return framing.measured is not None and framing.measured.face_ratio == framing.face_ratio


def tolerance_between(*framings: Framing) -> float:
    errors = [framing.measured.error for framing in framings if framing.measured and is_estimated(framing)]
    return TOLERANCE_OF_ESTIMATES + STANDARD_ERRORS * math.hypot(*errors) if errors else TOLERANCE


def zoom(wanted: float, found: float, tolerance: float = TOLERANCE) -> float:
    """How much of each crop's side to keep, for a face that spans `found` of it to span `wanted`."""
    return 1.0 if abs(found / wanted - 1) <= tolerance else found / wanted


def zoom_for(wanted: float, found: float | None, data: ShardSet, tolerance: float | None = None) -> float:
    """The same, refusing data that cannot be reframed so."""
    remedy = f"Build it from the original photos with --detector yunet --margin {max(0, margin_for(wanted)):.3f}"
    if not found:
        raise InputError(
            f"The face spans {wanted:.2f} of the model's input, but the framing of {data.name} is unknown. "
            f"{remedy}, or state how much of its crops the face spans, with --face-ratio when you build or evaluate."
        )
    if (kept := zoom(wanted, found, tolerance or tolerance_between(data.manifest.framing))) == 1:
        return kept
    mismatch = f"The face spans {wanted:.2f} of the model's input and {found:.2f} of a crop in {data.name}"
    if kept > 1:
        raise InputError(f"{mismatch}, whose crops lack the surroundings that the model expects. {remedy}.")
    if data.manifest.settings["detector"] == "none":
        raise InputError(f"{mismatch}, which has no boxes to reframe it from. {remedy}.")
    return kept
