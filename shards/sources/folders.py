"""Listing the files in a folder and its subfolders, in the order of their names."""

import errno
import os
import re
import stat
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from shards.errors import InputError
from shards.sources.member import Member, stamp_of, vanished
from shards.sources.names import clean_name, is_clutter

MAX_DEPTH = 64


class FileRun(NamedTuple):
    """Files of one folder that follow one another in the listing."""

    folder: str  # Its path.
    prefix: str  # Its name within the source, which is empty or ends with a slash.
    entries: list[str]  # The files' names, as the file system spells them.
    start: float  # The position of the first, and the step from one to the next.
    step: float


def file_runs(root: str, skip: str) -> Iterator[FileRun]:
    """Yield the names of the files under `root`, except those in the folder whose real path is `skip`.

    A disk that is unmounted leaves an empty folder in its place, which must not pass for the end of the listing.
    """
    try:
        before = os.stat(root)
        yield from _walk(root, excluded=(skip,))
        after = os.stat(root)
    except PermissionError:
        raise
    except OSError as error:
        raise vanished(error.filename, error.strerror) from None
    if not os.path.samestat(before, after):
        raise vanished(root, "another folder has taken its place")


def members_of_run(run: FileRun, root: str) -> Iterator[Member]:
    """Yield a run's files, with their sizes and stamps."""
    for number, entry in enumerate(run.entries):
        path = f"{run.folder}/{entry}"
        name = run.prefix + clean_name(entry)
        position = run.start + number * run.step
        try:
            status = os.stat(path)
        except OSError as error:
            is_broken_link = error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP) and os.path.islink(path)
            if not is_broken_link and error.errno != errno.EACCES:
                raise vanished(path, error.strerror) from None
            yield Member(name, root, 0, path, position, fault=f"missing file: {error.strerror}")
        else:
            fault = None if stat.S_ISREG(status.st_mode) else "not a file"
            yield Member(name, root, status.st_size, path, position, fault, stamp_of(status))


def archives_in(root: str, skip: str, pattern: str) -> list[str]:
    """Return the paths of the files under `root` whose names hold `pattern`, or `root` alone if it is no folder."""
    if not os.path.isdir(root):
        return [root]
    names = ((run, entry) for run in file_runs(root, skip) for entry in run.entries)
    return [f"{run.folder}/{entry}" for run, entry in names if re.search(pattern, entry, re.IGNORECASE)]


def _walk(
    folder: str, excluded: tuple[str, ...], prefix: str = "", start: float = 0.0, span: float = 1.0
) -> Iterator[FileRun]:
    """Yield the files under `folder`, whose name within its source is `prefix`.

    `excluded` has the real paths of the folder to skip and of all those above this one, so that links cannot loop.
    The files' positions run from `start` to `start + span`.
    """
    real_path = os.path.realpath(folder)
    if real_path in excluded:
        return
    if len(excluded) > MAX_DEPTH:
        raise InputError(f"{folder} lies more than {MAX_DEPTH} folders deep.")

    entries = sorted(entry for entry in os.listdir(folder) if not is_clutter(entry))
    step = span / max(len(entries), 1)
    for are_folders, group in groupby(entries, _subfolders(folder).__contains__):
        names = list(group)
        if are_folders:
            for number, name in enumerate(names):
                inner = f"{prefix}{clean_name(name)}/"
                yield from _walk(f"{folder}/{name}", (*excluded, real_path), inner, start + number * step, step)
        else:
            yield FileRun(folder, prefix, names, start, step)
        start += len(names) * step


def _subfolders(folder: str) -> set[str]:
    """Only links cost a look at the disk."""
    with os.scandir(folder) as entries:
        return {entry.name for entry in entries if (os.path.isdir(entry) if entry.is_symlink() else entry.is_dir())}
