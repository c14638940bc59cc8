"""What config.yaml and result.json say of a run. See docs/formats.md."""

from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel, ValidationError

from dist_train.config.sections import NO_SPLIT
from dist_train.config.training import TrainSettings
from dist_train.scores.types import Record, Scores
from shards.common import files
from shards.common.options import validated
from shards.errors import InputError

FORMAT_VERSION = 4
TASK_VERSION = 2  # In version 1, each value of a number was a class. Its runs still resume so.
BEFORE_TASK_VERSION_2 = {"order_spread": 0.0, "calibrate": False}  # What such runs did, with no settings for it.


class RunConfig(BaseModel):
    """The content of config.yaml: what a run began with."""

    format_version: int = FORMAT_VERSION
    settings: dict[str, Any]  # All of TrainSettings, with every default filled in.
    chosen: list[str]  # Those that the user decided.
    sized: list[str]  # Those that the data decided.
    plan: dict[str, Any] = {}  # How steps were taken at the latest start.
    data_fingerprint: str
    split_version: int
    task_version: int
    epochs_per_validation: int | None  # None if the run began in a version that did not record it.
    steps_per_epoch: int
    total_steps: int
    refitted_by: list[str] = []  # Only in a run that `refit` has made from another, which has no checkpoints.

    @property
    def began_before_version_3(self) -> bool:
        """True also once such a run has been resumed, and its file has been written again in version 3."""
        return self.split_version == 1

    def as_yaml(self) -> str:
        return yaml.safe_dump(self.model_dump(), sort_keys=False, allow_unicode=True)

    @classmethod
    def read(cls, path: Path) -> "RunConfig":
        """Read a file of any version."""
        try:
            content = yaml.safe_load(path.read_bytes())
            files.check_version(path, content["format_version"], FORMAT_VERSION)
            if content["format_version"] < 3:
                _fill_in_version_3(content)
            if content["format_version"] < 4:
                content["task_version"] = 1
                content["settings"] |= BEFORE_TASK_VERSION_2
            content["settings"] = validated(TrainSettings, content["settings"], f"{path}: ").model_dump()
            return cls.model_validate(content)
        except (yaml.YAMLError, KeyError, TypeError, ValidationError):
            raise InputError(f"{path} is not that of a facetrain run. Restore it, or choose another --out.") from None


def _fill_in_version_3(content: dict[str, Any]) -> None:
    """Versions 1 and 2 validated on all held-out rows, trained all layers alike, and did not record who chose what."""
    content["settings"] |= {"val_images": 0, "val_split": NO_SPLIT, "fit_backbone": False, "layer_decay": 1.0}
    content["split_version"] = 1
    content["epochs_per_validation"] = None
    content["sized"] = ["val_images"]
    # No recipe of ours gave these, so a command that leaves them out is that of another run.
    content["chosen"] = ["label", "seed", "weights", "face_ratio", "train_splits", "test_split"]


class RunResult(Record):
    """The content of result.json: how a run ended."""

    steps: int
    stopped_early: bool
    model_step: int  # That of the model which was kept.
    beats_guessing: bool | None = None  # On validation.
    test: Scores | None = None
