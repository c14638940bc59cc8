"""The base class for datasets whose labels follow from their files' names."""

from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from shards import reasons
from shards.datasets._inputs import LABEL_SEPARATOR, Box, DatasetInput, packed
from shards.datasets._reader import DatasetReader
from shards.labels.annotations import Annotations
from shards.labels.boxes import NO_BOX
from shards.labels.splits import NO_SPLIT, split_in
from shards.labels.values import describe_label
from shards.sources import Member
from shards.sources.names import is_side_file
from shards.tables.column import Column
from shards.tables.table import Table

MAX_CACHED_LABELS = 100_000  # combinations of values


class Annotation(NamedTuple):
    """What a dataset says about one file's face."""

    split: str | None = None
    labels: Mapping[str, str | None] = {}  # The value for each label's name, or None where it is unknown.
    identity: str | None = None
    box: Box | None = None


class NameReader(DatasetReader):
    """A subclass overrides `describe`. Unless there are split lists, the sources are read once, as they come."""

    has_label_files = False
    split_origin = "the images' folders, if any is named for one"  # In words.

    def describe(self, member: Member) -> Annotation:
        """Return what a file's name says. One without labels is rejected."""
        raise NotImplementedError

    def split_of(self, member: Member) -> str | None:
        """Return the split that a folder in the source is named for, or else the source itself."""
        return split_in(member.inner) or split_in(member.name)

    def read_label_files(self) -> None:
        """Read whatever `describe` needs."""

    def open(self) -> None:
        self.read_label_files()
        self.labels = self.kept(self.labels)
        if split_lists := self._read_split_lists():
            self._join([self._described_files(), *split_lists])
        else:
            self.choices.require_among(())
            self.account.labels = {name: describe_label(Column.of([]), info) for name, info in self.labels.items()}
            self.account.split_origins = [self.split_origin]

    def items(self) -> Iterator[DatasetInput]:
        if self._faces:
            return super().items()
        return self._inputs(member for member in self.sources.members() if not is_side_file(member.name))

    def _inputs(self, members: Iterator[Member]) -> Iterator[DatasetInput]:
        @lru_cache(MAX_CACHED_LABELS)
        def packed_labels(*pairs: tuple[str, str | None]) -> tuple[str, str | None]:
            labels = packed(dict(pairs), self.labels)
            return labels, None if labels.strip(LABEL_SEPARATOR) else reasons.NO_LABEL

        for member in members:
            split, labels, identity, box = self.describe(member)
            text, fault = packed_labels(*labels.items())
            yield DatasetInput(member.name, split, identity, text, box, fault, member)

    def _described_files(self) -> Annotations:
        """Return what the files' names say, as a table with a row for each file."""
        fields = (input[1:-1] for input in self._inputs(self.members()))
        splits, identities, packed_labels, boxes, faults = list(zip(*fields, strict=True)) or [()] * 5
        combinations = Column.of(packed_labels)
        values = [text.split(LABEL_SEPARATOR) for text in combinations.names]
        labels = {
            name: combinations.renamed([row[position] or None for row in values])
            for position, name in enumerate(self.labels)
        }
        return Annotations(
            Table("", {}, {}, np.arange(len(splits))),
            paths={"": Column.filled(None, len(splits))},
            labels=labels,
            splits=Column.of([split or NO_SPLIT for split in splits]),
            identities=Column.of(identities),
            boxes=np.array([box or [NO_BOX] * 4 for box in boxes], np.int32) if any(boxes) else None,
            faults=Column.of(faults),
            files=np.arange(len(splits), dtype=np.int32),
            split_origin=self.split_origin,
        )
