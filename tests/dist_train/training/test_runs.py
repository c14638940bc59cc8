"""Runs of one process, through the command."""

import shutil

import pytest
import torch
import yaml
from safetensors.torch import load_file

from dist_train.config import sizing
from dist_train.runs.folder import RunFolder
from dist_train.runtime.hardware import inference_batch_size
from dist_train.tasks.task import Task
from dist_train.training import interrupts, saver
from dist_train.training.outline import faster_on_gpus
from tests.support import TINY, build, cli, contents, losses, metric_lines, picture, read_json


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
    assert "--lr was 0.0005, is now 0.003" in train("--max-steps", 8, "--lr", "auto", status=2)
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
        "beats_guessing": None,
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


def test_the_fast_recipe_freezes_the_first_layers_and_a_cosine_fixes_the_length(train, tmp_path):
    flags = ["--recipe", "fast", "--schedule", "cosine", "--backbone", "timm/test_resnet", "--log-steps", 1]
    train(*flags, "--max-steps", 20)
    rates = [line["lr"] for line in metric_lines(tmp_path / "run") if "lr" in line]
    assert (
        rates[:4] == pytest.approx([1e-3, 2e-3, 3e-3, 3e-3])
        and rates[3:] == sorted(rates[3:])[::-1]
        and rates[-1] < 1e-4
    )
    weights = load_file(tmp_path / "run/model/model.safetensors")
    counted = {name.partition(".")[0] for name, value in weights.items() if "num_batches" in name and value}
    assert counted == {"layer3", "layer4"}
    assert "a cosine schedule depends" in train(*flags, "--max-steps", 30, status=2)


def test_checkpoints_written_in_the_background_are_the_same_and_their_failure_is_reported(
    shard_set, tmp_path, monkeypatch
):
    monkeypatch.setenv("ACCELERATE_USE_CPU", "true")  # Two runs on a GPU differ in their last bits.
    flags = ["train", "--data", shard_set, *TINY, "--backbone", "timm/test_resnet", "--dropout", 0.3]
    flags += ["--max-steps", 12, "--checkpoint-steps", 1, "--out"]
    cli(*flags, tmp_path / "at once")
    monkeypatch.setattr(saver, "BACKGROUND_FROM", 0)
    cli(*flags, tmp_path / "behind")
    for part in ("checkpoints", "model"):
        assert contents(tmp_path / "behind" / part) == contents(tmp_path / "at once" / part)
    (tmp_path / "behind/checkpoints/.step-000000013.new.partial").write_text("in the way")
    assert "File exists" in cli(*flags, tmp_path / "behind", "--max-steps", 13, status=2)
    assert not (tmp_path / "behind/result.json").exists()


def test_fast_sizes_itself_and_a_typed_value_is_exact(shard_set, tmp_path, monkeypatch):
    monkeypatch.setattr(sizing, "BATCH_PER_ROOT", 8)  # As if there were a hundred times the rows.
    command = ["train", "--data", shard_set, "--out", tmp_path, "--recipe", "fast", "--weights", "none", "--dry-run"]

    def sized(*flags):
        settings = yaml.safe_load(cli(*command, *flags).partition("data: ")[2].partition("\n")[2].partition("\n\n")[0])
        return settings["batch_size"], settings["lr"]

    assert sized() == (128, sizing.rate_for(128))
    assert sized("--batch-size", 16) == (16, 0.003) and sized("--lr", 0.5) == (128, 0.5)


def test_fast_crops_at_random_only_where_rows_are_few(train, tmp_path, monkeypatch):
    def sides(out):
        train("--recipe", "fast", "--max-steps", 1, out=out)
        preprocessing = read_json(tmp_path / out / "model/model.json")["preprocessing"]
        return preprocessing["image_size"], preprocessing["crop_size"]

    assert sides("few") == (37, 32)
    monkeypatch.setattr(sizing, "FEW_ROWS", 100)
    assert sides("many") == (32, None) and sides("few") == (37, 32)


