"""The photos that a user names: files, folders, archives or images in memory, perhaps with boxes from a table."""

import io
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from shards.datasets import FILE_COLUMN, box_in
from shards.errors import InputError
from shards.faces.crop import Box
from shards.faces.face import read_bytes
from shards.sources import ARCHIVE, MAX_FILE_BYTES, TOO_LARGE, DamagedArchive, clean_name, members, stamp_of
from shards.tables import Table

PhotoSource = str | os.PathLike[str] | bytes | Image.Image
CUT_SHORT = "damaged archive"  # The status of an archive that cannot be listed to its end.


class PhotoInput(NamedTuple):
    """One photo, or one of its given faces."""

    name: str
    content: str | bytes | Callable[[], bytes]  # As a member's.
    fault: str | None = None
    box: Box | None = None
    stamp: int = 0  # Changes with its file; 0 if there is no telling.

    def loaded(self) -> "PhotoInput":
        """With content that stays readable once later inputs have been listed."""
        if self.fault or not callable(self.content):
            return self
        try:
            return self._replace(content=self.content())
        except DamagedArchive:
            return self._replace(fault="damaged image: it cannot be read from its archive")

    def read(self) -> bytes:
        return self.content() if callable(self.content) else read_bytes(self.content)


def inputs(sources: Iterable[PhotoSource], skip: Path | None = None) -> Iterator[PhotoInput]:
    """Every file gives one, except `skip`. A missing path is refused before any work."""
    sources = list(sources)
    for source in sources:
        if not isinstance(source, str | os.PathLike | bytes | Image.Image):
            raise InputError(f"A photo must be a path, a file's bytes or a PIL image, not a {type(source).__name__}.")
        if not isinstance(source, bytes | Image.Image) and not os.path.exists(source):
            raise InputError(f"{source} does not exist.")
    for number, source in enumerate(sources):
        if isinstance(source, bytes | Image.Image):
            yield PhotoInput(str(number), source if isinstance(source, bytes) else _encoded(source))
        elif (path := Path(source)).is_dir() or ARCHIVE.search(path.name):
            yield from _members(path, skip)
        else:
            status = path.stat()
            fault = TOO_LARGE if status.st_size > MAX_FILE_BYTES else None
            yield PhotoInput(_shown(path), str(path), fault, stamp=stamp_of(status))


def _members(path: Path, skip: Path | None) -> Iterator[PhotoInput]:
    try:
        for member in members([path], skip or Path(os.devnull)):
            if not skip or not (isinstance(member.content, str) and _is_ours(Path(member.content), skip)):
                stamp = member.stamp or (1 if member.fault else 0)
                yield PhotoInput(f"{_shown(path)}/{member.inner}", member.content, member.fault, stamp=stamp)
    except DamagedArchive as error:
        yield PhotoInput(_shown(path), b"", f"{CUT_SHORT}: {error}")


def _shown(path: Path) -> str:
    return str(path) if str(path).isascii() else "/".join(clean_name(part) or part for part in str(path).split("/"))


def _is_ours(path: Path, output: Path) -> bool:
    return path.name == output.name and path.resolve() == output.resolve()


def _encoded(image: Image.Image) -> bytes:
    file = io.BytesIO()
    image = image.convert("RGB") if image.mode in ("CMYK", "YCbCr", "HSV") else image
    image.save(file, "PNG", compress_level=0, exif=image.getexif())
    return file.getvalue()


def with_boxes(photos: Iterable[PhotoInput], path: Path) -> Iterator[PhotoInput]:
    """One for each box of each photo. A row's `file` is the end of the photo's path; the longest that fits counts."""
    table, boxes = Table(path, [FILE_COLUMN, *"xywh"]), dict[str, list[Box]]()
    for row in table:
        if box := box_in(table, [row[column] for column in "xywh"]):
            boxes.setdefault(clean_name(row["file"]).casefold(), []).append(Box(*box))
    owners: dict[str, str] = {}
    for photo in photos:
        parts = clean_name(os.path.abspath(photo.name)).casefold().split("/")
        name = next((end for start in range(len(parts)) if (end := "/".join(parts[start:])) in boxes), None)
        if name and owners.setdefault(name, photo.name) != photo.name:
            raise InputError(f"In {path}, {name} could be {owners[name]} or {photo.name}. Add its folder to that row.")
        if name and len(boxes[name]) > 1:  # A stream gives each member only once.
            photo = photo.loaded()
        yield from (photo._replace(box=box) for box in boxes[name]) if name else [photo]
    yield from (
        PhotoInput(name, b"", f"missing file: it has a box in {path.name}") for name in boxes if name not in owners
    )
