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
from typing import NamedTuple

import xxhash

from shards.common import files, locks
from shards.common.waiting import in_background, wait_for
from shards.errors import FacetrainError, InputError, without_secrets
from shards.format import INDEX, MANIFEST, ShardSet

WAITS = (0.05, 0.1, 0.2, 0.5, 1, 2, 4, 8, 15, 30)  # seconds before each further try
TRIES_IF_CORRUPT = 5
CHUNK_BYTES = 16 << 20
RANGES_AT_ONCE = 16  # For each batch, on a file system that takes them one at a time.


class ChecksumMismatch(Exception):
    """Bytes came, but not the right ones. That may have happened on the way, or in the store."""


class ByteRange(NamedTuple):
    """A part of a remote file, and the checksum that its bytes must have."""

    path: str
    offset: int
    size: int
    checksum: int


def is_url(location: object) -> bool:
    return "://" in str(location)


class RemoteFiles:
    """Reads files and byte ranges from one location, tries again when that fails, and counts the bytes."""

    def __init__(self, location: str) -> None:
        import fsspec

        self.name = without_secrets(location.rstrip("/"))
        is_web = location.startswith(("http://", "https://"))
        try:
            self._fs, root = fsspec.url_to_fs(location, **({"retries": 0} if is_web else {}))  # We retry by ourselves.
        except (ImportError, ValueError) as error:
            raise InputError(f"{self.name} cannot be opened: {error}") from None
        self._root = root.rstrip("/")
        self.has_ranges = True  # Whether the server can send a part of a file. `mirror` finds out.
        self.fetched = 0  # bytes
        self._fetched_lock = threading.Lock()

    def retrying[T](self, path: str, attempt: Callable[[], T]) -> T:
        """Call `attempt` until it succeeds, fails for good, or has used up its tries. `path` is for messages."""
        mismatches = 0
        waits = iter(WAITS)
        while True:
            try:
                return attempt()
            except ChecksumMismatch:
                mismatches += 1
                if mismatches == TRIES_IF_CORRUPT:
                    raise
            except Exception as error:  # Each file system has errors of its own.
                if _is_disk_full(error):
                    raise
                message = without_secrets(f"Could not read {self.name}/{path}: {type(error).__name__}: {error}.")
                if _is_missing_or_forbidden(error):
                    raise InputError(f"{message} Check the address, and the credentials.") from None
                seconds = next(waits, None)
                if seconds is None:
                    raise FacetrainError(f"{message} The same command carries on once it can be read.") from None
                time.sleep(seconds)

    def chunks(self, path: str, size: int | None = None) -> Iterator[bytes]:
        """Yield a whole file in pieces, without retrying. Giving its `size` saves a request."""
        full_path = self._full_path(path)
        if not self.has_ranges:
            with self._fs.open(full_path, block_size=0) as stream:
                while chunk := stream.read(CHUNK_BYTES):
                    self._count_fetched(chunk)
                    yield chunk
            return
        if size is None:
            size = self._fs.size(full_path)
        for start in range(0, size, CHUNK_BYTES):
            chunk = self._read_range(full_path, start, min(size, start + CHUNK_BYTES))
            self._count_fetched(chunk)
            yield chunk

    def ranges(self, wanted: Sequence[ByteRange]) -> list[bytes | None]:
        """Return the bytes of each range, or None for one that keeps failing its checksum."""
        contents: list[bytes | None] = [None] * len(wanted)

        def fetch_missing() -> None:
            missing = [index for index, content in enumerate(contents) if content is None]
            responses = self._read_ranges([wanted[index] for index in missing])
            for index, response in zip(missing, responses, strict=True):
                if isinstance(response, bytes):
                    self._count_fetched(response)
                    if xxhash.xxh3_64_intdigest(response) == wanted[index].checksum:
                        contents[index] = response
            if None in contents:
                errors = [response for response in responses if isinstance(response, Exception)]
                raise errors[0] if errors else ChecksumMismatch()

        if wanted:
            with contextlib.suppress(ChecksumMismatch):
                self.retrying("<its shards>", fetch_missing)
        return contents

    def mirror(self, cache: Path) -> ShardSet:
        """Copy the manifest and the index to the cache, once for each node, and open them there."""
        try:
            folder = self._fetch_watched(MANIFEST, lambda: self._download_manifest(cache))
            data = ShardSet(folder, self.name)
            with locks.claim(data.folder / "lock", f"the index of {self.name}", wait=True):
                if not _has_index(data):
                    self._fetch_watched(INDEX, lambda: self._download_index(data))
        except ChecksumMismatch as filename:
            raise InputError(f"{self.name}/{filename} is damaged. Restore it, or upload the shard set again.") from None
        return data

    def _fetch_watched[T](self, path: str, attempt: Callable[[], T]) -> T:
        """Retry `attempt` in another thread, and give up on it if bytes stop arriving."""
        fetching = in_background(lambda: self.retrying(path, attempt))
        return wait_for(fetching, f"{self.name}/{path}", lambda: self.fetched)

    def _download_manifest(self, cache: Path) -> Path:
        """Put the manifest in a folder of the cache that is named by its hash, and return that folder."""
        try:
            self._read_range(self._full_path(MANIFEST), 1, 3)
        except ValueError:  # That is how fsspec reports a server that has sent the whole file instead.
            self.has_ranges = False
        content = b"".join(self.chunks(MANIFEST))
        folder = cache / f"set-{xxhash.xxh3_128_hexdigest(content)}"
        with tempfile.TemporaryDirectory(dir=cache) as scratch:
            downloaded = Path(scratch, MANIFEST)
            downloaded.write_bytes(content)
            try:
                files.read_sealed(downloaded, sys.maxsize)  # Any version passes here, since `ShardSet` checks that.
            except files.Damaged:
                raise ChecksumMismatch(MANIFEST) from None
            folder.mkdir(exist_ok=True)
            downloaded.replace(folder / MANIFEST)
        return folder

    def _download_index(self, data: ShardSet) -> None:
        with files.atomic(data.folder / INDEX) as temporary, temporary.open("wb") as file:
            file.writelines(self.chunks(INDEX))
        if not _has_index(data):
            raise ChecksumMismatch(INDEX)

    def _full_path(self, path: str) -> str:
        return f"{self._root}/{path}"

    def _count_fetched(self, content: bytes) -> None:
        with self._fetched_lock:
            self.fetched += len(content)

    def _read_range(self, full_path: str, start: int, end: int) -> bytes:
        """Fetch those bytes and no more. A buffered file, as hf:// opens for this, would read megabytes ahead."""
        unbuffered = {} if self._fs.async_impl else {"cache_type": "none"}
        content: bytes = self._fs.cat_file(full_path, start=start, end=end, **unbuffered)
        return content

    def _read_ranges(self, ranges: Sequence[ByteRange]) -> Sequence[object]:
        """Request the ranges concurrently, and return the bytes of each, or its error."""
        paths = [self._full_path(part.path) for part in ranges]
        starts = [part.offset for part in ranges]
        ends = [part.offset + part.size for part in ranges]
        if self._fs.async_impl:
            return list(self._fs.cat_ranges(paths, starts, ends, on_error="return"))
        with ThreadPoolExecutor(RANGES_AT_ONCE) as pool:
            futures = [pool.submit(self._read_range, *request) for request in zip(paths, starts, ends, strict=True)]
        return [future.exception() or future.result() for future in futures]


def _is_disk_full(error: Exception) -> bool:
    return getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT)


def _is_missing_or_forbidden(error: Exception) -> bool:
    return isinstance(error, FileNotFoundError | PermissionError) or "Credential" in type(error).__name__


def _has_index(data: ShardSet) -> bool:
    """Return whether the index lies beside the manifest, with the checksum that the manifest records."""
    path = data.folder / INDEX
    return path.exists() and files.sha256(path) == data.manifest.files[INDEX]


def cache_folder(given: str | Path | None) -> Path:
    """Create this user's cache inside the `given` folder, or else the temporary one, and return it.

    It is private, since it will hold faces and may be in a temporary folder that everyone shares.
    """
    folder = Path(given or tempfile.gettempdir(), f"facetrain-cache-{os.getuid()}")
    folder.mkdir(0o700, parents=True, exist_ok=True)
    if folder.lstat().st_uid != os.getuid():
        raise InputError(f"{folder} belongs to someone else. Choose another --cache.")
    return folder
