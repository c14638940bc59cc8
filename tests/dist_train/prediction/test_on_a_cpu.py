"""Predicting without torch: several labels, every face, and int8."""

import json
import shutil
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
import torch
from PIL import Image

import facetrain
from dist_train.models.store import StoredModel
from dist_train.prediction.opening import open_model
from dist_train.prediction.predictor import Predictor
from dist_train.prediction.torch_runner import TorchRunner
from tests.support import ROOT, TINY, cli, csv_rows


@pytest.fixture
def photos(patchy_set):
    return sorted((patchy_set.parent / "photos").glob("*0.jpg"))


def imports_torch(*words):
    code = "import sys; from dist_train.cli import main; assert not main(sys.argv[1:]); print('torch' in sys.modules)"
    done = subprocess.run([sys.executable, "-c", code, *map(str, words)], cwd=ROOT, capture_output=True, check=True)
    return done.stdout.endswith(b"True\n")


def test_photos_get_what_their_shards_got_for_every_label(patchy_run, patchy_set, tmp_path):
    faces = facetrain.predict(patchy_run, patchy_set.parent / "photos", detector="none", out=tmp_path / "p.csv")
    found = pd.read_csv(tmp_path / "p.csv").set_index("source").rename(index=lambda path: path.rpartition("/")[2])
    expected = pd.read_csv(patchy_run / "test/predictions.csv").set_index("source").filter(regex="^(p|low|high).*_")
    pd.testing.assert_frame_equal(found.loc[expected.index, expected.columns], expected, atol=1e-4, check_dtype=False)
    face = faces[0]
    low, high = face.labels["age"].range
    assert low <= face.labels["age"].predicted <= high and face.probabilities == face.labels["tint"].probabilities
    scores = facetrain.evaluate(predictions=tmp_path / "p.csv", labels=patchy_set).scores
    assert scores.labels["age"].mae < 8 and scores.labels["side"].calibration_error < 0.1


def test_the_runner_for_gpus_gives_the_same(patchy_run, photos):
    model = open_model(patchy_run, "cpu")
    in_torch = model._replace(runner=TorchRunner(StoredModel.open(patchy_run), torch.device("cpu")))
    for one, other in zip(*(Predictor(which, "none").predict(photos * 4) for which in (model, in_torch)), strict=True):
        assert one.source == other.source and one.probabilities == pytest.approx(other.probabilities, abs=1e-5)


