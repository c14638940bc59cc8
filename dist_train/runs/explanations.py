"""The folder that `explain` fills, and that reports read."""

from pathlib import Path

from dist_train.scores.types import Record

EXPLANATIONS, CONTENTS, ARRAYS = "explanations", "explanations.json", "arrays.safetensors"
AVERAGES, MAXIMISATION, SINGLES = "averages.png", "maximisation.png", "singles.png"
CAPTIONS = {
    AVERAGES: "Each class's average face and Grad-CAM map, over the number of images in brackets. Red counts most.",
    MAXIMISATION: "Activation maximisation: a made-up image that excites each output.",
    SINGLES: "Single faces and their Grad-CAM maps.",
}
SHEET_OF_ARRAY = {  # By the part of an array's name before any slash.
    "average_faces": AVERAGES,
    "average_maps": AVERAGES,
    "maximisation": MAXIMISATION,
    "single_maps": SINGLES,
}


class Contents(Record):
    """The content of explanations.json."""

    classes: list[str]
    model: str  # The checksum of its weights.
    model_step: int
    sheets: list[str] = []  # The pictures that are whole.
    notes: list[str] = []
    split: str | None = None
    averaged: list[int] = []  # Images of each class.
    singles: list[str] = []  # Their titles.


def read_contents(folder: Path) -> Contents | None:
    path = folder / CONTENTS
    return Contents.model_validate_json(path.read_bytes()) if path.is_file() else None
