"""From photos to probabilities, by the path that the training images took."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, islice
from typing import NamedTuple

import numpy as np
import torch

from dist_train.data.augment.plan import PixelPlan
from dist_train.data.decode import pixels
from dist_train.models.store import StoredModel
from dist_train.prediction.cropping import Cropper
from dist_train.prediction.inputs import PhotoInput, PhotoSources, as_list, inputs
from dist_train.provenance.framing import training_framing
from dist_train.tasks.inference import NOT_FINITE
from dist_train.tasks.task import Task
from shards.common.workers import cores, ordered_map
from shards.errors import FacetrainError, InputError
from shards.faces.crop import Box
from shards.faces.photo import Photo, Rejected
from shards.format import Framing
from shards.settings import BuildSettings

OK = "ok"
BATCH = 64  # photos for the model at a time
PHOTOS_PER_TASK = 4  # for a thread at a time


class Prediction(NamedTuple):
    """What a model says of the face in one photo."""

    source: str
    status: str  # "ok", or why there is no prediction, such as "no face".
    box: Box | None = None  # x, y, w and h in the upright photo; None if the image was taken whole.
    predicted: str | None = None
    probabilities: dict[str, float] = {}


class PredictedFace(NamedTuple):
    """A prediction, with the model's input for it."""

    prediction: Prediction
    image: torch.Tensor | None  # 3×H×W; None if there is no face.


class Predictor:
    """A trained model that takes photos. `load_model` makes one."""

    def __init__(
        self, stored: StoredModel, task: Task, detector: str | None = None, face_ratio: float | None = None
    ) -> None:
        self.path = stored.folder.absolute()
        self.metadata = stored.metadata
        self.label = self.metadata.label
        self.classes = self.metadata.classes
        self.task = task
        self._image_size = self.metadata.preprocessing.image_size
        build_settings = BuildSettings(**self.metadata.data.build_settings)
        self._cropper = Cropper(build_settings, _framing(stored, face_ratio), detector)

    def __repr__(self) -> str:
        return f"<{self.metadata.backbone} model of {self.label} ({', '.join(self.classes)}) from {self.path}>"

    def predict(self, sources: PhotoSources) -> list[Prediction]:
        """A prediction for each photo: a path, a file's bytes, a PIL image or a uint8 RGB array.

        Folders and archives give one for each of their files.
        """
        return [face.prediction for face in self.stream(inputs(as_list(sources)))]

    def stream(self, photos: Iterator[PhotoInput]) -> Iterator[PredictedFace]:
        """One result for each input, in their order."""
        # On a CPU, cropping while the model runs would only stall the model's threads, so they take turns.
        batches_ahead = 2 if self.task.device.type == "cuda" else 0
        with ThreadPoolExecutor(cores()) as croppers, ThreadPoolExecutor(1) as dispatcher:

            def crop_batch(batch: list[PhotoInput]) -> list[PredictedFace]:
                pieces = (batch[start : start + PHOTOS_PER_TASK] for start in range(0, len(batch), PHOTOS_PER_TASK))
                return list(chain.from_iterable(croppers.map(self._crop, pieces)))

            for faces in ordered_map(dispatcher, crop_batch, _batches(photos), batches_ahead):
                yield from self._classify(faces)

    def _crop(self, photos: list[PhotoInput]) -> list[PredictedFace]:
        """Find each face, and take it through the same JPEG and resize as a training image."""
        predictions, jpegs, sides = [], [], []
        for photo in photos:
            try:
                if photo.fault:
                    raise Rejected(photo.fault)
                crop = self._cropper(Photo(photo.read()), photo.box)
            except Rejected as reason:
                predictions.append(Prediction(photo.name, str(reason)))
            else:
                predictions.append(Prediction(photo.name, OK, crop.box))
                jpegs.append(crop.jpeg)
                sides.append(crop.side)
        size = self._image_size
        decoded = np.empty((len(jpegs), size, size, 3), np.uint8)
        pixels.decode(decoded, jpegs, PixelPlan.plain(np.array(sides, np.int32), size, self._cropper.zoom))
        images = iter(torch.from_numpy(decoded).permute(0, 3, 1, 2))
        return [PredictedFace(face, next(images) if face.status == OK else None) for face in predictions]

    def _classify(self, faces: list[PredictedFace]) -> Iterator[PredictedFace]:
        results = self._run_model([face.image for face in faces if face.image is not None])
        for prediction, image in faces:
            if image is not None:
                code, probabilities = next(results)
                by_class = dict(zip(self.classes, probabilities, strict=True))
                prediction = prediction._replace(predicted=self.classes[code], probabilities=by_class)
            yield PredictedFace(prediction, image)

    @torch.no_grad()
    def _run_model(self, images: list[torch.Tensor]) -> Iterator[tuple[int, list[float]]]:
        """Each image's class number, and its probabilities."""
        if not images:
            return iter([])
        channels_last = torch.stack([image.permute(1, 2, 0) for image in images]).to(self.task.device)
        probabilities = self.task.probabilities(channels_last.permute(0, 3, 1, 2)).cpu().numpy()
        if not np.isfinite(probabilities).all():
            raise FacetrainError(NOT_FINITE)
        return zip(self.task.target.decode(probabilities).tolist(), probabilities.tolist(), strict=True)


def _batches(photos: Iterator[PhotoInput]) -> Iterator[list[PhotoInput]]:
    loaded = map(PhotoInput.loaded, photos)
    while batch := list(islice(loaded, BATCH)):
        yield batch


def _framing(stored: StoredModel, stated_ratio: float | None) -> Framing:
    if stated_ratio is None:
        return training_framing(stored)
    framing = stored.metadata.framing
    if framing.face_ratio or not 0 < stated_ratio <= 2:
        raise InputError("--face-ratio is for a model whose framing is unknown, and must be above 0 and at most 2.")
    return framing.model_copy(update={"face_ratio": stated_ratio, "shows_faces": None})
