"""Finding the file that each row of a table means.

A row's folder is looked for beside the table, then from the top of a source, and last by the end of its path. That is
decided once for a folder, and not for each row, so that a stray file elsewhere cannot stand in for a missing one.
"""

import difflib
import posixpath
import re
import unicodedata
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shards.groups import Ints, repeated
from shards.labels.splits import splits_of_folders, usual_name
from shards.sources import SPLIT, clean_name
from shards.sources.catalog import Folder
from shards.tables.column import NONE, Column
from shards.tables.names import IMAGE_EXTENSION

MISSING = NONE
AMBIGUOUS = -2
MAX_NAMES_COMPARED = 2_000

_URL = re.compile(r"^\w+://[^/]*([^?#]*).*", re.DOTALL)
_FOREIGN = re.compile(r"/|~|\.\./|\w:")  # How a path begins that leads from somewhere else than the sources.


class _Spelling(NamedTuple):
    """A form in which a row's name for a file may equal the file's own."""

    of_file: Callable[[pa.Array], pa.Array]
    of_row: Callable[[pa.Array], pa.Array]
    is_for_ids: bool = False  # Whether it is only for rows that have no extension.


def _stems(names: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(pc.utf8_lower(names), r"\.[^.]*$", "")


def _as_number(names: pa.Array) -> pa.Array:
    """A spreadsheet makes `1`, and pandas `1.0`, of `000001`."""
    return pc.replace_substring_regex(names, r"^0*(\d+)(\.0)?$", r"\1")


_SPELLINGS = (  # From the strictest.
    _Spelling(lambda names: names, lambda names: names),
    _Spelling(pc.utf8_lower, pc.utf8_lower),
    _Spelling(_stems, pc.utf8_lower, is_for_ids=True),
    _Spelling(lambda names: _as_number(_stems(names)), _as_number, is_for_ids=True),
)


def folders_and_names(paths: Column) -> tuple[Column, pa.Array]:
    """Return the folder and the file's own name for each of the column's distinct texts."""
    texts = paths.texts
    if pc.any(pc.match_substring(texts, "://")).as_py() or not pc.all(pc.string_is_ascii(texts)).as_py():
        texts = pa.array(map(_as_path, paths.names), pa.string())
    rooted = pc.binary_join_element_wise("", pc.replace_substring(texts, "\\", "/"), "/")  # Now each has a slash.
    pairs = pc.split_pattern(rooted, "/", max_splits=1, reverse=True)
    folders = Column.of(pc.list_element(pairs, 0)).mapped(lambda folder: folder[1:])
    return folders, pc.list_element(pairs, 1)


def _as_path(text: str) -> str:
    if url := _URL.match(text):
        text = f"/url{unquote(url[1])}"
    return unicodedata.normalize("NFC", text)


class FileIndex:
    """Some files, numbered from 0, in which a table's paths can be looked up."""

    def __init__(self, folders: Sequence[Folder], folder_numbers: Ints, names: pa.Array | pa.ChunkedArray) -> None:
        """Each file has a position among `folders`, and a name of its own."""
        self.folders = folders
        self.folder_numbers = folder_numbers
        self._names = names
        self._spelled: dict[_Spelling, Column] = {}

    @classmethod
    def of_paths(cls, paths: Column) -> "FileIndex":
        """Index the distinct texts of a column of paths, such as another table's."""
        folders, names = folders_and_names(paths)
        described = [Folder(f"/{name}", name, inner="") for name in map(clean_name, folders.names)]
        return cls(described, folders.codes, names)

    def __len__(self) -> int:
        return len(self.folder_numbers)

    def path_of(self, file: int) -> str:
        """Return a file's name among all the sources."""
        return posixpath.join(self.folders[self.folder_numbers[file]].name, self._names[file].as_py())

    @cached_property
    def splits(self) -> Column:
        """The split that each file's folders name, where those differ between the files."""
        within_sources = Column.of(splits_of_folders([folder.inner for folder in self.folders]))
        with_sources = Column.of(splits_of_folders([folder.name for folder in self.folders]))
        return within_sources.or_else(with_sources).take(self.folder_numbers)

    def match(self, paths: Column, beside: str | None = None, splits: Column | None = None) -> Ints:
        """Return each row's file, or MISSING or AMBIGUOUS. `beside` is the folder that holds the table.

        If some rows fit several files, each row is looked for only in the folders of the split that `splits` gives it.
        """
        files = paths.spread(self._match_texts(paths, beside, np.ones(len(self), bool)), MISSING)
        if splits is None or not (files == AMBIGUOUS).any():
            return files
        row_splits = splits.mapped(usual_name)
        file_splits = self.splits.mapped(usual_name)
        for code, split in enumerate(row_splits.names):
            if split in file_splits.names:
                is_in_split = row_splits.codes == code
                its_paths = paths.only(is_in_split).compacted()
                is_allowed = file_splits.codes == file_splits.names.index(split)
                files[is_in_split] = its_paths.spread(self._match_texts(its_paths, beside, is_allowed), MISSING)
        return files

    def nearest(self, path: str, count: int = 1) -> list[str]:
        """Return the files whose names are most like `path`, to show beside a row that fits none, or several."""
        _, own_name = folders_and_names(Column.of([path]))
        stem = _stems(own_name)[0].as_py()
        similar = pc.indices_nonzero(pc.starts_with(self._names, stem, ignore_case=True))[:MAX_NAMES_COMPARED]
        files = similar.to_pylist() or range(0, len(self), 1 + len(self) // MAX_NAMES_COMPARED)
        names = [self.path_of(file) for file in files]
        same_name = [name for name in names if posixpath.splitext(posixpath.basename(name))[0].lower() == stem]
        return difflib.get_close_matches(path.replace("\\", "/"), same_name or names, count, cutoff=0)

    def _match_texts(self, paths: Column, beside: str | None, is_allowed: NDArray[np.bool_]) -> Ints:
        """A row is matched in the strictest spelling in which any file has its name."""
        files = np.full(len(paths.texts), MISSING, np.int32)
        if not len(self) or not len(files):
            return files
        folders, names = folders_and_names(paths)
        rows = np.arange(len(files))
        are_ids = False
        for spelling in _SPELLINGS:
            if spelling.is_for_ids and not are_ids:
                is_id = pc.invert(pc.match_substring_regex(names, f"{IMAGE_EXTENSION}$", ignore_case=True))
                rows, names, are_ids = rows[is_id.to_numpy(zero_copy_only=False)], names.filter(is_id), True
            if not len(rows):
                break
            if spelling not in self._spelled:
                self._spelled[spelling] = Column.of(spelling.of_file(self._names))
            file_names = self._spelled[spelling].where(is_allowed)
            name_codes = pc.index_in(spelling.of_row(names), file_names.texts).fill_null(NONE).to_numpy()
            is_named = name_codes != NONE
            search = _FolderSearch(self, file_names, folders.take(rows[is_named]).compacted(), name_codes[is_named])
            files[rows[is_named]] = search.run(beside)
            rows, names = rows[~is_named], names.filter(~is_named)
        return files


class _Ending(NamedTuple):
    """How much of a row's folder is also the end of some file's folder."""

    depth: int  # In folders.
    is_whole: bool  # Whether that is all of the row's folder.
    is_foreign: bool


class _FolderSearch:
    """Picks, among the files that have a row's name, the one in the folder that the row means."""

    def __init__(self, index: FileIndex, file_names: Column, row_folders: Column, row_names: Ints) -> None:
        self._index = index
        self._file_names = file_names
        self._row_folders = row_folders
        self._row_names = row_names
        self._files = np.full(len(row_names), MISSING, np.int32)
        self._open_folders = dict(enumerate(row_folders.names))  # The rows' folders that are still to be placed.

    def run(self, beside: str | None) -> Ints:
        folders = self._index.folders
        if beside is not None:
            places = {n: posixpath.normpath(posixpath.join(beside, name)) for n, name in self._open_folders.items()}
            self._look(places, [folder.path for folder in folders])
        for file_places in ([folder.name for folder in folders], [folder.inner for folder in folders]):
            self._look({n: clean_name(name) for n, name in self._open_folders.items()}, file_places)
        if self._open_folders:
            self._look_by_endings()
        return self._files

    def _look(self, row_places: Mapping[int, Hashable], file_places: Sequence[Hashable | None]) -> Ints:
        """Match the rows of some folders with the files of the same name and place. Return the rows that fit any."""
        number_of = {place: number for number, place in enumerate(set(row_places.values()) & set(file_places))}
        if not number_of:
            return np.zeros(0, np.intp)
        name_count = len(self._file_names.texts)
        place_of_file = np.array([number_of.get(place, NONE) for place in file_places])[self._index.folder_numbers]
        candidates = np.flatnonzero((place_of_file != NONE) & self._file_names.known)
        file_keys = place_of_file[candidates] * name_count + self._file_names.codes[candidates]

        of_folders = [number_of.get(row_places.get(n), NONE) for n in range(len(self._row_folders.texts))]
        row_keys = self._row_folders.spread(of_folders, NONE) * name_count + self._row_names  # Negative with no place.
        positions = pc.index_in(row_keys, pa.array(file_keys)).fill_null(NONE).to_numpy()
        rows = np.flatnonzero(positions != NONE)
        self._files[rows] = np.where(repeated(file_keys), AMBIGUOUS, candidates)[positions[rows]]
        for number in np.flatnonzero(np.bincount(self._row_folders.codes[rows])).tolist():
            del self._open_folders[number]
        return rows

    def _look_by_endings(self) -> None:
        file_paths = [_parts(folder.path) for folder in self._index.folders]
        row_paths = {number: _parts(name) for number, name in self._open_folders.items()}
        for ending, numbers in self._by_ending(file_paths, row_paths):
            places: list[Hashable | None] = [_end(path, ending.depth) for path in file_paths]
            if not ending.is_whole:
                is_barred = self._barred_folders(ending)
                places = [None if barred else place for place, barred in zip(places, is_barred, strict=True)]
            rows = self._look({number: _end(row_paths[number], ending.depth) for number in numbers}, places)
            if not ending.is_whole:
                self._drop_doubtful(rows, file_paths, row_paths, ending.depth)

    def _by_ending(
        self, file_paths: Sequence[tuple[str, ...]], row_paths: dict[int, tuple[str, ...]]
    ) -> Iterator[tuple[_Ending, list[int]]]:
        """Group the rows' folders by their ending, the surest first."""
        file_endings = {path[start:] for path in file_paths for start in range(len(path) + 1)}
        groups: dict[_Ending, list[int]] = {}
        for number, path in row_paths.items():
            depth = next(len(path) - start for start in range(len(path) + 1) if path[start:] in file_endings)
            is_foreign = bool(_FOREIGN.match(f"{self._open_folders[number]}/")) and bool(path)
            groups.setdefault(_Ending(depth, depth == len(path), is_foreign), []).append(number)
        return iter(sorted(groups.items(), reverse=True))

    def _barred_folders(self, ending: _Ending) -> NDArray[np.bool_]:
        """Rows whose path goes on otherwise get no folder that other rows fit better.

        Unless they are from another machine, they also get none that differs from theirs within its source.
        """
        folders = self._index.folders
        is_barred = np.zeros(len(folders), bool)
        is_barred[self._index.folder_numbers[self._files[self._files >= 0]]] = True
        if not ending.is_foreign:
            is_barred |= [len(_parts(folder.inner)) > ending.depth for folder in folders]
        return is_barred

    def _drop_doubtful(
        self, rows: Ints, file_paths: Sequence[tuple[str, ...]], row_paths: dict[int, tuple[str, ...]], depth: int
    ) -> None:
        """`train/1.jpg` is not `val/1.jpg`. A row that fits several files only in part fits none."""
        self._files[rows[self._files[rows] == AMBIGUOUS]] = MISSING
        rows = rows[self._files[rows] >= 0]
        row_folder_count = len(self._row_folders.texts)
        paths = [*(row_paths.get(number, ()) for number in range(row_folder_count)), *file_paths]
        splits = Column.of([_split_above(path, depth) for path in paths]).codes
        of_rows = splits[self._row_folders.codes[rows]]
        of_files = splits[row_folder_count:][self._index.folder_numbers[self._files[rows]]]
        self._files[rows[(of_rows != NONE) & (of_files != NONE) & (of_rows != of_files)]] = MISSING


def _parts(folder: str) -> tuple[str, ...]:
    return tuple(part for part in folder.lower().split("/") if part not in ("", ".", ".."))


def _end(path: tuple[str, ...], depth: int) -> tuple[str, ...]:
    return path[max(0, len(path) - depth) :]


def _split_above(path: tuple[str, ...], depth: int) -> str | None:
    """Return the split that the folder above the last `depth` of a path is named for."""
    above = path[-depth - 1] if len(path) > depth else ""
    return usual_name(above) if SPLIT.fullmatch(above) else None
