"""Listing several sources as one sequence of files."""

import os
import stat
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from shards.sources.archives import archive_members
from shards.sources.folders import archives_in, file_runs, members_of_run
from shards.sources.member import MAX_FILE_BYTES, TOO_LARGE, Member
from shards.sources.names import SPLIT, distinct_titles, is_clutter


class Root(NamedTuple):
    """One folder or archive among the sources."""

    path: str  # Absolute.
    title: str  # What its files' names begin with, if anything.
    is_folder: bool
    start: float  # Its files' positions among all the sources run from here to `start + span`.
    span: float

    def name_of(self, inner: str) -> str:
        """Return the name, among all the sources, of the file or folder that is called `inner` in this one."""
        return inner if not self.title or inner.startswith(f"{self.title}/") else f"{self.title}/{inner}"

    def placed(self, listed: Iterable[Member]) -> Iterator[Member]:
        """Give this source's files their names and positions among all the sources."""
        for member in listed:
            member.inner = member.name
            member.name = self.name_of(member.inner)
            member.position = self.start + self.span * member.position
            if member.size > MAX_FILE_BYTES:
                member.fault = TOO_LARGE
            yield member


class Sources:
    """The folders and archives that a command was given."""

    def __init__(self, paths: Sequence[Path], skip: Path, containers: str | None = None) -> None:
        """The folder `skip` is left out. With `containers`, a folder stands for its files whose names hold that."""
        self.paths = paths
        self.skip = os.path.realpath(skip)
        roots = [os.path.abspath(path) for path in paths]
        if containers:
            roots = [archive for root in roots for archive in archives_in(root, self.skip, containers)]
        titles = distinct_titles(roots, with_split=bool(containers))

        self.roots = []
        for number, (root, title) in enumerate(zip(roots, titles, strict=True)):
            # Files of several sources must not be confused, and `train/` given by itself keeps its name.
            needs_title = containers or len(roots) > 1 or SPLIT.fullmatch(title)
            is_folder = stat.S_ISDIR(os.stat(root).st_mode)
            self.roots.append(Root(root, title if needs_title else "", is_folder, number / len(roots), 1 / len(roots)))

    def members(self) -> Iterator[Member]:
        """Yield every file of the sources, except clutter."""
        for root in self.roots:
            yield from self.members_of(root)

    def members_of(self, root: Root) -> Iterator[Member]:
        if root.is_folder:
            runs = file_runs(root.path, self.skip)
            return root.placed(member for run in runs for member in members_of_run(run, root.path))
        return root.placed(member for member in archive_members(root.path) if not is_clutter(member.name))


def members(sources: Sequence[Path], skip: Path) -> Iterator[Member]:
    """Yield every file of the sources, except clutter and the folder `skip`."""
    yield from Sources(sources, skip).members()
