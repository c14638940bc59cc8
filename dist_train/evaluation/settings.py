"""The settings of `facetrain evaluate`."""

from pydantic import Field

from dist_train.config import DataSettings


class EvaluateSettings(DataSettings):
    out: str = Field(description="the folder for metrics.json and predictions.csv")
    split: str | None = Field(None, description="the split to score (default: test, else val)")
    label: str | None = Field(None, description="the data's label to score against (default: the model's)")
    class_map: str | None = Field(None, description="a YAML file of `data class: model class` lines")
    include_seen: bool = Field(False, description="also score images that the model trained or validated on")
    face_ratio: float | None = Field(
        None, gt=0, le=2, description="how much of a crop the face spans, for a model or data that does not record it"
    )
    batch_size: int = Field(64, ge=1, le=1 << 17, description="images in a batch, on each rank")
