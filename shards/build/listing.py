"""Walking a dataset's inputs once, and dealing them out as tasks for the workers."""

import re
from collections.abc import Iterable, Iterator

import xxhash

from shards.build.changes import IndexedInputs, SourcesChanged, SpooledInputs
from shards.build.extract import ExtractTask, ListedInput
from shards.build.records import ListingMark
from shards.build.spool import Part
from shards.datasets import LABEL_SEPARATOR, DatasetReader
from shards.errors import InputError
from shards.format import MAX_CLASSES
from shards.labels.splits import SPLIT_NAME
from shards.labels.values import too_many_classes
from shards.settings import BuildSettings
from shards.sources import Member

INPUTS_PER_TASK = 64  # Parts also take turns in runs of this many.
BYTES_PER_TASK = 4 << 20
REJECTED_PER_TASK = 4_096  # An input that is rejected unread is next to no work.
MAX_SPLITS = 1_000

_InputWithFile = tuple[ListedInput, Member | None]


class Listing:
    """Counts and digests every input, so that a resumed build or another part can tell that it has the same data.

    It can be walked only once, by either `extraction_tasks` or `comparison_tasks`.
    """

    def __init__(self, dataset: DatasetReader, settings: BuildSettings) -> None:
        self._items = dataset.items()
        self._settings = settings
        self._count = 0
        self._digest = xxhash.xxh3_128()
        self._splits_seen: set[str | None] = {None}
        self._digest.update(repr(list(dataset.labels)).encode())
        # For the labels whose classes turn up on the way: each one's position, its name and its classes so far.
        self._open_labels: list[tuple[int, str, set[str]]] = [
            (position, name, {""})
            for position, (name, info) in enumerate(dataset.labels.items())
            if not info.classes and not info.numeric
        ]

    def mark(self) -> ListingMark:
        """Return the point that the walk has reached."""
        return ListingMark(self._count, self._digest.hexdigest())

    def extraction_tasks(self, part: Part, spooled: SpooledInputs) -> Iterator[ExtractTask]:
        """Yield the inputs of `part` that are not yet in its spool, and a check of those whose files were touched."""
        return self._in_tasks(self._inputs_to_extract(part, spooled))

    def comparison_tasks(self, indexed: IndexedInputs) -> Iterator[ExtractTask]:
        """For a finished set, yield a check of each input in its index, and another try at each that it rejected."""
        return self._in_tasks(self._inputs_to_compare(indexed))

    def _inputs_to_extract(self, part: Part, spooled: SpooledInputs) -> Iterator[_InputWithFile]:
        earlier_marks = {mark.count: mark for mark in part.marks()}
        inputs_done = part.inputs_done()
        known_unchanged = 0  # So many inputs are listed just as they were before.
        for listed, member in self._walk():
            if self._count in earlier_marks:
                if self.mark() != earlier_marks[self._count]:
                    raise SourcesChanged(ordinal=known_unchanged)
                known_unchanged = self._count
            part_number = (listed.ordinal // INPUTS_PER_TASK) % part.of
            if part_number != part.number:
                continue
            if listed.ordinal >= inputs_done:
                yield listed, member
            elif member and not listed.reason:
                expected_hash = spooled.expected_hash(listed.ordinal, member.stamp)
                if expected_hash is not None:
                    yield listed._replace(expected_hash=expected_hash), member
        if self._count < inputs_done:
            raise SourcesChanged(ordinal=known_unchanged)

    def _inputs_to_compare(self, indexed: IndexedInputs) -> Iterator[_InputWithFile]:
        for listed, member in self._walk():
            if not listed.reason:
                yield listed._replace(expected_hash=indexed.claim_hash(listed.key)), member

    def _in_tasks(self, wanted: Iterable[_InputWithFile]) -> Iterator[ExtractTask]:
        """Give each input its file's content, and group the inputs into tasks."""
        inputs: list[ListedInput] = []
        to_read = total_bytes = 0
        fraction_done = 0.0
        for listed, member in wanted:
            if member:
                fraction_done = member.position
                if not listed.reason:
                    listed = listed._replace(content=member.portable(), stamp=member.stamp)
                    to_read += 1
                    total_bytes += member.size
            inputs.append(listed)
            if to_read == INPUTS_PER_TASK or len(inputs) == REJECTED_PER_TASK or total_bytes >= BYTES_PER_TASK:
                yield ExtractTask(self._settings, inputs, self.mark(), fraction_done)
                inputs = []
                to_read = total_bytes = 0
        if inputs:
            yield ExtractTask(self._settings, inputs, self.mark(), fraction_done)

    def _walk(self) -> Iterator[_InputWithFile]:
        """Yield every input, once it has been checked, counted and added to the digest."""
        for source, split, identity, labels, box, fault, member in self._items:
            self._check_classes(labels)
            self._check_split(split, source)
            reason = fault or (member.fault if member else None)

            # The manifest stores the digest, so the text that goes into it is part of the format.
            description = (source, split, identity, labels, box, reason)
            size = member.size if member else None
            self._digest.update(f"{description}{size}".encode())
            listed = ListedInput(self._count, *description)
            self._count += 1
            yield listed, member

    def _check_classes(self, labels: str) -> None:
        for position, name, classes in self._open_labels:
            classes.add(labels.split(LABEL_SEPARATOR)[position])
            if len(classes) > MAX_CLASSES + 1:  # One of them is no class.
                raise too_many_classes(name)

    def _check_split(self, split: str | None, source: str) -> None:
        if split in self._splits_seen:
            return
        self._splits_seen.add(split)
        if not re.fullmatch(SPLIT_NAME, split or "") or len(self._splits_seen) > MAX_SPLITS:
            raise InputError(
                f"{source} is in the split {split!r}. A split's name becomes a folder, so it may hold only letters, "
                f"digits, spaces, _ and -, and there may be {MAX_SPLITS:,} splits at most."
            )
