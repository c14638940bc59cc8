"""Writing files so that a kill at any moment leaves either the old state or the new one."""

import hashlib
import json
import os
import secrets
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from shards.errors import InputError

PARTIAL = ".partial"
LEDGER = ".facetrain-written"  # See `owned`.


class Damaged(InputError):
    pass


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def temporary_for(path: Path, scratch: Path | None = None) -> Iterator[Path]:
    """A new name in `scratch`, else beside `path`. Whatever has it at the end is deleted."""
    os.stat(path.parent)  # If it is missing, the error should name it, and not our temporary file.
    temporary = (scratch or path.parent) / f".{path.name}.{secrets.token_hex(8)}{PARTIAL}"  # PIDs repeat across nodes.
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
    """Like `atomic`, for a new folder that only one process writes."""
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
    with atomic(path, scratch) as temporary:
        temporary.write_text(text, encoding="utf-8")


def as_json(value: Any) -> str:
    return json.dumps(value, indent=1, ensure_ascii=False) + "\n"


def write_json(path: Path, value: Any, scratch: Path | None = None) -> None:
    write_text(path, as_json(value), scratch)


def digest(content: object) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def write_sealed(path: Path, content: dict[str, Any], scratch: Path | None = None) -> None:
    """JSON with a `format_version`, to which a checksum of the content is added."""
    write_json(path, {**content, "checksum": digest(content)}, scratch)


def read_sealed(path: Path, version: int) -> dict[str, Any]:
    """Read what `write_sealed` wrote, refusing a format that is newer than `version`."""
    try:
        content: dict[str, Any] = dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError):
        content = {}
    if content.pop("checksum", None) != digest(content):
        raise Damaged(f"{path} is damaged, was edited, or was not written by facetrain. Restore it.")
    check_version(path, content["format_version"], version)
    return content


def check_version(path: Path, found: int, known: int) -> None:
    if found > known:
        raise InputError(f"{path} has format version {found}, and this facetrain reads up to {known}. Upgrade it.")


def require_empty(folder: Path, kind: str, but: Sequence[str]) -> None:
    if folder.exists() and any(
        name not in (*but, LEDGER) and not name.endswith(PARTIAL) for name in os.listdir(folder)
    ):
        raise InputError(f"{folder} holds files that are not a facetrain {kind}. Choose a new or empty --out.")


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
