"""Finding a dataset's label files."""

import os
from collections.abc import Sequence
from fnmatch import fnmatch
from pathlib import Path

from shards.errors import InputError
from shards.sources import SPLIT


class LabelFiles:
    """Hands a reader its label files: from the paths after --labels, or from the folders in and around the sources."""

    def __init__(self, given: Sequence[Path], sources: Sequence[Path]) -> None:
        self._given_files = [path for path in given if not path.is_dir()]
        self._folders = [path for path in given if path.is_dir()]
        for source in sources:
            if source.is_dir():
                self._folders.append(source)
            if not source.is_dir() or SPLIT.fullmatch(source.resolve().name):  # Its labels usually lie beside it.
                self._folders.append(source.resolve().parent)
        self._unused = set(self._given_files)
        self.used: set[str] = set()  # Absolute paths.

    def find(self, pattern: str, given_pattern: str = "*", *, required: bool = True) -> list[Path]:
        """Return the files given on the command line that fit `given_pattern` and have not been handed out before.

        If there are none, return the files that fit `pattern` in the first folder that has any.
        """
        unused = [path for path in self._given_files if path in self._unused]
        paths = [path for path in unused if fnmatch(path.name.lower(), given_pattern)]
        for folder in self._folders:
            in_folder = _files_like(pattern, folder)
            if not paths:
                paths = in_folder
        if required and not paths:
            searched = ", ".join(dict.fromkeys(str(folder) for folder in self._folders))
            raise InputError(
                f"Found no label file like {pattern} in {searched}. Name it, or its folder, with --labels."
            )
        self._unused -= set(paths)
        self.used.update(os.path.abspath(path) for path in paths)
        return paths

    def check_all_used(self, format: str) -> None:
        """Refuse a file that was given on the command line, but that the reader never asked for."""
        if self._unused:
            raise InputError(
                f"--format {format} has no use for the label file {min(self._unused)}; see docs/datasets.md."
            )


def _files_like(pattern: str, folder: Path) -> list[Path]:
    """Hidden files and the lock files of spreadsheets are left out."""
    names = sorted(name for name in os.listdir(folder) if not name.startswith((".", "~")))
    return [folder / name for name in names if fnmatch(name.lower(), pattern.lower())]
