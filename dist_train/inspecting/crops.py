"""Crops that may be too poor to learn from or to score."""

from collections.abc import Iterator

import numpy as np

from dist_train.data.faces import FaceSet
from dist_train.data.index import Rows
from dist_train.data.qualities import Qualities
from dist_train.inspecting.records import names_of
from dist_train.tasks.target import Cells

HEADER = ["key", "source", "in_split", "fault"]
SMALLEST_FACE = 24  # pixels
DARKEST, BRIGHTEST = 0.06, 0.94  # The mean of a whole crop. No skin is so dark or so light in a usable exposure.
LEAST_SHARPNESS = 0.3  # Of the set's median.


def poor_crops(faces: FaceSet) -> dict[str, Rows]:
    """The rows that have each fault, the worst first, by its description. A row is listed under its first fault."""
    rows = np.arange(len(faces.index), dtype=np.int32)
    qualities = Qualities(faces, rows)
    shortfalls = {  # Above zero where a crop has the fault.
        "nearly black": DARKEST - qualities.brightness,
        "nearly white": qualities.brightness - BRIGHTEST,
        "far blurrier than most": LEAST_SHARPNESS * np.median(qualities.sharpness) - qualities.sharpness,
    }
    if faces.framing.face_ratio:  # Otherwise these are no photos of faces, or none that YuNet knows.
        shortfalls[f"a face of under {SMALLEST_FACE} px"] = SMALLEST_FACE - qualities.face_size
    if faces.framing.shows_faces or faces.manifest.settings["detector"] in ("yunet", "res10"):
        shortfalls["no face is found"] = np.isnan(qualities.turn).astype(float)

    faults: dict[str, Rows] = {}
    is_listed = np.zeros(len(rows), bool)
    for fault, shortfall in shortfalls.items():
        own = rows[(shortfall > 0) & ~is_listed]
        is_listed[own] = True
        if len(own):
            faults[fault] = own[np.argsort(-shortfall[own], kind="stable")]
    return faults


def lines(faces: FaceSet, faults: dict[str, Rows]) -> Iterator[Cells]:
    for fault, rows in faults.items():
        for face in names_of(faces, rows):
            yield [face.key, face.source, face.split, fault]
