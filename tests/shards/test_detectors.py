import dataclasses
import functools
import http.server
import io
import re
import shutil
import sys
import threading
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

from shards.common import files
from shards.common.downloads import Download
from shards.errors import InputError
from shards.faces.detectors import load_detector, res10, yunet
from shards.faces.photo import Photo
from tests.support import ROOT, Program, build, contents, crop_of, csv_rows, index_of, picture

PORTRAIT = "vggface2/test/n000106/0003_01.jpg"


def overlap(one, other):
    sides = [min(one[k] + one[k + 2], other[k] + other[k + 2]) - max(one[k], other[k]) for k in (0, 1)]
    shared = max(sides[0], 0) * max(sides[1], 0)
    return shared / (one[2] * one[3] + other[2] * other[3] - shared)


def photo_of(image):
    file = io.BytesIO()
    image.save(file, "JPEG", quality=92)
    return Photo(file.getvalue())


def test_a_face_is_found_in_every_vggface2_photo_and_no_name_is_kept(faces, shared):
    rows = index_of(faces)
    assert len(rows) == 632
    assert not csv_rows(faces / "rejected.csv")
    for row in rows:
        width, height = Image.open(shared / "vggface2" / row["source"]).size
        x, y, w, h = row["box"]
        assert x < width / 2 < x + w, row["source"]
        assert y < height / 2 < y + h, row["source"]
    people = csv_rows(shared / "vggface2/identity_meta.csv")
    name = next(row[" Name"] for row in people if row["Class_ID"] == "n000106").strip(' "').encode()
    assert not any(name in path.read_bytes() for path in faces.rglob("*.*"))


def test_our_decoding_of_yunet_matches_opencvs(shared):
    ours = load_detector("yunet", 0.5)
    theirs = cv2.FaceDetectorYN.create(str(yunet.WEIGHTS.path()), "", (160, 160), 0.5, yunet.MAX_OVERLAP)
    for path in sorted(shared.glob("vggface2/test/*/*.jpg"))[:10]:
        photo = photo_of(Image.open(path).resize((160, 160)))
        expected = theirs.detect(np.ascontiguousarray(photo.pixels()[0][..., ::-1]))[1][0]
        face = ours.detect(photo.pixels()[0], 1.0)[0]
        assert face.box == pytest.approx(expected[:4], abs=0.6)
        assert face.score == pytest.approx(expected[-1], abs=1e-3)


