"""The settings of `facetrain evaluate`."""

from pydantic import Field

from dist_train.config import DataSettings
from shards.common.options import Settings


class _Scoring(Settings):
    out: str = Field(description="the folder for metrics.json, predictions.csv and scores.html")
    label: str | None = Field(None, description="the label or column that holds the truth (default: the model's)")
    by: list[str] = Field([], description="labels or columns whose groups and intersections are scored apart")
    class_map: str | None = Field(None, description="a YAML file of `data class: model class` lines")


class EvaluateSettings(DataSettings, _Scoring):
    split: str | None = Field(None, description="the split to score (default: test, else val)")
    include_seen: bool = Field(False, description="also score images that the model trained or validated on")
    face_ratio: float | None = Field(
        None, gt=0, le=2, description="how much of a crop the face spans, for a model or data where that is unknown"
    )
    batch_size: int | None = Field(
        None, ge=1, le=1 << 17, description="images in a batch, on each rank (default: 64, and more on a GPU)"
    )


class PredictionsSettings(_Scoring):
    predictions: str = Field(description="score this CSV file, with `label` and `predicted` columns, and run no model")
    classes: list[str] = Field([], description="with --predictions: all the classes")
    ordered: bool = Field(False, description="--classes run from lowest to highest, so near misses are scored too")
