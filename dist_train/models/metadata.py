"""What model.json says of a model: how to build it, how to feed it, and what it learned from. See docs/formats.md."""

from typing import Any, Literal

from pydantic import BaseModel

from dist_train.config.sections import NO_SPLIT, SplitSettings
from shards.format import Framing

FORMAT_VERSION = 3
INTENDED_USE = "This model is meant for research and for auditing, not for decisions about people."


class Preprocessing(BaseModel):
    """How a face becomes the network's input."""

    framing: Framing
    image_size: int  # What a face is resized to.
    crop_size: int | None = None  # The network sees three crops of this size from that, and their softmax is averaged.
    resize: Literal["halve-then-bilinear"] = "halve-then-bilinear"
    channels: Literal["RGB"] = "RGB"
    mean: list[float]  # For values from 0 to 255.
    std: list[float]

    @property
    def input_size(self) -> int:
        """The side of what the network itself sees."""
        return self.crop_size or self.image_size


class TrainingData(BaseModel):
    """The shard set that a model was trained on, and all that is needed to find the same rows in it."""

    fingerprint: str
    build_settings: dict[str, Any]
    train_splits: list[str]
    test_split: str | None
    val_fraction: float
    test_fraction: float
    val_split: str = NO_SPLIT
    split_version: int = 1
    counts: dict[str, int] = {}  # Training images of each class.

    def split_settings(self) -> SplitSettings:
        return SplitSettings(**self.model_dump(include=set(SplitSettings.model_fields)))


class ModelMetadata(BaseModel):
    """The content of model.json."""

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
    checksums: dict[str, str] = {}  # Of the weights, and of the run's record of seen images.

    @property
    def framing(self) -> Framing:
        return self.preprocessing.framing
