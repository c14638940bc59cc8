"""From a photo to the crop of its face, for building shards and for predicting alike."""

from functools import lru_cache
from typing import NamedTuple

import simplejpeg

from shards.copies import sketch
from shards.faces import crop, turning
from shards.faces.crop import Box
from shards.faces.detectors import Face, choose, load_detector
from shards.faces.photo import Photo, Pixels, Rejected
from shards.settings import BuildSettings
from shards.sources import vanished

FIRST_COPY = 1500  # pixels; a photo is reduced further, to save memory, only if its longer side keeps this many

cached_detector = lru_cache(4)(load_detector)


class FaceCrop(NamedTuple):
    """A face, as it goes into a shard."""

    box: Box | None  # None if the image was taken whole.
    side: int
    jpeg: bytes
    pixels: Pixels  # In RGB; or small and grey, if the source file is itself the JPEG.

    def thumbnail(self) -> Pixels:
        """Return the thumbnail from which the crop's sketch is made."""
        is_grey = self.pixels.ndim == 2
        return sketch.thumbnail_of_jpeg(self.jpeg, self.pixels) if is_grey else sketch.thumbnail(self.pixels)


def read_bytes(content: str | bytes) -> bytes:
    """Return the bytes of a listed file, given its path or those bytes. A file that we may not read is rejected."""
    if isinstance(content, bytes):
        return content
    try:
        with open(content, "rb", buffering=0) as file:
            return file.read()
    except PermissionError as error:
        raise Rejected(f"unreadable file: {error.strerror}") from None
    except OSError as error:
        raise vanished(content, error.strerror) from None


def face_of(photo: Photo, settings: BuildSettings, box: tuple[int, int, int, int] | None = None) -> FaceCrop:
    """Find the photo's face and crop it, or raise `Rejected`. `box` is the dataset's own, for `--detector boxes`."""
    if settings.detector == "none":
        return whole(photo, settings)
    return cropped(*_find_face(photo, settings, box), settings)


def cropped(photo: Photo, face: Box, settings: BuildSettings) -> FaceCrop:
    """Crop a face that has been found or given, or raise `Rejected`."""
    crop.check_box(face, photo)
    tilt = cached_detector(settings.detector, settings.threshold).tilt(photo, face) if settings.align else 0.0
    region = crop.square(face, settings.margin)
    pixels = crop.cut(photo, region, settings.max_size, tilt)
    return encoded(crop.in_source(face, photo), pixels, settings)


def whole(photo: Photo, settings: BuildSettings) -> FaceCrop:
    """Take the whole photo as the crop, padded to a square. A small, square, plain JPEG is not encoded again."""
    if photo.width == photo.height and photo.width <= settings.max_size:
        grey = photo.checked_grey(sketch.LEAST_SIDE)
        if grey is not None:
            return FaceCrop(box=None, side=photo.width, jpeg=photo.data, pixels=grey)
    region = crop.square_around(photo)
    return encoded(None, crop.cut(photo, region, settings.max_size), settings)


def encoded(face: Box | None, pixels: Pixels, settings: BuildSettings) -> FaceCrop:
    """Encode the pixels of a crop as the JPEG that a shard holds."""
    jpeg = simplejpeg.encode_jpeg(pixels, settings.quality, colorspace="RGB", colorsubsampling="420")
    return FaceCrop(box=face, side=len(pixels), jpeg=jpeg, pixels=pixels)


def faces_in(photo: Photo, settings: BuildSettings) -> list[Face]:
    """Return all the faces that the settings' detector finds in the photo as it lies."""
    # Decode once, at a size that will usually do for the crop too. Less than a half would save little, as the time goes
    # on reading the codes, and would mostly mean a second decode for the face.
    longer_side = max(photo.width, photo.height)
    photo.pixels(max(settings.max_size / longer_side, min(0.5, FIRST_COPY / longer_side)))
    faces: list[Face] = cached_detector(settings.detector, settings.threshold)(photo)
    return faces


def upright_faces_in(photo: Photo, settings: BuildSettings) -> tuple[Photo, list[Face]]:
    """Return the photo, turned if its subject lies sideways or upside down, and the faces in that view of it."""
    faces = faces_in(photo, settings)
    yunet = cached_detector("yunet", turning.THRESHOLD)  # It is the judge for res10 too, being far cheaper.
    yunet_faces = faces if settings.detector == "yunet" else yunet(photo, turning.search_sizes(photo))
    view = turning.upright(photo, yunet_faces, yunet, settings.face)
    return view, faces_in(view, settings) if view.turns else faces


def _find_face(photo: Photo, settings: BuildSettings, box: tuple[int, int, int, int] | None) -> tuple[Photo, Box]:
    """Return the view of the photo from which to crop, and the face's box in it."""
    if settings.detector == "boxes":
        if not box:
            raise Rejected("no box")
        return photo, Box(*box)
    photo, faces = upright_faces_in(photo, settings)
    if not faces:
        raise Rejected("no face")
    return photo, choose(faces, settings.face, photo).box
