"""Decoding a source image to upright 8-bit RGB, at no more resolution than is asked for."""

import io
import math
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
_TOO_LARGE = f"too large: over {MAX_PIXELS // 10**6} megapixels"

_EXIF_ORIENTATION = 0x0112
_NOT_UPRIGHT = range(2, 9)  # Values of that tag.
_SIDEWAYS = (5, 6, 7, 8)

_JPEG_START = b"\xff\xd8"
_JPEG_SCAN = b"\xff\xda"
_JPEG_END = b"\xff\xd9"
_PLAIN_SEGMENTS = (b"\xff\xe0", b"\xff\xdb", b"\xff\xc0", b"\xff\xc4", b"\xff\xdd")  # JFIF, tables, frame, restarts
_BASELINE_COLOUR = b"\xff\xc0\x00\x11\x08"  # The frame header of an 8-bit baseline JPEG with three channels.
_MAX_PLAIN_HEADER = 2048  # bytes
_JPEG_REDUCTIONS = (8, 4, 2)  # libjpeg can divide an image's sides by these while it decodes.
_LOST_PIXELS = re.compile("premature end|bad (huffman|arithmetic)|instead of RST", re.IGNORECASE)


class Rejected(Exception):
    """This input gives no sample. The message is the reason: a short kind, then perhaps `: ` and details."""


class Photo:
    """An image file, with its upright `width` and `height`. A JPEG is decoded only once its pixels are asked for.

    A file that is no sound image raises `Rejected`, either here or when it is decoded.
    """

    def __init__(self, data: bytes) -> None:
        if not data:
            raise Rejected("empty file")
        self.data = data
        self._decoded: tuple[Pixels, int] | None = None  # As `pixels` returns it.
        # Pillow takes a tenth of a small photo's time just to open it, so plain JPEGs go without.
        plain_size = _plain_jpeg_size(data)
        self._is_plain_jpeg = plain_size is not None
        self._stored_size = plain_size or self._image.size
        self._orientation = None if self._is_plain_jpeg else self._read_orientation()
        self.width, self.height = self._stored_size
        if self.width * self.height > MAX_PIXELS:
            raise Rejected(_TOO_LARGE)
        if self._orientation in _SIDEWAYS:
            self.width, self.height = self.height, self.width
        if not data.startswith(_JPEG_START):  # Other formats may say which way is up only after their pixels.
            self._decoded = self._decode_with_pillow(), 1

    @cached_property
    def _image(self) -> Image.Image:
        with _rejecting_bad_files(self.data):
            return Image.open(io.BytesIO(self.data), formats=FORMATS)

    def _read_orientation(self) -> int | None:
        with _rejecting_bad_files(self.data):
            return self._image.getexif().get(_EXIF_ORIENTATION) if "exif" in self._image.info else None

    def checked_grey(self, least_side: int) -> Pixels | None:
        """Return a small grey copy if the file can go into a shard as it is: a whole baseline JPEG with no metadata."""
        if not self._is_plain_jpeg or not self.data.endswith(_JPEG_END):
            return None
        try:  # Even the smallest grey decode reads every coded byte.
            return decode_grey(self.data, least_side)
        except ValueError:
            return None

    def pixels(self, scale: float = 1.0) -> tuple[Pixels, int]:
        """Return the image at `scale` of its size or more, and the whole factor by which it was reduced."""
        factor = next((factor for factor in _JPEG_REDUCTIONS if factor * scale <= 1), 1)
        if self._decoded is not None:
            _, decoded_factor = self._decoded
            if decoded_factor <= factor:
                return self._decoded
        pixels = self._decode_jpeg(factor)
        self._decoded = (self._decode_with_pillow(), 1) if pixels is None else (pixels, factor)
        return self._decoded

    def _decode_jpeg(self, factor: int) -> Pixels | None:
        """Return None for a JPEG that must be left to Pillow."""
        try:
            pixels = decode_reduced(self.data, self._stored_size, factor, fast=True)
        except ValueError as error:
            if _LOST_PIXELS.search(str(error)):
                raise Rejected(f"damaged image: {error}") from None
            return None  # Sound but unusual, such as stray bytes between segments.
        if not self._is_plain_jpeg and self._image.mode == "CMYK":
            return None
        if self._orientation in _NOT_UPRIGHT:
            image = Image.fromarray(pixels)
            image.getexif()[_EXIF_ORIENTATION] = self._orientation
            pixels = np.asarray(ImageOps.exif_transpose(image))
        return pixels

    def _decode_with_pillow(self) -> Pixels:
        with _rejecting_bad_files(self.data):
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
def _rejecting_bad_files(data: bytes) -> Iterator[None]:
    """Turn the many errors that Pillow has for a bad file into reasons."""
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except (Rejected, MemoryError):
        raise
    except UnidentifiedImageError:
        raise Rejected("damaged image" if data.startswith(_JPEG_START) else "not an image") from None
    except Image.DecompressionBombError:
        raise Rejected(_TOO_LARGE) from None
    except Exception as error:
        raise Rejected(f"damaged image: {error}") from None


def _plain_jpeg_size(data: bytes) -> tuple[int, int] | None:
    """Return the width and height of a baseline colour JPEG whose header holds nothing but what decoding needs."""
    if not data.startswith(_JPEG_START):
        return None
    width = height = 0
    offset = len(_JPEG_START)
    while offset < _MAX_PLAIN_HEADER and data[offset : offset + 2] in _PLAIN_SEGMENTS:
        if data.startswith(_BASELINE_COLOUR, offset):
            height = int.from_bytes(data[offset + 5 : offset + 7])
            width = int.from_bytes(data[offset + 7 : offset + 9])
        segment_length = int.from_bytes(data[offset + 2 : offset + 4])  # It does not count the two-byte marker.
        offset += 2 + segment_length
    if width and height and data.startswith(_JPEG_SCAN, offset):
        return width, height
    return None


def decode_reduced(jpeg: bytes, size: tuple[int, int], factor: int, *, fast: bool = False) -> Pixels:
    """Decode a JPEG of `size` (width, height) at 1/factor of it, which libjpeg-turbo does while skipping work.

    `fast` repeats chroma samples rather than interpolating them, which costs nothing if they are to be halved again.
    """
    width, height = size
    pixels: Pixels = simplejpeg.decode_jpeg(
        jpeg,
        "RGB",
        fastupsample=fast,
        min_width=math.ceil(width / factor),
        min_height=math.ceil(height / factor),
        strict=True,
    )
    return pixels


def decode_grey(jpeg: bytes, least_side: int) -> Pixels:
    """Decode a JPEG in grey, at the smallest size, in eighths, that is at least `least_side` each way."""
    grey: Pixels = simplejpeg.decode_jpeg(jpeg, "GRAY", min_height=least_side, min_width=least_side, strict=True)
    return grey[:, :, 0]
