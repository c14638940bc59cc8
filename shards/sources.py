"""Listing the files of folders and archives, in a fixed order and without unpacking anything."""

import errno
import lzma
import os
import re
import stat
import tarfile
import unicodedata
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import xxhash

from shards.errors import FacetrainError, InputError

MAX_FILE_BYTES = 128 << 20
TOO_LARGE = f"too large: over {MAX_FILE_BYTES >> 20} MiB"
MAX_DEPTH = 64
ARCHIVE = re.compile(r"\.(zip|tgz|tar(\.(gz|bz2|xz))?)$", re.IGNORECASE)
SPLIT = re.compile(r"train(ing)?|val(id|idation)?|dev|test(ing)?|all|fold\d+", re.IGNORECASE)
_CLUTTER = re.compile(r"(^|/)(\.|__MACOSX(/|$)|(Thumbs\.db|desktop\.ini)$)", re.IGNORECASE)
_DAMAGE = (tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, OSError, RuntimeError)


class DamagedArchive(InputError):
    """An archive cannot be listed to its end, or one of its members cannot be read."""


@dataclass(slots=True)
class Member:
    name: str  # With forward slashes: `inner`, after its source's title where that is needed.
    root: str  # The folder or archive that holds it.
    size: int
    content: str | bytes | Callable[[], bytes]  # A path, or a function that works until the next member is listed.
    position: float  # Roughly how much of all the sources lies before it.
    fault: str | None = None
    stamp: int = 0  # Changes whenever its file or archive is written or replaced; 0 for a stream.
    inner: str = ""  # Relative to its source.

    def portable(self) -> str | bytes:
        """A path or the bytes: something that another process can use later."""
        return self.content() if callable(self.content) else self.content

    def read(self) -> bytes:
        content = self.portable()
        return Path(content).read_bytes() if isinstance(content, str) else content


def vanished(path: str, cause: str | None) -> FacetrainError:
    """To reject such a file would finish the work without it, and usually without a great many more."""
    return FacetrainError(
        f"{path} was there a moment ago, but can no longer be read ({cause}). Was its folder moved, or its disk "
        "lost? Finished work is kept, and the same command carries on."
    )


def stamp_of(status: os.stat_result) -> int:
    if not stat.S_ISREG(status.st_mode):
        return 0
    return xxhash.xxh3_64_intdigest(b"%d %d %d" % (status.st_ino, status.st_mtime_ns, status.st_ctime_ns))


def clean_name(name: str) -> str:
    """One spelling for a path, whether it was written on Windows, macOS or Linux."""
    if not name.isascii():
        name = unicodedata.normalize("NFC", os.fsencode(name).decode(errors="backslashreplace").replace("\\x", "%"))
    if "\\" in name or "./" in name or "//" in name:
        name = "/".join(part for part in name.replace("\\", "/").split("/") if part not in ("", ".", ".."))
    return name.lstrip("/")


def members(sources: Sequence[Path], skip: Path, *, tars: bool = False) -> Iterator[Member]:
    """Every file of the sources, clutter and the folder `skip` aside. With `tars`, a folder stands for its archives."""
    roots = list(map(os.path.abspath, sources))
    above = (os.path.realpath(skip),)
    if tars:
        roots = [archive for root in roots for archive in _archives_in(root, above)]
    is_folder = {root: stat.S_ISDIR(os.stat(root).st_mode) for root in roots}
    for number, (root, title) in enumerate(zip(roots, _titles(roots, with_split=tars), strict=True)):
        # Files of several sources must not be confused, and `train/` given by itself keeps its name.
        titled = tars or len(roots) > 1 or SPLIT.fullmatch(title)
        for member in _whole_folder(root, above) if is_folder[root] else _archive(root):
            if _CLUTTER.search(member.name):
                continue
            member.inner = member.name
            if titled and not member.name.startswith(f"{title}/"):
                member.name = f"{title}/{member.name}"
            if member.size > MAX_FILE_BYTES:
                member.fault = TOO_LARGE
            member.position = (number + member.position) / len(roots)
            yield member


def title_of(path: str) -> str:
    return clean_name(ARCHIVE.sub("", os.path.basename(path)))


def _titles(roots: Sequence[str], *, with_split: bool) -> list[str]:
    """The shortest ends of the sources' paths that tell them apart; `with_split`, also a parent called `train`."""
    paths = [[*clean_name(os.path.dirname(root)).split("/"), title_of(root)] for root in roots]
    depth = 2 if with_split and any(SPLIT.fullmatch(path[-2]) for path in paths) else 1
    while len({tuple(path[-depth:]) for path in paths}) < len(set(map(tuple, paths))):
        depth += 1
    return ["/".join(path[-depth:]) for path in paths]


