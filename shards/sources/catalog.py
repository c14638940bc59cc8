"""The names of all of the sources' files, listed before any work so that a table's rows can be matched to them."""

import os
import shutil
import tempfile
from array import array
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from shards.common.progress import Progress, log
from shards.groups import Ints
from shards.sources.folders import FileRun, file_runs, members_of_run
from shards.sources.member import Member, stamp_of, vanished
from shards.sources.names import clean_name, is_side_file
from shards.sources.walk import Root, Sources

NAMES_AT_ONCE = 65_536  # So many are held as Python's strings.
TABLES = (".csv", ".tsv", ".xlsx", ".xls", ".ods", ".jsonl", ".ndjson", ".parquet")
PERHAPS_TABLES = (".txt", ".lst", ".json")  # Most of these are notes, or belong to a single photo.
MAX_TABLE_DEPTH = 3  # folders
MAX_NOTES_IN_A_FOLDER = 32  # If there are more, they are one for each photo.


class Folder(NamedTuple):
    """Three names for a folder that holds files. None ends with a slash."""

    path: str  # Absolute. An archive counts as a folder.
    name: str  # As its files' names among all the sources begin.
    inner: str  # Within its source.


class FoundTable(NamedTuple):
    """A file among the sources that may be a table of labels."""

    folder: Folder
    name: str
    content: bytes | None  # None if it can be read at its path.


@dataclass
class _Part:
    """The files of one source."""

    root: Root
    count: int = 0
    runs: list[tuple[FileRun, int]] = field(default_factory=list)  # Of a folder, each with its number of files.
    # Of an archive: its stamp, and where each file is, as far as that is known.
    stamp: int = 0
    offsets: "array[int]" = field(default_factory=lambda: array("q"))
    sizes: "array[int]" = field(default_factory=lambda: array("q"))


