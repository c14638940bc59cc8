"""From a photo to the crop of its face, for building shards and for predicting alike."""

from functools import lru_cache

import simplejpeg

from shards import crop
from shards.crop import Box
from shards.detectors import choose, load_detector
from shards.photo import Photo, Rejected
from shards.settings import BuildSettings

_detector = lru_cache(1)(load_detector)


def read_photo(content: str | bytes) -> Photo:
    """`content` is a path, or the file's bytes."""
    if isinstance(content, bytes):
        return Photo(content)
    try:
        with open(content, "rb", buffering=0) as file:
            return Photo(file.read())
    except (FileNotFoundError, PermissionError) as error:  # Other errors may pass, so they stop the job instead.
        raise Rejected(f"unreadable file: {error.strerror}") from None


def face_of(
    photo: Photo, settings: BuildSettings, box: tuple[int, int, int, int] | None = None
) -> tuple[Box | None, int, bytes]:
    """The face's box, and the side and JPEG of its crop."""
    if settings.detector == "none":
        if photo.width == photo.height <= settings.max_size and photo.is_plain_jpeg():
            return None, photo.width, photo.data
        face, region, tilt = None, crop.square(Box(0, 0, photo.width, photo.height), 0), 0.0
    else:
        face = _find_face(photo, settings, box)
        crop.check_box(face, photo)
        region = crop.square(face, settings.margin)
        tilt = _detector(settings.detector, settings.threshold).tilt(photo, face) if settings.align else 0.0
    pixels = crop.cut(photo, region, settings.max_size, tilt)
    return face, len(pixels), simplejpeg.encode_jpeg(pixels, settings.quality, "RGB", "420")


def _find_face(photo: Photo, settings: BuildSettings, box: tuple[int, int, int, int] | None) -> Box:
    if settings.detector == "boxes":
        if not box:
            raise Rejected("no box")
        return Box(*box)
    # Decode once, at a size that will usually do for the crop too.
    photo.pixels(settings.max_size / max(photo.width, photo.height))
    if not (faces := _detector(settings.detector, settings.threshold)(photo)):
        raise Rejected("no face")
    return choose(faces, settings.face, photo).box
