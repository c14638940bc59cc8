"""Every kind of image file comes out right, or is rejected with a reason."""

import io

import numpy as np
import pytest
from PIL import Image

from tests.support import build, crop_of, csv_rows, index_of

FLAGS = ["--format", "folder", "--detector", "none", "--max-size", 64]


def scene(size=96):
    corners = np.array([[[250, 20, 20], [20, 250, 20]], [[20, 20, 250], [200, 200, 40]]], np.uint8)
    return Image.fromarray(corners).resize((size, size), Image.Resampling.BILINEAR)


def encoded(image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def oriented(kind, orientation, undo, size=96):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return encoded(scene(size).transpose(undo), kind, exif=exif)


def sound_files():
    turn = Image.Transpose
    grey = scene().convert("L")
    jpeg = encoded(scene(64), "JPEG")
    hidden = scene().convert("RGBA")
    hidden.putalpha(0)
    undoings = [turn.FLIP_LEFT_RIGHT, turn.ROTATE_180, turn.FLIP_TOP_BOTTOM, turn.TRANSPOSE, turn.ROTATE_90]
    undoings += [turn.TRANSVERSE, turn.ROTATE_270]
    colour = {
        "plain.jpg": jpeg,
        "stray bytes.jpg": jpeg.replace(b"\xff\xdb", b"\0\0\0\xff\xdb", 1),
        "progressive.jpeg": encoded(scene(64), "JPEG", progressive=True),
        "cmyk.jpg": encoded(scene().convert("CMYK"), "JPEG"),
        "large.JPG": encoded(scene(1100), "JPEG"),
        "v1.2 final.PNG": encoded(scene(), "PNG"),
        "opaque.png": encoded(scene().convert("RGBA"), "PNG"),
        "palette.png": encoded(scene().quantize(), "PNG"),
        "顔 é.webp": encoded(scene(), "WEBP"),
        "really a png.jpg": encoded(scene(80), "PNG"),
        **{f"exif{n}.jpg": oriented("JPEG", n, undo, 64 if n % 2 else 300) for n, undo in enumerate(undoings, 2)},
        **{f"exif.{kind}": oriented(kind, 6, turn.ROTATE_90) for kind in ("PNG", "WEBP", "TIFF")},
    }
    deep = Image.fromarray(np.asarray(grey).astype(np.uint16) * 257)
    return {
        **{name: (content, scene()) for name, content in colour.items()},
        "grey.jpg": (encoded(grey.resize((64, 64)), "JPEG"), grey),
        "16 bit.png": (encoded(deep, "PNG"), grey),
        "transparent.png": (encoded(hidden, "PNG"), Image.new("RGB", (8, 8))),
        "wide.png": (encoded(scene().resize((128, 64)), "PNG"), scene().resize((128, 64)).crop((0, -32, 128, 96))),
    }


def bad_files():
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8))
    jpeg = encoded(noise, "JPEG")
    return {
        "empty.jpg": (b"", "empty file"),
        "text.jpg": (b"<html>404</html>", "not an image"),
        "notes.unknown": (b"to do", "not an image"),
        "cut.jpg": (jpeg[:-700], "damaged image"),
        "cut and closed.jpg": (jpeg[:-700] + b"\xff\xd9", "damaged image"),
        "header only.jpg": (jpeg[:40], "damaged image"),
        "cut cmyk.jpg": (encoded(noise.convert("CMYK"), "JPEG")[:-700], "damaged image"),
        "cut.png": (encoded(noise, "PNG")[:-700], "damaged image"),
        "vast.png": (encoded(Image.new("1", (12_000, 12_000)), "PNG"), "too large"),
    }


SOUND, BAD = sound_files(), bad_files()


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("photos")
    clutter = [".DS_Store", "a/._plain.jpg", "a/Thumbs.db", "__MACOSX/a/plain.jpg", "README.txt", "a/notes.txt"]
    files = {f"a/{name}": content for name, (content, _) in (SOUND | BAD).items()}
    files |= dict.fromkeys(clutter, b"x")
    for name, content in files.items():
        (folder / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / "in" / name).write_bytes(content)
    build(folder / "in", folder / "out", *FLAGS)
    return folder / "out"


@pytest.mark.parametrize("name", SOUND)
def test_a_sound_file_becomes_an_upright_baseline_rgb_crop(built, name):
    crop = crop_of(built, next(row for row in index_of(built) if row["source"] == f"a/{name}"))
    assert (crop.mode, crop.size) == ("RGB", (64, 64))
    assert not {"progressive", "exif"} & crop.info.keys()
    assert np.abs(np.asarray(crop, float) - np.asarray(SOUND[name][1].convert("RGB").resize((64, 64)))).mean() < 6


def test_each_bad_file_is_rejected_with_its_reason_and_clutter_is_no_input(built):
    rejected = {row["source"]: row["reason"].partition(":")[0] for row in csv_rows(built / "rejected.csv")}
    assert rejected == {f"a/{name}": reason for name, (_, reason) in BAD.items()}
    assert len(index_of(built)) == len(SOUND)


def test_a_plain_crop_is_stored_without_another_loss(built):
    row = next(row for row in index_of(built) if row["source"] == "a/plain.jpg")
    assert SOUND["plain.jpg"][0] in (built / row["shard"]).read_bytes()
