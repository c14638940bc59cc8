"""The user's own tables, with any columns, in any format that `shards.tables` reads."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from shards.datasets._label_files import files_like, one_format_each
from shards.datasets._reader import DatasetReader
from shards.errors import InputError
from shards.format import DUPLICATES, REJECTED
from shards.labels.annotations import Annotations, name_splits
from shards.labels.splits import split_in, split_of_file
from shards.sources.catalog import PERHAPS_TABLES, TABLES
from shards.tables.table import NotAboutImages
from shards.tables.workbooks import SHEET_MARK

# How a .txt or .json file that holds labels is usually called. One that is named for a split will do too.
_LABEL_FILE_NAME = re.compile(r"label|list|annot|attr|metadata|identit|split|partition|^gt|truth", re.IGNORECASE)
_NO_LABEL_FILE_NAME = re.compile(rf"submission|readme|^{REJECTED}|^{DUPLICATES}|^index\.parquet", re.IGNORECASE)


class CsvReader(DatasetReader):
    """Reads the tables that are given, or else those that it finds. Rows about the same image are joined."""

    layout = "the paths in the table's `file` column"

    def read_tables(self) -> list[Annotations]:
        given = self.files.take_rest()
        tables = [table for path in given for table in self._read(path)]
        in_given_folders = [path for folder in self.files.given_folders for path in self._paths_under(folder)]
        if in_given_folders or all(table.is_split_list for table in tables):
            given_paths = set(map(os.path.abspath, given))
            found = [
                path
                for path in in_given_folders or self._paths_in_sources()
                if os.path.abspath(path) not in given_paths
            ]
            tables += self._usable(found, beside=tables)
        if any(table.boxes is not None for table in tables):
            self.detector = "boxes"  # A detector might find another face than the one that a row describes.
        return tables

    def _read(self, path: Path) -> list[Annotations]:
        return [Annotations.read(table, self.choices) for table in self.files.read(path, self.choices.role_of)]

    def _paths_under(self, folder: Path) -> list[Path]:
        """Return the tables in a folder, and in its subfolders that are named for splits."""
        subfolders = [path for path in sorted(folder.iterdir()) if split_in(f"{path.name}/") and path.is_dir()]
        return _likely_tables([path for place in (folder, *subfolders) for path in files_like("*", place)])

    def _paths_in_sources(self) -> list[Path]:
        """Those at the top of a source or in a split's folder, else any deeper ones, else those beside the sources."""
        found = self.catalog.tables
        near = [table for table in found if not table.folder.inner or split_in(f"{table.folder.inner}/")]
        beside = [path for folder in dict.fromkeys(self.files.folders_beside) for path in files_like("*", folder)]
        places = [list(map(self.files.path_of, near)), list(map(self.files.path_of, found)), beside]
        paths = next(filter(None, map(_likely_tables, places)), None)
        paths = paths or [path for path in (*places[0], *beside) if path.suffix.lower() in PERHAPS_TABLES]
        if not paths:
            searched = ", ".join(map(str, self.sources.paths))
            raise InputError(f"Found no table of labels in {searched}. Name it, or its folder, with --labels.")
        return paths

    def _usable(self, paths: Sequence[Path], beside: Sequence[Annotations]) -> list[Annotations]:
        """Read tables that nobody named. One that is not about these images is passed over, unless all are."""
        tables, errors = [], []
        for path in paths:
            try:
                tables += self._read(path)
            except InputError as error:
                if not isinstance(error, NotAboutImages) and _likely_tables([path]):
                    raise
                errors.append(error)
        if errors and all(table.is_split_list for table in (*tables, *beside)):
            raise errors[0]

        name_splits(tables)
        usable = [table for table in tables if self._is_about_these_images(table)]
        if all(table.is_split_list for table in (*usable, *beside)):
            return tables  # So that the refusal shows what is wrong with them.
        unused = {str(path) for path in paths} - {table.table.name.partition(SHEET_MARK)[0] for table in usable}
        if unused:
            self.account.notes.append(f"Not used, as they say nothing of these images: {', '.join(sorted(unused))}")
        return usable

    def _is_about_these_images(self, table: Annotations) -> bool:
        says_something = not table.is_split_list or table.splits or table.folds or table.named_split
        return bool(says_something and (table.named_split or (table.match(self.index) >= 0).any()))


def _likely_tables(paths: Sequence[Path]) -> list[Path]:
    def is_likely(name: str) -> bool:
        has_telling_name = bool(_LABEL_FILE_NAME.search(name) or split_of_file(name))
        is_table = name.lower().endswith(TABLES) or (name.lower().endswith(PERHAPS_TABLES) and has_telling_name)
        return is_table and not _NO_LABEL_FILE_NAME.search(name)

    return one_format_each([path for path in paths if is_likely(path.name)])


READER = CsvReader
