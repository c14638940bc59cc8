"""Everything that decides the bytes of a shard set. The manifest records all of it."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from shards.common.options import Settings, ValueHint

FORMATS = sorted(path.stem.replace("_", "-") for path in (Path(__file__).parent / "datasets").glob("[a-z]*.py"))


class BuildSettings(Settings):
    """What is read from a dataset, and how its faces are found, cropped and stored."""

    format: str = Field(description=f"one of {', '.join(FORMATS)}")
    main_label: str | None = Field(None, description="the label in .cls files, which shards are grouped by")
    keep_labels: list[str] = Field([], description="keep only these labels (default: all)")
    columns: list[Annotated[str, ValueHint("ROLE=COLUMN", is_path=False)]] = Field(
        [], description="say what columns are: file, split, identity, label, number, signed, ignore, box or corners"
    )
    detector: Literal["yunet", "res10", "boxes", "none"] | None = Field(
        None, description="`boxes` takes the dataset's own; `none` is for face crops (default: yunet, for most formats)"
    )
    face: Literal["central", "confident"] = Field(
        "central", description="which of several faces to keep; `confident` is the VMER paper's rule"
    )
    threshold: float = Field(0.5, gt=0, lt=1, description="the lowest detector score that counts as a face")
    margin: float = Field(0.25, ge=0, le=2, description="room on each side of the face, as a share of its longer side")
    align: bool = Field(False, description="turn each crop so that the eyes are level (yunet only)")
    face_ratio: float | None = Field(
        None, gt=0, le=2, description="with `--detector none`: how much of an image's longer side the face spans"
    )
    max_size: int = Field(256, ge=16, le=2048, description="larger crops are scaled down to this many pixels")
    quality: int = Field(90, ge=1, le=100, description="JPEG quality of the crops")
    shard_size: int = Field(8192, ge=1, description="the most samples in one shard")
