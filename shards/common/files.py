"""Writing files so that a kill at any moment leaves either the old state or the new one."""

import hashlib
import json
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from shards.errors import InputError

PARTIAL = ".partial"  # Ends the name of every temporary file.
LEDGER = ".facetrain-written"  # See `owned`.


class Damaged(InputError):
    """A sealed file does not match its checksum."""


def sync(path: Path) -> None:
    """Wait until a file, or a folder's list of names, is on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def temporary_for(path: Path, scratch: Path | None = None) -> Iterator[Path]:
    """Yield an unused path in `scratch`, or else beside `path`. Any file that is left there is deleted afterwards."""
    os.stat(path.parent)  # If it is missing, the error should name it, and not our temporary file.
    token = secrets.token_hex(8)  # A process id would not do, since those repeat across nodes.
    temporary = (scratch or path.parent) / f".{path.name}.{token}{PARTIAL}"
    try:
        yield temporary
    finally:
        temporary.unlink(missing_ok=True)


@contextmanager
def atomic(path: Path, scratch: Path | None = None) -> Iterator[Path]:
    """Yield a temporary path that becomes `path` once it is whole."""
    with temporary_for(path, scratch) as temporary:
        yield temporary
        sync(temporary)
        temporary.replace(path)


@contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """Do as `atomic` does, for a new folder that only one process writes."""
    temporary = path.with_name(f".{path.name}.new{PARTIAL}")
    try:
        shutil.rmtree(temporary, ignore_errors=True)
        temporary.mkdir(parents=True)
        yield temporary
        for written in (*temporary.iterdir(), temporary):
            sync(written)
        temporary.rename(path)
        sync(path.parent)
    finally:
        shutil.rmtree(temporary, ignore_errors=True)


def write_text(path: Path, text: str, scratch: Path | None = None) -> None:
    """Write a UTF-8 file atomically."""
    with atomic(path, scratch) as temporary:
        temporary.write_text(text, encoding="utf-8")


def as_json(value: Any) -> str:
    """Return the text that `write_json` would write."""
    return json.dumps(value, indent=1, ensure_ascii=False) + "\n"


def write_json(path: Path, value: Any, scratch: Path | None = None) -> None:
    """Write an indented JSON file atomically."""
    write_text(path, as_json(value), scratch)


def digest(content: object) -> str:
    """Return the sha256 of a JSON value, whatever the order of its keys."""
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def write_sealed(path: Path, content: dict[str, Any], scratch: Path | None = None) -> None:
    """Write `content`, which must have a `format_version`, as JSON with a checksum of itself."""
    write_json(path, {**content, "checksum": digest(content)}, scratch)


def read_sealed(path: Path, version: int) -> dict[str, Any]:
    """Read what `write_sealed` wrote, refusing a format that is newer than `version`."""
    try:
        content: dict[str, Any] = dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError):
        content = {}
    checksum = content.pop("checksum", None)
    if checksum != digest(content):
        raise Damaged(f"{path} is damaged, was edited, or was not written by facetrain. Restore it.")
    check_version(path, content["format_version"], version)
    return content


def check_version(path: Path, found: int, known: int) -> None:
    """Refuse a file whose format version, `found`, is newer than the `known` one."""
    if found > known:
        raise InputError(f"{path} has format version {found}, and this facetrain reads up to {known}. Upgrade it.")


def require_empty(folder: Path, kind: str, but: Sequence[str]) -> None:
    """Refuse a folder that holds anything except the names in `but` and our own ledger and temporary files."""
    if not folder.exists():
        return
    allowed = {*but, LEDGER}
    if any(name not in allowed and not name.endswith(PARTIAL) for name in os.listdir(folder)):
        raise InputError(f"{folder} holds files that are not a facetrain {kind}. Choose a new or empty --out.")


def sha256(path: Path) -> str:
    """Return the sha256 of a file's bytes, in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def read_at(path: Path, offsets: Iterable[int], sizes: Iterable[int]) -> list[bytes]:
    """Read a piece of the file at each offset."""
    with path.open("rb", buffering=0) as file:
        return [os.pread(file.fileno(), size, offset) for offset, size in zip(offsets, sizes, strict=True)]
