"""Walking a dataset's inputs once, and dealing them out as tasks for the workers."""

import re
from collections.abc import Iterable, Iterator, Mapping

import xxhash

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
            job = Job(self.count, item.source, entry.split, entry.identity, labels, entry.box, reason, b"")
            self._digest.update(f"{job[1:-1]}{member and member.size}".encode())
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

    def walk(self) -> None:
        for _ in self._jobs():
            pass

    def tasks(self, part: Part) -> Iterator[Task]:
        """The inputs that belong to `part` and are not yet in its spool."""
        done = part.reached()
        jobs: list[Job] = []
        weight, position = 0, 0.0
        for job, item in self._jobs():
            if self.count == done[0] and self.reached() != done:
                raise changed(part.folder.parents[1])
            if self.count <= done[0] or job.ordinal // TASK_JOBS % part.of != part.number:
                continue
            if item.member:
                position = item.member.position
                if not job.reason:
                    job, weight = job._replace(content=item.member.portable()), weight + item.member.size
            jobs.append(job)
            if len(jobs) == TASK_JOBS or weight >= TASK_BYTES:
                yield Task(self._settings, jobs, self.reached(), position)
                jobs, weight = [], 0
        if self.count < done[0]:
            raise changed(part.folder.parents[1])
        if jobs:
            yield Task(self._settings, jobs, self.reached(), position)


def changed(out: object) -> InputError:
    return InputError(
        f"The sources' files or labels are not those that {out} was built from. "
        "Put them back as they were, or build into another --out."
    )