def _archives_in(root: str, above: tuple[str, ...]) -> list[str]:
    if not os.path.isdir(root):
        return [root]
    found = _folder(root, root, "", 0.0, 1.0, above)
    return [str(member.content) for member in found if ARCHIVE.search(member.name) and not _CLUTTER.search(member.name)]


def _whole_folder(root: str, above: tuple[str, ...]) -> Iterator[Member]:
    """A disk that is unmounted leaves an empty folder in its place, which must not pass for the end of the listing."""
    try:
        before = os.stat(root)
        yield from _folder(root, root, "", 0.0, 1.0, above)
        after = os.stat(root)
    except PermissionError:
        raise
    except OSError as error:
        raise vanished(error.filename, error.strerror) from None
    if not os.path.samestat(before, after):
        raise vanished(root, "another folder has taken its place")


def _folder(root: str, path: str, prefix: str, start: float, span: float, above: tuple[str, ...]) -> Iterator[Member]:
    real = os.path.realpath(path)
    if real in above:
        return
    if len(above) > MAX_DEPTH:
        raise InputError(f"{path} lies more than {MAX_DEPTH} folders deep.")
    names = sorted(name for name in os.listdir(path) if not name.startswith("."))
    for number, name in enumerate(names):
        entry, position = f"{path}/{name}", start + span * number / len(names)
        name = prefix + clean_name(name)
        try:
            status = os.stat(entry)
        except OSError as error:
            is_broken_link = error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP) and os.path.islink(entry)
            if not is_broken_link and error.errno != errno.EACCES:
                raise
            yield Member(name, root, 0, entry, position, f"missing file: {error.strerror}")
            continue
        if stat.S_ISDIR(status.st_mode):
            yield from _folder(root, entry, name + "/", position, span / len(names), (*above, real))
        else:
            fault = None if stat.S_ISREG(status.st_mode) else "not a file"
            yield Member(name, root, status.st_size, entry, position, fault, stamp_of(status))


def _archive(path: str) -> Iterator[Member]:
    try:
        stamp = stamp_of(os.stat(path))
        for member in _zip(path) if path.lower().endswith(".zip") else _tar(path):
            member.stamp = stamp
            yield member
    except _DAMAGE as error:
        raise _damaged(path, error) from None


def _damaged(path: str, error: Exception) -> DamagedArchive:
    cause = str(error).partition("\n")[0].rstrip(":")
    return DamagedArchive(
        f"{path} is not a folder, nor a whole tar or zip archive ({cause}). Was its download cut short?"
    )


def _read(path: str, open_member: Callable[[Any], Any], entry: object) -> bytes:
    try:
        with open_member(entry) as file:
            content: bytes = file.read(MAX_FILE_BYTES)
            return content
    except _DAMAGE as error:
        raise _damaged(path, error) from None


def _zip(path: str) -> Iterator[Member]:
    with zipfile.ZipFile(path) as archive:
        entries = archive.infolist()
        for number, entry in enumerate(entries):
            if not entry.is_dir():
                read = partial(_read, path, archive.open, entry)
                yield Member(clean_name(_zip_name(entry)), path, entry.file_size, read, number / len(entries))


def _zip_name(entry: zipfile.ZipInfo) -> str:
    """macOS and Linux write UTF-8 names without saying so, which `zipfile` then takes for code page 437."""
    return entry.filename if entry.flag_bits & 0x800 else os.fsdecode(entry.filename.encode("cp437"))


class _StrictHeader(tarfile.TarInfo):
    """`tarfile` takes a cut or damaged header for the end of the archive, which would lose the rest silently."""

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Any:
        try:
            return super().fromtarfile(archive)
        except tarfile.HeaderError as error:
            if type(error).__name__ == "EOFHeaderError":
                raise
            raise tarfile.ReadError(str(error)) from None


def _tar(path: str) -> Iterator[Member]:
    with open(path, "rb", buffering=1 << 20) as file:
        length = os.fstat(file.fileno()).st_size if file.seekable() else 0
        archive: Any
        with tarfile.TarFile.open(fileobj=file, mode="r:*" if length else "r|*", tarinfo=_StrictHeader) as archive:
            while entry := archive.next():
                archive.members.clear()
                if not entry.isdir():
                    read = partial(_read, path, archive.extractfile, entry)
                    fault = None if entry.isfile() else "not a file: pack links with tar -h --hard-dereference"
                    yield Member(clean_name(entry.name), path, entry.size, read, length and file.tell() / length, fault)
            while rest := archive.fileobj.read(1 << 20):  # Reading to the end also checks gzip's checksum.
                if rest.strip(b"\0"):
                    raise tarfile.ReadError("more data follows its end; name joined archives one by one")
