"""The photos that a user gives: files, folders, archives, or images in memory."""

import io
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image

from dist_train.config.keywords import path_text
from shards.errors import InputError
from shards.faces.crop import Box
from shards.faces.face import read_bytes
from shards.sources import ARCHIVE, MAX_FILE_BYTES, TOO_LARGE, DamagedArchive, clean_name, members, stamp_of

InMemory = bytes | Image.Image | NDArray[np.uint8]
PhotoSource = str | os.PathLike[str] | InMemory
PhotoSources = PhotoSource | Iterable[PhotoSource]
CUT_SHORT = "damaged archive"  # The status of an archive that cannot be listed to its end.
ARRAY_SHAPES = "H×W×3 (RGB), H×W×4 (RGBA) or H×W (grey), or N×H×W×3 for several"


class PhotoInput(NamedTuple):
    """One photo, or one of its given faces."""

    name: str
    content: str | bytes | Callable[[], bytes]  # A path, the file's bytes, or what reads them until the next is listed.
    fault: str | None = None
    box: Box | None = None
    stamp: int = 0  # Changes with its file; 0 if there is no telling.
    fraction: float = 0.0  # Roughly how much of all the photos lies before it.

    def loaded(self) -> "PhotoInput":
        """The same, with content that stays readable once later inputs have been listed."""
        if self.fault or not callable(self.content):
            return self
        try:
            return self._replace(content=self.content())
        except DamagedArchive:
            return self._replace(fault="damaged image: it cannot be read from its archive")

    def read(self) -> bytes:
        """The file's bytes. Call `loaded` first."""
        assert not callable(self.content)
        return read_bytes(self.content)


def as_list(sources: PhotoSources) -> list[PhotoSource]:
    """One source or many, as a list. A missing path, or anything that is no photo, is refused before any work."""
    is_one_array = isinstance(sources, np.ndarray) and sources.ndim in (2, 3)
    is_one = is_one_array or isinstance(sources, str | bytes | os.PathLike) or not isinstance(sources, Iterable)
    listed: list[Any] = [sources] if is_one else list(sources)  # type: ignore[arg-type]
    listed = [path_text(source) if isinstance(source, str | os.PathLike) else source for source in listed]
    for source in listed:
        if isinstance(source, np.ndarray):
            _check_array(source)
        elif not isinstance(source, str | bytes | Image.Image):
            kind = type(source).__name__
            raise InputError(f"A photo must be a path, a file's bytes, a PIL image or a NumPy array, not a {kind}.")
        elif isinstance(source, str) and not os.path.exists(source):
            raise InputError(f"{source} does not exist.")
    return listed


def _check_array(pixels: NDArray[Any]) -> None:
    """Nothing is guessed, since a wrong range of values or order of axes would silently give wrong predictions."""
    if pixels.dtype != np.uint8:
        raise InputError(f"An array of pixels must be uint8, from 0 to 255, and this one is {pixels.dtype}.")
    has_known_shape = pixels.ndim == 2 or (pixels.ndim == 3 and pixels.shape[2] in (1, 3, 4))
    if not has_known_shape or not pixels.size:
        raise InputError(f"An array of pixels must be {ARRAY_SHAPES}. This one is {'×'.join(map(str, pixels.shape))}.")


def inputs(sources: list[PhotoSource], skip: Path | None = None) -> Iterator[PhotoInput]:
    """An input for every file, except `skip`. An image in memory is named by its position among the sources."""
    for number, source in enumerate(sources):
        if isinstance(source, str | os.PathLike):
            photos = _photos_at(Path(source), skip)
        else:
            photos = iter([PhotoInput(str(number), _encoded(source))])
        for photo in photos:
            yield photo._replace(fraction=(number + photo.fraction) / len(sources))


def _photos_at(path: Path, skip: Path | None) -> Iterator[PhotoInput]:
    name = _printable(path)
    if not path.is_dir() and not ARCHIVE.search(path.name):
        status = path.stat()
        fault = TOO_LARGE if status.st_size > MAX_FILE_BYTES else None
        yield PhotoInput(name, str(path), fault, stamp=stamp_of(status))
        return
    try:
        for member in members([path], skip or Path(os.devnull)):
            if skip and isinstance(member.content, str) and _is_same_file(Path(member.content), skip):
                continue
            stamp = member.stamp or (1 if member.fault else 0)  # A fault need not be found again on resuming.
            yield PhotoInput(f"{name}/{member.inner}", member.content, member.fault, None, stamp, member.position)
    except DamagedArchive as error:
        yield PhotoInput(name, b"", f"{CUT_SHORT}: {error}")


def _printable(path: Path) -> str:
    text = str(path)
    return text if text.isascii() else "/".join(clean_name(part) or part for part in text.split("/"))


def _is_same_file(path: Path, other: Path) -> bool:
    return path.name == other.name and path.resolve() == other.resolve()


def _encoded(image: InMemory) -> bytes:
    """As a lossless file, so that it goes the way that any file does."""
    if isinstance(image, bytes):
        return image
    if isinstance(image, np.ndarray):
        is_single_channel = image.ndim == 3 and image.shape[2] == 1
        image = Image.fromarray(image[:, :, 0] if is_single_channel else image)
    if image.mode in ("I", "F"):
        raise InputError(f"A PIL image of mode {image.mode} has no known range of values. Convert it to RGB or L.")
    image.load()  # Pillow turns a TIFF image as it loads it, and only then drops its orientation.
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = image.getexif().get(ExifTags.Base.Orientation, 1)
    if image.mode in ("PA", "RGBa"):
        image = image.convert("RGBA")
    elif image.mode in ("CMYK", "YCbCr", "HSV", "LAB", "RGBX"):
        image = image.convert("RGB")
    file = io.BytesIO()
    image.save(file, "PNG", compress_level=0, exif=exif)
    return file.getvalue()