class Catalog:
    """Numbers files from 0 in the order in which they are added, and lists them again in that order."""

    def __init__(self, sources: Sources) -> None:
        self._sources = sources
        self._parts: list[_Part] = []
        self._number_of_folder: dict[tuple[str, str], int] = {}
        self._folder_numbers = array("i")
        self._name_chunks: list[pa.Array] = []
        self._new_names: list[str] = []
        self._tables: dict[Folder, list[FoundTable]] = {}
        self._notes: dict[Folder, list[FoundTable]] = {}
        self._copies: list[object] = []  # Temporary files, which last as long as they are held.
        self.folders: list[Folder] = []

    @classmethod
    def of(cls, sources: Sources) -> "Catalog":
        """List all inputs of the sources, and note the tables beside them."""
        catalog = cls(sources)
        with closing(Progress("Listed", "files")) as progress:
            for root in catalog.roots():
                if root.is_folder:
                    for run in file_runs(root.path, sources.skip):
                        catalog._add_run(run)
                        progress.advance(len(run.entries), root.start + root.span * run.start)
                    continue
                for member in sources.members_of(root):
                    if is_side_file(member.name):
                        catalog._note_table(*member.inner.rpartition("/")[::2], member)
                    else:
                        catalog.add(member)
                    progress.advance(1, member.position)
        return catalog

    def __len__(self) -> int:
        return len(self._folder_numbers)

    def roots(self) -> Iterator[Root]:
        """Yield each source. The files that are added until the next one must be its own."""
        for root in self._sources.roots:
            is_pipe = not root.is_folder and not os.path.isfile(root.path)
            self._parts.append(_Part(root._replace(path=self._copy_of(root.path)) if is_pipe else root))
            yield self._parts[-1].root

    def add(self, member: Member) -> int:
        """Add a file of the current archive, and return its number."""
        part = self._parts[-1]
        folder, _, name = member.inner.rpartition("/")
        self._folder_numbers.append(self._folder_number(folder))
        self._add_names([name])
        part.count += 1
        part.stamp = member.stamp
        if member.offset is not None:
            part.offsets.append(member.offset)
            part.sizes.append(member.size)
        return len(self) - 1

    @property
    def folder_numbers(self) -> Ints:
        """Each file's position in `folders`."""
        return np.array(self._folder_numbers, np.int32)

    @property
    def names(self) -> pa.ChunkedArray:
        """Each file's own name, without its folder."""
        self._pack_names()
        return pa.chunked_array(self._name_chunks, pa.string())

    @property
    def tables(self) -> list[FoundTable]:
        """The files near the top of a source that may be tables."""
        notes = [found for found in self._notes.values() if len(found) <= MAX_NOTES_IN_A_FOLDER]
        return [table for found in (*self._tables.values(), *notes) for table in found]

    def inner_names(self) -> Iterator[str]:
        """Yield each file's path within its source."""
        names = (name for chunk in self.names.chunks for name in chunk.to_pylist())
        for number, name in zip(self._folder_numbers, names, strict=True):
            folder = self.folders[number].inner
            yield f"{folder}/{name}" if folder else name

    def members(self) -> Iterator[Member]:
        """Yield the files, so that they can be read."""
        inner_names = self.inner_names()
        for part in self._parts:
            names = islice(inner_names, part.count)
            if part.root.is_folder:
                yield from part.root.placed(_members_of_folder(part, names))
            elif len(part.offsets) == part.count:
                yield from part.root.placed(_members_at_offsets(part, names))
            else:
                yield from self._members_listed_again(part, names)

    def _members_listed_again(self, part: _Part, names: Iterator[str]) -> Iterator[Member]:
        _require_unchanged(part)
        wanted = next(names, None)
        for member in self._sources.members_of(part.root):
            if member.inner == wanted:
                yield member
                wanted = next(names, None)

    def _add_run(self, run: FileRun) -> None:
        folder = run.prefix.removesuffix("/")
        entries = []
        for entry in run.entries:
            if is_side_file(entry):
                self._note_table(folder, entry, None)
            else:
                entries.append(entry)
        are_plain = "".join(entries).isascii() and not any("\\" in entry for entry in entries)
        self._add_names(entries if are_plain else [clean_name(entry) for entry in entries])
        if entries:
            self._folder_numbers.extend(array("i", [self._folder_number(folder)]) * len(entries))
        part = self._parts[-1]
        part.count += len(entries)
        # The names are kept twice only where the file system spells them otherwise.
        part.runs.append((run._replace(entries=[] if are_plain else entries), len(entries)))

    def _folder(self, inner: str) -> Folder:
        root = self._parts[-1].root
        name = root.name_of(f"{inner}/" if inner else "").removesuffix("/")
        return Folder(os.path.normpath(f"{root.path}/{inner}"), name, inner)

    def _folder_number(self, inner: str) -> int:
        key = (self._parts[-1].root.path, inner)
        if key not in self._number_of_folder:
            self._number_of_folder[key] = len(self.folders)
            self.folders.append(self._folder(inner))
        return self._number_of_folder[key]

    def _add_names(self, names: list[str]) -> None:
        self._new_names += names
        if len(self._new_names) >= NAMES_AT_ONCE:
            self._pack_names()

    def _pack_names(self) -> None:
        if self._new_names:
            self._name_chunks.append(pa.array(self._new_names, pa.string()))
            self._new_names = []

    def _note_table(self, inner_folder: str, name: str, archived: Member | None) -> None:
        is_note = name.lower().endswith(PERHAPS_TABLES)
        if not (is_note or name.lower().endswith((*TABLES, ".mat"))) or inner_folder.count("/") >= MAX_TABLE_DEPTH:
            return
        folder = self._folder(inner_folder)
        found = (self._notes if is_note else self._tables).setdefault(folder, [])
        if (is_note and len(found) > MAX_NOTES_IN_A_FOLDER) or (archived and archived.fault):
            return
        found.append(FoundTable(folder, name, archived.read() if archived else None))

    def _copy_of(self, pipe: str) -> str:
        """A pipe can be read only once. Its copy has no name, so even a kill leaves nothing behind."""
        log.info(f"Copying {pipe} to disk, since its files must be listed before they are read.")
        folder = self._sources.skip
        while not os.path.isdir(folder):
            folder = os.path.dirname(folder)
        copy = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        with open(pipe, "rb") as stream:
            shutil.copyfileobj(stream, copy)
        copy.flush()
        self._copies.append(copy)
        return f"/dev/fd/{copy.fileno()}"


def _members_of_folder(part: _Part, names: Iterator[str]) -> Iterator[Member]:
    for run, count in part.runs:
        entries = [name.removeprefix(run.prefix) for name in islice(names, count)]
        yield from members_of_run(run._replace(entries=run.entries or entries), part.root.path)


def _members_at_offsets(part: _Part, names: Iterator[str]) -> Iterator[Member]:
    """The files of a plain tar are read without parsing its headers again."""
    if not part.count:
        return
    _require_unchanged(part)
    with open(part.root.path, "rb", buffering=0) as file:
        for number, (name, offset, size) in enumerate(zip(names, part.offsets, part.sizes, strict=True)):
            read = partial(os.pread, file.fileno(), size, offset)
            yield Member(name, part.root.path, size, read, number / part.count, stamp=part.stamp)


def _require_unchanged(part: _Part) -> None:
    try:
        stamp = stamp_of(os.stat(part.root.path))
    except OSError as error:
        raise vanished(part.root.path, error.strerror) from None
    if stamp != part.stamp:
        raise vanished(part.root.path, "it has been changed")
