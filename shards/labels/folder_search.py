"""Picking, among the files that have a row's name, the one in the folder that the row means.

A row's folder is looked for beside the table, then from the top of a source, and last by the end of its path. That is
decided once for a folder, and not for each row, so that a stray file elsewhere cannot stand in for a missing one.
"""

import posixpath
import re
from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shards.groups import Ints, Members, repeated
from shards.labels.splits import usual_name
from shards.sources import SPLIT, clean_name
from shards.sources.catalog import Folder
from shards.tables.column import NONE, Column

MISSING = NONE
AMBIGUOUS = -2
SMALL_TABLE = 20  # A table is small if there are so many files for each of its rows. It must not cost a pass over them.

_FOREIGN = re.compile(r"/|~|\.\./|\w:")  # How a path begins that leads from somewhere else than the sources.

Parts = tuple[str, ...]
FoldersAt = Mapping[Hashable, Ints]  # The numbers of the folders that go by each name.


class FolderTree:
    """The folders of some files, by every name that a row may have for them. All tables share what is worked out."""

    def __init__(self, folders: Sequence[Folder], folder_of_file: Ints) -> None:
        self.folders = folders
        self.folder_of_file = folder_of_file
        self.files = Members(folder_of_file, len(folders))
        self._by_ending: dict[int, FoldersAt] = {}

    @cached_property
    def by_path(self) -> FoldersAt:
        return _grouped(folder.path for folder in self.folders)

    @cached_property
    def by_name(self) -> FoldersAt:
        return _grouped(folder.name for folder in self.folders)

    @cached_property
    def by_inner(self) -> FoldersAt:
        return _grouped(folder.inner for folder in self.folders)

    @cached_property
    def parts(self) -> list[Parts]:
        return [_parts(folder.path) for folder in self.folders]

    @cached_property
    def inner_depths(self) -> Ints:
        return np.array([len(_parts(folder.inner)) for folder in self.folders])

    def by_ending(self, depth: int) -> FoldersAt:
        """Return the folders by the last `depth` parts of their paths."""
        if depth not in self._by_ending:
            self._by_ending[depth] = _grouped(_end(path, depth) for path in self.parts)
        return self._by_ending[depth]

    def shared_depth(self, path: Parts) -> int:
        """Return how many of the last parts of `path` some folder ends with."""
        depth = 0
        while depth < len(path) and _end(path, depth + 1) in self.by_ending(depth + 1):
            depth += 1
        return depth


class FileNames:
    """The files' own names in one spelling."""

    def __init__(self, names: pa.Array | pa.ChunkedArray) -> None:
        self.column = Column.of(names)
        self.files = Members(self.column.codes, len(self.column.texts))
        self._lookups = 0

    def codes_of(self, names: pa.Array) -> Ints:
        """Return each name's code, or NONE. Arrow hashes all the files' names each time, so many tables get a dict."""
        self._lookups += 1
        if self._lookups > SMALL_TABLE and SMALL_TABLE * len(names) < len(self.column.texts):
            return np.array([self._code_of.get(name, NONE) for name in names.to_pylist()], np.int32)
        codes: Ints = pc.index_in(names, self.column.texts).fill_null(NONE).to_numpy()
        return codes

    @cached_property
    def _code_of(self) -> dict[str, int]:
        return {name: code for code, name in enumerate(self.column.texts.to_pylist())}


class _Ending(NamedTuple):
    """How much of a row's folder is also the end of some file's folder. The greater is the surer."""

    depth: int  # In folders.
    is_whole: bool  # Whether that is all of the row's folder.
    is_foreign: bool


