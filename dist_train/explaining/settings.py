"""The settings of `facetrain explain`."""

from pydantic import Field

from shards.common.options import Settings


class ExplainSettings(Settings):
    data: str | None = Field(None, description="the shard set to average over (default: the run's)")
    split: str | None = Field(None, description="its split (default: test, else val)")
    out: str | None = Field(None, description="the folder to fill (default: RUN/explanations, which the report shows)")
    per_class: int | None = Field(None, ge=1, description="average this many images of each class (default: all)")
    examples: int = Field(0, ge=0, le=100, description="also draw the maps of this many single faces of each class")
    images: list[str] = Field([], description="also draw the maps of these photos, for their predicted classes")
    steps: int = Field(128, ge=0, description="steps of activation maximisation; 0 leaves it out")
    pretrained: bool = Field(False, description="also explain the network as it was before fine-tuning")
    weights: str | None = Field(None, description="with --pretrained: that network's file (default: the run's)")
