"""Decoding a source image to upright 8-bit RGB, at no more resolution than is asked for."""

import io
import re
import warnings

import numpy as np
import simplejpeg
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

Pixels = NDArray[np.uint8]

MAX_PIXELS = 120_000_000
FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "PPM")
_ORIENTATION = 0x0112
_BASELINE_COLOUR = b"\xff\xc0\x00\x11\x08"  # The frame header of an 8-bit baseline JPEG with three channels.
_LOST_PIXELS = re.compile("premature end|bad (huffman|arithmetic)|instead of RST", re.IGNORECASE)


class Rejected(Exception):
    """This input gives no sample. The message is the reason: a short kind, then perhaps `: ` and details."""


class Photo:
    def __init__(self, data: bytes) -> None:
        if not data:
            raise Rejected("empty file")
        self.data = data
        too_large = Rejected(f"too large: over {MAX_PIXELS // 10**6} megapixels")
        try:
            with warnings.catch_warnings(action="ignore"):
                self._image = image = Image.open(io.BytesIO(data), formats=FORMATS)
                self._orientation = image.getexif().get(_ORIENTATION) if "exif" in image.info else None
        except UnidentifiedImageError:
            raise Rejected("damaged image" if data.startswith(b"\xff\xd8") else "not an image") from None
        except Image.DecompressionBombError:
            raise too_large from None
        except Exception as error:  # Pillow raises many kinds for a bad file.
            raise Rejected(f"damaged image: {error}") from None
        if image.width * image.height > MAX_PIXELS:
            raise too_large
        self.width, self.height = image.size[::-1] if self._orientation in (5, 6, 7, 8) else image.size
        self._decoded: tuple[Pixels, int] | None = None
        if image.format not in ("JPEG", "MPO"):  # These may say which way is up only after their pixels.
            self._decoded = self._decode_any(), 1

    def is_plain_jpeg(self) -> bool:
        """Whether the file can go into a shard as it is: a whole baseline colour JPEG with no metadata."""
        if self._image.format != "JPEG" or _BASELINE_COLOUR not in self.data[:1024]:
            return False
        if any(marker != "APP0" for marker, _ in getattr(self._image, "applist", ())):
            return False
        try:  # The smallest grey decode still reads every coded byte.
            simplejpeg.decode_jpeg(self.data, "GRAY", min_height=1, min_width=1, min_factor=8, strict=True)
        except ValueError:
            return False
        return self.data.endswith(b"\xff\xd9")

    def pixels(self, scale: float = 1.0) -> tuple[Pixels, int]:
        """The image at `scale` of its size or more, and the whole factor by which it was reduced."""
        factor = next((factor for factor in (8, 4, 2) if factor * scale <= 1), 1)
        if self._decoded is None or self._decoded[1] > factor:
            self._decoded = self._decode_jpeg(factor) or (self._decode_any(), 1)
        return self._decoded

    def _decode_jpeg(self, factor: int) -> tuple[Pixels, int] | None:
        try:
            pixels = decode_reduced(self.data, self._image.size, factor)
        except ValueError as error:
            if _LOST_PIXELS.search(str(error)):
                raise Rejected(f"damaged image: {error}") from None
            return None  # Sound but unusual, such as stray bytes between segments.
        if self._image.mode == "CMYK":
            return None
        if self._orientation in range(2, 9):
            image = Image.fromarray(pixels)
            image.getexif()[_ORIENTATION] = self._orientation
            pixels = np.asarray(ImageOps.exif_transpose(image))
        return pixels, factor

    def _decode_any(self) -> Pixels:
        try:
            with warnings.catch_warnings(action="ignore"):
                image = ImageOps.exif_transpose(self._image)
            if image.mode.startswith("I"):  # Pillow's own conversion clips 16-bit grey to white.
                image = Image.fromarray((np.asarray(image) >> 8).clip(0, 255).astype(np.uint8))
            if image.has_transparency_data:
                image = Image.alpha_composite(Image.new("RGBA", image.size, "black"), image.convert("RGBA"))
            pixels = np.asarray(image.convert("RGB"))
        except MemoryError:
            raise
        except Exception as error:
            raise Rejected(f"damaged image: {error}") from None
        self.height, self.width = pixels.shape[:2]
        return pixels


def decode_reduced(jpeg: bytes, size: tuple[int, int], factor: int, *, fast: bool = False) -> Pixels:
    """Decode a JPEG of `size` (width, height) at 1/factor of it, which libjpeg-turbo does while skipping work."""
    width, height = size
    pixels: Pixels = simplejpeg.decode_jpeg(
        jpeg, "RGB", fastupsample=fast, min_width=-(-width // factor), min_height=-(-height // factor), strict=True
    )
    return pixels
