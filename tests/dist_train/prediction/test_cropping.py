"""A model that learned from ready crops gets every face framed as those were."""

import json

import numpy as np
import pytest
from PIL import Image

from dist_train.prediction.faces import FaceFinder
from dist_train.prediction.inputs import inputs
from facetrain import load_model
from tests.support import TINY, build, cli, picture

FOLDER = ["--format", "folder", "--detector", "none"]


def ready_crops(shared, folder, part, shape):
    """FairFace's, cut to `shape` from their top left corners."""
    paths = []
    for number, path in enumerate(sorted((shared / "fairface/val").iterdir())[part]):
        paths.append(folder / f"{number % 2}/{number}.jpg")
        paths[-1].parent.mkdir(parents=True, exist_ok=True)
        canvas = Image.new("RGB", shape, (90, 120, 150))
        canvas.paste(Image.open(path))
        canvas.save(paths[-1])
    return paths


@pytest.mark.parametrize("shape", [(224, 224), (240, 330)], ids=["tight", "tall and off centre"])
def test_crops_are_taken_whole_and_portraits_are_cut_down_to_look_like_them(shared, tmp_path, shape):
    paths = ready_crops(shared, tmp_path / "crops", slice(100), shape)
    build(tmp_path / "crops", tmp_path / "set", *FOLDER)
    ratio = json.loads(cli("shards", "info", tmp_path / "set", "--json"))["framing"]["face_ratio"]
    assert ratio * max(shape) / 224 == pytest.approx(0.95, abs=0.08)
    cli("train", "--data", tmp_path / "set", "--out", tmp_path / "run", *TINY, "--max-steps", 1)
    model = load_model(tmp_path / "run", "cpu")

    crops = model.predict(paths[:40])
    assert all(face.status == "ok" for face in crops) and sum(face.box is None for face in crops) >= 38
    portraits = [Image.new("RGB", (700, 800), (90, 120, 150)) for _ in crops]
    for portrait, path in zip(portraits, paths, strict=False):
        portrait.paste(Image.open(path), (200, 150))

    def model_inputs(sources, detector=None):
        finder = FaceFinder(model.metadata, model.metadata.framing, detector)
        return [finder.find([photo]).images.astype(float) for photo in inputs(sources)]

    def distance(detector):
        pairs = zip(model_inputs(portraits, detector), model_inputs(paths[:40]), strict=True)
        return np.median([np.abs(one - other).mean() for one, other in pairs if len(one)])

    assert distance(None) < 0.5 * distance("none")
    walls = [Image.new("RGB", size, "grey") for size in (shape, (900, 600))]
    assert [face.status for face in model.predict(walls)] == ["no face"] * 2


def test_two_sets_of_ready_crops_are_compared_by_their_measured_framing(shared, tmp_path):
    for name, part, shape in (("a", slice(100), 224), ("alike", slice(100, 160), 224), ("loose", slice(100, 160), 330)):
        ready_crops(shared, tmp_path / name, part, (shape, shape))
        build(tmp_path / name, tmp_path / f"{name}-set", *FOLDER)
    cli("train", "--data", tmp_path / "a-set", "--out", tmp_path / "run", *TINY, "--max-steps", 1)
    flags = ["evaluate", tmp_path / "run", "--out", tmp_path / "scores", "--data"]
    assert "60 images" in cli(*flags, tmp_path / "alike-set")
    assert "--detector yunet --margin" in cli(*flags, tmp_path / "loose-set", status=2)


def test_a_model_of_images_with_no_faces_takes_images_whole(shared, tmp_path):
    for number in range(20):
        picture(tmp_path / f"photos/{number % 2}/{number}.jpg", number)
    assert "no face was found in most crops" in build(tmp_path / "photos", tmp_path / "set", *FOLDER)
    cli("train", "--data", tmp_path / "set", "--out", tmp_path / "run", *TINY, "--max-steps", 1)
    assert {face.status for face in load_model(tmp_path / "run", "cpu").predict(tmp_path / "photos")} == {"ok"}
