"""The sections put together: the settings of a run, of its steps and of its loader."""

from collections.abc import Set
from typing import Any, Literal

from pydantic import Field, field_validator

from dist_train.config.sections import (
    NO_SPLIT,
    AugmentationPreset,
    BatchSettings,
    EngineSettings,
    LoggingSettings,
    LossSettings,
    ModelSettings,
    OptimizerSettings,
    RunFolderSettings,
    Sampling,
    ScheduleSettings,
    ScoringSettings,
    SplitSettings,
    StorageSettings,
)
from shards.errors import without_secrets

SMALLEST_INPUT, LARGEST_INPUT = 32, 1024  # pixels


class TrainSettings(  # pydantic lists the fields of the last base first.
    LoggingSettings,
    EngineSettings,
    ScoringSettings,
    ScheduleSettings,
    OptimizerSettings,
    LossSettings,
    ModelSettings,
    BatchSettings,
    SplitSettings,
    StorageSettings,
    RunFolderSettings,
):
    """All settings of a run. The defaults are the `balanced` recipe: the VMER paper's, fitted to data and backbone."""

    @field_validator("image_size")
    @classmethod
    def _fits_the_backbones(cls, size: int) -> int:
        if not SMALLEST_INPUT <= size <= LARGEST_INPUT:
            raise ValueError(f"it must be from {SMALLEST_INPUT} to {LARGEST_INPUT}")
        return size

    def public(self) -> dict[str, Any]:
        """The settings as they may be written down, with no password that a URL holds."""
        return {**self.model_dump(), "data": without_secrets(self.data)}


class StepSettings(OptimizerSettings, EngineSettings):
    """What an engine needs in order to take a step."""

    batch_size: int
    seed: int


class RunSettings(TrainSettings):
    """The settings of a run once its data has been seen, with a value in place of each `auto`."""

    batch_size: int
    crop_fraction: float
    epochs: int
    lr: float
    val_images: int
    val_split: str
    layer_decay: float

    def for_steps(self) -> StepSettings:
        return StepSettings.taken_from(self)


class LoaderSettings(BatchSettings, SplitSettings, StorageSettings):
    """The settings of a loader. It serves any split, so two of them take more values than in a run."""

    sampling: Literal[Sampling, "once"] | None = Field(  # type: ignore[assignment]
        None, description="each class's share of a batch (default: `auto` for training, else `once`: each row in turn)"
    )
    augment: AugmentationPreset | None = Field(  # type: ignore[assignment]
        None, description="the augmentation (default: `vmer` for training, else `none`)"
    )

    def honouring_val_fraction(self, chosen: Set[str]) -> "LoaderSettings":
        """A user who has `chosen` a --val-fraction wants it held out, even if the dataset has a `val` of its own."""
        if "val_fraction" in chosen and not self.val_split:
            return self.model_copy(update={"val_split": NO_SPLIT})
        return self


RUN_LENGTH = {"epochs", "max_steps"}

# These may differ when a run resumes. Its length, and whether it has a feature cache at all, are checked separately.
FREE_ON_RESUME = {
    *RunFolderSettings.model_fields,
    *StorageSettings.model_fields,
    *LoggingSettings.model_fields,
    *EngineSettings.model_fields.keys() - {"precision"},
    *RUN_LENGTH,
    "by",
    "feature_cache",
}
