"""Decoding a source image to upright 8-bit RGB, at no more resolution than is asked for."""

import math
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property

import numpy as np
import simplejpeg
from numpy.typing import NDArray
from PIL import ExifTags, Image

from shards.faces.formats import UnreadFormat, open_image
from shards.faces.jpeg_header import JPEG_END, JPEG_START, plain_jpeg_size
from shards.faces.rgb import decode_with_opencv, to_rgb

Pixels = NDArray[np.uint8]

MAX_PIXELS = 120_000_000
LARGE_PIXELS = 16_000_000  # A larger image is decoded in the way that takes least memory.
_TOO_LARGE = f"too large: over {MAX_PIXELS // 10**6} megapixels"

# The values of the orientation tag that ask for each step of setting an image upright, in the order of those steps.
_AXES_SWAPPED = (5, 6, 7, 8)
_ROWS_REVERSED = (3, 4, 7, 8)
_COLUMNS_REVERSED = (2, 3, 6, 7)

_REDUCTIONS = (8, 4, 2)  # libjpeg can divide an image's sides by these while it decodes.
_LOST_PIXELS = re.compile("premature end|bad (huffman|arithmetic)|instead of RST", re.IGNORECASE)


class Rejected(Exception):
    """This input gives no sample. The message is the reason: a short kind, then perhaps `: ` and details."""


class Photo:
    """An image file, with its `width` and `height` once it is upright by its metadata.

    A JPEG is decoded only once its pixels are asked for. A file that is no sound image raises `Rejected`, either here
    or when it is decoded.
    """

    turns = 0  # See `TurnedPhoto`.

    def __init__(self, data: bytes) -> None:
        if not data:
            raise Rejected("empty file")
        self.data = data
        self._decoded: tuple[Pixels, int] | None = None  # The pixels as they are stored, and their reduction.
        self._orientation = None
        # Pillow takes a tenth of a small photo's time just to open it, so plain JPEGs go without.
        plain_size = plain_jpeg_size(data)
        self._is_plain_jpeg = plain_size is not None
        self._stored_size = plain_size or self._image.size
        if math.prod(self._stored_size) > MAX_PIXELS:
            raise Rejected(_TOO_LARGE)
        if not self._is_plain_jpeg:
            with _rejecting_bad_files():
                if not data.startswith(JPEG_START):
                    self._load()  # Other formats may say which way is up only after their pixels.
                self._orientation = self._image.getexif().get(ExifTags.Base.Orientation)
        self.width, self.height = self._stored_size
        if self._orientation in _AXES_SWAPPED:
            self.width, self.height = self.height, self.width

    @cached_property
    def _image(self) -> Image.Image:
        with _rejecting_bad_files():
            return open_image(self.data)

    @property
    def _is_large(self) -> bool:
        return math.prod(self._stored_size) > LARGE_PIXELS

    def _load(self) -> None:
        """Decode a file that is no JPEG. Pillow turns TIFF and HEIC images as it does so, and drops their tag."""
        image = self._image
        if image.mode == "F" or (image.mode == "I" and image.format == "TIFF"):
            raise Rejected("not an image: 32-bit values have no agreed range")
        if self._is_large and image.format in ("WEBP", "AVIF") and not getattr(image, "is_animated", False):
            pixels = decode_with_opencv(self.data, has_alpha=image.has_transparency_data)
            if pixels is not None:
                self._decoded = pixels, 1
                return
        image.load()
        self._stored_size = image.size

    def checked_grey(self, least_side: int) -> Pixels | None:
        """Return a small grey copy if the file can go into a shard as it is: a whole baseline JPEG with no metadata."""
        if not self._is_plain_jpeg or not self.data.endswith(JPEG_END):
            return None
        try:  # Even the smallest grey decode reads every coded byte.
            return decode_grey(self.data, least_side)
        except ValueError:
            return None

    def pixels(self, scale: float = 1.0) -> tuple[Pixels, int]:
        """Return the image at `scale` of its size or more, and the whole factor by which it was reduced.

        The pixels may be a view that is not contiguous.
        """
        factor = next((factor for factor in _REDUCTIONS if factor * scale <= 1), 1)
        if self._decoded is None or self._decoded[1] > factor:
            self._decoded = None  # Free the smaller copy first.
            self._decoded = self._decode(factor)
        stored, reduction = self._decoded
        return _upright(stored, self._orientation), reduction

    def _decode(self, factor: int) -> tuple[Pixels, int]:
        if self.data.startswith(JPEG_START):
            return self._decode_jpeg(factor)
        if not self._is_large:
            factor = 1  # One conversion then serves every later call.
        with _rejecting_bad_files():
            return to_rgb(self._image, factor), factor

    def _decode_jpeg(self, factor: int) -> tuple[Pixels, int]:
        is_cmyk = not self._is_plain_jpeg and self._image.mode == "CMYK"
        try:  # Pillow has the right colours for CMYK, but overlooks damage, which the smallest decode shows.
            pixels = decode_reduced(self.data, self._stored_size, max(_REDUCTIONS) if is_cmyk else factor, fast=True)
            if not is_cmyk:
                return pixels, factor
        except ValueError as error:
            if _LOST_PIXELS.search(str(error)):
                raise Rejected(f"damaged image: {error}") from None
        return self._decode_unusual_jpeg(factor)

    def _decode_unusual_jpeg(self, factor: int) -> tuple[Pixels, int]:
        """Leave to Pillow a JPEG that is in CMYK, or has such oddities as stray bytes between its segments."""
        width, height = self._stored_size
        if not self._is_large or min(width, height) < factor:
            factor = 1
        with _rejecting_bad_files():
            image = open_image(self.data)  # An image can be drafted only once.
            drafted = image.draft(None, (width // factor, height // factor))
            return to_rgb(image), factor if drafted else 1


class TurnedPhoto(Photo):
    """A view of a photo after `turns` clockwise quarter turns. It shares that photo's decoded pixels."""

    def __init__(self, source: Photo, turns: int) -> None:
        self._source = source
        self.turns = turns
        self.data = source.data
        self.width, self.height = (source.height, source.width) if turns % 2 else (source.width, source.height)

    def checked_grey(self, least_side: int) -> None:
        """The file does not show this view, so it cannot go into a shard as it is."""

    def pixels(self, scale: float = 1.0) -> tuple[Pixels, int]:
        pixels, reduction = self._source.pixels(scale)
        return np.rot90(pixels, -self.turns), reduction


def _upright(pixels: Pixels, orientation: int | None) -> Pixels:
    """Return a view of the pixels as their orientation tag says to show them."""
    if orientation in _AXES_SWAPPED:
        pixels = pixels.swapaxes(0, 1)
    if orientation in _ROWS_REVERSED:
        pixels = pixels[::-1]
    if orientation in _COLUMNS_REVERSED:
        pixels = pixels[:, ::-1]
    return pixels


@contextmanager
def _rejecting_bad_files() -> Iterator[None]:
    """Turn the many errors that Pillow has for a bad file into reasons."""
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except (Rejected, MemoryError, ImportError):
        raise
    except UnreadFormat as name:
        raise Rejected(f"not an image: it is {name}" if str(name) else "not an image") from None
    except Image.DecompressionBombError:
        raise Rejected(_TOO_LARGE) from None
    except Exception as error:
        raise Rejected(f"damaged image: {' '.join(str(error).split())}") from None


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
