"""Groups that are measured from the images, by which any audit can be cut."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dist_train.config.sections import QUALITIES
from dist_train.data.faces import FaceSet
from dist_train.data.index import Rows
from dist_train.data.labels import UNKNOWN
from dist_train.data.storage.reader import SampleReader
from shards.common.progress import Progress
from shards.common.workers import cores_of_rank, ordered_map

ROWS_PER_TASK = 64
SIZE_LIMITS = [48, 96, 192]  # pixels
SIZE_NAMES = ["under 48 px", "48-95 px", "96-191 px", "192 px or more"]
TURN_LIMITS = [0.15, 0.5]
TURN_NAMES = ["frontal", "turned", "in profile"]
BLUR_NAMES = ["blurriest third", "middle third", "sharpest third"]
EXPOSURE_NAMES = ["darkest third", "middle third", "brightest third"]
Values = NDArray[np.float64]


class Qualities:
    """Of some ascending rows. Each is measured when it is first asked for."""

    def __init__(self, faces: FaceSet, rows: Rows) -> None:
        self._faces = faces
        self._rows = rows

    def groups(self, name: str) -> tuple[list[str], NDArray[np.intp]]:
        """The names of the groups of one of QUALITIES, and each row's position in those, or UNKNOWN."""
        assert name in QUALITIES
        if name == "face_size":
            return SIZE_NAMES, np.digitize(self.face_size, SIZE_LIMITS)
        if name == "head_turn":
            return TURN_NAMES, np.where(np.isnan(self.turn), UNKNOWN, np.digitize(self.turn, TURN_LIMITS))
        names, values = (BLUR_NAMES, self.sharpness) if name == "blur" else (EXPOSURE_NAMES, self.brightness)
        return names, np.digitize(values, np.quantile(values, [1 / 3, 2 / 3]))

    @cached_property
    def face_size(self) -> Values:
        """The longer side of the face in its photo, in pixels. Without a box, that of the face in its crop."""
        face_ratio = self._faces.framing.face_ratio or 1
        sizes = []
        for table in self._faces.index.records(["box", "crop_size"], self._rows):
            boxes = table["box"].combine_chunks()
            of_shard = face_ratio * table["crop_size"].to_numpy().astype(np.float64)
            has_box = boxes.is_valid().to_numpy(zero_copy_only=False)
            of_shard[has_box] = boxes.flatten().to_numpy().reshape(-1, 4)[:, 2:].max(axis=1)
            sizes.append(of_shard)
        return np.concatenate(sizes)

    @property
    def sharpness(self) -> Values:
        return self._sharpness_and_brightness[:, 0]

    @property
    def brightness(self) -> Values:
        return self._sharpness_and_brightness[:, 1]

    @cached_property
    def _sharpness_and_brightness(self) -> Values:
        from shards.faces import quality  # It brings ONNX Runtime, which a loader can do without.

        return self._measured("Measured", quality.sharpness_and_brightness)

    @cached_property
    def turn(self) -> Values:
        from shards.faces import quality

        return self._measured("Looked for the face in", quality.head_turn)

    def _measured(self, title: str, measure: Callable[[bytes], Any]) -> Values:
        rows, threads = self._rows, cores_of_rank()
        reader = SampleReader(self._faces.index, self._faces.store)
        tasks = (reader.read(rows[start : start + ROWS_PER_TASK])[0] for start in range(0, len(rows), ROWS_PER_TASK))
        pieces = []
        with ThreadPoolExecutor(threads) as pool, closing(Progress(title, "images")) as progress:
            for piece in ordered_map(pool, lambda jpegs: np.array(list(map(measure, jpegs))), tasks, 2 * threads):
                pieces.append(piece)
                progress.advance(len(piece), min(1, len(pieces) * ROWS_PER_TASK / len(rows)))
        return np.concatenate(pieces)
