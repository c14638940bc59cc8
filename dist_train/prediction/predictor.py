"""`load_model`: from photos to probabilities, by the path that the training images took."""

import os
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from dist_train.data.augment import AUGMENTATIONS, draw, plan
from dist_train.data.decode import pixels
from dist_train.evaluation.inference import NOT_FINITE
from dist_train.evaluation.matching import training_framing
from dist_train.models.classifier import Classifier
from dist_train.models.store import StoredModel
from dist_train.prediction.cropping import Cropper
from dist_train.prediction.inputs import PhotoInput, PhotoSource, inputs
from dist_train.runtime.hardware import default_device
from shards.common.workers import cores, ordered_map
from shards.errors import FacetrainError, InputError
from shards.faces import crop
from shards.faces.photo import Photo, Rejected
from shards.format import Framing
from shards.settings import BuildSettings

OK = "ok"
BATCH, SHARE = 64, 4  # photos for the model at a time, and for a thread


class Prediction(NamedTuple):
    source: str
    status: str  # "ok", or why there is no prediction, such as "no face".
    box: crop.Box | None = None  # x, y, w and h in the upright photo; None if the image was taken whole.
    predicted: str | None = None
    probabilities: dict[str, float] = {}


Cropped = tuple[Prediction, torch.Tensor | None]  # With the model's input, 3×H×W, if there is a face.


def _framing(stored: StoredModel, stated_ratio: float | None) -> Framing:
    framing = stored.about.preprocessing.framing
    if stated_ratio is not None:
        if framing.face_ratio or not 0 < stated_ratio <= 2:
            raise InputError("--face-ratio is for a model whose framing is unknown, and must be above 0 and at most 2.")
        return framing.model_copy(update={"face_ratio": stated_ratio, "shows_faces": None})
    return training_framing(stored)


class Predictor:
    """A model that takes photos. `load_model` makes one."""

    def __init__(
        self, stored: StoredModel, classifier: Classifier, detector: str | None = None, face_ratio: float | None = None
    ) -> None:
        self.about, self.classifier = stored.about, classifier
        self.label, self.classes = self.about.label, self.about.classes
        built = BuildSettings(**self.about.data.build_settings)
        self._cropper = Cropper(built, _framing(stored, face_ratio), detector)
        self._size = self.about.preprocessing.image_size

    def predict(self, sources: PhotoSource | Iterable[PhotoSource]) -> list[Prediction]:
        """A prediction for each photo: a path, a file's bytes or a PIL image. Folders and archives give all theirs."""
        several = isinstance(sources, Iterable) and not isinstance(sources, str | bytes)
        return [face for face, _ in self.with_crops(sources if several else [sources])]  # type: ignore[arg-type, list-item]

    def with_crops(self, sources: Iterable[PhotoSource]) -> Iterator[Cropped]:
        return self.stream(inputs(sources))

    def stream(self, photos: Iterator[PhotoInput]) -> Iterator[Cropped]:
        # On a CPU, cropping while the model runs would only stall the model's threads, so they take turns.
        ahead = 2 if self.classifier.mean.is_cuda else 0
        loaded = map(PhotoInput.loaded, photos)
        batches = iter(lambda: list(islice(loaded, BATCH)), [])
        with ThreadPoolExecutor(cores()) as pool, ThreadPoolExecutor(1) as dealer:

            def cropped(batch: list[PhotoInput]) -> list[Cropped]:
                shares = (batch[start : start + SHARE] for start in range(0, len(batch), SHARE))
                return list(chain.from_iterable(pool.map(self._crop, shares)))

            for faces in ordered_map(dealer, cropped, batches, ahead):
                images = [image.permute(1, 2, 0) for _, image in faces if image is not None]
                lines = iter(self._probabilities(torch.stack(images)) if images else [])
                for face, image in faces:
                    if image is not None:
                        chances = dict(zip(self.classes, next(lines), strict=True))
                        face = face._replace(predicted=max(chances, key=chances.__getitem__), probabilities=chances)
                    yield face, image

    def _crop(self, photos: list[PhotoInput]) -> list[Cropped]:
        faces, jpegs, sides = [], [], []
        for photo in photos:
            try:
                if photo.fault:
                    raise Rejected(photo.fault)
                box, side, jpeg, _ = self._cropper(Photo(photo.read()), photo.box)
            except Rejected as reason:
                faces.append(Prediction(photo.name, str(reason)))
            else:
                faces.append(Prediction(photo.name, OK, box))
                jpegs.append(jpeg)
                sides.append(side)
        plain = plan(
            AUGMENTATIONS["none"], draw(0, 0, len(sides)), np.array(sides, np.int32), self._size, self._cropper.zoom
        )
        decoded = np.empty((len(jpegs), self._size, self._size, 3), np.uint8)
        pixels.decode(decoded, jpegs, plain, self._size, None)
        images = iter(torch.from_numpy(decoded).permute(0, 3, 1, 2))
        return [(face, next(images) if face.status == OK else None) for face in faces]

    @torch.no_grad()
    def _probabilities(self, images: torch.Tensor) -> list[list[float]]:
        found = self.classifier.probabilities(images.to(self.classifier.mean.device).permute(0, 3, 1, 2))
        if not found.isfinite().all():
            raise FacetrainError(NOT_FINITE)
        return found.tolist()


def load_model(
    run: str | os.PathLike[str],
    device: str | torch.device | None = None,
    detector: str | None = None,
    face_ratio: float | None = None,
) -> Predictor:
    """`run` is a run or its model folder. `detector` (`yunet`, `res10` or `none`) replaces the default way to crop.

    `face_ratio` says how much of the training crops the face spans, for a model that does not know.
    """
    stored = StoredModel.open(Path(run))
    return Predictor(stored, stored.classifier().on(torch.device(device or default_device())), detector, face_ratio)
