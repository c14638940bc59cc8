"""Gathering the workers' results into spool files."""

import time
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import pyarrow as pa

from shards.build import spool
from shards.build.records import ListingMark

FLUSH_ROWS = 32_768
FLUSH_SECONDS = 20
# Files start small, since a short build waits for its last one, and grow, since every shard opens all of them.
FIRST_FILE_BYTES = 16 << 20
MAX_FILE_BYTES = 96 << 20
FILE_GROWTH = 1.05
# In this order, each shard takes a few runs of rows from each file rather than rows from all over it.
_ROW_ORDER = [("split", "ascending"), ("labels", "ascending"), ("key", "ascending")]


class SpoolWriter:
    """Buffers record batches, which must come in the listing's order, and writes them into a part's folder."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._buffer: list[pa.RecordBatch] = []
        self._buffered_rows = 0
        self._buffered_bytes = 0
        self._byte_limit: float = FIRST_FILE_BYTES
        self._next_file_name = ""
        self._last_flush = time.monotonic()
        self._thread = ThreadPoolExecutor(1)
        self._last_write: Future[None] | None = None

    def add(self, batch: pa.RecordBatch, mark: ListingMark) -> None:
        """Add the rows that bring the spool up to `mark`."""
        self._buffer.append(batch)
        self._buffered_rows += len(batch)
        self._buffered_bytes += batch.nbytes
        self._next_file_name = spool.file_name(mark)
        is_full = self._buffered_rows >= FLUSH_ROWS or self._buffered_bytes >= self._byte_limit
        if is_full or time.monotonic() - self._last_flush > FLUSH_SECONDS:
            self._flush()

    def close(self) -> None:
        """Write what is left, and wait until it is on disk."""
        with self._thread:
            self._flush()
        self._wait_for_last_write()

    def _flush(self) -> None:
        """Write in the background, so that the workers stay fed, but never begin a file before the last is whole."""
        self._wait_for_last_write()
        if self._buffer:
            self._last_write = self._thread.submit(_write_sorted, self._folder / self._next_file_name, self._buffer)
        self._buffer = []
        self._buffered_rows = 0
        self._buffered_bytes = 0
        self._byte_limit = min(MAX_FILE_BYTES, FILE_GROWTH * self._byte_limit)
        self._last_flush = time.monotonic()

    def _wait_for_last_write(self) -> None:
        """This also raises any error that the write met."""
        if self._last_write is not None:
            self._last_write.result()


def _write_sorted(path: Path, batches: list[pa.RecordBatch]) -> None:
    spool.write(path, pa.Table.from_batches(batches).sort_by(_ROW_ORDER))
