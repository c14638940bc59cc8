"""Finding the file that each row of a table means: by its name here, and by its folder in `folder_search`."""

import difflib
import os
import posixpath
import re
import unicodedata
from collections.abc import Callable, Sequence
from functools import cached_property
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shards.groups import Ints
from shards.labels.folder_search import AMBIGUOUS, MISSING, FileNames, FolderSearch, FolderTree
from shards.labels.splits import shared_start, split_in, splits_of_folders, usual_name
from shards.sources import clean_name
from shards.sources.catalog import Folder
from shards.tables.column import NONE, Column
from shards.tables.names import IMAGE_EXTENSION

__all__ = ["AMBIGUOUS", "MISSING", "FileIndex", "folders_and_names"]

MAX_NAMES_COMPARED = 2_000

_URL = re.compile(r"^\w+://[^/]*([^?#]*).*", re.DOTALL)

Spelling = Callable[[pa.Array], pa.Array]  # Gives the form in which names are compared.


def _as_written(names: pa.Array) -> pa.Array:
    return names


def _stems(names: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(pc.utf8_lower(names), r"\.[^.]*$", "")


def _numbers(names: pa.Array) -> pa.Array:
    """A spreadsheet makes `1`, and pandas `1.0`, of `000001`."""
    return pc.replace_substring_regex(names, r"^0*(\d+)(\.0)?$", r"\1")


def _numbered_stems(names: pa.Array) -> pa.Array:
    return _numbers(_stems(names))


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
        self._tree = FolderTree(folders, folder_numbers)
        self._names = names
        self._spelled: dict[Spelling, FileNames] = {}

    @classmethod
    def of_paths(cls, paths: Column) -> "FileIndex":
        """Index the distinct texts of a column of paths. The folder that they all lie in counts as their source."""
        folders, names = folders_and_names(paths)
        cleaned = list(map(clean_name, folders.names))
        depth = len(shared_start(cleaned))
        described = [
            Folder(os.path.abspath(written) if written else "", name, "/".join(name.split("/")[depth:]))
            for written, name in zip(folders.names, cleaned, strict=True)
        ]
        return cls(described, folders.codes, names)

    def __len__(self) -> int:
        return len(self._names)

    def path_of(self, file: int) -> str:
        """Return a file's name among all the sources."""
        return posixpath.join(self.folders[self._tree.folder_of_file[file]].name, self._names[file].as_py())

    @cached_property
    def splits(self) -> Column:
        """The split that each file's folders name, where those differ between the files."""
        return self._folder_splits.take(self._tree.folder_of_file)

    @cached_property
    def _folder_splits(self) -> Column:
        within_sources = Column.of(splits_of_folders([folder.inner for folder in self.folders]))
        return within_sources.or_else(Column.of(splits_of_folders([folder.name for folder in self.folders])))

    def match(
        self, paths: Column, beside: str | None = None, splits: Column | None = None, table_split: str | None = None
    ) -> Ints:
        """Return each row's file, or MISSING or AMBIGUOUS.

        `beside` is the folder that holds the table, and `table_split` the split that it is named for. If some rows fit
        several files, each row is looked for only in the folders of the split that `splits` gives it.
        """
        files = self._match_rows(paths, beside, self._folders_for(paths, beside, table_split))
        if splits is None or not (files == AMBIGUOUS).any():
            return files
        row_splits = splits.mapped(usual_name)
        for code, split in enumerate(row_splits.names):
            if (is_allowed := self._folders_of(split)).any():
                is_in_split = row_splits.codes == code
                files[is_in_split] = self._match_rows(paths.only(is_in_split).compacted(), beside, is_allowed)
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

    def _folders_of(self, split: str) -> NDArray[np.bool_]:
        splits = self._folder_splits
        return splits.spread([usual_name(name) == usual_name(split) for name in splits.names], False)

    @cached_property
    def _last_splits(self) -> Column:
        """The split that each folder, or the nearest above it in the sources, is named for."""
        upwards = ("/".join(reversed(folder.name.split("/"))) for folder in self.folders)
        return Column.of([split_in(f"{path}/") for path in upwards]).mapped(usual_name)

    def _folders_for(self, paths: Column, beside: str | None, table_split: str | None) -> NDArray[np.bool_]:
        """A split's table is not about another split's folders, unless its rows say so or every name is unique."""
        everywhere = np.ones(len(self.folders), bool)
        folder_split = split_in(f"{posixpath.basename(beside or '')}/")
        if not (folder_split or table_split) or paths.matches(r"[/\\]").any():
            return everywhere
        if folder_split and usual_name(table_split or folder_split) == usual_name(folder_split):
            last = self._last_splits
            is_below = np.array([folder.path.startswith(f"{beside}/") for folder in self.folders], bool)
            return last.spread([name == usual_name(folder_split) for name in last.names], True) | is_below
        has_repeated_names = len(self._in_spelling(pc.utf8_lower).column.texts) < len(self)
        if table_split and has_repeated_names and self._folders_of(table_split).any():
            return self._folders_of(table_split) | ~self._folder_splits.known
        return everywhere

    def _in_spelling(self, spelling: Spelling) -> FileNames:
        if spelling not in self._spelled:
            self._spelled[spelling] = FileNames(spelling(self._names))
        return self._spelled[spelling]

    def _match_rows(self, paths: Column, beside: str | None, is_allowed: NDArray[np.bool_]) -> Ints:
        files = np.full(len(paths.texts), MISSING, np.int32)
        if not len(self) or not len(files):
            return paths.spread(files, MISSING)
        folders, names = folders_and_names(paths)

        def search(rows: Ints, of_files: Spelling, of_rows: Spelling) -> Ints:
            """Match those of `rows` whose name any file has in this spelling, and return the others."""
            if not len(rows):
                return rows
            file_names = self._in_spelling(of_files)
            codes = file_names.codes_of(of_rows(names.take(rows)))
            named = rows[codes != NONE]
            row_folders = folders.only(named).compacted()
            files[named] = FolderSearch(self._tree, file_names, row_folders, codes[codes != NONE], is_allowed).run(
                beside
            )
            return rows[codes == NONE]

        others = search(np.arange(len(files)), pc.utf8_lower, pc.utf8_lower)
        doubtful = np.flatnonzero(files == AMBIGUOUS)  # Letter case may tell their files apart.
        search(doubtful, _as_written, _as_written)
        files[doubtful[files[doubtful] == MISSING]] = AMBIGUOUS

        has_extension = pc.match_substring_regex(names.take(others), f"{IMAGE_EXTENSION}$", ignore_case=True)
        ids = others[~has_extension.to_numpy(zero_copy_only=False)]
        search(search(ids, _stems, pc.utf8_lower), _numbered_stems, _numbers)
        return paths.spread(files, MISSING)
