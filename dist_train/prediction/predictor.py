"""`facetrain predict` and `load_model`: from photos to probabilities, by the path that the training images took."""

import csv
import os
from collections import Counter
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from dist_train.data import framing, pixels
from dist_train.data.augment import AUGMENTATIONS, draw, plan
from dist_train.evaluation.inference import NOT_FINITE
from dist_train.hardware import default_device
from dist_train.models.classifier import Classifier
from dist_train.models.store import StoredModel
from dist_train.prediction.inputs import Input, Source, inputs, with_boxes
from shards import crop
from shards.detectors import load_detector
from shards.errors import Failure, InputError, unknown
from shards.face import face_of, read_photo
from shards.photo import Rejected
from shards.progress import Progress, log
from shards.settings import BuildSettings
from shards.tables import write_csv
from shards.workers import cores, in_order

OK = "ok"
COLUMNS = ["source", "status", *"xywh", "predicted"]
BATCH, SHARE = 64, 4  # photos for the model at a time, and for a thread


class Prediction(NamedTuple):
    source: str
    status: str  # "ok", or why there is no prediction, such as "no face".
    box: crop.Box | None = None  # x, y, w and h in the upright photo; None if the image was taken whole.
    predicted: str | None = None
    probabilities: dict[str, float] = {}


Cropped = tuple[Prediction, torch.Tensor | None]  # With the model's input, 3×H×W, if there is a face.


class Predictor:
    def __init__(self, stored: StoredModel, classifier: Classifier, detector: str | None = None) -> None:
        self.about, self.classifier = stored.about, classifier
        self.label, self.classes = self.about.label, self.about.classes
        self._build, self._zoom = self._cropping(detector)
        self._size = self.about.preprocessing.image_size
        if self._build.detector in ("yunet", "res10"):
            load_detector(self._build.detector, self._build.threshold)  # Fail, or download, before any work.

    def _cropping(self, detector: str | None) -> tuple[BuildSettings, float]:
        """The builder's settings, and how much of its crop the model was given."""
        built, ratio = BuildSettings(**self.about.data.build_settings), self.about.preprocessing.framing.face_ratio
        if detector not in (None, "yunet", "res10", "boxes", "none"):
            raise unknown("detector", str(detector), ["yunet", "res10", "none"])
        if not detector and built.detector == "boxes":
            log.warning("The model's faces came with boxes, so YuNet stands in for whoever drew them. See --boxes.")
        if not detector and built.detector == "none":
            log.warning("The model learned from ready crops, so images are taken whole. For photos: --detector yunet.")
        detector = detector or ("yunet" if built.detector == "boxes" else built.detector)
        if detector == "none":
            return built.model_copy(update={"detector": detector}), 1.0
        if built.align and detector != "yunet":
            raise InputError("The model's faces were aligned, which needs the landmarks of --detector yunet.")
        if not ratio:
            raise InputError(
                "Nobody measured how much of the model's training crops the face spans, so photos cannot be cropped "
                "like them. Give it crops of the same kind, or build its shards with --face-ratio and train again."
            )
        margin = crop.margin_for(ratio) if built.detector == "none" else built.margin
        return built.model_copy(update={"detector": detector, "margin": margin}), framing.zoom(
            ratio, crop.face_ratio(margin)
        )

    def predict(self, sources: Source | Iterable[Source]) -> list[Prediction]:
        """A prediction for each photo: a path, a file's bytes or a PIL image. Folders and archives give all theirs."""
        several = isinstance(sources, Iterable) and not isinstance(sources, str | bytes)
        return [face for face, _ in self.with_crops(sources if several else [sources])]  # type: ignore[arg-type, list-item]

    def with_crops(self, sources: Iterable[Source]) -> Iterator[Cropped]:
        return self.stream(inputs(sources))

    def stream(self, photos: Iterator[Input]) -> Iterator[Cropped]:
        # On a CPU, cropping while the model runs would only stall the model's threads, so they take turns.
        ahead = 2 if self.classifier.mean.is_cuda else 0
        batches = iter(lambda: list(islice(photos, BATCH)), [])
        with ThreadPoolExecutor(cores()) as pool, ThreadPoolExecutor(1) as dealer:

            def cropped(batch: list[Input]) -> list[Cropped]:
                shares = (batch[start : start + SHARE] for start in range(0, len(batch), SHARE))
                return list(chain.from_iterable(pool.map(self._crop, shares)))

            for faces in in_order(dealer, cropped, batches, ahead):
                images = [image.permute(1, 2, 0) for _, image in faces if image is not None]
                lines = iter(self._probabilities(torch.stack(images)) if images else [])
                for face, image in faces:
                    if image is not None:
                        chances = dict(zip(self.classes, next(lines), strict=True))
                        face = face._replace(predicted=max(chances, key=chances.__getitem__), probabilities=chances)
                    yield face, image

    def _crop(self, photos: list[Input]) -> list[Cropped]:
        faces, jpegs, sides = [], [], []
        for photo in photos:
            try:
                if photo.fault:
                    raise Rejected(photo.fault)
                box, side, jpeg = face_of(read_photo(photo.content), self._build, photo.box)
            except Rejected as reason:
                faces.append(Prediction(photo.name, str(reason)))
            else:
                faces.append(Prediction(photo.name, OK, box))
                jpegs.append(jpeg)
                sides.append(side)
        plain = plan(AUGMENTATIONS["none"], draw(0, 0, len(sides)), np.array(sides, np.int32), self._size, self._zoom)
        decoded = np.empty((len(jpegs), self._size, self._size, 3), np.uint8)
        pixels.decode(decoded, jpegs, plain, self._size, None)
        images = iter(torch.from_numpy(decoded).permute(0, 3, 1, 2))
        return [(face, next(images) if face.status == OK else None) for face in faces]

    @torch.no_grad()
    def _probabilities(self, images: torch.Tensor) -> list[list[float]]:
        found = self.classifier.probabilities(images.to(self.classifier.mean.device).permute(0, 3, 1, 2))
        if not found.isfinite().all():
            raise Failure(NOT_FINITE)
        return found.tolist()


