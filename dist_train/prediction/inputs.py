"""The photos that a user names: files, folders, archives or images in memory, perhaps with boxes from a table."""

import io
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from shards.crop import Box
from shards.datasets import FILE_COLUMN, box_in
from shards.errors import InputError
from shards.sources import ARCHIVE, MAX_FILE_BYTES, TOO_LARGE, clean_name, members
from shards.tables import Table

Source = str | os.PathLike[str] | bytes | Image.Image


class Input(NamedTuple):
    name: str
    content: str | bytes  # A path, or the file's bytes.
    fault: str | None = None
    box: Box | None = None


def inputs(sources: Iterable[Source], skip: Path | None = None) -> Iterator[Input]:
    """Every file gives one, except `skip`. A missing path is refused before any work."""
    sources = list(sources)
    for source in sources:
        if not isinstance(source, str | os.PathLike | bytes | Image.Image):
            raise InputError(f"A photo must be a path, a file's bytes or a PIL image, not a {type(source).__name__}.")
        if not isinstance(source, bytes | Image.Image) and not os.path.exists(source):
            raise InputError(f"{source} does not exist.")
    for number, source in enumerate(sources):
        if isinstance(source, bytes | Image.Image):
            yield Input(str(number), source if isinstance(source, bytes) else _encoded(source))
        elif (path := Path(source)).is_dir() or ARCHIVE.search(path.name):
            for member in members([path], skip or Path(os.devnull)):
                name = f"{_shown(path)}/{member.inner}"
                if not skip or not (isinstance(member.content, str) and _is_ours(Path(member.content), skip)):
                    yield Input(name, b"" if member.fault else member.portable(), member.fault)
        else:
            yield Input(_shown(path), str(path), TOO_LARGE if path.stat().st_size > MAX_FILE_BYTES else None)


def _shown(path: Path) -> str:
    return str(path) if str(path).isascii() else "/".join(clean_name(part) or part for part in str(path).split("/"))


def _is_ours(path: Path, output: Path) -> bool:
    return path.name == output.name and path.resolve() == output.resolve()


def _encoded(image: Image.Image) -> bytes:
    file = io.BytesIO()
    image = image.convert("RGB") if image.mode in ("CMYK", "YCbCr", "HSV") else image
    image.save(file, "PNG", compress_level=0, exif=image.getexif())
    return file.getvalue()


def with_boxes(photos: Iterable[Input], path: Path) -> Iterator[Input]:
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
        yield from (photo._replace(box=box) for box in boxes[name]) if name else [photo]
    yield from (Input(name, b"", f"missing file: it has a box in {path.name}") for name in boxes if name not in owners)
