"""What a part of a build records in its work folder when it starts, and when it has read all of its inputs."""

from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel

from shards.format import Framing, LabelInfo


@dataclass(frozen=True)
class ListingMark:
    """A point in the listing. Two builds that reach equal marks have seen the same inputs up to there."""

    count: int  # How many inputs have been listed.
    digest: str  # Of their names, sizes and labels.


class StartRecord(BaseModel):
    """The content of started.json: all that the merge needs to know about the settings and the dataset."""

    settings: dict[str, Any]
    labels: dict[str, LabelInfo]  # This and the next two are copied from the `DatasetReader`.
    layout: str = ""
    face_ratios: dict[str, float] = {}
    # The rest is for a set that is combined from others.
    framing: Framing | None = None  # If it is known already.
    knows_copies: bool = False  # Whether the face hashes say all that a search for copies would find.
    combined_from: dict[str, str] = {}


class DoneRecord(BaseModel):
    """The content of done.json, whose presence says that the part is finished."""

    inputs: ListingMark  # The end of the listing.