def test_a_run_keeps_our_values_under_a_later_release_but_the_users_are_compared(shard_set, tmp_path, later_release):
    mine = tmp_path / "mine.yaml"
    mine.write_text("base: fast\nschedule: step\nbackbone: timm/test_resnet\nweights: none\nimage_size: 32\n")
    flags = ["train", "--data", shard_set, "--recipe", mine, "--log-steps", 1, "--out"]
    cli(*flags, tmp_path / "whole", "--dropout", 0.1)
    cli(*flags, tmp_path / "run", "--dropout", 0.1, "--max-steps", 4)
    later_release()
    assert "--dropout was 0.1, is now 0.0" in cli(*flags, tmp_path / "run", status=2)
    assert "--weight-decay 0.2" in cli(*flags, tmp_path / "run", "--dropout", 0.1)
    assert losses(tmp_path / "run") == losses(tmp_path / "whole")
    mine.write_text(mine.read_text() + "weight_decay: 0.5\n")
    assert "--weight-decay was 0.2, is now 0.5" in cli(*flags, tmp_path / "run", "--dropout", 0.1, status=2)


def test_a_thin_batch_on_many_gpus_is_told_what_would_be_faster():
    advice = faster_on_gpus(64, 16, 2_800_000)
    assert "only 4 images" in advice and "use 2 GPU(s) a run" in advice and "--recipe fast (a batch of 1,024" in advice
    assert "--recipe" not in faster_on_gpus(32, 8, 2_000)
    assert faster_on_gpus(1024, 8, 2_800_000) is None and faster_on_gpus(16, 1, 100) is None


def test_a_sample_of_the_held_out_rows_is_weighted_as_the_whole(train, tmp_path):
    """A model that has learned only the class shares is right as often as the largest class comes."""
    data = classes_of_pictures(tmp_path, {"train/common": 270, "train/rare": 30})
    flags = ["--sampling", "prior", "--val-fraction", 0.2, "--max-steps", 10, "--optimizer", "sgd", "--lr", 0.01]
    assert "the same 12 of those 60 rows" in train(*flags, "--val-images", 12, data=data)
    line = metric_lines(tmp_path / "run")[-1]
    assert (line["val_accuracy"], line["val_balanced_accuracy"]) == pytest.approx((0.9, 0.5))


def test_validation_does_not_use_the_training_batch(train, monkeypatch):
    sizes, logits = [], Task.logits_by_view
    monkeypatch.setattr(Task, "logits_by_view", lambda *given: sizes.append(len(given[1])) or logits(*given))
    train("--batch-size", 4, "--max-steps", 1, "--val-fraction", 0.3)
    assert sizes[0] == 64
    assert [inference_batch_size(size, torch.device("cuda")) for size in (110, 224, 256, 1024)] == [512, 128, 128, 16]


@pytest.mark.parametrize(
    ("gaps", "steps"), [((1e9, 1e9), [45]), ((0, 1e9), [20, 40, 45]), ((0, 0), list(range(1, 46)))]
)
def test_log_lines_go_by_the_clock_when_steps_are_very_quick_or_very_slow(train, tmp_path, monkeypatch, gaps, steps):
    for name, seconds in zip(("SHORTEST_LOG_GAP", "LONGEST_LOG_GAP", "ASK_EVERY"), (*gaps, 0), strict=True):
        monkeypatch.setattr(interrupts, name, seconds)
    train("--batch-size", 4, "--sampling", "prior", "--max-steps", 45)
    assert [step for step, _ in losses(tmp_path / "run")] == steps


@pytest.mark.parametrize("change", ["link repointed", "folder replaced"])
def test_a_run_holds_on_to_the_data_that_it_opened(train, shard_set, run, tmp_path, monkeypatch, change):
    other = classes_of_pictures(tmp_path, {"train/hat": 3, "train/none": 3, "test/hat": 3})
    data = tmp_path / "current"
    if change == "link repointed":
        data.symlink_to(shard_set)
    else:
        shutil.copytree(shard_set, data)
    write_config = RunFolder.write_config

    def write_and_swap(*given):
        write_config(*given)
        data.rename(tmp_path / "moved")
        data.symlink_to(other)

    monkeypatch.setattr(RunFolder, "write_config", write_and_swap)
    train("--max-steps", 30, "--lr", 0.003, data=data)
    found, expected = (read_json(folder / "test/metrics.json") for folder in (tmp_path / "run", run))
    assert (found["n"], found["data_fingerprint"]) == (expected["n"], expected["data_fingerprint"])


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no GPU")
def test_no_command_lets_the_cpu_stand_in_for_a_gpu_that_it_was_given(train, run, drawn, tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    assert "ACCELERATE_USE_CPU=true" in train(status=2)
    assert "can use none" in cli("predict", run, drawn, "--out", tmp_path / "p.csv", status=2)
    monkeypatch.setenv("ACCELERATE_USE_CPU", "true")
    assert "on cpu" in train("--max-steps", 1)