@pytest.mark.slow
def test_torch_is_imported_at_most_once_for_a_model(patchy_run, photos, tmp_path, empty_cache, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    flags = [photos[0], "--detector", "none", "--out", tmp_path / "p.csv"]
    assert not imports_torch("predict", patchy_run, *flags)
    alone = shutil.copytree(patchy_run / "model", tmp_path / "published/model")
    assert "Converting" in cli("predict", alone, *flags)
    assert not imports_torch("predict", alone, *flags)


def test_a_file_that_is_damaged_or_of_another_model_is_never_used(patchy_run, run, photos, tmp_path, empty_cache):
    copy = shutil.copytree(patchy_run, tmp_path / "run")
    expected = facetrain.predict(patchy_run, photos, detector="none").rows
    content = bytearray((copy / "predict.onnx").read_bytes())
    content[len(content) // 2 : len(content) // 2 + 64] = bytes(64)
    (copy / "predict.onnx").write_bytes(content)
    assert facetrain.predict(copy, photos, detector="none").rows == expected
    for name in ("predict.onnx", ".facetrain-written"):
        shutil.copy(run / name, copy / name)
    assert facetrain.predict(copy, photos, detector="none").rows == expected


def test_the_exported_file_names_each_labels_outputs(patchy_run, photos, tmp_path):
    exported = facetrain.export(patchy_run, out=tmp_path / "m.onnx")
    session = onnxruntime.InferenceSession(exported.path)
    images = np.stack([Image.open(path) for path in photos]).transpose(0, 3, 1, 2).copy()
    outputs = dict(
        zip((output.name for output in session.get_outputs()), session.run(None, {"images": images}), strict=True)
    )
    assert list(outputs) == ["p_tint", "p_age", "predicted_age", "low_age", "high_age", "p_side"]
    years = [face.labels["age"].predicted for face in facetrain.predict(exported, photos, detector="none")]
    assert outputs["predicted_age"] == pytest.approx(years, abs=1)
    labels = json.loads(session.get_modelmeta().custom_metadata_map["labels"])
    assert labels[1]["scale"]["count"] == outputs["p_age"].shape[1]


def test_int8_reports_what_it_costs_on_validation_rows_and_predicts(patchy_set, tmp_path):
    run, flags = (
        tmp_path / "run",
        [*TINY, "--backbone", "timm/test_efficientnet", "--label", "side", "age", "--lr", 0.01],
    )
    cli("train", "--data", patchy_set, "--out", run, *flags, "--max-steps", 60)
    photos = patchy_set.parent / "photos"
    assert "export RUN" in cli("predict", run, photos, "--int8", "--out", tmp_path / "p.csv", status=2)
    exported = facetrain.export(run, int8=True)
    assert exported.path.stat().st_size < 0.7 * (run / "predict.onnx").stat().st_size
    tensors = map(onnx.numpy_helper.to_array, onnx.load(exported.path).graph.initializer)
    largest_weight = max(abs(values.astype(int)).max() for values in tensors if values.dtype == np.int8)
    assert 2 * 255 * largest_weight < 2**15  # Or a processor without VNNI would clip its sums.

    held_out = facetrain.evaluate(run, data=patchy_set, split="holdout", include_seen=True, out=tmp_path / "held")
    truth = pd.read_csv(tmp_path / "held/predictions.csv").dropna(subset="label_side")
    faces = facetrain.predict(run, [photos / name for name in truth.source], detector="none", int8=True)
    is_right = truth.label_side == [face.predicted for face in faces]
    cost = exported.cost.labels["side"]
    assert (cost.accuracy.first, cost.accuracy.second) == pytest.approx((held_out.scores.accuracy, is_right.mean()))
    assert cost.per_class["left"].second == pytest.approx(is_right[truth.label_side == "left"].mean())
    assert is_right.mean() > 0.9 and "age: MAE" in str(exported)

    cli("train", "--data", patchy_set, "--out", run, *flags, "--max-steps", 150)
    assert "earlier model" in cli("predict", run, photos, "--int8", "--out", tmp_path / "p.csv", status=2)


def test_every_face_gets_a_row_and_the_default_counts_them(shared, run, tmp_path):
    group = Image.new("RGB", (1200, 700), (90, 120, 150))
    places = [(400, 150, 400), (40, 60, 180), (950, 400, 140), (900, 60, 120)]  # Left, top and side.
    for number, (left, top, side) in zip((3, 5, 8, 10), places, strict=True):
        portrait = sorted((shared / "fairface/val").iterdir())[number]
        group.paste(Image.open(portrait).resize((side, side)), (left, top))
    group.save(tmp_path / "group.jpg")
    Image.new("RGB", (300, 200), "white").save(tmp_path / "wall.jpg")
    flags = ["predict", run, tmp_path / "group.jpg", tmp_path / "wall.jpg", "--out", tmp_path / "p.csv"]

    assert "1 photo(s) show several faces, 4 in all" in cli(*flags)
    main, wall = csv_rows(tmp_path / "p.csv")
    assert list(main)[:7] == ["source", "status", "x", "y", "w", "h", "predicted"]
    assert (main["faces"], wall["faces"]) == ("4", "0")
    cli(*flags, "--faces", "all")
    *rows, last = csv_rows(tmp_path / "p.csv")
    assert rows[0]["x"] == main["x"] and last == wall
    centres = sorted((int(row["x"]) + int(row["w"]) / 2, int(row["y"]) + int(row["h"]) / 2) for row in rows)
    for (x, y), (left, top, side) in zip(centres, sorted(places), strict=True):
        assert left < x < left + side and top < y < top + side
    assert len(facetrain.load_model(run).predict(group, faces="all")) == 4
    assert "needs a detector" in cli(*flags, "--faces", "all", "--detector", "none", status=2)
