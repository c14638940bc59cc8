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

FORMAT_VERSION = 1
MODEL, WEIGHTS, ABOUT, SEEN = "model", "model.safetensors", "model.json", "seen.safetensors"


class Preprocessing(BaseModel):
    framing: Framing
    image_size: int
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


class About(BaseModel):
    format_version: int = FORMAT_VERSION
    backbone: str
    architecture: str
    label: str
    classes: list[str]
    ordinal: bool
    preprocessing: Preprocessing
    data: TrainingData
    step: int = 0
    checksums: dict[str, str] = {}


def save_model(folder: Path, about: About, weights: Path, seen: tensors.Tensors) -> None:
    with files.atomic_folder(folder) as new:
        shutil.copyfile(weights, new / WEIGHTS)
        checksums = {WEIGHTS: tensors.checksum(new / WEIGHTS), SEEN: tensors.save(seen, new / SEEN)}
        files.write_sealed(new / ABOUT, about.model_copy(update={"checksums": checksums}).model_dump())


def holds(folder: Path, step: int) -> bool:
    """Whether `folder` is a whole model of that step."""
    try:
        about = StoredModel.open(folder).about
    except InputError:
        return False
    return about.step == step and all(tensors.is_whole(folder / name, sum) for name, sum in about.checksums.items())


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

    def read(self, name: str) -> tensors.Tensors:
        if not tensors.is_whole(self.folder / name, self.about.checksums[name]):
            raise InputError(f"{self.folder / name} is missing or damaged. Delete {self.folder} and resume the run.")
        return load_file(self.folder / name)

    def classifier(self) -> Classifier:
        about, preprocessing = self.about, self.about.preprocessing
        network = backbones.create(about.architecture, len(about.classes), preprocessing.image_size).network
        network.load_state_dict(self.read(WEIGHTS))
        return Classifier(network, preprocessing.mean, preprocessing.std).eval()
