"""From photos to a model's input, by the path that its training images took."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dist_train.data.augment.plan import PixelPlan
from dist_train.data.decode import pixels
from dist_train.models.metadata import ModelMetadata
from dist_train.prediction.cropping import Cropper
from dist_train.prediction.inputs import PhotoInput
from shards.errors import InputError
from shards.faces.crop import Box
from shards.faces.photo import Photo, Pixels, Rejected
from shards.format import Framing
from shards.settings import BuildSettings

OK, NO_FACE = "ok", "no face"


class FoundFace(NamedTuple):
    """A face that the model is to see, or the reason why there is none."""

    source: str
    status: str
    box: Box | None = None
    faces_in_photo: int | None = None


class Found(NamedTuple):
    """The faces in some photos."""

    faces: list[list[FoundFace]]  # At least one for each photo.
    images: Pixels  # N×H×W×3: one for each of those that are OK.


class FaceFinder:
    """Finds and crops faces for one model. Several threads may use it at once."""

    def __init__(
        self, metadata: ModelMetadata, framing: Framing, detector: str | None = None, face_ratio: float | None = None
    ) -> None:
        """`framing` is that of the model's training crops, and `face_ratio` the user's word on it."""
        self._image_size = metadata.preprocessing.image_size
        if face_ratio is not None:
            if metadata.framing.face_ratio or not 0 < face_ratio <= 2:
                raise InputError(
                    "--face-ratio is for a model whose framing is unknown, and must be above 0 and at most 2."
                )
            framing = metadata.framing.model_copy(update={"face_ratio": face_ratio, "shows_faces": None})
        self._cropper = Cropper(BuildSettings(**metadata.data.build_settings), framing, detector)
        self.detector = self._cropper.detector

    def find(self, photos: Sequence[PhotoInput], *, every_face: bool = False) -> Found:
        """Take each face through the same JPEG and resize as a training image. The photos must be loaded."""
        faces: list[list[FoundFace]] = []
        jpegs, sides = [], []
        for photo in photos:
            try:
                if photo.fault:
                    raise Rejected(photo.fault)
                crops, count = self._cropper(Photo(photo.read()), photo.box, every_face=every_face)
            except Rejected as reason:
                faces.append([FoundFace(photo.name, str(reason), faces_in_photo=0 if str(reason) == NO_FACE else None)])
                continue
            faces.append([])
            for crop in crops:
                if isinstance(crop, Rejected):
                    faces[-1].append(FoundFace(photo.name, str(crop), None, count))
                else:
                    faces[-1].append(FoundFace(photo.name, OK, crop.box, count))
                    jpegs.append(crop.jpeg)
                    sides.append(crop.side)
        size = self._image_size
        images = np.empty((len(jpegs), size, size, 3), np.uint8)
        pixels.decode(images, jpegs, PixelPlan.plain(np.array(sides, np.int32), size, self._cropper.zoom))
        return Found(faces, images)
