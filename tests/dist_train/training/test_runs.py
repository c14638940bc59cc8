"""Runs of one process, through the command."""

import shutil

import pytest
import torch
import yaml
from safetensors.torch import load_file

from tests.support import TINY, build, cli, contents, metric_lines, picture, read_json


@pytest.fixture
def train(shard_set, tmp_path):
    def run(*flags, out="run", data=shard_set, status=0):
        return cli("train", "--data", data, "--out", tmp_path / out, *TINY, *flags, status=status)

    return run


def classes_of_pictures(folder, counts):
    for name, count in counts.items():
        for number in range(count):
            picture(folder / "photos" / name / f"{number}.jpg", [number, *name.encode()])
    build(folder / "photos", folder / "set", "--format", "folder", "--detector", "none")
    return folder / "set"


def test_a_run_folder_explains_itself(run):
    lines = metric_lines(run)
    assert lines[0].keys() == {"step", "epoch", "loss", "lr", "images_per_second", "data_wait"}
    assert yaml.safe_load((run / "config.yaml").read_text())["settings"]["label"] == "accessory"
    model, result = read_json(run / "model/model.json"), read_json(run / "result.json")
    assert model["classes"] == ["glasses", "hat", "mask", "none"]
    assert model["preprocessing"]["framing"]["face_ratio"] == pytest.approx(2 / 3)
    best = max((line for line in lines if "val_accuracy" in line), key=lambda line: line["val_accuracy"])
    assert model["step"] == best["step"] == result["model_step"]
    assert f"{result['test']['accuracy']:.1%}" in (run / "report.html").read_text()


def test_the_rate_halves_every_six_epochs_and_three_stale_epochs_end_the_run(train, tmp_path):
    train("--recipe", "vmer", "--batch-size", 128, "--epochs", 13, "--log-steps", 1)
    rates = {line["epoch"]: line["lr"] for line in metric_lines(tmp_path / "run") if "lr" in line}
    assert list(rates.values()) == [5e-4] * 6 + [2.5e-4] * 6 + [1.25e-4]
    train("--recipe", "vmer", "--batch-size", 128, "--lr", 1e-12, "--patience", 3, out="stale")
    result = read_json(tmp_path / "stale/result.json")
    assert (result["steps"], result["model_step"], result["stopped_early"]) == (8, 2, True)


@pytest.mark.parametrize("how", [["--optimizer", "adam", "--precision", "bf16"], ["--optimizer", "sgd"]])
def test_a_run_lengthened_from_every_step_is_the_unbroken_run(train, tmp_path, how):
    flags = [*how, "--backbone", "timm/test_resnet", "--dropout", 0.3, "--recipe", "vmer", "--batch-size", 96]
    flags += ["--log-steps", 1]
    train(*flags, "--max-steps", 7, out="whole")
    for steps in range(1, 8):
        train(*flags, "--max-steps", steps, "--workers", steps)
    whole, pieces = contents(tmp_path / "whole"), contents(tmp_path / "run")
    for name in ("checkpoints/step-000000007/optimizer.safetensors", "model/model.safetensors", "test/predictions.csv"):
        assert pieces[name] == whole[name]
    assert [(line["step"], line.get("loss")) for line in metric_lines(tmp_path / "run")] == [
        (line["step"], line.get("loss")) for line in metric_lines(tmp_path / "whole")
    ]


def test_another_setting_or_other_data_is_refused_by_name_with_nothing_touched(train, drawn, tmp_path):
    train("--max-steps", 4)
    before = contents(tmp_path / "run")
    assert "already finished" in train("--max-steps", 4, "--loader", "dali")
    assert "--lr was 0.0005, is now 0.01" in train("--max-steps", 8, "--lr", 0.01, status=2)
    assert "not shortened" in train("--max-steps", 2, status=2)
    build(drawn, tmp_path / "other", "--format", "csv", "--detector", "boxes", "--margin", 0.1)
    assert "--data holds other shards" in train("--max-steps", 8, data=tmp_path / "other", status=2)
    assert contents(tmp_path / "run") == before


