"""Matching the framing of a shard set's crops to that of a model's training data."""

from typing import NamedTuple

from dist_train.data.faces import FaceSet
from dist_train.data.framing import zoom_for
from shards.errors import InputError
from shards.format import Framing
from shards.reframing import is_estimated, tolerance_between


class Reframing(NamedTuple):
    """How much of each crop's side to keep, and a note to the user if that is not all."""

    zoom: float = 1.0
    note: str | None = None


def match_framing(trained: Framing, trained_on: str, faces: FaceSet, stated_ratio: float | None) -> Reframing:
    """Make the face fill what it did in training, or refuse. `trained_on` is the fingerprint of the training data."""
    recorded = faces.manifest.framing
    if faces.fingerprint == trained_on and not recorded.face_ratio:
        return Reframing()
    actual = recorded if recorded.face_ratio else faces.framing
    if (trained.aligned, trained.fill) != (actual.aligned, actual.fill):
        state, remedy = ("aligned", "with") if trained.aligned else ("not aligned", "without")
        raise InputError(
            f"The model's faces were {state}, unlike those of {faces.name}. Build it again {remedy} --align."
        )
    if stated_ratio and _is_settled(trained) and _is_settled(actual):
        raise InputError("--face-ratio is for a model or data whose framing is unknown, and both of these record it.")

    wanted_ratio = _ratio(trained, stated_ratio)
    actual_ratio = _ratio(actual, stated_ratio)
    if not wanted_ratio:
        known = f"That of {faces.name} is too"
        if actual_ratio:
            known = f"The face spans {actual_ratio:.2f} of a crop in {faces.name}"
        raise InputError(
            f"The framing of the model's training crops is unknown. {known}. State how much of the training crops the "
            "face spans with --face-ratio; `shards info` shows that for a set that is built now."
        )
    zoom = zoom_for(wanted_ratio, actual_ratio, faces.data, tolerance_between(trained, actual))
    if zoom == 1:
        return Reframing()
    note = (
        f"The crops were reframed around their boxes, for the face to span {wanted_ratio:.2f} of them as in training."
    )
    return Reframing(zoom, note)


def _is_settled(framing: Framing) -> bool:
    return bool(framing.face_ratio) and not is_estimated(framing)


def _ratio(framing: Framing, stated_ratio: float | None) -> float | None:
    """The user may overrule an estimate."""
    return stated_ratio if stated_ratio and not _is_settled(framing) else framing.face_ratio
