"""From photos to predictions, on all cores."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain, islice, repeat
from typing import Literal

import numpy as np

from dist_train.prediction.faces import FaceFinder, Found
from dist_train.prediction.inputs import PhotoInput, PhotoSources, as_list, inputs
from dist_train.prediction.opening import OpenModel
from dist_train.prediction.rows import Prediction, RowLayout
from dist_train.tasks.target import NOT_FINITE, Cells, targets_of
from shards.common.workers import cores, ordered_map
from shards.errors import FacetrainError, InputError, unknown_name

PHOTOS_PER_TASK = 8  # for a thread at a time
TASKS_PER_BATCH = 16  # for a GPU at a time
TASKS_AHEAD = 2  # for each thread


class Predictor:
    """A trained model that takes photos. `load_model` makes one.

    Attributes:
        label: The name of its first label.
        classes: That label's classes; none for a number.
        labels: The classes of each of its labels, by name.
    """

    def __init__(self, model: OpenModel, detector: str | None = None, face_ratio: float | None = None) -> None:
        self.path = model.path.absolute()
        self.metadata = model.metadata
        self.label = self.metadata.label
        self.classes = self.metadata.classes
        self.labels = {head.name: head.classes for head in self.metadata.labels}
        self.layout = RowLayout(targets_of(self.metadata))
        self._runner = model.runner
        self._finder = FaceFinder(self.metadata, model.framing, detector, face_ratio)

    def __repr__(self) -> str:
        subject = ", ".join(self.labels)
        if len(self.labels) == 1 and self.classes:
            subject += f" ({', '.join(self.classes)})"
        return f"<{self.metadata.backbone} model of {subject} from {self.path}>"

    def predict(self, sources: PhotoSources, faces: Literal["one", "all"] = "one") -> list[Prediction]:
        """A prediction for each photo: a path, a file's bytes, a PIL image or a uint8 RGB array.

        Folders and archives give one for each of their files. With `faces="all"`, there is one for every face.
        """
        rows = self.stream(inputs(as_list(sources)), every_face=self.wants_every_face(faces))
        return list(map(self.layout.prediction, chain.from_iterable(rows)))

    def wants_every_face(self, faces: str) -> bool:
        """Read a value of --faces, and refuse one that cannot be served."""
        if faces not in ("one", "all"):
            raise unknown_name("value of `faces` called", faces, ["one", "all"])
        if faces == "all" and self._finder.detector == "none":
            raise InputError("--faces all needs a detector, and images are being taken whole. Give --detector yunet.")
        return faces == "all"

    def stream(self, photos: Iterator[PhotoInput], *, every_face: bool = False) -> Iterator[list[Cells]]:
        """The rows of each input, in their order."""
        threads = cores()
        find = partial(self._finder.find, every_face=every_face)
        tasks = _tasks(photos, threads)
        with ThreadPoolExecutor(threads) as pool:
            if self._runner.takes_one_core:  # Each thread takes its photos all the way, so no core ever waits.
                results = ordered_map(pool, lambda task: self._rows([find(task)]), tasks, TASKS_AHEAD * threads)
            else:
                found = ordered_map(pool, find, tasks, TASKS_PER_BATCH + TASKS_AHEAD * threads)
                results = map(self._rows, iter(lambda: list(islice(found, TASKS_PER_BATCH)), []))
            yield from chain.from_iterable(results)

    def _rows(self, found: Sequence[Found]) -> list[list[Cells]]:
        images = np.concatenate([part.images for part in found])
        width = sum(target.output_width for target in self.layout.targets)
        outputs = self._runner(images) if len(images) else np.empty((0, width), np.float32)
        if not np.isfinite(outputs).all():
            raise FacetrainError(NOT_FINITE)
        return list(self.layout.rows([faces for part in found for faces in part.faces], outputs))


def _tasks(photos: Iterator[PhotoInput], threads: int) -> Iterator[list[PhotoInput]]:
    """The first are of one photo each, so that a few large photos still use all the cores."""
    loaded = map(PhotoInput.loaded, photos)
    for size in chain(repeat(1, PHOTOS_PER_TASK * threads), repeat(PHOTOS_PER_TASK)):
        task = list(islice(loaded, size))
        if not task:
            return
        yield task
