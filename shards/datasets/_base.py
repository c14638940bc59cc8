"""What every dataset reader is made of."""

import fnmatch
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from shards.errors import InputError
from shards.format import LabelInfo
from shards.settings import BuildSettings
from shards.sources import SPLIT, Member, clean_name
from shards.tables import Table, name_key

ETHNICITY = LabelInfo(classes=["African American", "East Asian", "Caucasian Latin", "Asian Indian"])
FILE_COLUMN = "file|path|filename|file_name"
GENDER = LabelInfo(classes=["female", "male"])
GENDERS = {"f": "female", "female": "female", "m": "male", "male": "male", "u": None}
PAPERWORK = (".csv", ".tsv", ".txt", ".xml", ".json", ".md", ".xls", ".xlsx", ".pdf", ".yaml", "license", "readme")


class Entry(NamedTuple):
    """What a dataset says about one face."""

    split: str | None = None
    labels: Mapping[str, str | None] = {}
    identity: str | None = None
    box: tuple[int, int, int, int] | None = None
    fault: str | None = None


class Item(NamedTuple):
    """One input of a build. It ends up in the index or in rejected.csv."""

    source: str
    entry: Entry
    member: Member | None = None


class LabelFiles:
    """The paths after --labels or, with none, the folders in and around the sources."""

    def __init__(self, given: Sequence[Path], sources: Sequence[Path]) -> None:
        self._named = [path for path in given if not path.is_dir()]
        self._folders = [path for path in given if path.is_dir()]
        for source in sources:
            self._folders += [source] * source.is_dir()
            if not source.is_dir() or SPLIT.fullmatch(source.resolve().name):
                self._folders.append(source.resolve().parent)
        self._unused = set(self._named)
        self.used: set[str] = set()

    def find(self, pattern: str, named: str = "*", *, required: bool = True) -> list[Path]:
        """The unclaimed files named on the command line that fit `named`, else those in a folder that fit `pattern`."""
        found = [path for path in self._named if path in self._unused and fnmatch.fnmatch(path.name.lower(), named)]
        for folder in self._folders:
            inside = (folder / name for name in sorted(os.listdir(folder)) if not name.startswith((".", "~")))
            found = found or [path for path in inside if fnmatch.fnmatch(path.name.lower(), pattern.lower())]
        if required and not found:
            looked = ", ".join(dict.fromkeys(map(str, self._folders)))
            raise InputError(f"Found no label file like {pattern} in {looked}. Name it, or its folder, with --labels.")
        self._unused -= set(found)
        self.used.update(map(os.path.abspath, found))
        return found

    def check_all_used(self, format: str) -> None:
        if self._unused:
            raise InputError(
                f"--format {format} has no use for the label file {min(self._unused)}; see docs/datasets.md."
            )


class Dataset:
    """A format: a module of this package with a subclass called `Reader`."""

    labels: dict[str, LabelInfo] = {}  # The first is the main one. A label with no classes takes those that turn up.
    detector = "yunet"
    has_boxes = False
    has_several_faces = False  # Whether some image has more than one box.
    face_ratios: dict[str, float] = {}  # How much of an uncropped image the face spans, by image size or for `any`.
    reads_tars = False  # Whether tars inside a source folder are opened.
    layout = ""  # Shown when most inputs have no label.

    def __init__(self, files: LabelFiles, settings: BuildSettings) -> None:
        self.files = files

    def describe(self, member: Member) -> Iterable[Entry]:
        raise NotImplementedError

    def items(self, members: Iterable[Member]) -> Iterator[Item]:
        for member in members:
            name = member.name
            if name.lower().endswith(PAPERWORK) and ("/" not in member.inner or member.content in self.files.used):
                continue
            for entry in self.describe(member):
                yield Item(name, entry, member)


