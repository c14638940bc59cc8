"""A trained model on disk: `model.safetensors`, and `model.json`, which says how to feed it. See docs/formats.md."""

import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel
from safetensors.torch import load_file

from dist_train.models import backbones, tensors
from dist_train.models.classifier import Classifier
from shards import files
from shards.errors import InputError
from shards.format import Framing

FORMAT_VERSION = 2
MODEL, WEIGHTS, ABOUT, SEEN = "model", "model.safetensors", "model.json", "seen.safetensors"
CARD = "README.md"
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
    counts: dict[str, int] = {}  # Training images of each class.


class About(BaseModel):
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


def save_model(folder: Path, about: About, weights: Path, seen: Path, card: str) -> None:
    with files.atomic_folder(folder) as new:
        for name, source in {WEIGHTS: weights, SEEN: seen}.items():
            shutil.copyfile(source, new / name)
        (new / CARD).write_text(card, "utf-8")
        checksums = {name: tensors.checksum(new / name) for name in (WEIGHTS, SEEN)}
        files.write_sealed(new / ABOUT, about.model_copy(update={"checksums": checksums}).model_dump())


@dataclass
class StoredModel:
    folder: Path
    about: About

    @classmethod
    def open(cls, path: Path) -> "StoredModel":
        """`path` is a run, or the model folder of one."""
        folder = path if (path / ABOUT).is_file() else path / MODEL
        if not (folder / ABOUT).is_file():
            raise InputError(f"{path} holds no {MODEL}/{ABOUT}. Is it a run, and has it reached its first validation?")
        return cls(folder, About.model_validate(files.read_sealed(folder / ABOUT, FORMAT_VERSION)))

    @classmethod
    def whole(cls, folder: Path) -> "StoredModel | None":
        """None if any of it is missing or damaged."""
        try:
            model = cls.open(folder)
            for name in model.about.checksums:
                model.checked(name)
        except InputError:
            return None
        return model

    def checked(self, name: str) -> Path:
        if not tensors.is_whole(self.folder / name, self.about.checksums[name]):
            raise InputError(
                f"{self.folder / name} is missing or damaged. Restore it, or delete {self.folder} and resume its run."
            )
        return self.folder / name

    def read(self, name: str) -> tensors.Tensors:
        return load_file(self.checked(name))

    def classifier(self) -> Classifier:
        about, preprocessing = self.about, self.about.preprocessing
        size = preprocessing.crop_size or preprocessing.image_size
        network = backbones.create(about.architecture, len(about.classes), size, head=about.head).network
        network.load_state_dict(self.read(WEIGHTS))
        model = Classifier(network, preprocessing.mean, preprocessing.std).eval()
        model.crop = preprocessing.crop_size
        return model
