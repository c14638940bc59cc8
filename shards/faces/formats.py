"""Telling what format a file is in: opening those that we read, and naming those that we do not."""

import io
import re

import filetype
from PIL import ExifTags, Image, UnidentifiedImageError

PILLOW_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "PPM", "AVIF", "JPEG2000")
RAW = "a camera's RAW file"

_HEAD_SIZE = 8192  # The bytes at the start of a file by which it is named.
_READ_TYPES = ("jpg", "png", "apng", "webp", "bmp", "tif", "gif", "avif", "heic", "jpx")  # As `filetype` calls them.
_HEIF_START = re.compile(rb"....ftyp(hei[cxms]|hev[cxms]|mif1|msf1)", re.DOTALL)
_TIFF_STARTS = (b"II*\0", b"MM\0*")
_SENSOR_PHOTOMETRICS = (32803, 34892)  # TIFF's codes for a colour filter array and for linear raw values.
_PREVIEW = 1  # The NewSubfileType of a small copy of another image in the file.

_MARKUP_PROLOGUE = rb"(?:\xef\xbb\xbf)?\s*(?:<\?xml[^>]*>\s*)?(?:<!--.*?-->\s*)*+"
# How the formats begin that `filetype` does not know, or takes for others.
_SIGNATURES = {
    RAW: rb"FUJIFILMCCD-RAW|IIR[OS]|MMOR|IIU\0|\0MRM|FOVb|....ftypcrx |II....HEAPCCDR",
    "a JPEG XL image": rb"\xff\x0a|\0\0\0\x0cJXL ",
    "an OpenEXR image": rb"v/1\x01",
    "a NumPy array": rb"\x93NUMPY",
    "a Git LFS pointer": rb"version https://git-lfs",
    "an SVG drawing": _MARKUP_PROLOGUE + rb"(?i:<svg|<!doctype svg)",
    "an HTML page": _MARKUP_PROLOGUE + rb"(?i:<!doctype html|<html|<head|<body)",
    "an XML document": rb"(?:\xef\xbb\xbf)?\s*<\?xml",
    "a JSON document": rb'\s*(?:\[\s*)?\{\s*"',
}
_ARCHIVE_TYPES = ("zip", "tar", "rar", "7z", "gz", "bz2", "xz", "zst", "lz4")
_NOUNS = {"image": "image", "video": "video", "audio": "recording", "font": "font"}  # By the first half of a MIME type.
_VOWEL_SOUNDS = "AEFHILMNORSX"  # The letters that take "an" when they are spelt out.
_SPOKEN_AS_WORDS = ("RAR", "MOV", "FLAC", "MIDI", "SQLITE")


class UnreadFormat(Exception):
    """The file is in no format that we read. The message names its format, if that is known."""


def open_image(data: bytes) -> Image.Image:
    """Read an image's header. Raise `UnreadFormat` for other kinds of file, and Pillow's errors for a damaged one."""
    if _is_raw_tiff(data):
        raise UnreadFormat(RAW)
    try:
        return Image.open(io.BytesIO(data), formats=PILLOW_FORMATS)
    except UnidentifiedImageError:
        pass
    if _HEIF_START.match(data):
        from pi_heif import HeifImageFile  # It is not registered with Pillow, which is the caller's too.

        return HeifImageFile(io.BytesIO(data))
    head = data[:_HEAD_SIZE]
    kind = filetype.guess(head)
    if kind and kind.extension in _READ_TYPES:
        raise UnidentifiedImageError(f"its {kind.mime.removeprefix('image/').upper()} header cannot be read")
    raise UnreadFormat(_named_by_signature(head) or (_named_by_type(kind) if kind else ""))


def _is_raw_tiff(data: bytes) -> bool:
    """Most RAW formats are TIFF files, of which Pillow would read only the thumbnail."""
    if not data.startswith(_TIFF_STARTS):
        return False
    tags = Image.Exif()
    tags.load(data)
    is_canon = data[8:11] == b"CR\2"
    is_dng = ExifTags.Base.DNGVersion in tags
    has_sensor_values = tags.get(ExifTags.Base.PhotometricInterpretation) in _SENSOR_PHOTOMETRICS
    starts_with_preview = tags.get(ExifTags.Base.NewSubfileType) == _PREVIEW and ExifTags.Base.Make in tags
    return is_canon or is_dng or has_sensor_values or starts_with_preview


def _named_by_signature(head: bytes) -> str | None:
    return next((name for name, start in _SIGNATURES.items() if re.match(start, head, re.DOTALL)), None)


def _named_by_type(kind: filetype.Type) -> str:
    """Return words such as `an MP4 video`."""
    name = "DICOM" if kind.extension == "dcm" else kind.extension.upper()
    noun = "archive" if kind.extension in _ARCHIVE_TYPES else _NOUNS.get(kind.mime.partition("/")[0], "file")
    article = "an" if name[0] in _VOWEL_SOUNDS and name not in _SPOKEN_AS_WORDS else "a"
    return f"{article} {name} {noun}"
