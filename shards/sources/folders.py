"""Listing the files in a folder and its subfolders, in the order of their names."""

import errno
import os
import stat
from collections.abc import Iterator

from shards.errors import InputError
from shards.sources.member import Member, stamp_of, vanished
from shards.sources.names import ARCHIVE, CLUTTER, clean_name

MAX_DEPTH = 64


def folder_members(root: str, skip: str) -> Iterator[Member]:
    """Yield the files under `root`, except those in the folder whose real path is `skip`.

    A disk that is unmounted leaves an empty folder in its place, which must not pass for the end of the listing.
    """
    try:
        before = os.stat(root)
        yield from _walk(root, root, excluded=(skip,))
        after = os.stat(root)
    except PermissionError:
        raise
    except OSError as error:
        raise vanished(error.filename, error.strerror) from None
    if not os.path.samestat(before, after):
        raise vanished(root, "another folder has taken its place")


def archives_in(root: str, skip: str) -> list[str]:
    """Return the paths of the archives under `root`, or `root` alone if it is no folder."""
    if not os.path.isdir(root):
        return [root]
    return [
        str(member.content)
        for member in _walk(root, root, excluded=(skip,))
        if ARCHIVE.search(member.name) and not CLUTTER.search(member.name)
    ]


def _walk(
    root: str, folder: str, excluded: tuple[str, ...], prefix: str = "", start: float = 0.0, span: float = 1.0
) -> Iterator[Member]:
    """Yield the files under `folder`, whose name within `root` is `prefix`.

    `excluded` has the real paths of the folder to skip and of all those above this one, so that links cannot loop.
    The members' positions run from `start` to `start + span`.
    """
    real_path = os.path.realpath(folder)
    if real_path in excluded:
        return
    if len(excluded) > MAX_DEPTH:
        raise InputError(f"{folder} lies more than {MAX_DEPTH} folders deep.")
    entries = sorted(entry for entry in os.listdir(folder) if not entry.startswith("."))
    for number, entry in enumerate(entries):
        path = f"{folder}/{entry}"
        name = prefix + clean_name(entry)
        position = start + span * number / len(entries)
        try:
            status = os.stat(path)
        except OSError as error:
            is_broken_link = error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP) and os.path.islink(path)
            if not is_broken_link and error.errno != errno.EACCES:
                raise
            yield Member(name, root, 0, path, position, fault=f"missing file: {error.strerror}")
            continue
        if stat.S_ISDIR(status.st_mode):
            yield from _walk(root, path, (*excluded, real_path), f"{name}/", position, span / len(entries))
        else:
            fault = None if stat.S_ISREG(status.st_mode) else "not a file"
            yield Member(name, root, status.st_size, path, position, fault, stamp_of(status))
