"""The settings of the commands other than `train` and `experiment`."""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from dist_train.config.sections import LabelNames, LocalFolder, StorageSettings
from shards.common.options import FileName, FolderName, PathName, Settings, ValueHint

MAX_THRESHOLDS = 20
_NUMBER = r"\s*-?\d+(\.\d+)?\s*"


def _threshold(text: str) -> str:
    if not re.fullmatch(f"{_NUMBER}(:{_NUMBER})?", text):
        raise ValueError("it must be a number such as 18, or two such as 18:25")
    return text


def _not_one(folds: int) -> int:
    if folds == 1:
        raise ValueError("it must be 0, or 2 or more")
    return folds


class BuildOutputSettings(Settings):
    """Where a build goes, and its label files."""

    out: FolderName = Field(description="a new folder, or an unfinished build to resume")
    labels: list[PathName] = Field([], description="label files, split lists, or their folders")
    dry_run: bool = Field(False, description="print how the columns and the splits are understood, and stop")
    part: Annotated[str, ValueHint("I/N", is_path=False)] | None = Field(
        None, description="do one of N shares of the work (I from 0 or from 1); then merge"
    )
    merge_if_last: bool = Field(False, description="with --part: merge, if all the other parts are done too")


class MergeSettings(Settings):
    """The workers of a build, and how much of its input it may lose."""

    workers: int | None = Field(None, ge=1, description="processes (default: one for each core)")
    max_rejected: float = Field(0.5, description="fail if over this share of all inputs, or of a class, is rejected")


class CombineSettings(Settings):
    """Where a combined shard set goes, and what is changed in it."""

    out: FolderName = Field(description="a new folder, or an unfinished one to resume")
    labels: list[FileName] = Field([], description="tables of corrected labels, splits or identities")
    drop: list[FileName] = Field([], description="tables or lists of the files to leave out")
    class_map: FileName | None = Field(None, description="a YAML file of `old class: new class` lines")
    main_label: str | None = Field(None, description="the label in .cls files (default: one that all the sets have)")
    keep_labels: list[str] = Field([], description="keep only these labels (default: all)")
    workers: int | None = Field(None, ge=1, description="processes (default: one for each core)")


class ScoreSettings(Settings):
    """What is scored, and where the scores go."""

    out: LocalFolder | None = Field(None, description="the folder for the scores and the predictions")
    label: str | None = Field(
        None,
        description="the label or column that holds the truth, or MODEL_LABEL=DATA_LABEL (default: all of the model's)",
    )
    by: list[str] = Field(
        [], description="labels or columns whose groups are scored apart, or face_size, blur, exposure or head_turn"
    )
    class_map: FileName | None = Field(None, description="a YAML file of `data class: model class` lines")
    thresholds: list[Annotated[str, AfterValidator(_threshold), ValueHint("LIMIT[:CUT]", is_path=False)]] = Field(
        [],
        max_length=MAX_THRESHOLDS,
        description="for a number: count truths under LIMIT that are predicted at CUT or more (for ages: 18 18:25)",
    )


class EvaluateSettings(StorageSettings, ScoreSettings):
    """Scoring a model on a shard set."""

    split: str | None = Field(None, description="the split to score (default: test, else val)")
    include_seen: bool = Field(False, description="also score images that the model trained or validated on")
    face_ratio: float | None = Field(
        None, gt=0, le=2, description="how much of a crop the face spans, for a model or data where that is unknown"
    )
    batch_size: int | None = Field(
        None, ge=1, le=1 << 17, description="images in a batch, on each rank (default: 64, and more on a GPU)"
    )