def load_model(
    run: str | os.PathLike[str], device: str | torch.device | None = None, detector: str | None = None
) -> Predictor:
    """`run` is a run or its model folder. `detector` (`yunet`, `res10` or `none`) replaces that of its shards."""
    stored = StoredModel.open(Path(run))
    return Predictor(stored, stored.classifier().on(torch.device(device or default_device())), detector)


def predict_to_file(
    run: Path, sources: list[Path], out: Path, detector: str | None, boxes: Path | None
) -> Counter[str]:
    """Returns how often each status occurred."""
    if boxes and detector:
        raise InputError("Give --boxes or --detector, not both.")
    if out.suffix.lower() != ".csv" or (out.exists() and not _is_predictions(out)):
        raise InputError(f"--out must be a new .csv file, or one that `predict` wrote, and {out} is neither.")
    model, statuses = load_model(run, detector="boxes" if boxes else detector), Counter[str]()
    photos = inputs(sources, skip=out)

    def rows() -> Iterator[list[object]]:
        with closing(Progress("Predicted", "photos")) as progress:
            for face, _ in model.stream(with_boxes(photos, boxes) if boxes else photos):
                statuses[face.status.partition(":")[0]] += 1
                chances = [face.predicted and round(face.probabilities[name], 7) for name in model.classes]
                yield [face.source, face.status, *(face.box or [""] * 4), face.predicted, *chances]
                progress.advance(1, 0)
        if not statuses:
            raise InputError(f"There are no files in {', '.join(map(str, sources))}.")

    out.parent.mkdir(parents=True, exist_ok=True)
    write_csv(out, [*COLUMNS, *(f"p_{name}" for name in model.classes)], rows())
    return statuses


def _is_predictions(path: Path) -> bool:
    """Not if someone has added a column to it."""
    with path.open(encoding="utf-8", errors="replace", newline="") as file:
        header = next(csv.reader([file.readline(1 << 17)]), [])
    return not header or [name for name in header if not name.startswith("p_")] == COLUMNS