class ListedDataset(Dataset):
    """A dataset whose label files list its images, so that an image may be missing or listed twice."""

    def __init__(self, files: LabelFiles, settings: BuildSettings) -> None:
        super().__init__(files, settings)
        self.listed: dict[str, tuple[Entry, ...]] = {}
        self._found: dict[str, str] = {}
        self._examples: dict[tuple[str, bool], str] = {}
        self._shared: dict[tuple[tuple[str, str | None], ...], Mapping[str, str | None]] = {}

    def add(self, name: str, entry: Entry) -> None:
        entry = entry._replace(labels=self._shared.setdefault(tuple(entry.labels.items()), entry.labels))
        others = self.listed.get(name, ())
        twins = [other for other in others if other.box == entry.box]
        if any(_disagree(twin, entry) for twin in twins):
            entry = entry._replace(fault="conflicting rows")
            others = tuple(other._replace(fault=entry.fault) if other in twins else other for other in others)
        elif twins and entry.labels.keys() - twins[0].labels.keys():  # Another table, with other labels.
            known = {label: value for label, value in twins[0].labels.items() if value}
            joined = twins[0]._replace(labels={**entry.labels, **known}, identity=twins[0].identity or entry.identity)
            self.listed[name] = tuple(joined if other is twins[0] else other for other in others)
            return
        elif twins:
            entry = entry._replace(fault="repeated row")
        self.has_several_faces |= len(others) > len(twins)
        self.listed[name] = (*others, entry)

    def names(self, member: Member) -> Iterator[str]:
        """What the label files might call this file: its full path, then ever shorter ends of it."""
        name = clean_name(member.content) if isinstance(member.content, str) else member.name
        while name:
            yield name
            name = name.partition("/")[2]

    @cached_property
    def _any_case(self) -> dict[str, str]:
        """Windows and macOS let a table's `A.JPG` stand for `a.jpg`."""
        return {name.lower(): name for name in self.listed}

    def describe(self, member: Member) -> Iterable[Entry]:
        name = next((name for name in self.names(member) if name in self.listed), None)
        name = name or next(filter(None, map(self._any_case.get, map(str.lower, self.names(member)))), None)
        if name is None:
            return [Entry(split_in(member.name), fault="no label: not in the label files")]
        if (first := self._found.setdefault(name, member.name)) != member.name:
            raise InputError(
                f"The label row for {name} fits both {first} and {member.name}. "
                "Give only one of their folders as the source, or write fuller paths in the label file."
            )
        whole = len(name) >= len(member.inner)
        if other := self._examples.get((member.root, not whole)):
            raise InputError(
                f"The label file names one of {other} and {member.name} by its whole path in the source, and the other "
                "only by the end of it, so that may be another file. Write whole paths, or move the stray file away."
            )
        self._examples[member.root, whole] = member.name
        return self.listed[name]

    def items(self, members: Iterable[Member]) -> Iterator[Item]:
        self._found.clear()
        self._examples.clear()
        yield from super().items(members)
        for name in sorted(self.listed.keys() - self._found.keys()):
            for entry in self.listed[name]:
                yield Item(name, entry._replace(fault=entry.fault or "missing file"))


def _disagree(one: Entry, other: Entry) -> bool:
    pairs = [(one.labels[label], other.labels.get(label)) for label in one.labels]
    pairs += [(one.split, other.split), (one.identity, other.identity)]
    return any(name_key(first) != name_key(second) for first, second in pairs if first and second)


def split_of_file(path: str | Path) -> str | None:
    """The split that a name such as `faces-train-000.tar` mentions."""
    return split_in(re.sub(r"[-_. ]", "/", os.path.basename(path)))


def split_in(name: str) -> str | None:
    """The first folder in a path that is named like a split."""
    return next((part.lower() for part in name.split("/")[:-1] if SPLIT.fullmatch(part)), None)


def choice(table: Table, row: Mapping[str, str], column: str, meanings: Mapping[str, str | None]) -> str | None:
    """What a cell stands for; None if it is empty."""
    value = row[column]
    if value and name_key(value) not in meanings:
        raise table.error(f"{column} is {value!r}, and must be empty or one of {', '.join(meanings)}")
    return meanings.get(name_key(value))


def box_in(table: Table, cells: Sequence[str]) -> tuple[int, int, int, int] | None:
    if not any(cells):
        return None
    odd = [cell for cell in cells if not cell.lstrip("-").isdecimal()]
    if odd and all(re.fullmatch(r"[1-9][.,]\d{3}", cell) for cell in odd):
        raise table.error(f"{odd[0]} in the box could be thousands or a fraction; write it with no separator")
    try:
        x, y, w, h = (round(float(cell.replace(",", "."))) for cell in cells)
        if max(map(abs, (x, y, w, h))) < 10**6:
            return x, y, w, h
    except (ValueError, OverflowError):
        pass
    raise table.error(f"the box {list(cells)} is not four numbers of pixels: x, y, width and height")
