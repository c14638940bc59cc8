"""What model.json says of a model: how to build it, how to feed it, and what it learned from. See docs/formats.md."""

from typing import Any, Literal, Self

from pydantic import BaseModel, model_validator

from dist_train.config.sections import NO_SPLIT, SplitSettings
from shards.common import files
from shards.errors import unknown_name
from shards.format import Framing
from shards.tables import name_key

FORMAT_VERSION = 4
INTENDED_USE = "This model is meant for research and for auditing, not for decisions about people."
RANGE_COVERAGE = 0.9  # How often a number's range is to hold the truth.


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
    counts: dict[str, int] = {}  # Training images of each class of the first label.

    def split_settings(self) -> SplitSettings:
        return SplitSettings(**self.model_dump(include=set(SplitSettings.model_fields)))


class Scale(BaseModel):
    """The values that a numeric label's outputs stand for: `count` of them, `step` apart from `start` on."""

    start: float
    step: float
    count: int
    lowest: float  # No prediction is below this,
    highest: float  # or above this. The outputs reach a little further, so that a target at either end stays centred.
    whole: bool  # Whether predictions are whole numbers, as the training values were.


class Calibration(BaseModel):
    """What was fitted to one label's outputs on validation rows."""

    temperature: float = 1.0  # The logits are divided by this.
    range_tail: float = round((1 - RANGE_COVERAGE) / 2, 6)  # The probability on each side of a number's range.
    images: int = 0  # That it was fitted on; 0 if the label is not calibrated.


class Head(BaseModel):
    """One label of a model. The last layer has the outputs of each in turn."""

    name: str
    classes: list[str] = []  # Empty for a number.
    ordinal: bool = False
    scale: Scale | None = None  # Only for a number.
    counts: dict[str, int] = {}  # Training images of each class, or of each band of numbers.
    calibration: Calibration = Calibration()

    @property
    def width(self) -> int:
        return self.scale.count if self.scale else len(self.classes)


class ModelMetadata(BaseModel):
    """The content of model.json."""

    format_version: int = FORMAT_VERSION
    backbone: str
    architecture: str
    head: list[int] | None = None  # The hidden widths of a new head, if it has replaced the backbone's own.
    origin: str = "not recorded"  # Whose weights training started from, and on what terms.
    label: str  # This and the next two are those of the first label.
    classes: list[str]
    ordinal: bool
    labels: list[Head] = []
    preprocessing: Preprocessing
    data: TrainingData
    step: int = 0
    refitted_by: list[str] = []  # The labels of the groups for which `refit` has fitted its last layer again.
    checksums: dict[str, str] = {}  # Of the weights, and of the run's record of seen images.

    @model_validator(mode="after")
    def _fill_in_version_4(self) -> Self:
        """Versions 1 to 3 had one label, of classes, and no calibration."""
        if not self.labels:
            self.labels = [Head(name=self.label, classes=self.classes, ordinal=self.ordinal, counts=self.data.counts)]
        return self

    @property
    def label_names(self) -> list[str]:
        return [head.name for head in self.labels]

    def position_of(self, label: str) -> int:
        """Where a label that the user has named stands among `labels`."""
        names = self.label_names
        wanted = label if label in names else name_key(label)
        if wanted not in names:
            raise unknown_name("label of the model called", label, names)
        return names.index(wanted)

    def digest_of_outputs(self) -> str:
        """A hash of all that the outputs for an image depend on."""
        labels = [head.model_dump() for head in self.labels]
        return files.digest([self.checksums, self.preprocessing.model_dump(), labels])

    @property
    def framing(self) -> Framing:
        return self.preprocessing.framing
