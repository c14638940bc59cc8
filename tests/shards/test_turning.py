"""Faces that lie sideways or upside down are stored upright, and upright ones are left alone."""

import io
import sys

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageFilter

from dist_train.prediction.cropping import Cropper
from shards.faces.crop import Box
from shards.faces.face import face_of, upright_faces_in
from shards.faces.photo import Photo, Rejected
from shards.format import Framing, Measurement
from shards.settings import BuildSettings
from tests.support import Program, build, crop_of, index_of

PORTRAIT = "vggface2/test/n000106/0003_01.jpg"
SETTINGS = BuildSettings(format="folder", detector="yunet")


def photo_of(image, **options):
    file = io.BytesIO()
    image.save(file, "JPEG", quality=95, **options)
    return Photo(file.getvalue())


def difference(one, other):
    small = [np.asarray(Image.fromarray(np.asarray(image)).resize((16, 16)), float) for image in (one, other)]
    return np.abs(small[0] - small[1]).mean()


def turned_box(box, size, degrees):
    mask = Image.new("1", size)
    mask.paste(1, (box.x, box.y, box.x + box.w, box.y + box.h))
    left, top, right, bottom = mask.rotate(degrees, expand=True).getbbox()
    return Box(left, top, right - left, bottom - top)


@pytest.fixture
def portrait(shared):
    """With the face off the middle, so that a box which is turned back wrongly shows."""
    canvas = Image.new("RGB", (520, 420), "grey")
    canvas.paste(Image.open(shared / PORTRAIT), (20, 10))
    return canvas


@pytest.mark.parametrize("degrees", [90, 180, 270])
@pytest.mark.parametrize("changes", [{}, {"align": True}, {"threshold": 0.9}, {"detector": "res10"}], ids=str)
def test_a_turned_face_gives_the_upright_crop_and_a_box_in_the_source(portrait, degrees, changes):
    settings = SETTINGS.model_copy(update=changes)
    expected = face_of(photo_of(portrait), settings)
    found = face_of(photo_of(portrait.rotate(degrees, expand=True)), settings)
    assert difference(found.pixels, expected.pixels) < 6
    assert found.box == pytest.approx(turned_box(expected.box, portrait.size, degrees), abs=6)


def test_the_box_is_in_the_pixels_that_a_wrong_orientation_tag_shows(portrait):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 8
    expected = face_of(photo_of(portrait), SETTINGS)
    found = face_of(photo_of(portrait, exif=exif), SETTINGS)
    assert difference(found.pixels, expected.pixels) < 6
    assert found.box == pytest.approx(turned_box(expected.box, portrait.size, 90), abs=6)


@pytest.mark.parametrize("degrees", [90, 180, 270])
def test_nearly_all_real_photos_are_turned_back(shared, degrees):
    paths = sorted(shared.glob("vggface2/train/*/*.jpg"))[::10]
    photos = [photo_of(Image.open(path).rotate(degrees, expand=True)) for path in paths]
    turns = [upright_faces_in(photo, SETTINGS)[0].turns for photo in photos]
    assert turns.count(degrees // 90) >= 0.93 * len(paths) > 50


@pytest.mark.parametrize("blur", [0, 4])
def test_upright_faces_are_not_turned(shared, blur):
    paths = sorted(shared.glob("fairface/val/*.jpg"))[:150] + sorted(shared.glob("vggface2/train/*/*.jpg"))[::6]
    photos = [photo_of(Image.open(path).filter(ImageFilter.GaussianBlur(blur))) for path in paths]
    assert [upright_faces_in(photo, SETTINGS)[0].turns for photo in photos] == [0] * 250


def test_a_small_sideways_face_in_a_large_photo_is_turned(shared):
    scene = Image.new("RGB", (3000, 2000), "grey")
    scene.paste(Image.open(shared / PORTRAIT).rotate(90, expand=True), (2100, 300))
    assert upright_faces_in(photo_of(scene), SETTINGS)[0].turns == 1


def test_no_face_is_found_by_turning_a_photo_that_has_none(shared):
    noise = np.random.default_rng(0).integers(0, 256, (12, 16, 3), np.uint8)
    with pytest.raises(Rejected, match="no face"):
        face_of(photo_of(Image.fromarray(noise).resize((640, 480))), SETTINGS)


@pytest.mark.parametrize("built_with", ["yunet", "boxes", "none"])
@pytest.mark.parametrize("face_ratio", [0.36, 0.8], ids=["framed alike", "framed otherwise"])
def test_prediction_crops_a_turned_face_as_the_upright_one(portrait, built_with, face_ratio):
    usual = Measurement(
        faces=100, face_ratio=face_ratio, size_spread=0.05, centre=[0.4, 0.45], place_spread=0.02, visible=[1, 0.8]
    )
    trained = Framing(face_ratio=face_ratio, shows_faces=True, measured=usual)
    cropper = Cropper(SETTINGS.model_copy(update={"detector": built_with}), trained, None)
    (expected,) = cropper(photo_of(portrait), None).faces
    (found,) = cropper(photo_of(portrait.rotate(90, expand=True)), None).faces
    assert difference(found.pixels, expected.pixels) < 6
    if expected.box:
        assert found.box == pytest.approx(turned_box(expected.box, portrait.size, 90), abs=6)
    else:
        assert found.box is None


def write_photos(shared, folder, turned):
    (folder / "a").mkdir(parents=True)
    for number, path in enumerate(sorted(shared.glob("vggface2/test/*/*.jpg"))[:12]):
        Image.open(path).rotate(90 if number < turned else 0, expand=True).save(folder / f"a/{number}.jpg")
    return folder


def test_a_build_stores_turned_faces_upright(shared, tmp_path):
    crops = []
    for turned in (0, 12):
        out = tmp_path / f"out{turned}"
        build(write_photos(shared, tmp_path / f"in{turned}", turned), out, "--format", "folder")
        crops.append({row["source"]: crop_of(out, row) for row in index_of(out)})
    assert len(crops[1]) == 12
    assert max(difference(crop, crops[0][source]) for source, crop in crops[1].items()) < 10


@pytest.mark.slow
@pytest.mark.parametrize("turned", [0, 4, 12])
def test_a_build_with_no_detector_warns_of_turned_faces(shared, tmp_path, turned):
    source = write_photos(shared, tmp_path / "in", turned)
    flags = ["--format", "folder", "--detector", "none", "--out", tmp_path / "out"]
    said = Program([sys.executable, "-m", "dist_train", "shards", "build", source, *flags]).finish()
    assert (f"{turned} of the 12 crops" in said and "--detector yunet" in said) == bool(turned)
