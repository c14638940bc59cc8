"""The base class of the dataset readers, and the records that they give to the builder."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from shards.datasets._label_files import LabelFiles
from shards.format import LabelInfo
from shards.settings import BuildSettings
from shards.sources import Member

# The endings of files that come with a dataset and are no inputs.
DOCUMENTS = (".csv", ".tsv", ".txt", ".xml", ".json", ".md", ".xls", ".xlsx", ".pdf", ".yaml", "license", "readme")


class Annotation(NamedTuple):
    """What a dataset says about one face."""

    split: str | None = None
    labels: Mapping[str, str | None] = {}  # The class for each label's name, or None where it is unknown.
    identity: str | None = None
    box: tuple[int, int, int, int] | None = None
    fault: str | None = None  # Why the face is to be rejected, if it is.


class DatasetInput(NamedTuple):
    """One input of a build. It ends up in the index or in rejected.csv."""

    source: str
    annotation: Annotation
    member: Member | None = None  # None if its file is missing.


class DatasetReader:
    """Labels the files of the sources, as one format lays them out. Most subclasses override only `describe`."""

    labels: dict[str, LabelInfo] = {}  # The first is the main one. A label with no classes takes those that turn up.
    detector = "yunet"  # The default for --detector.
    has_boxes = False
    has_several_faces = False  # Whether some image has more than one box.
    face_ratios: dict[str, float] = {}  # How much of an uncropped image the face spans, by image size or for `any`.
    reads_tars = False  # Whether tars inside a source folder are opened.
    layout = ""  # Shown when most inputs have no label.

    def __init__(self, files: LabelFiles, settings: BuildSettings) -> None:
        self.files = files

    def describe(self, member: Member) -> Iterable[Annotation]:
        """Return an annotation for each face in a file. One without labels gets the file rejected."""
        raise NotImplementedError

    def items(self, members: Iterable[Member]) -> Iterator[DatasetInput]:
        """Yield the build's inputs. Label files, and documents at the top of a source, are passed over."""
        for member in members:
            if member.name.lower().endswith(DOCUMENTS):
                is_at_top = "/" not in member.inner
                if is_at_top or member.content in self.files.used:
                    continue
            for annotation in self.describe(member):
                yield DatasetInput(member.name, annotation, member)