class PredictionsSettings(ScoreSettings):
    """Scoring a table of predictions."""

    predictions: FileName = Field(description="score this table of `label` and `predicted` columns, and run no model")
    labels: list[PathName] = Field([], description="with --predictions: tables, or a shard set, that hold the truth")
    columns: list[Annotated[str, ValueHint("ROLE=COLUMN", is_path=False)]] = Field(
        [], description="with --predictions: say which column is truth, predicted, file or identity"
    )
    classes: list[str] = Field([], description="with --predictions: all the classes")
    ordered: bool = Field(False, description="--classes run from lowest to highest, so near misses are scored too")


class CompareSettings(Settings):
    """What two models are compared on."""

    label: str | None = Field(None, description="one of several labels (default: all that both models have)")
    by: list[str] = Field([], description="compare worst groups and gaps by these (default: what both were audited by)")


class RefitSettings(Settings):
    """Which groups a model is mended for, and where it goes."""

    balance_by: LabelNames = Field(min_length=1, max_length=4, description="the labels of the groups, such as gender")
    out: LocalFolder = Field(description="a new folder, which becomes a run with the refitted model")
    data: FolderName | None = Field(None, description="the shard set that the run trained on, if that has moved")


class InspectSettings(Settings):
    """What is looked at in a shard set, and where the findings go."""

    out: LocalFolder = Field(description="the folder for the page and the tables")
    run: PathName | None = Field(None, description="also look for mistakes and wrong labels, with this run's model")
    label: list[str] = Field([], description="with --run: of its labels, those to check (default: all)")
    folds: Annotated[int, AfterValidator(_not_one)] = Field(
        5, ge=0, le=10, description="with --run: models to train, to check its own training rows; 0 leaves those out"
    )
    face_ratio: float | None = Field(
        None, gt=0, le=2, description="with --run: how much of a crop the face spans, where that is unknown"
    )
    class_map: FileName | None = Field(None, description="with --run: a YAML file of `data class: model class` lines")


class PredictSettings(Settings):
    """How faces are found in photos, and where the predictions go."""

    out: FileName | None = Field(None, description="a .csv file, which gets a row for each photo or face")
    detector: Literal["yunet", "res10", "none"] | None = Field(
        None, description="find every face with this; `none` takes images whole (default: as in training)"
    )
    face_ratio: float | None = Field(
        None, description="how much of the training crops the face spans, if the model does not know"
    )
    boxes: FileName | None = Field(None, description="take the faces from this table's file, x, y, w and h columns")
    faces: Literal["one", "all"] = Field("one", description="a row for each photo's main face, or for every face")
    int8: bool = Field(False, description="use the smaller, faster model that `export --int8` has put in the run")


class ExplainSettings(Settings):
    """Which pictures to draw of a model."""

    data: FolderName | None = Field(None, description="the shard set to average over (default: the run's)")
    split: str | None = Field(None, description="its split (default: test, else val)")
    out: FolderName | None = Field(
        None, description="the folder to fill (default: RUN/explanations, which the report shows)"
    )
    label: list[str] = Field([], description="of several labels, those to explain (default: the first few)")
    per_class: int | None = Field(None, ge=1, description="average this many images of each class (default: all)")
    examples: int = Field(0, ge=0, le=100, description="also draw the maps of this many single faces of each class")
    images: list[PathName] = Field([], description="also draw the maps of these photos, for their predicted classes")
    steps: int = Field(128, ge=0, description="steps of activation maximisation; 0 leaves it out")
    pretrained: bool = Field(False, description="also explain the network as it was before fine-tuning")
    weights: FileName | None = Field(None, description="with --pretrained: that network's file (default: the run's)")


class ExportSettings(Settings):
    """Where an exported model goes, and its precision."""

    out: FileName | None = Field(
        None, description="the file to write (default: RUN/model.onnx, or RUN/model.int8.onnx)"
    )
    int8: bool = Field(False, description="quantise it on validation rows, and report what that costs")
    data: FolderName | None = Field(
        None, description="with --int8: the shard set that it was trained on, if that has moved"
    )


class ReportSettings(Settings):
    """What a report shows."""

    faces: bool = Field(False, description="also show the single faces that `explain` drew")
