"""Finding a dataset's label files."""

import os
from collections.abc import Collection, Iterable, Sequence
from fnmatch import fnmatch
from pathlib import Path

from shards.errors import InputError
from shards.labels.roles import HEADER_KEYS
from shards.sources import SPLIT
from shards.sources.catalog import PERHAPS_TABLES, TABLES, Catalog, FoundTable
from shards.tables.reading import read_tables
from shards.tables.table import Table
from shards.tables.text import read_bytes

_SAVED_AS = (*TABLES, *PERHAPS_TABLES)  # Of the same table in several formats, the earliest of these is read.


class LabelFiles:
    """Hands a reader its label files: from the paths after --labels, or from the folders in and around the sources."""

    def __init__(self, given: Sequence[Path], sources: Sequence[Path]) -> None:
        self._unused = list(dict.fromkeys(path for path in given if not path.is_dir()))
        self.given_folders = [path for path in given if path.is_dir()]
        self.folders_beside = [  # The labels of an archive, or of a single split, usually lie beside it.
            source.resolve().parent
            for source in sources
            if not source.is_dir() or SPLIT.fullmatch(source.resolve().name)
        ]
        self._folders = [*self.given_folders, *filter(Path.is_dir, sources), *self.folders_beside]
        self._archived: dict[Path, bytes] = {}

    def find(
        self, pattern: str, given_pattern: str | None = None, *, required: bool = True, among: Catalog | None = None
    ) -> list[Path]:
        """Return the given files that fit `given_pattern`, or else `pattern`, and have not been handed out before.

        If there are none, return those that fit `pattern` in the first folder that has any, else `among` the sources.
        """
        paths = [path for path in self._unused if fnmatch(path.name.lower(), given_pattern or pattern)]
        self._unused = [path for path in self._unused if path not in paths]
        for folder in self._folders:
            paths = paths or one_format_each(files_like(pattern, folder))
        if not paths and among is not None:
            paths = one_format_each(
                [self.path_of(found) for found in among.tables if fnmatch(found.name.lower(), pattern)]
            )
        if required and not paths:
            searched = ", ".join(dict.fromkeys(str(folder) for folder in self._folders))
            raise InputError(
                f"Found no label file like {pattern} in {searched}. Name it, or its folder, with --labels."
            )
        return paths

    def tables(
        self, pattern: str, columns: Collection[str], among: Catalog | None = None, *, required: bool = True
    ) -> list[Table]:
        """Return the dataset's own tables, which have `columns`. One that is given may have any name."""
        tables = []
        for path in [path for path in self._unused if path.suffix.lower() != ".xml"]:
            in_file = self.read(path, columns)
            if fnmatch(path.name.lower(), pattern) or set(columns) <= in_file[0].columns.keys():
                tables += in_file
                self._unused.remove(path)
        try:
            paths = [] if tables else self.find(pattern, required=required, among=among)
        except InputError:
            for path in self._unused:  # It was most likely meant to be that file.
                self.read(path, columns)[0].require(columns)
            raise
        tables += [table for path in paths for table in self.read(path, columns)]
        return [table.require(columns) for table in tables]

    def take_rest(self) -> list[Path]:
        """Return the given files that have not been handed out."""
        rest, self._unused = self._unused, []
        return rest

    def path_of(self, found: FoundTable) -> Path:
        """Return a path by which `read` finds a table of the sources, even in an archive."""
        path = Path(found.folder.path, found.name)
        if path.is_relative_to(Path.cwd()):  # Messages are the shorter for it.
            path = path.relative_to(Path.cwd())
        if found.content is not None:
            self._archived[path] = found.content
        return path

    def look_also_in(self, folders: Iterable[Path]) -> None:
        """Add to the places where `find` looks."""
        self._folders += filter(Path.is_dir, folders)

    def content(self, path: Path) -> bytes:
        """Return the bytes of a file that `find` has found."""
        return self._archived.get(path) or read_bytes(path)

    def read(self, path: Path, keys: Collection[str] = ()) -> list[Table]:
        """Read the tables in a file. Their headers have one of `keys`, or a usual name for the column of files."""
        return read_tables(path, {*HEADER_KEYS, *keys}, self._archived.get(path))


def files_like(pattern: str, folder: Path) -> list[Path]:
    """Return a folder's files that fit `pattern`. Hidden files and the lock files of spreadsheets are left out."""
    names = sorted(name for name in os.listdir(folder) if _may_hold_labels(name))
    return [folder / name for name in names if fnmatch(name.lower(), pattern)]


def one_format_each(paths: Sequence[Path]) -> list[Path]:
    """Of `labels.csv` and `labels.xlsx`, keep the first."""
    preferred: dict[Path, Path] = {}
    for path in sorted(paths, key=lambda path: (*_SAVED_AS, path.suffix.lower()).index(path.suffix.lower())):
        preferred.setdefault(path.with_suffix(""), path)
    return [path for path in paths if preferred[path.with_suffix("")] == path]


def _may_hold_labels(name: str) -> bool:
    return name.lower().endswith((*_SAVED_AS, ".xml", ".mat")) and not name.startswith((".", "~"))