def test_a_folder_that_is_not_ours_is_left_alone(train, tmp_path):
    picture(tmp_path / "run" / "holiday.jpg")
    assert "not a facetrain run" in train(status=2)
    assert list(contents(tmp_path / "run")) == ["holiday.jpg"]


def test_a_loss_that_is_not_finite_leaves_the_last_good_checkpoint(train, tmp_path):
    said = train("--optimizer", "sgd", "--lr", 1e6, "--checkpoint-steps", 1, status=1)
    last = sorted((tmp_path / "run/checkpoints").iterdir())[-1]
    assert "stopped being finite" in said and str(last) in said
    assert all(value.isfinite().all() for value in load_file(last / "model.safetensors").values())


@pytest.mark.parametrize("damaged", ["optimizer.safetensors", "state.json"])
def test_a_damaged_checkpoint_is_passed_over(train, tmp_path, damaged):
    train("--max-steps", 9, out="whole")
    train("--max-steps", 6, "--checkpoint-steps", 2)
    with (tmp_path / "run/checkpoints/step-000000006" / damaged).open("r+b") as file:
        file.seek(-200, 2)
        file.write(b"1")
    said = train("--max-steps", 9)
    assert "step-000000006 is damaged" in said and "Resuming after step 4" in said
    assert contents(tmp_path / "run/model") == contents(tmp_path / "whole/model")


def test_a_model_is_not_overwritten_when_its_checkpoints_are_gone(train, tmp_path):
    train("--max-steps", 2)
    shutil.rmtree(tmp_path / "run/checkpoints")
    assert "no checkpoint" in train("--max-steps", 4, status=2)


def test_a_tiny_class_does_not_end_the_run_before_it_has_seen_the_data(train, tmp_path):
    data = classes_of_pictures(tmp_path, {"train/common": 200, "train/rare": 1})
    said = train("--patience", 1, data=data)
    assert "Validation lacks rare" in said and "no test split" in said
    assert read_json(tmp_path / "run/result.json")["steps"] * 16 >= 2 * 176


def test_with_no_group_to_spare_the_last_model_is_kept(train, tmp_path):
    train("--epochs", 3, data=classes_of_pictures(tmp_path, {"<b>": 1, "=1+1": 1}))
    assert read_json(tmp_path / "run/result.json") == {
        "steps": 3,
        "stopped_early": False,
        "model_step": 3,
        "test": None,
    }


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
@pytest.mark.parametrize("loader", ["cpu", "dali"])
def test_a_run_trains_resumes_and_is_used_on_a_gpu(train, drawn, tmp_path, precision, loader):
    flags = ["--precision", precision, "--backbone", "timm/test_resnet", "--lr", 0.003, "--loader", loader]
    assert f"on cuda and the {loader} loader" in train(*flags, "--max-steps", 40)
    train(*flags, "--max-steps", 120)
    losses = torch.tensor([line["loss"] for line in metric_lines(tmp_path / "run") if "loss" in line])
    assert losses[-1] < 0.7 * losses[0]
    cli("explain", tmp_path / "run", "--steps", 4)
    assert "360 ok" in cli(
        "predict", tmp_path / "run", drawn, "--boxes", drawn / "labels.csv", "--out", tmp_path / "p.csv"
    )


def test_the_fast_recipe_freezes_the_first_layers_and_its_length_is_fixed(train, tmp_path):
    flags = ["--recipe", "fast", "--backbone", "timm/test_resnet", "--log-steps", 1]
    train(*flags, "--max-steps", 20)
    rates = [line["lr"] for line in metric_lines(tmp_path / "run") if "lr" in line]
    assert (
        rates[:4] == pytest.approx([1e-3, 2e-3, 3e-3, 3e-3])
        and rates[3:] == sorted(rates[3:])[::-1]
        and rates[-1] < 1e-4
    )
    weights = load_file(tmp_path / "run/model/model.safetensors")
    counted = {name.partition(".")[0] for name, value in weights.items() if "num_batches" in name and value}
    assert counted == {"layer2", "layer3", "layer4"}
    assert "a cosine schedule depends" in train(*flags, "--max-steps", 30, status=2)
