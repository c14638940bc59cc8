"""The folder that `explain` fills, and that reports read."""

import json
from pathlib import Path
from typing import Any

EXPLANATIONS, CONTENTS, ARRAYS = "explanations", "explanations.json", "arrays.safetensors"
AVERAGES, MAXIMISATION, SINGLES = "averages.png", "maximisation.png", "singles.png"
CAPTIONS = {
    AVERAGES: "Each class's average face and Grad-CAM map, over the number of images in brackets. Red counts most.",
    MAXIMISATION: "Activation maximisation: a made-up image that excites each output.",
    SINGLES: "Single faces and their Grad-CAM maps.",
}


def read_contents(folder: Path) -> dict[str, Any] | None:
    return dict(json.loads((folder / CONTENTS).read_bytes())) if (folder / CONTENTS).is_file() else None
