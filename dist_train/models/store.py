"""A trained model on disk: `model.safetensors`, and `model.json`, which says how to feed it. See docs/formats.md."""

import shutil
import weakref
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO, Literal

from pydantic import BaseModel
from safetensors.torch import load_file

from dist_train.config import NO_SPLIT
from dist_train.models import backbones, tensors
from dist_train.models.classifier import Classifier
from shards.common import files, owned
from shards.common.owned import OnConflict
from shards.errors import InputError
from shards.format import Framing

FORMAT_VERSION = 3
MODEL, WEIGHTS, METADATA, SEEN = "model", "model.safetensors", "model.json", "seen.safetensors"
RUN_CONFIG = "config.yaml"  # Beside the folder, while that is in its run.
CARD, NEXT_METADATA = "README.md", ".model.next.json"
TRIES = 3  # A live run may replace both files between our reading of one and of the other.
INTENDED_USE = "This model is meant for research and for auditing, not for decisions about people."


class Preprocessing(BaseModel):
    framing: Framing
    image_size: int  # What a face is resized to.
    crop_size: int | None = None  # The network sees three crops of this size from that, and their softmax is averaged.
    resize: Literal["halve-then-bilinear"] = "halve-then-bilinear"
    channels: Literal["RGB"] = "RGB"
    mean: list[float]  # For values from 0 to 255.
    std: list[float]


class TrainingData(BaseModel):
    fingerprint: str
    build_settings: dict[str, Any]
    train_splits: list[str]
    test_split: str | None
    val_fraction: float
    test_fraction: float
    val_split: str = NO_SPLIT
    split_version: int = 1
    counts: dict[str, int] = {}  # Training images of each class.


class ModelMetadata(BaseModel):
    format_version: int = FORMAT_VERSION
    backbone: str
    architecture: str
    head: list[int] | None = None  # The hidden widths of a new head, if it has replaced the backbone's own.
    origin: str = "not recorded"  # Whose weights training started from, and on what terms.
    label: str
    classes: list[str]
    ordinal: bool
    preprocessing: Preprocessing
    data: TrainingData
    step: int = 0
    checksums: dict[str, str] = {}


def save_model(folder: Path, about: ModelMetadata, weights: Path, card: str) -> None:
    """In place, so that whatever else is in the folder stays. `about` must have the checksum of the run's record.

    At every moment the weights have a description that fits them: model.json, or the one that is about to replace it.
    """
    about = about.model_copy(update={"checksums": about.checksums | {WEIGHTS: owned.checksum(weights)}})
    if not folder.exists():
        with files.atomic_folder(folder) as new:
            shutil.copyfile(weights, new / WEIGHTS)
            files.write_sealed(new / METADATA, about.model_dump())
            files.write_text(new / CARD, card)
            owned.record(folder / CARD, owned.checksum(new / CARD))
        return
    for earlier in _descriptions(folder):  # They vouch for their weights.
        owned.record(folder / WEIGHTS, earlier.checksums[WEIGHTS])
    if (folder / NEXT_METADATA).exists() and _fitting(
        folder, [NEXT_METADATA]
    ):  # A kill came between the two renames below.
        (folder / NEXT_METADATA).replace(folder / METADATA)
    if (folder / METADATA).exists() and not _descriptions(folder, [METADATA]):
        owned.set_aside(folder / METADATA)
    files.write_sealed(folder / NEXT_METADATA, about.model_dump())
    with owned.writing(folder / WEIGHTS, OnConflict.SET_ASIDE) as temporary:
        shutil.copyfile(weights, temporary)
    (folder / NEXT_METADATA).replace(folder / METADATA)
    write_card(folder, card)


def write_card(folder: Path, card: str) -> None:
    owned.write_text(folder / CARD, card, OnConflict.KEEP_EDITS)


def move_record_out(folder: Path) -> None:
    """Versions 1 and 2 kept the record of seen images in the folder that people publish."""
    if (folder / SEEN).is_file() and not (folder.parent / SEEN).exists():
        (folder / SEEN).rename(folder.parent / SEEN)


def _descriptions(folder: Path, names: Sequence[str] = (NEXT_METADATA, METADATA)) -> list[ModelMetadata]:
    found = []
    for name in names:
        with suppress(FileNotFoundError, files.Damaged):
            found.append(ModelMetadata.model_validate(files.read_sealed(folder / name, FORMAT_VERSION)))
    return found


def _fitting(folder: Path, names: Sequence[str] = (NEXT_METADATA, METADATA)) -> "StoredModel | None":
    try:
        weights = (folder / WEIGHTS).open("rb")
    except FileNotFoundError:
        return None
    descriptions = _descriptions(folder, names)
    digest = owned.checksum_of(weights)
    about = next((each for each in descriptions if each.checksums[WEIGHTS] == digest), None)
    if not about:
        weights.close()
        return None
    return StoredModel(folder, about, weights)


class StoredModel:
    """A model folder as it was when it was opened, even if its run has since put a better model there."""

    def __init__(self, folder: Path, about: ModelMetadata, weights: BinaryIO) -> None:
        self.folder, self.about, self._weights = folder, about, weights
        weakref.finalize(self, weights.close)

    @classmethod
    def open(cls, path: Path) -> "StoredModel":
        """`path` is a run, or the model folder of one."""
        folder = path if (path / METADATA).is_file() else path / MODEL
        if not (folder / METADATA).is_file():
            raise InputError(
                f"{path} holds no {MODEL}/{METADATA}. Is it a run, and has it reached its first validation?"
            )
        for _ in range(TRIES):
            if model := _fitting(folder):
                return model
        files.read_sealed(folder / METADATA, FORMAT_VERSION)  # If that is the damaged one, this says so.
        raise InputError(
            f"{folder / WEIGHTS} is missing or damaged. Restore it, or run its training command again, which writes it "
            "anew from the best checkpoint."
        )

    @classmethod
    def whole(cls, folder: Path) -> "StoredModel | None":
        """None if any of it is missing or damaged."""
        return _fitting(folder, [METADATA])

    def seen_file(self) -> Path | None:
        """The record of what it has seen, unless the folder has been parted from its run."""
        places = (self.folder.resolve().parent / SEEN, self.folder / SEEN)
        return next((path for path in places if tensors.is_whole(path, self.about.checksums[SEEN])), None)

    def classifier(self) -> Classifier:
        about, preprocessing = self.about, self.about.preprocessing
        size = preprocessing.crop_size or preprocessing.image_size
        network = backbones.create(about.architecture, len(about.classes), size, head=about.head).network
        network.load_state_dict(load_file(f"/dev/fd/{self._weights.fileno()}"))
        model = Classifier(network, preprocessing.mean, preprocessing.std).eval()
        model.crop = preprocessing.crop_size
        return model
