"""Decoding a source image to upright 8-bit RGB, at no more resolution than is asked for."""

import io
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property

import numpy as np
import simplejpeg
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

Pixels = NDArray[np.uint8]

MAX_PIXELS = 120_000_000
FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "PPM")
_ORIENTATION = 0x0112
_TOO_LARGE = f"too large: over {MAX_PIXELS // 10**6} megapixels"
_JPEG, _SCAN = b"\xff\xd8", b"\xff\xda"
_PLAIN_SEGMENTS = (b"\xff\xe0", b"\xff\xdb", b"\xff\xc0", b"\xff\xc4", b"\xff\xdd")  # JFIF, tables, frame, restarts
_BASELINE_COLOUR = b"\xff\xc0\x00\x11\x08"  # The frame header of an 8-bit baseline JPEG with three channels.
_LOST_PIXELS = re.compile("premature end|bad (huffman|arithmetic)|instead of RST", re.IGNORECASE)


class Rejected(Exception):
    """This input gives no sample. The message is the reason: a short kind, then perhaps `: ` and details."""


class Photo:
    def __init__(self, data: bytes) -> None:
        if not data:
            raise Rejected("empty file")
        self.data = data
        self._decoded: tuple[Pixels, int] | None = None
        self._orientation = None
        self._plain_size = size = _plain_jpeg_size(data)
        if not size:  # Pillow takes a tenth of a small photo's time just to open it, so plain JPEGs go without.
            size, self._orientation = self._image.size, self._read_orientation()
        if size[0] * size[1] > MAX_PIXELS:
            raise Rejected(_TOO_LARGE)
        self._stored_size = size
        self.width, self.height = size[::-1] if self._orientation in (5, 6, 7, 8) else size
        if not data.startswith(_JPEG):  # Other formats may say which way is up only after their pixels.
            self._decoded = self._decode_any(), 1

    @cached_property
    def _image(self) -> Image.Image:
        with _reading(self.data):
            return Image.open(io.BytesIO(self.data), formats=FORMATS)

    def _read_orientation(self) -> int | None:
        with _reading(self.data):
            return self._image.getexif().get(_ORIENTATION) if "exif" in self._image.info else None

    def checked_grey(self, least_side: int) -> Pixels | None:
        """A small grey copy, if the file can go into a shard as it is: a whole baseline JPEG with no metadata."""
        if not self._plain_size or not self.data.endswith(b"\xff\xd9"):
            return None
        try:  # Even the smallest grey decode reads every coded byte.
            return decode_grey(self.data, least_side)
        except ValueError:
            return None

    def pixels(self, scale: float = 1.0) -> tuple[Pixels, int]:
        """The image at `scale` of its size or more, and the whole factor by which it was reduced."""
        factor = next((factor for factor in (8, 4, 2) if factor * scale <= 1), 1)
        if self._decoded is None or self._decoded[1] > factor:
            self._decoded = self._decode_jpeg(factor) or (self._decode_any(), 1)
        return self._decoded

    def _decode_jpeg(self, factor: int) -> tuple[Pixels, int] | None:
        try:
            pixels = decode_reduced(self.data, self._stored_size, factor, fast=True)
        except ValueError as error:
            if _LOST_PIXELS.search(str(error)):
                raise Rejected(f"damaged image: {error}") from None
            return None  # Sound but unusual, such as stray bytes between segments.
        if not self._plain_size and self._image.mode == "CMYK":
            return None
        if self._orientation in range(2, 9):
            image = Image.fromarray(pixels)
            image.getexif()[_ORIENTATION] = self._orientation
            pixels = np.asarray(ImageOps.exif_transpose(image))
        return pixels, factor

    def _decode_any(self) -> Pixels:
        with _reading(self.data):
            image = ImageOps.exif_transpose(self._image)
            if image.mode == "F" or (image.mode == "I" and self._image.format == "TIFF"):
                raise Rejected("not an image: 32-bit values have no agreed range")
            if image.mode.startswith("I"):  # Pillow's own conversion clips 16-bit grey to white.
                image = Image.fromarray((np.asarray(image) >> 8).clip(0, 255).astype(np.uint8))
            if image.has_transparency_data:
                image = Image.alpha_composite(Image.new("RGBA", image.size, "black"), image.convert("RGBA"))
            pixels = np.asarray(image.convert("RGB"))
        self.height, self.width = pixels.shape[:2]
        return pixels


@contextmanager
def _reading(data: bytes) -> Iterator[None]:
    """Turns the many errors that Pillow has for a bad file into reasons."""
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except (Rejected, MemoryError):
        raise
    except UnidentifiedImageError:
        raise Rejected("damaged image" if data.startswith(_JPEG) else "not an image") from None
    except Image.DecompressionBombError:
        raise Rejected(_TOO_LARGE) from None
    except Exception as error:
        raise Rejected(f"damaged image: {error}") from None


def _plain_jpeg_size(data: bytes) -> tuple[int, int] | None:
    """The width and height of a baseline colour JPEG whose header holds nothing but what decoding needs."""
    at, size = len(_JPEG), None
    while data.startswith(_JPEG) and at < 2048 and data[at : at + 2] in _PLAIN_SEGMENTS:
        if data.startswith(_BASELINE_COLOUR, at):
            size = int.from_bytes(data[at + 7 : at + 9]), int.from_bytes(data[at + 5 : at + 7])
        at += 2 + int.from_bytes(data[at + 2 : at + 4])
    return size if data.startswith(_SCAN, at) and size and min(size) else None


def decode_reduced(jpeg: bytes, size: tuple[int, int], factor: int, *, fast: bool = False) -> Pixels:
    """Decode a JPEG of `size` (width, height) at 1/factor of it, which libjpeg-turbo does while skipping work.

    `fast` repeats chroma samples rather than interpolating them, which costs nothing if they are to be halved again.
    """
    width, height = size
    pixels: Pixels = simplejpeg.decode_jpeg(
        jpeg, "RGB", fastupsample=fast, min_width=-(-width // factor), min_height=-(-height // factor), strict=True
    )
    return pixels


def decode_grey(jpeg: bytes, least_side: int) -> Pixels:
    """At the smallest size, in eighths, that is at least `least_side` each way."""
    grey: Pixels = simplejpeg.decode_jpeg(jpeg, "GRAY", min_height=least_side, min_width=least_side, strict=True)
    return grey[:, :, 0]
