"""The predictions so far, kept in a file as they are made, so that the same command carries on after a kill."""

import json
import os
from collections import Counter, deque
from collections.abc import Iterator
from itertools import chain
from typing import BinaryIO

import xxhash

from dist_train.prediction.inputs import PhotoInput
from dist_train.prediction.rows import STATUS
from dist_train.tasks.target import Cells
from shards.common.progress import log

FORMAT_VERSION = 3  # A journal of another version is begun again.


class Journal:
    """A line that names the job, then a line for each photo: a hash that identifies it, and its rows."""

    def __init__(self, file: BinaryIO, job: str) -> None:
        """The file is open for appending and reading. If it holds another `job`, it is emptied."""
        self._file = file
        self._header = f"{FORMAT_VERSION} {job}\n".encode()
        self._awaited: deque[PhotoInput] = deque()
        self.statuses = Counter[str]()  # Of the rows that are done, without any detail after a colon.
        self.photos_by_faces = Counter[int | None]()  # How many photos show each number of faces.
        file.seek(0)
        if file.readline() != self._header:
            file.truncate(0)
            file.write(self._header)

    def photos_to_do(self, photos: Iterator[PhotoInput]) -> Iterator[PhotoInput]:
        """The photos from the first that the journal lacks, or that has changed. `add` each one's rows."""
        for photo in self._skip_done(photos):
            self._awaited.append(photo._replace(content=b""))
            yield photo

    def add(self, rows: list[Cells]) -> PhotoInput:
        """Record the rows for the next of the photos to do, and return that photo."""
        photo = self._awaited.popleft()
        self._count(rows)
        self._file.write(_mark(photo) + json.dumps(rows).encode() + b"\n")
        return photo

    def _count(self, rows: list[Cells]) -> None:
        self.photos_by_faces[rows[0][-1]] += 1
        for row in rows:
            self.statuses[row[STATUS].partition(":")[0]] += 1

    def rows(self) -> Iterator[Cells]:
        return chain.from_iterable(map(_parse, self._whole_lines()))

    def _skip_done(self, photos: Iterator[PhotoInput]) -> Iterator[PhotoInput]:
        """Pass over the photos that have a line, and drop all lines after theirs."""
        kept_bytes = len(self._header)
        for line in self._whole_lines():
            photo = next(photos, None)
            if not photo:
                break
            if not photo.stamp or not line.startswith(_mark(photo)):
                photos = chain([photo], photos)
                break
            kept_bytes += len(line)
            self._count(_parse(line))
        self._file.truncate(kept_bytes)
        self._file.seek(0, os.SEEK_END)
        if self.statuses:
            log.info(f"Resuming after {self.photos_by_faces.total():,} photos.")
        return photos

    def _whole_lines(self) -> Iterator[bytes]:
        self._file.seek(len(self._header))
        return (line for line in self._file if line.endswith(b"\n"))  # A kill may cut the last one short.


def _parse(line: bytes) -> list[Cells]:
    rows: list[Cells] = json.loads(line.partition(b" ")[2])
    return rows


def _mark(photo: PhotoInput) -> bytes:
    return xxhash.xxh3_64_hexdigest(ascii((photo.name, photo.stamp, photo.box)).encode()).encode() + b" "
