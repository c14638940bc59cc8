"""Listing several sources as one sequence of files."""

import os
import stat
from collections.abc import Iterator, Sequence
from pathlib import Path

from shards.sources.archives import archive_members
from shards.sources.folders import archives_in, folder_members
from shards.sources.member import MAX_FILE_BYTES, TOO_LARGE, Member
from shards.sources.names import CLUTTER, SPLIT, distinct_titles


def members(sources: Sequence[Path], skip: Path, *, tars: bool = False) -> Iterator[Member]:
    """Yield every file of the sources, except clutter and the folder `skip`.

    With `tars`, a folder stands for the archives in it.
    """
    roots = [os.path.abspath(source) for source in sources]
    skipped = os.path.realpath(skip)
    if tars:
        roots = [archive for root in roots for archive in archives_in(root, skipped)]
    is_folder = {root: stat.S_ISDIR(os.stat(root).st_mode) for root in roots}
    titles = distinct_titles(roots, with_split=tars)
    for number, (root, title) in enumerate(zip(roots, titles, strict=True)):
        # Files of several sources must not be confused, and `train/` given by itself keeps its name.
        needs_title = tars or len(roots) > 1 or SPLIT.fullmatch(title)
        root_members = folder_members(root, skipped) if is_folder[root] else archive_members(root)
        for member in root_members:
            if CLUTTER.search(member.name):
                continue
            member.inner = member.name
            if needs_title and not member.name.startswith(f"{title}/"):
                member.name = f"{title}/{member.name}"
            if member.size > MAX_FILE_BYTES:
                member.fault = TOO_LARGE
            member.position = (number + member.position) / len(roots)
            yield member
