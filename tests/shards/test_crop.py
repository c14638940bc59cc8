import io

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from PIL import Image

from shards.faces.crop import Box, check_box, cut, square
from shards.faces.photo import Photo, Rejected

boxes = st.builds(Box, st.integers(-40, 250), st.integers(-40, 250), st.integers(2, 200), st.integers(2, 200))


def photo_of(pixels, kind="PNG"):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, kind, quality=98, compress_level=0)
    return Photo(file.getvalue())


@given(boxes, st.floats(0, 2))
def test_the_square_holds_the_box_in_its_middle_with_the_margin(box, margin):
    region = square(box, margin)
    assert region.w == region.h == pytest.approx(max(box[2:]) * (1 + 2 * margin), abs=0.51)
    assert abs(2 * region.x + region.w - 2 * box.x - box.w) <= 1
    assert abs(2 * region.y + region.h - 2 * box.y - box.h) <= 1


@given(boxes, st.floats(0, 1))
def test_a_crop_under_the_cap_is_the_photos_own_pixels_and_black_beyond_them(box, margin):
    pixels = np.random.default_rng(0).integers(1, 256, (200, 260, 3), np.uint8)
    x, y, side, _ = region = square(box, margin)
    padded = np.pad(pixels, ((800, 800), (800, 800), (0, 0)))
    assert (cut(photo_of(pixels), region, 2048) == padded[800 + y :, 800 + x :][:side, :side]).all()


@given(boxes, st.sampled_from([16, 40, 64]), st.sampled_from(["PNG", "JPEG"]), st.sampled_from([0, 1e-3]))
def test_a_scaled_crop_keeps_the_face_centred_and_its_share_of_the_frame(box, cap, kind, tilt):
    assume(min(box[:2]) >= 0 and min(box[2:]) >= 40)
    pixels = np.zeros((460, 460, 3), np.uint8)
    pixels[box.y :, box.x :][: box.h, : box.w] = 255
    crop = cut(photo_of(pixels, kind), square(box, 0.25), cap, tilt)
    ys, xs = np.nonzero(crop[..., 0] > 127)
    assert len(crop) <= cap
    assert max(np.ptp(ys), np.ptp(xs)) + 1 == pytest.approx(len(crop) / 1.5, abs=1.7)
    assert (xs.mean(), ys.mean()) == pytest.approx(((len(crop) - 1) / 2,) * 2, abs=1.5)


@pytest.mark.parametrize("box", [Box(0, 0, 0, 10), Box(300, 0, 50, 50), Box(-90, -90, 100, 100), Box(0, 0, 9000, 9000)])
def test_a_box_that_misses_the_photo_is_rejected(box):
    with pytest.raises(Rejected, match="bad box"):
        check_box(box, photo_of(np.zeros((100, 100, 3), np.uint8)))
