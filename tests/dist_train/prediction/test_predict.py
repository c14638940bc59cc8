import json
import shutil

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image
from torch import nn

from dist_train.models import backbones, tensors
from dist_train.models.store import StoredModel, save_model
from dist_train.tasks.task import Task
from facetrain import load_model
from shards.errors import InputError
from tests.support import ROOT, TINY, blob, build, cli, csv_rows, index_of, picture, read_json

NEW_HEAD = ["--head", 16, "--crop-fraction", 0.875]


def chances(row):
    return [float(value) for key, value in row.items() if key.startswith("p_")]


def scored(run, data, split, out):
    cli("evaluate", run, "--data", data, "--split", split, "--include-seen", "--loader", "cpu", "--out", out)
    return {row["source"]: row for row in csv_rows(out / "predictions.csv")}


@pytest.mark.parametrize(
    ("built", "trained"),
    [
        ([], []),
        (["--align", "--margin", 0.4], ["--face-ratio", 0.8, "--crop-fraction", 0.875]),
        (["--detector", "none"], []),
        pytest.param(["--detector", "res10", "--face", "confident"], [], marks=pytest.mark.slow),
    ],
    ids=["yunet", "aligned and reframed", "none", "res10"],
)
def test_photos_get_what_their_shards_got(shared, tmp_path, built, trained):
    data, run, photos = tmp_path / "set", tmp_path / "run", shared / "vggface2"
    if "res10" in built:  # It is slow, so a fifth of the photos must do.
        photos = shutil.copytree(photos, tmp_path / "photos")
        for number, path in enumerate(sorted(photos.rglob("*.jpg"))):
            if number % 5:
                path.unlink()
    build(photos, data, "--format", "vmer", "--labels", shared / "vmer", *built)
    cli("train", "--data", data, "--out", run, *TINY, "--max-steps", 5, *trained)
    cli("predict", run, photos / "train", "--out", tmp_path / "p.csv")
    rows = {row["source"].removeprefix(f"{photos}/"): row for row in csv_rows(tmp_path / "p.csv")}
    boxes = {row["source"]: row["box"] or [""] * 4 for row in index_of(data)}
    expected = scored(run, data, "train", tmp_path / "scores")
    assert len(expected) > (60 if "res10" in built else 300)
    for source, row in expected.items():
        assert chances(rows[source]) == pytest.approx(chances(row), abs=1e-5)
        assert [rows[source][key] for key in "xywh"] == list(map(str, boxes[source]))


def test_given_boxes_are_used_and_every_input_gets_a_row(run, drawn, shard_set, tmp_path):
    archive = shutil.make_archive(tmp_path / "photos", "zip", drawn)
    said = cli("predict", run, archive, "--boxes", drawn / "labels.csv", "--out", tmp_path / "p.csv")
    assert "360 ok, 1 not an image" in said
    rows = {row["source"].removeprefix(f"{archive}/"): row for row in csv_rows(tmp_path / "p.csv")}
    for source, row in scored(run, shard_set, "all", tmp_path / "scores").items():
        assert rows[source]["predicted"] == row["predicted"]


def test_bad_photos_say_why_and_nothing_is_overwritten(shared, run, tmp_path):
    face = sorted((shared / "vggface2").rglob("*.jpg"))[0]
    (tmp_path / "in").mkdir()
    Image.new("RGB", (300, 200), "white").save(tmp_path / "in/=wall.png")
    (tmp_path / "in/cut.jpg").write_bytes(face.read_bytes()[:2000])
    for _ in range(2):
        cli("predict", run, tmp_path / "in", face, "--out", tmp_path / "in/p.csv")
    wall, cut, good = csv_rows(tmp_path / "in/p.csv")
    assert (wall["status"], wall["predicted"], wall["p_hat"]) == ("no face", "", "")
    assert cut["status"].startswith("damaged image") and good["status"] == "ok"
    (tmp_path / "labels.csv").write_text("file,label\n")
    assert "not written by" in cli("predict", run, face, "--out", tmp_path / "labels.csv", status=2)
    assert "does not exist" in cli("predict", run, tmp_path / "typo", "--out", tmp_path / "p.csv", status=2)

    model = load_model(run, "cpu")
    by_path, by_bytes, by_image = model.predict([face, face.read_bytes(), Image.open(face)])
    assert list(by_path.probabilities.values()) == pytest.approx(chances(good), abs=1e-5)
    assert by_bytes[1:4] == by_path[1:4] and by_image.probabilities == pytest.approx(by_path.probabilities, abs=0.05)
    assert model.predict(picture(tmp_path / "noise.jpg"))[0].status == "no face"
    with pytest.raises(InputError, match="not a Tensor"):
        model.predict(torch.zeros(2, 8, 8, 3, dtype=torch.uint8))
    assert [face.status for face in model.predict(np.zeros((2, 8, 8, 3), np.uint8))] == ["no face"] * 2


@torch.no_grad()
def make_responsive(run, images):
    """Random weights give every image much the same answer, which an export that ignored its input would match."""
    stored = StoredModel.open(run)
    model = backbones.restore(stored)
    views = torch.cat(model.views(images))
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1.0
            layer.weight.clamp_(min=0.1)  # A residual branch begins at zero, where no fault in it would show.
            layer.train()
    model(views)
    logits = model.eval()(views)
    last = [layer for layer in model.modules() if isinstance(layer, nn.Linear)][-1]
    scale = 0.5 / logits.diff(dim=1).std()
    last.weight.mul_(scale)
    last.bias.sub_(logits.mean(dim=0)).mul_(scale)
    tensors.save(model.network.state_dict(), run / "responsive.safetensors")
    save_model(run / "model", stored.metadata, run / "responsive.safetensors", (run / "model/README.md").read_text())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("backbone", "more"),
    [(name, NEW_HEAD if name == "vggface" else []) for name in backbones.BACKBONES],  # As the age paper uses it.
    ids=list(backbones.BACKBONES),
)
def test_onnx_matches_pytorch(tmp_path, backbone, more):
    for number in range(16):
        picture(tmp_path / "photos/train" / ["ä", "b"][number % 2] / f"{number}.jpg", number)
    build(tmp_path / "photos", tmp_path / "set", "--format", "folder", "--detector", "none")
    run = tmp_path / "run"
    flags = ["--backbone", backbone, *more, "--image-size", 96, "--batch-size", 4, "--max-steps", 1]
    flags += ["--optimizer", "sgd", "--momentum", 0, "--lr", 1e-6]
    cli("train", "--data", tmp_path / "set", "--out", run, *TINY, *flags)
    size = read_json(run / "model/model.json")["preprocessing"]["image_size"]
    images = torch.from_numpy(np.stack([blob(seed, size) for seed in range(6)])).permute(0, 3, 1, 2).contiguous()
    make_responsive(run, images)

    cli("export", run)
    session = onnxruntime.InferenceSession(run / "model.onnx")
    found = session.run(None, {"images": images.numpy()})[0]
    with torch.no_grad():
        expected = Task.load(StoredModel.open(run), torch.device("cpu")).outputs(images)
    np.testing.assert_allclose(found, expected, atol=1e-4)
    assert np.ptp(found[:, 0]) > 0.05
    metadata = session.get_modelmeta().custom_metadata_map
    assert json.loads(metadata["preprocessing"])["image_size"] == size
    assert json.loads(metadata["classes"]) == ["b", "ä"]
    assert str(ROOT).encode() not in (run / "model.onnx").read_bytes()
    shutil.rmtree(run)
