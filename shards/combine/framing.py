"""Making the framing of several sets alike, by cutting the looser crops down to the tightest."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from shards.common.files import read_at
from shards.common.progress import log
from shards.errors import InputError
from shards.faces.crop import Box, margin_for
from shards.faces.framing import measured, sample_positions
from shards.format import Framing, ShardSet
from shards.reframing import tolerance_between, zoom
from shards.settings import BuildSettings

MAX_SIZE_SPREAD = 0.12  # Of the logarithm of the faces' sizes. Crops that vary more have no one framing to change.
_MIDDLE = [0.5, 0.5]


class Cut(NamedTuple):
    """The square that is kept of each crop of a set, in shares of a crop's side."""

    left: float
    top: float
    side: float

    def box(self, crop_size: int) -> Box:
        side = max(1, round(self.side * crop_size))
        left, top = (min(round(share * crop_size), crop_size - side) for share in (self.left, self.top))
        return Box(left, top, side, side)


class FramingPlan(NamedTuple):
    """What is done to each set's crops, and how the result is framed."""

    cuts: list[Cut | None]  # None leaves a set's crops as they are.
    settings: BuildSettings  # Those with which a build would frame its faces alike.
    framing: Framing | None  # None if the result has to be measured.


def plan_framing(sets: Sequence[ShardSet]) -> FramingPlan:
    """Decide which crops must be cut, or refuse sets that cannot be made alike."""
    settings = [BuildSettings(**data.manifest.settings) for data in sets]
    if len({data.manifest.framing.aligned for data in sets}) > 1:
        aligned = ", ".join(data.name for data in sets if data.manifest.framing.aligned)
        raise InputError(f"Only the faces of {aligned} are aligned. Build all of the sets with --align, or none.")
    framings = [_framing_of(data) for data in sets] if len(sets) > 1 else [sets[0].manifest.framing]
    unknown = [data.name for data, framing in zip(sets, framings, strict=True) if not framing.face_ratio]
    if unknown and len(unknown) < len(sets):
        raise InputError(
            f"The framing of {unknown[0]} is unknown, so it cannot be made like the others'. Build it with "
            "--detector yunet, or state how much of its images the face spans with --face-ratio."
        )

    has_one_detector = len({own.detector for own in settings}) == 1
    if unknown or (has_one_detector and _are_alike(framings)):
        return FramingPlan([None] * len(sets), settings[0], framings[0])

    if not has_one_detector or settings[0].detector == "none":  # Only YuNet's boxes can be compared between those.
        framings = list(map(_as_measured, framings))
    tightest = int(np.argmax([framing.face_ratio or 0 for framing in framings]))
    cuts = [_cut_for(data, framing, framings[tightest]) for data, framing in zip(sets, framings, strict=True)]
    if has_one_detector and settings[0].detector != "none":
        return FramingPlan(cuts, settings[tightest], framings[tightest])
    return FramingPlan(cuts, settings[tightest].model_copy(update={"detector": "none", "face_ratio": None}), None)


def _framing_of(data: ShardSet) -> Framing:
    """A set that no detector framed, and that was not measured when it was built, is measured now."""
    framing = data.manifest.framing
    if not data.manifest.is_unmeasured:
        return framing
    places = data.index(["shard", "offset", "size"])
    sample = places.take(sample_positions(len(places))).to_pylist()
    return measured(framing, (read_at(data.folder / row["shard"], [row["offset"]], [row["size"]])[0] for row in sample))


def _are_alike(framings: Sequence[Framing]) -> bool:
    ratios = [framing.face_ratio or 1 for framing in framings]
    return zoom(max(ratios), min(ratios), tolerance_between(*framings)) == 1


def _as_measured(framing: Framing) -> Framing:
    return framing.model_copy(update={"face_ratio": framing.measured.face_ratio}) if framing.measured else framing


def _cut_for(data: ShardSet, own: Framing, wanted: Framing) -> Cut | None:
    assert own.face_ratio and wanted.face_ratio
    side = zoom(wanted.face_ratio, own.face_ratio, tolerance_between(own, wanted))
    if side == 1:
        return None
    difference = (
        f"The face spans {own.face_ratio:.2f} of a crop in {data.name}, and {wanted.face_ratio:.2f} in another set"
    )
    has_boxes = data.manifest.settings["detector"] != "none"
    if not has_boxes and (not own.measured or own.measured.size_spread > MAX_SIZE_SPREAD):
        raise InputError(
            f"{difference}. It has no boxes, and its faces do not lie alike enough to be cut without. Build it with "
            f"--detector yunet --margin {max(0, margin_for(wanted.face_ratio)):.3f}, or all sets with one --margin."
        )
    log.info(f"{difference}, so its crops are cut down to match.")
    own_centre, wanted_centre = np.array([each.measured.centre if each.measured else _MIDDLE for each in (own, wanted)])
    left, top = np.clip(own_centre - side * wanted_centre, 0, 1 - side).tolist()
    return Cut(left, top, side)
