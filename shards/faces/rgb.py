"""From a decoded image of any mode to 8-bit RGB, with no second copy of it at full size."""

import math

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

BAND_PIXELS = 2**20  # About so many are converted at a time.


def to_rgb(image: Image.Image, factor: int = 1) -> NDArray[np.uint8]:
    """Return the image with its sides divided by `factor`, and black where it is transparent."""
    width, height = image.size
    if factor == 1 and width * height <= BAND_PIXELS:
        return np.asarray(_flattened(image))
    pixels = np.empty((math.ceil(height / factor), math.ceil(width / factor), 3), np.uint8)
    band_height = factor * math.ceil(BAND_PIXELS / (width * factor))
    for top in range(0, height, band_height):
        band = image.crop((0, top, width, min(top + band_height, height)))
        reduced = _flattened(band).reduce(factor)
        start = top // factor
        pixels[start : start + reduced.height] = np.asarray(reduced)
    return pixels


def decode_with_opencv(data: bytes, *, has_alpha: bool) -> NDArray[np.uint8] | None:
    """Return what `to_rgb` would for a still WebP or AVIF file, or None if OpenCV cannot.

    Pillow holds several copies of such an image while it decodes it, and refuses an AVIF file of many megapixels.
    """
    flags = cv2.IMREAD_UNCHANGED if has_alpha else cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION
    decoded = cv2.imdecode(np.frombuffer(data, np.uint8), flags)
    if decoded is None or decoded.dtype != np.uint8:
        return None
    if decoded.shape[2] == 4:
        cv2.cvtColor(decoded, cv2.COLOR_RGBA2mRGBA, dst=decoded)  # Multiplying by alpha lays it over black.
    pixels: NDArray[np.uint8] = cv2.cvtColor(decoded, cv2.COLOR_BGR2RGB)
    return pixels


def _flattened(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):
        image = _to_8_bits(image)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "black"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _to_8_bits(image: Image.Image) -> Image.Image:
    """Pillow's own conversion clips 16-bit grey to white, and loses its transparent value."""
    values = np.asarray(image)
    grey = (values >> 8).clip(0, 255).astype(np.uint8)
    if "transparency" in image.info:
        grey[values == image.info["transparency"]] = 0
    return Image.fromarray(grey)
