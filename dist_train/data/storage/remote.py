"""Shard sets behind an fsspec URL, or on a file system that is too slow to train from."""

import contextlib
import errno
import os
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

import xxhash

from shards.common import files, locks
from shards.common.waiting import in_background, wait_for
from shards.errors import FacetrainError, InputError, without_secrets
from shards.format import INDEX, MANIFEST, ShardSet

T = TypeVar("T")
WAITS = (0.05, 0.1, 0.2, 0.5, 1, 2, 4, 8, 15, 30)  # seconds before each further try
TRIES_IF_GARBLED = 5
CHUNK = 16 << 20
RANGES_AT_ONCE = 16  # For each batch, on a file system that takes them one at a time.


class Garbled(Exception):
    """Bytes came, but not the right ones. That may have happened on the way, or in the store."""


def is_url(location: object) -> bool:
    return "://" in str(location)


class RemoteFiles:
    """Reads files and byte ranges from one place, tries again when that fails, and counts the bytes."""

    def __init__(self, location: str) -> None:
        import fsspec

        self.name = without_secrets(location.rstrip("/"))
        try:
            self._fs, root = fsspec.url_to_fs(location)
        except (ImportError, ValueError) as error:
            raise InputError(f"{self.name} cannot be opened: {error}") from None
        self._root = root.rstrip("/")
        self.has_ranges = True  # `mirror` finds out.
        self.fetched = 0  # bytes
        self._counting = threading.Lock()

    def retrying(self, path: str, attempt: Callable[[], T]) -> T:
        garbled, waits = 0, iter(WAITS)
        while True:
            try:
                return attempt()
            except Garbled:
                if (garbled := garbled + 1) == TRIES_IF_GARBLED:
                    raise
            except Exception as error:  # Each file system has errors of its own.
                if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
                    raise
                message = without_secrets(f"Could not read {self.name}/{path}: {type(error).__name__}: {error}.")
                if isinstance(error, FileNotFoundError | PermissionError) or "Credential" in type(error).__name__:
                    raise InputError(f"{message} Check the address, and the credentials.") from None
                if (wait := next(waits, None)) is None:
                    raise FacetrainError(f"{message} The same command carries on once it can be read.") from None
                time.sleep(wait)

    def _count(self, content: bytes) -> bytes:
        with self._counting:
            self.fetched += len(content)
        return content

    def chunks(self, path: str, size: int | None = None) -> Iterator[bytes]:
        full = f"{self._root}/{path}"
        if not self.has_ranges:
            with self._fs.open(full, block_size=0) as stream:
                while chunk := stream.read(CHUNK):
                    yield self._count(chunk)
            return
        size = self._fs.size(full) if size is None else size
        for start in range(0, size, CHUNK):
            yield self._count(self._range(full, start, min(size, start + CHUNK)))

    def _range(self, full: str, start: int, end: int) -> bytes:
        """Those bytes and no more. A buffered file, as hf:// opens for this, would read megabytes ahead."""
        unbuffered = {} if self._fs.async_impl else {"cache_type": "none"}
        content: bytes = self._fs.cat_file(full, start=start, end=end, **unbuffered)
        return content

    def _answers(self, paths: list[str], starts: list[int], ends: list[int]) -> Sequence[object]:
        """The bytes of each range, or its error. They are asked for side by side."""
        if self._fs.async_impl:
            return list(self._fs.cat_ranges(paths, starts, ends, on_error="return"))
        with ThreadPoolExecutor(RANGES_AT_ONCE) as pool:
            futures = [pool.submit(self._range, *each) for each in zip(paths, starts, ends, strict=True)]
        return [future.exception() or future.result() for future in futures]

    def ranges(self, wanted: Sequence[tuple[str, int, int, int]]) -> list[bytes | None]:
        """For each (path, offset, size, checksum), its bytes, or None if they keep failing the checksum."""
        found: list[bytes | None] = [None] * len(wanted)

        def attempt() -> None:
            missing = [number for number, content in enumerate(found) if content is None]
            paths, starts, sizes, checksums = zip(*(wanted[number] for number in missing), strict=True)
            ends = [start + size for start, size in zip(starts, sizes, strict=True)]
            answers = self._answers([f"{self._root}/{path}" for path in paths], list(starts), ends)
            for number, answer, checksum in zip(missing, answers, checksums, strict=True):
                if isinstance(answer, bytes) and xxhash.xxh3_64_intdigest(self._count(answer)) == checksum:
                    found[number] = answer
            if None in found:
                raise next((answer for answer in answers if isinstance(answer, Exception)), Garbled())

        if wanted:
            with contextlib.suppress(Garbled):
                self.retrying("<its shards>", attempt)
        return found

    def mirror(self, cache: Path) -> ShardSet:
        """Copy the manifest and the index to the cache, once for each node, and open them there."""

        def patiently(path: str, attempt: Callable[[], T]) -> T:
            fetching = in_background(lambda: self.retrying(path, attempt))
            return wait_for(fetching, f"{self.name}/{path}", lambda: self.fetched)

        def manifest() -> Path:
            self.has_ranges = len(self._range(f"{self._root}/{MANIFEST}", 0, 2)) <= 2
            content = b"".join(self.chunks(MANIFEST))
            folder = cache / f"set-{xxhash.xxh3_128_hexdigest(content)}"
            with tempfile.TemporaryDirectory(dir=cache) as scratch:
                Path(scratch, MANIFEST).write_bytes(content)
                try:
                    files.read_sealed(Path(scratch, MANIFEST), sys.maxsize)
                except files.Damaged:
                    raise Garbled(MANIFEST) from None
                folder.mkdir(exist_ok=True)
                Path(scratch, MANIFEST).replace(folder / MANIFEST)
            return folder

        def index() -> None:
            with files.atomic(data.folder / INDEX) as temporary, temporary.open("wb") as file:
                file.writelines(self.chunks(INDEX))
            if not has_index():
                raise Garbled(INDEX)

        def has_index() -> bool:
            return (data.folder / INDEX).exists() and files.sha256(data.folder / INDEX) == data.manifest.files[INDEX]

        try:
            data = ShardSet(patiently(MANIFEST, manifest), self.name)
            with locks.claim(data.folder / "lock", f"the index of {self.name}", wait=True):
                if not has_index():
                    patiently(INDEX, index)
        except Garbled as name:
            raise InputError(f"{self.name}/{name} is damaged. Restore it, or upload the shard set again.") from None
        return data


def cache_folder(given: str | Path | None) -> Path:
    """Made private, since it will hold faces and may be in a temporary folder that everyone shares."""
    folder = Path(given or tempfile.gettempdir(), f"facetrain-cache-{os.getuid()}")
    folder.mkdir(0o700, parents=True, exist_ok=True)
    if folder.lstat().st_uid != os.getuid():
        raise InputError(f"{folder} belongs to someone else. Choose another --cache.")
    return folder
