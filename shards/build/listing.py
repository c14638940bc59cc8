"""Walking a dataset's inputs once, and dealing them out as tasks for the workers."""

import re
from collections.abc import Iterable, Iterator, Mapping

import xxhash

from shards.build.earlier import Changed, Indexed, Spooled
from shards.build.extract import Job, Task
from shards.build.spool import Part, labels_json
from shards.datasets import Item
from shards.errors import InputError
from shards.format import MAX_CLASSES
from shards.settings import BuildSettings

TASK_JOBS, TASK_BYTES = 64, 4 << 20
MAX_SPLITS = 1_000
_SPLIT_NAME = re.compile(r"\w[\w -]{0,63}")


class Listing:
    """Counts and digests every input, so that a resumed build or another part can tell that it has the same data."""

    def __init__(self, items: Iterable[Item], settings: BuildSettings) -> None:
        self._items, self._settings = items, settings
        self._digest = xxhash.xxh3_128()
        self._encoded: dict[tuple[tuple[str, str | None], ...], str] = {}
        self._splits: set[str | None] = {None}
        self._classes: dict[str, set[str]] = {}
        self.count = 0

    def reached(self) -> tuple[int, str]:
        return self.count, self._digest.hexdigest()

    def _jobs(self) -> Iterator[tuple[Job, Item]]:
        for item in self._items:
            entry, member = item.entry, item.member
            labels = self._labels(entry.labels)
            self._check_split(entry.split, item.source)
            reason = entry.fault or (member and member.fault) or ("no label" if labels == "{}" else None)
            job = Job(self.count, item.source, entry.split, entry.identity, labels, entry.box, reason)
            self._digest.update(f"{job[1:7]}{member and member.size}".encode())
            self.count += 1
            yield job, item

    def _labels(self, labels: Mapping[str, str | None]) -> str:
        key = tuple(labels.items())
        if (encoded := self._encoded.get(key)) is None:
            keep = self._settings.keep_labels
            known = {name: value for name, value in key if value is not None and (not keep or name in keep)}
            for name, value in known.items():
                (classes := self._classes.setdefault(name, set())).add(value)
                if len(classes) > MAX_CLASSES:
                    raise InputError(
                        f"The label {name!r} has over {MAX_CLASSES:,} values, which is the limit for classes. "
                        "Name the real labels with --keep-labels."
                    )
            if len(self._encoded) > 100_000:
                self._encoded.clear()
            encoded = self._encoded[key] = labels_json(known)
        return encoded

    def _check_split(self, split: str | None, source: str) -> None:
        if split in self._splits:
            return
        self._splits.add(split)
        if not _SPLIT_NAME.fullmatch(split or "") or len(self._splits) > MAX_SPLITS:
            raise InputError(
                f"{source} is in the split {split!r}. A split's name becomes a folder, so it may hold only letters, "
                f"digits, spaces, _ and -, and there may be {MAX_SPLITS:,} splits at most."
            )

    def tasks(self, part: Part, spooled: Spooled) -> Iterator[Task]:
        """The inputs of `part` that are not yet in its spool, and a check of those whose files have been touched."""
        return self._in_tasks(self._jobs_of(part, spooled))

    def _jobs_of(self, part: Part, spooled: Spooled) -> Iterator[tuple[Job, Item]]:
        marks, done, agreed = part.marks(), part.done(), 0
        for job, item in self._jobs():
            if self.count in marks:
                if self.reached() != (self.count, marks[self.count]):
                    raise Changed(agreed, None)
                agreed = self.count
            if job.ordinal // TASK_JOBS % part.of != part.number:
                continue
            if self.count > done:
                yield job, item
            elif item.member and not job.reason:
                expected = spooled.expected(job.ordinal, item.member.stamp)
                if expected is not None:
                    yield job._replace(expected=expected), item
        if self.count < done:
            raise Changed(agreed, None)

    def checks(self, indexed: Indexed) -> Iterator[Task]:
        """For a finished set: a check of each input in its index, and another try at each that it rejected."""

        def jobs() -> Iterator[tuple[Job, Item]]:
            for job, item in self._jobs():
                if not job.reason:
                    yield job._replace(expected=indexed.expected(job.key)), item

        return self._in_tasks(jobs())

    def _in_tasks(self, wanted: Iterable[tuple[Job, Item]]) -> Iterator[Task]:
        jobs: list[Job] = []
        weight, position = 0, 0.0
        for job, item in wanted:
            if member := item.member:
                position = member.position
                if not job.reason:
                    job, weight = job._replace(content=member.portable(), stamp=member.stamp), weight + member.size
            jobs.append(job)
            if len(jobs) == TASK_JOBS or weight >= TASK_BYTES:
                yield Task(self._settings, jobs, self.reached(), position)
                jobs, weight = [], 0
        if jobs:
            yield Task(self._settings, jobs, self.reached(), position)
