"""Replacing or deleting only what we wrote, and only if nobody has edited it.

Each folder that we write results into has a ledger: a line for each file written, with its checksum. A file is ours
while it matches such a line. What becomes of any other is up to the caller.
"""

import hashlib
import io
import itertools
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from enum import Enum, auto
from pathlib import Path
from urllib.parse import quote

import xxhash

from shards.common import files
from shards.common.files import LEDGER
from shards.common.progress import log
from shards.errors import InputError


class OnConflict(Enum):
    """What to do when a file that is not ours is in the way."""

    REFUSE = auto()  # For a path that the user has named.
    SET_ASIDE = auto()  # Within a run or an experiment, whose work must not fail at its end.
    KEEP_EDITS = auto()  # For a file that is meant to be edited. Ours goes beside it.


def checksum(path: Path) -> str:
    """Return the checksum by which a ledger knows a file."""
    with path.open("rb") as file:
        return checksum_of(file)


def has_checksum(path: Path, expected: str) -> bool:
    """Return whether the file exists and has the `expected` checksum."""
    return path.is_file() and checksum(path) == expected


def checksum_of(file: io.BufferedReader) -> str:
    """Return the `checksum` of a file that is already open."""
    return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()


def _ledger_entry(path: Path) -> tuple[Path, str]:
    """Return a file's ledger, and its name there. Subfolders share a ledger, so that a run's model/ has none."""
    path = Path(os.path.abspath(path))
    folder = path.parent
    has_own_ledger = (folder / LEDGER).exists()
    uses_parents_ledger = not has_own_ledger and os.access(folder.parent / LEDGER, os.W_OK)
    root = folder.parent if uses_parents_ledger else folder
    return root / LEDGER, quote(os.fsencode(path.relative_to(root)))


def begin_ledger(folder: Path) -> None:
    """Give a folder a ledger of its own, which its subfolders share and which moves with it."""
    (folder / LEDGER).touch()


def _recorded_checksums(path: Path) -> set[str]:
    """Return the checksums of all that we have written under that name."""
    ledger, name = _ledger_entry(path)
    if not ledger.is_file():
        return set()
    entries = (line.partition(" ") for line in ledger.read_text("ascii", errors="replace").splitlines())
    return {digest for digest, _, entry_name in entries if entry_name == name}


def record(path: Path, digest: str) -> None:
    """Record that a file with this checksum is ours. Lines are only added, so two writers need no lock."""
    if digest not in _recorded_checksums(path):
        ledger, name = _ledger_entry(path)
        with ledger.open("a", encoding="ascii") as file:
            file.write(f"{digest} {name}\n")


def is_users_file(path: Path) -> bool:
    """Tell whether there is something at `path` that we did not write, or that has been edited since."""
    if not os.path.lexists(path):
        return False
    return path.is_symlink() or not path.is_file() or checksum(path) not in _recorded_checksums(path)


def require_free(*paths: Path) -> None:
    """Refuse if a file of the user's is at any of the paths. Call it before the work, so that none is wasted."""
    for path in paths:
        if is_users_file(path):
            raise InputError(
                f"{path} was edited, or not written by this facetrain. Choose another --out, or move it away."
            )


def set_aside(path: Path) -> None:
    """Rename a file to the first free name like `report.kept-1.html`, and tell the user."""
    for number in itertools.count(1):
        kept = path.with_name(f"{path.stem}.kept-{number}{path.suffix}")
        if not os.path.lexists(kept):
            break
    path.rename(kept)
    log.warning(f"{path} may hold something of yours, so it is kept as {kept.name}.")


@contextmanager
def writing(path: Path, on_conflict: OnConflict = OnConflict.REFUSE) -> Iterator[Path]:
    """Yield a temporary path that becomes `path` once it is whole, and record the file as ours.

    A file of the user's at `path` is dealt with as `on_conflict` says. One that holds just what is to be written is no
    loss, and so no conflict.
    """
    with files.temporary_for(path) as temporary:
        yield temporary
        digest = checksum(temporary)
        if is_users_file(path) and not has_checksum(path, digest):
            path = _resolve_conflict(path, on_conflict)
        record(path, digest)
        files.sync(temporary)
        temporary.replace(path)


def _resolve_conflict(path: Path, on_conflict: OnConflict) -> Path:
    """Return the path to write to in place of the user's file at `path`, once nothing of theirs is there."""
    destination = path
    if on_conflict is OnConflict.REFUSE:
        require_free(path)
    elif on_conflict is OnConflict.KEEP_EDITS and _recorded_checksums(path):
        destination = path.with_name(f"{path.stem}.new{path.suffix}")
        log.warning(f"{path} has been edited, so it stays as it is. What would replace it is in {destination.name}.")
    if is_users_file(destination):
        set_aside(destination)
    return destination


def write_text(path: Path, text: str, on_conflict: OnConflict = OnConflict.REFUSE) -> None:
    """Write a UTF-8 file by way of `writing`."""
    with writing(path, on_conflict) as temporary:
        temporary.write_text(text, encoding="utf-8")


def remove(path: Path) -> None:
    """Take an outdated file out of the way. One that is not ours is set aside."""
    if is_users_file(path):
        set_aside(path)
    else:
        path.unlink(missing_ok=True)


def write_unchanging(contents: Mapping[Path, bytes]) -> None:
    """Write files that are the same every time, and so need no ledger. Nothing is written if any is in the way."""
    differing = [path for path, content in contents.items() if path.exists() and path.read_bytes() != content]
    require_free(*differing)
    for path, content in contents.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        with files.temporary_for(path) as temporary:
            temporary.write_bytes(content)
            temporary.replace(path)
