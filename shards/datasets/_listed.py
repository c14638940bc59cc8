"""The base class for datasets whose label files have a row for each image."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property

from shards.datasets._label_files import LabelFiles
from shards.datasets._parsing import split_in
from shards.datasets._reader import Annotation, DatasetInput, DatasetReader
from shards.errors import InputError
from shards.settings import BuildSettings
from shards.sources import Member, clean_name
from shards.tables import name_key


class ListedDatasetReader(DatasetReader):
    """Reads a dataset whose label files list its images, so that an image may be missing or listed twice.

    A subclass calls `add` for each row of its label files. This class then matches the rows with the files.
    """

    def __init__(self, files: LabelFiles, settings: BuildSettings) -> None:
        super().__init__(files, settings)
        self.listed: dict[str, tuple[Annotation, ...]] = {}  # By the name that the label files give the image.
        self._file_of_listed: dict[str, str] = {}
        self._example_matches: dict[tuple[str, bool], str] = {}  # By source, and by whether the whole path matched.
        self._interned_labels: dict[tuple[tuple[str, str | None], ...], Mapping[str, str | None]] = {}

    def add(self, name: str, annotation: Annotation) -> None:
        """Record a row about the image `name`. A further row about the same face is merged, or gets a fault."""
        # To save memory, rows with equal labels share one dict.
        labels = self._interned_labels.setdefault(tuple(annotation.labels.items()), annotation.labels)
        annotation = annotation._replace(labels=labels)
        earlier = self.listed.get(name, ())
        same_face = [other for other in earlier if other.box == annotation.box]
        if any(_disagree(other, annotation) for other in same_face):
            fault = "conflicting rows"
            annotation = annotation._replace(fault=fault)
            earlier = tuple(other._replace(fault=fault) if other in same_face else other for other in earlier)
        elif same_face:
            first = same_face[0]
            if annotation.labels.keys() - first.labels.keys():  # Another table, with other labels.
                merged = _merged(first, annotation)
                self.listed[name] = tuple(merged if other is first else other for other in earlier)
                return
            annotation = annotation._replace(fault="repeated row")
        if len(earlier) > len(same_face):
            self.has_several_faces = True
        self.listed[name] = (*earlier, annotation)

    def possible_names(self, member: Member) -> Iterator[str]:
        """Yield what the label files might call this file: its full path, then ever shorter ends of it."""
        name = clean_name(member.content) if isinstance(member.content, str) else member.name
        while name:
            yield name
            name = name.partition("/")[2]

    def describe(self, member: Member) -> Iterable[Annotation]:
        name = self._listed_name(member)
        if name is None:
            return [Annotation(split_in(member.name), fault="no label: not in the label files")]
        self._record_match(name, member)
        return self.listed[name]

    def items(self, members: Iterable[Member]) -> Iterator[DatasetInput]:
        """Yield the inputs for the sources' files, and then a rejected one for each row that matched no file."""
        self._file_of_listed.clear()
        self._example_matches.clear()
        yield from super().items(members)
        for name in sorted(self.listed.keys() - self._file_of_listed.keys()):
            for annotation in self.listed[name]:
                yield DatasetInput(name, annotation._replace(fault=annotation.fault or "missing file"))

    def _listed_name(self, member: Member) -> str | None:
        for name in self.possible_names(member):
            if name in self.listed:
                return name
        for name in self.possible_names(member):
            if listed_name := self._listed_by_lower_case.get(name.lower()):
                return listed_name
        return None

    @cached_property
    def _listed_by_lower_case(self) -> dict[str, str]:
        """Windows and macOS let a table's `A.JPG` stand for `a.jpg`."""
        return {name.lower(): name for name in self.listed}

    def _record_match(self, name: str, member: Member) -> None:
        """Note that the row for `name` is about `member`, and refuse if it may well be about another file."""
        first_file = self._file_of_listed.setdefault(name, member.name)
        if first_file != member.name:
            raise InputError(
                f"The label row for {name} fits both {first_file} and {member.name}. "
                "Give only one of their folders as the source, or write fuller paths in the label file."
            )
        is_whole_path = len(name) >= len(member.inner)
        if other := self._example_matches.get((member.root, not is_whole_path)):
            raise InputError(
                f"The label file names one of {other} and {member.name} by its whole path in the source, and the other "
                "only by the end of it, so that may be another file. Write whole paths, or move the stray file away."
            )
        self._example_matches[member.root, is_whole_path] = member.name


def _disagree(one: Annotation, other: Annotation) -> bool:
    """Tell whether two rows both give a label, split or identity, and give different ones."""
    pairs = [(value, other.labels.get(label)) for label, value in one.labels.items()]
    pairs += [(one.split, other.split), (one.identity, other.identity)]
    return any(name_key(first) != name_key(second) for first, second in pairs if first and second)


def _merged(first: Annotation, later: Annotation) -> Annotation:
    """Return `first`, with the labels and the identity that only `later` gives."""
    known = {label: value for label, value in first.labels.items() if value}
    return first._replace(labels={**later.labels, **known}, identity=first.identity or later.identity)
