"""Listing the files in a tar or zip archive, in the order in which they are stored."""

import lzma
import os
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from shards.errors import InputError
from shards.sources.member import MAX_FILE_BYTES, Member, stamp_of
from shards.sources.names import clean_name

_SIGNS_OF_DAMAGE = (tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, OSError, RuntimeError)
_ZIP_UTF8_FLAG = 0x800
_BUFFER_BYTES = 1 << 20


class DamagedArchive(InputError):
    """An archive cannot be listed to its end, or one of its members cannot be read."""


def archive_members(path: str) -> Iterator[Member]:
    """Yield the files of a zip archive or, under any other name, of a tar, which may also be a pipe."""
    list_members = _zip_members if path.lower().endswith(".zip") else _tar_members
    try:
        stamp = stamp_of(os.stat(path))
        for member in list_members(path):
            member.stamp = stamp
            yield member
    except _SIGNS_OF_DAMAGE as error:
        raise _damaged(path, error) from None


def _damaged(path: str, error: Exception) -> DamagedArchive:
    cause = str(error).partition("\n")[0].rstrip(":")
    return DamagedArchive(
        f"{path} is not a folder, nor a whole tar or zip archive ({cause}). Was its download cut short?"
    )


def _read_entry(path: str, open_entry: Callable[[Any], Any], entry: object) -> bytes:
    try:
        with open_entry(entry) as file:
            content: bytes = file.read(MAX_FILE_BYTES)
            return content
    except _SIGNS_OF_DAMAGE as error:
        raise _damaged(path, error) from None


def _zip_members(path: str) -> Iterator[Member]:
    with zipfile.ZipFile(path) as archive:
        entries = archive.infolist()
        for number, entry in enumerate(entries):
            if not entry.is_dir():
                read = partial(_read_entry, path, archive.open, entry)
                yield Member(clean_name(_zip_name(entry)), path, entry.file_size, read, position=number / len(entries))


def _zip_name(entry: zipfile.ZipInfo) -> str:
    """macOS and Linux write UTF-8 names without saying so, which `zipfile` then takes for code page 437."""
    if entry.flag_bits & _ZIP_UTF8_FLAG:
        return entry.filename
    return os.fsdecode(entry.filename.encode("cp437"))


class _StrictHeader(tarfile.TarInfo):
    """`tarfile` takes a cut or damaged header for the end of the archive, which would lose the rest silently."""

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Any:
        try:
            return super().fromtarfile(archive)
        except tarfile.HeaderError as error:
            if type(error).__name__ == "EOFHeaderError":  # The true end. The class is not public.
                raise
            raise tarfile.ReadError(str(error)) from None


def _tar_members(path: str) -> Iterator[Member]:
    with open(path, "rb", buffering=_BUFFER_BYTES) as file:
        length = os.fstat(file.fileno()).st_size if file.seekable() else 0  # A pipe's is unknown.
        archive: Any
        with tarfile.TarFile.open(fileobj=file, mode="r:*" if length else "r|*", tarinfo=_StrictHeader) as archive:
            while entry := archive.next():
                archive.members.clear()  # Otherwise `tarfile` keeps every header in memory.
                if entry.isdir():
                    continue
                read = partial(_read_entry, path, archive.extractfile, entry)
                position = file.tell() / length if length else 0.0
                fault = None if entry.isfile() else "not a file: pack links with tar -h --hard-dereference"
                is_stored_plainly = archive.fileobj is file and entry.isfile() and not entry.issparse()
                offset = entry.offset_data if is_stored_plainly else None
                yield Member(clean_name(entry.name), path, entry.size, read, position, fault, offset=offset)
            while rest := archive.fileobj.read(_BUFFER_BYTES):  # Reading to the end also checks gzip's checksum.
                if rest.strip(b"\0"):
                    raise tarfile.ReadError("more data follows its end; name joined archives one by one")