@pytest.mark.parametrize(("width", "face"), [(1600, 90), (4000, 110), (4000, 36)])
def test_a_tiny_face_in_a_large_photo_is_found(shared, width, face):
    detector = load_detector("yunet", 0.5)
    portrait = Image.open(shared / PORTRAIT)
    box = detector(photo_of(portrait))[0].box
    scale = face / box.h
    scene = Image.fromarray(np.random.default_rng(0).integers(60, 200, (6, 8, 3), np.uint8)).resize(
        (width, width * 3 // 4)
    )
    scene.paste(portrait.resize((round(portrait.width * scale), round(portrait.height * scale))), (1100, 300))
    expected = (1100 + box.x * scale, 300 + box.y * scale, box.w * scale, face)
    assert overlap(detector(photo_of(scene))[0].box, expected) > 0.6


def test_the_default_rule_keeps_the_central_face_where_the_papers_takes_a_bystander(shared, tmp_path):
    source = shared / "vggface2/train/n001027"
    (tmp_path / "photos").mkdir()
    (tmp_path / "photos/person").symlink_to(source)
    boxes = {}
    for rule in ("central", "confident"):
        build(tmp_path / "photos", tmp_path / rule, "--format", "folder", "--face", rule)
        boxes[rule] = next(row["box"] for row in index_of(tmp_path / rule) if row["source"].endswith("_01.jpg"))
    assert boxes["central"][0] > 25
    assert boxes["confident"][0] < 5


def test_alignment_levels_the_eyes(shared, tmp_path):
    (tmp_path / "photos/a").mkdir(parents=True)
    Image.open(shared / PORTRAIT).rotate(20, expand=True).save(tmp_path / "photos/a/tilted.jpg")
    tilts = []
    for flag in ("--no-align", "--align"):
        out = tmp_path / flag.strip("-")
        build(tmp_path / "photos", out, "--format", "folder", flag)
        crop = np.array(crop_of(out, index_of(out)[0]).resize((320, 320)))[..., ::-1].copy()
        reference = cv2.FaceDetectorYN.create(str(yunet.WEIGHTS.path()), "", (320, 320), 0.5)
        x0, y0, x1, y1 = reference.detect(crop)[1][0, 4:8]
        tilts.append(abs(np.degrees(np.arctan2(y1 - y0, x1 - x0))))
    assert tilts[0] > 12
    assert tilts[1] < 5


def test_res10_finds_the_faces_that_yunet_does(shared, faces, tmp_path):
    flags = ["--format", "vmer", "--labels", shared / "vmer", "--detector", "res10"]
    build(shared / "vggface2/test", tmp_path / "set", *flags)
    expected = {row["source"]: row["box"] for row in index_of(faces)}
    overlaps = [overlap(row["box"], expected[row["source"]]) for row in index_of(tmp_path / "set")]
    assert len(overlaps) == 32
    assert min(overlaps) > 0.5


def test_res10_finds_the_same_face_with_the_clipping_that_the_pinned_graph_adds(shared, tmp_path, monkeypatch):
    weights = shutil.copytree(shared / "weights", tmp_path / "weights", copy_function=shutil.copyfile)
    photo = Photo((shared / PORTRAIT).read_bytes())
    (before,) = res10.Res10(0.5)(photo)
    graph = weights / res10.GRAPH.name
    end = '}\nnode {\n  name: "reshape_before_softmax"'
    clip = '  attr {\n    key: "clip"\n    value {\n      b: true\n    }\n  }\n'
    graph.write_text(graph.read_text().replace(end, clip + end))
    monkeypatch.setattr(res10, "GRAPH", dataclasses.replace(res10.GRAPH, sha256=files.sha256(graph)))
    monkeypatch.setenv("FACETRAIN_WEIGHTS", str(weights))
    assert res10.Res10(0.5)(photo) == [before]


def test_no_detector_is_downloaded_from_a_branch():
    for download in (yunet.WEIGHTS, res10.WEIGHTS, res10.GRAPH):
        assert re.search(r"/([0-9a-f]{40}|\d+\.\d+\.\d+)/", download.url)


@pytest.mark.slow
def test_on_opencv_5_the_default_build_works_and_res10_says_what_to_install(shared, tmp_path):
    opencv5 = Path(sys.prefix, "opencv5")
    if not opencv5.is_dir():
        pytest.skip("`make test` installs the second OpenCV")
    command = [
        "facetrain",
        "shards",
        "build",
        shared / "vggface2/test",
        "--format",
        "vmer",
        "--labels",
        shared / "vmer",
    ]
    env = {"PYTHONPATH": f"{opencv5}:{ROOT}"}  # This checkout, even if another is the installed one.
    assert "32 faces" in Program([*command, "--out", tmp_path / "a"], env).finish()
    assert "needs OpenCV 4" in Program([*command, "--out", tmp_path / "b", "--detector", "res10"], env).finish(status=2)


def test_weights_come_from_the_folder_else_the_cache_else_a_checked_download(tmp_path, monkeypatch):
    served = picture(tmp_path / "served/weights.onnx")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=served.parent)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.delenv("FACETRAIN_WEIGHTS", raising=False)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/weights.onnx"
        with pytest.raises(InputError, match="was downloaded, but has the wrong hash"):
            Download("yunet", url, "0" * 64).path()
        assert not contents(tmp_path / "cache")
        download = Download("yunet", url, files.sha256(served))
        cached = download.path()
        server.shutdown()
    assert download.path() == cached
    assert cached.read_bytes() == served.read_bytes()
    monkeypatch.setenv("FACETRAIN_WEIGHTS", str(served.parent))
    assert download.path() == served
    with pytest.raises(InputError, match="not the published file"):
        Download("yunet", url, "0" * 64).path()


def test_a_tall_image_gives_the_same_faces_in_bands_as_in_one_pass(shared, monkeypatch):
    portrait = Image.open(shared / PORTRAIT).reduce(3)
    scene = Image.new("RGB", (500, 1500), "grey")
    for left, top in [(0, 20), (130, yunet.BAND_HEIGHT - 55), (260, 2 * yunet.BAND_HEIGHT - 30), (380, 1380)]:
        scene.paste(portrait, (left, top))
    detector = load_detector("yunet", 0.5)
    in_bands = sorted(face.box for face in detector.detect(np.asarray(scene), 1.0))
    monkeypatch.setattr(yunet, "MAX_WHOLE_HEIGHT", scene.height)
    whole = sorted(face.box for face in detector.detect(np.asarray(scene), 1.0))
    assert len(whole) == 4
    assert np.abs(np.array(in_bands) - whole).max() <= 1
