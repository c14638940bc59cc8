"""Orientation, transparency and size in every format that is read, and the names of those that are not."""

import gzip
import io
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps, PngImagePlugin

from dist_train.prediction.inputs import inputs
from shards.faces import photo as photo_module
from shards.faces import rgb
from shards.faces.crop import shrink
from shards.faces.photo import Photo, Rejected
from tests.support import ROOT

TURNED_HEIC = Path(__file__).parent / "files/turned.heic"  # `scene()`, stored on its side with an `irot` and EXIF.
Tag = ExifTags.Base


def scene():
    corners = np.array([[[250, 20, 20], [20, 250, 20]], [[20, 20, 250], [200, 200, 40]]], np.uint8)
    return Image.fromarray(corners).resize((128, 64), Image.Resampling.BILINEAR)


def encoded(image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def exif_of(tags):
    exif = Image.Exif()
    exif.update(tags)
    return exif


def oriented(way, orientation):
    exif = exif_of({Tag.Orientation: orientation}).tobytes()
    xmp = f'<x:xmpmeta><rdf:Description tiff:Orientation="{orientation}"/></x:xmpmeta>'.encode()
    chunks = PngImagePlugin.PngInfo()
    if way == "PNG xmp":
        chunks.add_itxt("XML:com.adobe.xmp", xmp.decode())
    else:
        chunks.add_text("Raw profile type exif", f"\nexif\n{len(exif):8}\n{exif.hex()}\n")
    options = {
        "PNG xmp": {"pnginfo": chunks},
        "PNG profile": {"pnginfo": chunks},
        "TIFF xmp": {"tiffinfo": {700: xmp}},
        "MPO exif": {"exif": exif, "save_all": True, "append_images": [Image.new("RGB", (32, 32))]},
    }
    kind, place = way.split()
    places = {"exif": {"exif": exif}, "xmp": {"xmp": xmp}, "both": {"exif": exif, "xmp": xmp}}
    if kind == "CMYK":
        return encoded(scene().convert("CMYK"), "JPEG", **places[place])
    return encoded(scene(), kind, **(options.get(way) or places[place]))


WAYS = [f"{kind} {place}" for kind in ("JPEG", "CMYK", "PNG", "WEBP", "TIFF", "AVIF") for place in ("exif", "xmp")]
WAYS += ["JPEG both", "WEBP both", "AVIF both", "PNG profile", "MPO exif"]


@pytest.fixture(params=["small", "large"])
def any_size(request, monkeypatch):
    """Send small files the way of large ones too."""
    if request.param == "large":
        monkeypatch.setattr(photo_module, "LARGE_PIXELS", 0)
        monkeypatch.setattr(rgb, "BAND_PIXELS", 1000)


def assert_shows(photo, expected):
    assert (photo.width, photo.height) == expected.size
    for scale in (1 / 4, 1):
        pixels, reduction = photo.pixels(scale)
        assert np.abs(pixels - np.asarray(expected.convert("RGB").reduce(reduction), float)).mean() < 6


@pytest.mark.parametrize("way", WAYS)
def test_every_orientation_is_applied_once(way, any_size):
    for orientation in range(1, 9):
        tagged = scene()
        tagged.getexif()[Tag.Orientation] = orientation
        assert_shows(Photo(oriented(way, orientation)), ImageOps.exif_transpose(tagged))


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("prepare", [lambda image: image, Image.Image.copy, ImageOps.exif_transpose])
def test_a_pil_image_is_turned_as_its_file_is(way, prepare):
    (given,) = inputs([prepare(Image.open(io.BytesIO(oriented(way, 6))))])
    assert_shows(Photo(given.read()), scene().rotate(-90, expand=True))


def test_heic_is_read_and_turned_once_and_pillow_is_left_as_it_was(any_size):
    assert_shows(Photo(TURNED_HEIC.read_bytes()), scene())
    assert "HEIF" not in Image.OPEN


def test_jpeg_2000_is_read():
    assert_shows(Photo(encoded(scene(), "JPEG2000")), scene())


@pytest.mark.parametrize("kind", ["PNG", "WEBP", "AVIF", "TIFF"])
def test_a_half_transparent_image_is_laid_over_black(kind, any_size):
    image = scene()
    image.putalpha(128)
    assert_shows(Photo(encoded(image, kind)), scene().point(lambda value: value // 2))


def test_only_the_transparent_value_of_16_bit_grey_becomes_black(any_size):
    values = np.tile(np.array([65535, 65534, 0x8000], np.uint16), (400, 1))
    pixels, _ = Photo(encoded(Image.fromarray(values), "PNG", transparency=65535)).pixels()
    assert (pixels[..., 0] == [0, 255, 128]).all()


@pytest.mark.parametrize("turns", range(4))
@pytest.mark.parametrize("step", [1, -1])
def test_a_turned_or_mirrored_view_shrinks_as_its_copy_does(turns, step):
    view = np.rot90(np.asarray(scene()), turns)[::step]
    assert np.abs(shrink(view, 20, 12).astype(int) - shrink(view.copy(), 20, 12)).max() <= 2


def archive(kind):
    file = io.BytesIO()
    if kind == "zip":
        with zipfile.ZipFile(file, "w") as zipped:
            zipped.writestr("a.jpg", "x")
    else:
        with tarfile.open(fileobj=file, mode="w") as tar:
            tar.addfile(tarfile.TarInfo("a.jpg"))
    return file.getvalue()


UNREAD = [
    ("an HTML page", b"\n<!DOCTYPE html>\n<title>404</title>"),
    ("an HTML page", b'<?xml version="1.0"?><!-- a --><html>'),
    ("an SVG drawing", b'<?xml version="1.0"?>\n<!-- a -->\n<svg/>'),
    ("an XML document", b'<?xml version="1.0"?><Error><Code>AccessDenied</Code></Error>'),
    ("a JSON document", b'{"error": "rate limit"}'),
    ("a Git LFS pointer", b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n"),
    ("a PDF file", encoded(scene(), "PDF")),
    ("an ICO image", encoded(scene(), "ICO")),
    ("a JPEG XL image", b"\xff\x0a" + bytes(40)),
    ("an MP4 video", b"\0\0\0\x18ftypisom\0\0\2\0isommp41" + bytes(40)),
    ("a ZIP archive", archive("zip")),
    ("a TAR archive", archive("tar")),
    ("a GZ archive", gzip.compress(b"x")),
    ("a camera's RAW file", b"FUJIFILMCCD-RAW 0201" + bytes(40)),
    ("a camera's RAW file", b"\0\0\0\x18ftypcrx \0\0\0\1crx isom" + bytes(40)),
    ("a camera's RAW file", encoded(scene(), "TIFF", tiffinfo={Tag.DNGVersion: b"\1\4\0\0"})),
    ("a camera's RAW file", encoded(scene(), "TIFF", tiffinfo={Tag.NewSubfileType: 1, Tag.Make: "NIKON"})),
]


@pytest.mark.parametrize(("name", "content"), UNREAD, ids=[name for name, _ in UNREAD])
def test_a_format_that_is_not_read_is_named(name, content):
    with pytest.raises(Rejected, match=f"^not an image: it is {name}$"):
        Photo(content)


@pytest.mark.parametrize("content", [b"to do", bytes(5000), np.random.default_rng(0).bytes(5000)], ids=len)
def test_no_format_is_guessed(content):
    with pytest.raises(Rejected, match=r"^not an image$"):
        Photo(content)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "AVIF", "TIFF", "HEIC"])
@pytest.mark.parametrize("kept", [40, -60])
def test_a_file_that_is_cut_short_is_damaged_whatever_its_format(kind, kept, any_size):
    content = TURNED_HEIC.read_bytes() if kind == "HEIC" else encoded(scene(), kind)
    with pytest.raises(Rejected, match=r"^damaged image"):
        Photo(content[:kept]).pixels()


def test_a_camera_tiff_and_a_big_tiff_are_no_raw_files():
    assert_shows(Photo(encoded(scene(), "TIFF", tiffinfo={Tag.Make: "NIKON"})), scene())
    assert_shows(Photo(encoded(scene(), "TIFF", big_tiff=True)), scene())


PEAK_GROWTH = r"""
import re, sys
from pathlib import Path
from shards.faces import crop
from shards.faces.photo import Photo

def peak():
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])

before = peak()
photo = Photo(Path(sys.argv[1]).read_bytes())
crop.cut(photo, crop.square_around(photo), 256)
print((peak() - before) / (photo.width * photo.height))
"""


@pytest.mark.parametrize(
    ("mode", "kind", "bytes_per_pixel"), [("RGBA", "PNG", 6), ("I;16", "PNG", 4), ("CMYK", "JPEG", 2)]
)
def test_a_large_turned_image_takes_little_more_memory_than_its_pixels(tmp_path, mode, kind, bytes_per_pixel):
    path = tmp_path / "large"
    Image.new(mode, (6000, 4000)).save(path, kind, exif=exif_of({Tag.Orientation: 6}), compress_level=1)
    growth = subprocess.check_output([sys.executable, "-c", PEAK_GROWTH, path], cwd=ROOT)
    assert float(growth) < bytes_per_pixel