class FolderSearch:
    """One search, for rows that each have a folder and the code of a name among `FileNames`."""

    def __init__(
        self, tree: FolderTree, names: FileNames, row_folders: Column, row_names: Ints, is_allowed: NDArray[np.bool_]
    ) -> None:
        """Only the folders that `is_allowed` are looked in."""
        self._tree = tree
        self._names = names
        self._row_folders = row_folders
        self._row_names = row_names
        self._is_allowed = is_allowed
        self._files = np.full(len(row_names), MISSING, np.int32)
        self._open_folders = dict(enumerate(row_folders.names))  # The rows' folders that are still to be placed.

    def run(self, beside: str | None) -> Ints:
        """Return each row's file, or MISSING or AMBIGUOUS. `beside` is the folder that holds the table."""
        if beside is not None:
            places = {n: posixpath.normpath(posixpath.join(beside, name)) for n, name in self._open_folders.items()}
            self._look(places, self._tree.by_path, self._is_allowed)
        for folders_at in (self._tree.by_name, self._tree.by_inner):
            self._look({n: clean_name(name) for n, name in self._open_folders.items()}, folders_at, self._is_allowed)

        paths = {number: _parts(name) for number, name in self._open_folders.items()}
        for ending, numbers in self._by_ending(paths):
            ends = {number: _end(paths[number], ending.depth) for number in numbers}
            rows = self._look(ends, self._tree.by_ending(ending.depth), self._allowed_for(ending))
            if not ending.is_whole:
                self._drop_doubtful(rows, paths, ending.depth)
        return self._files

    def _look(self, row_places: Mapping[int, Hashable], folders_at: FoldersAt, is_allowed: NDArray[np.bool_]) -> Ints:
        """Match the rows of some folders with the files of the same name and place. Return the rows that fit any."""
        number_of = {place: number for number, place in enumerate(set(row_places.values()) & folders_at.keys())}
        if not number_of:
            return np.zeros(0, np.intp)
        place_of_folder = np.full(len(is_allowed), NONE)
        for place, number in number_of.items():
            place_of_folder[folders_at[place]] = number
        place_of_folder[~is_allowed] = NONE

        name_count = len(self._names.column.texts)
        files = self._candidates(np.flatnonzero(place_of_folder != NONE))
        file_keys = place_of_folder[self._tree.folder_of_file[files]] * name_count + self._names.column.codes[files]
        files, file_keys = files[file_keys >= 0], file_keys[file_keys >= 0]
        of_folders = [number_of.get(row_places.get(n), NONE) for n in range(len(self._row_folders.texts))]
        row_keys = self._row_folders.spread(of_folders, NONE) * name_count + self._row_names  # Negative with no place.

        positions = pc.index_in(row_keys, pa.array(file_keys)).fill_null(NONE).to_numpy()
        rows = np.flatnonzero(positions != NONE)
        self._files[rows] = np.where(repeated(file_keys), AMBIGUOUS, files)[positions[rows]]
        for number in np.flatnonzero(np.bincount(self._row_folders.codes[rows])).tolist():
            del self._open_folders[number]
        return rows

    def _candidates(self, folders: Ints) -> Ints:
        """Return files among which are all those of `folders` that have a row's name."""
        file_count = len(self._tree.folder_of_file)
        if SMALL_TABLE * len(self._row_names) >= file_count:
            return np.arange(file_count)
        names = np.unique(self._row_names)
        if self._tree.files.count(folders) < self._names.files.count(names):
            return self._tree.files.of(folders)
        return self._names.files.of(names)

    def _by_ending(self, paths: Mapping[int, Parts]) -> list[tuple[_Ending, list[int]]]:
        """Group the rows' folders by their ending, the surest first."""
        groups: dict[_Ending, list[int]] = {}
        for number, path in paths.items():
            depth = self._tree.shared_depth(path)
            is_foreign = bool(path and _FOREIGN.match(f"{self._open_folders[number]}/"))
            groups.setdefault(_Ending(depth, depth == len(path), is_foreign), []).append(number)
        return sorted(groups.items(), reverse=True)

    def _allowed_for(self, ending: _Ending) -> NDArray[np.bool_]:
        """Rows whose path goes on otherwise get no folder that other rows fit better.

        Nor do they get one that differs from theirs within its source, unless all paths are from another machine.
        """
        is_allowed = self._is_allowed.copy()
        if not ending.is_whole:
            taken = self._tree.folder_of_file[self._files[self._files >= 0]]
            is_allowed[taken] = False
            if len(taken) or not ending.is_foreign:
                is_allowed &= self._tree.inner_depths <= ending.depth
        return is_allowed

    def _drop_doubtful(self, rows: Ints, paths: Mapping[int, Parts], depth: int) -> None:
        """`train/1.jpg` is not `val/1.jpg`. A row that fits several files only in part fits none."""
        self._files[rows[self._files[rows] == AMBIGUOUS]] = MISSING
        rows = rows[self._files[rows] >= 0]
        row_folders, of_rows = np.unique(self._row_folders.codes[rows], return_inverse=True)
        file_folders, of_files = np.unique(self._tree.folder_of_file[self._files[rows]], return_inverse=True)
        all_paths = [*map(paths.__getitem__, row_folders.tolist()), *(self._tree.parts[n] for n in file_folders)]
        splits = Column.of([_split_above(path, depth) for path in all_paths]).codes
        own, found = splits[of_rows], splits[len(row_folders) + of_files]
        self._files[rows[(own != NONE) & (found != NONE) & (own != found)]] = MISSING


def _grouped(names: Iterable[Hashable]) -> FoldersAt:
    numbers: dict[Hashable, list[int]] = {}
    for number, name in enumerate(names):
        numbers.setdefault(name, []).append(number)
    return {name: np.array(of_name) for name, of_name in numbers.items()}


def _parts(folder: str) -> Parts:
    return tuple(part for part in folder.lower().split("/") if part not in ("", ".", ".."))


def _end(path: Parts, depth: int) -> Parts:
    return path[max(0, len(path) - depth) :]


def _split_above(path: Parts, depth: int) -> str | None:
    """Return the split that the folder above the last `depth` of a path is named for."""
    above = path[-depth - 1] if len(path) > depth else ""
    return usual_name(above) if SPLIT.fullmatch(above) else None
