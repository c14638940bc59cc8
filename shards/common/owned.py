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
    with path.open("rb") as file:
        return checksum_of(file)


def checksum_of(file: io.BufferedReader) -> str:
    return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()


def _ledger_entry(path: Path) -> tuple[Path, str]:
    """The ledger for a file, and its name there. Subfolders share a ledger, so that a run's model/ has none."""
    path = Path(os.path.abspath(path))
    is_shared = not (path.parent / LEDGER).exists() and os.access(path.parent.parent / LEDGER, os.W_OK)
    root = path.parent.parent if is_shared else path.parent
    return root / LEDGER, quote(os.fsencode(path.relative_to(root)))


def begin_ledger(folder: Path) -> None:
    """Give a folder a ledger of its own, which its subfolders share and which moves with it."""
    (folder / LEDGER).touch()


def _written(path: Path) -> set[str]:
    """The checksums of all that we have written under that name."""
    ledger, wanted = _ledger_entry(path)
    lines = ledger.read_text("ascii", errors="replace").splitlines() if ledger.is_file() else []
    entries = (line.partition(" ") for line in lines)
    return {digest for digest, _, name in entries if name == wanted}


def record(path: Path, digest: str) -> None:
    """Record that a file with this checksum is ours. Lines are only added, so two writers need no lock."""
    if digest not in _written(path):
        ledger, name = _ledger_entry(path)
        with ledger.open("a", encoding="ascii") as file:
            file.write(f"{digest} {name}\n")


def is_users_file(path: Path) -> bool:
    if not os.path.lexists(path):
        return False
    return path.is_symlink() or not path.is_file() or checksum(path) not in _written(path)


def require_free(*paths: Path) -> None:
    """Refuse before the work, rather than when its result is to be written."""
    for path in paths:
        if is_users_file(path):
            raise InputError(
                f"{path} was edited, or not written by this facetrain. Choose another --out, or move it away."
            )


def set_aside(path: Path) -> None:
    names = (path.with_name(f"{path.stem}.kept-{number}{path.suffix}") for number in itertools.count(1))
    kept = path.rename(next(name for name in names if not os.path.lexists(name)))
    log.warning(f"{path} may hold something of yours, so it is kept as {kept.name}.")


@contextmanager
def writing(path: Path, on_conflict: OnConflict = OnConflict.REFUSE) -> Iterator[Path]:
    """Like `files.atomic`. A file that holds just what is to be written is no loss, whoever wrote it."""
    with files.temporary_for(path) as temporary:
        yield temporary
        digest = checksum(temporary)
        if is_users_file(path) and not (path.is_file() and checksum(path) == digest):
            if on_conflict is OnConflict.REFUSE:
                require_free(path)
            elif on_conflict is OnConflict.KEEP_EDITS and _written(path):
                edited, path = path, path.with_name(f"{path.stem}.new{path.suffix}")
                log.warning(f"{edited} has been edited, so it stays as it is. What would replace it is in {path.name}.")
            if is_users_file(path):
                set_aside(path)
        record(path, digest)
        files.sync(temporary)
        temporary.replace(path)


def write_text(path: Path, text: str, on_conflict: OnConflict = OnConflict.REFUSE) -> None:
    with writing(path, on_conflict) as temporary:
        temporary.write_text(text, encoding="utf-8")


def remove(path: Path) -> None:
    """Take an outdated file out of the way. One that is not ours is set aside."""
    if is_users_file(path):
        set_aside(path)
    else:
        path.unlink(missing_ok=True)


def write_unchanging(contents: Mapping[Path, bytes]) -> None:
    """Files that are the same every time, and so need no ledger. Nothing is written if any is in the way."""
    require_free(*(path for path, content in contents.items() if path.exists() and path.read_bytes() != content))
    for path, content in contents.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        with files.temporary_for(path) as temporary:
            temporary.write_bytes(content)
            temporary.replace(path)
