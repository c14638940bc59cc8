"""One file of a source, whether it lies in a folder or in an archive."""

import os
import stat
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import xxhash

from shards.errors import FacetrainError

MAX_FILE_BYTES = 128 << 20
TOO_LARGE = f"too large: over {MAX_FILE_BYTES >> 20} MiB"


@dataclass(slots=True)
class Member:
    """A file that has been listed, and has not necessarily been read."""

    name: str  # With forward slashes: `inner`, after its source's title where that is needed.
    root: str  # The folder or archive that holds it.
    size: int
    content: str | bytes | Callable[[], bytes]  # A path, the bytes, or a function that works until the next member.
    position: float  # Roughly how much of all the sources lies before it, from 0 to 1.
    fault: str | None = None  # Why it cannot be used, if listing it showed that.
    stamp: int = 0  # Changes whenever its file or archive is written or replaced; 0 for a stream.
    inner: str = ""  # Its path relative to its source.
    offset: int | None = None  # Where its bytes are in its archive, if they lie there as they are.

    def portable(self) -> str | bytes:
        """Return a path or the bytes: something that another process can use later."""
        return self.content() if callable(self.content) else self.content

    def read(self) -> bytes:
        content = self.portable()
        return Path(content).read_bytes() if isinstance(content, str) else content


def stamp_of(status: os.stat_result) -> int:
    """Return a number that changes whenever the file is written or replaced, or 0 if it is no regular file."""
    if not stat.S_ISREG(status.st_mode):
        return 0
    return xxhash.xxh3_64_intdigest(b"%d %d %d" % (status.st_ino, status.st_mtime_ns, status.st_ctime_ns))


def vanished(path: str, cause: str | None) -> FacetrainError:
    """Return the error that stops the work when a listed file can no longer be read.

    To reject such a file would finish the work without it, and usually without a great many more.
    """
    return FacetrainError(
        f"{path} was there a moment ago, but can no longer be read ({cause}). Was its folder moved, or its disk "
        "lost? Finished work is kept, and the same command carries on."
    )
