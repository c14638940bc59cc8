"""The two papers' protocols, value by value."""

import shutil

import numpy as np
import pytest
import torch
from torch import nn

from dist_train.config.recipes import resolve
from dist_train.data.augment.operations import make_plan
from dist_train.models import backbones
from dist_train.models.metadata import Head
from dist_train.models.store import StoredModel
from dist_train.tasks.task import Task
from dist_train.training.checkpoints import TrainerState
from dist_train.training.schedule import Schedule
from facetrain import FaceLoader
from tests.support import (
    TINY,
    TINY_STEPS,
    Program,
    build,
    cli,
    largest_gap,
    last_weights,
    launcher,
    losses,
    metric_lines,
    picture,
    read_json,
)

AGE = {"label": "age_group", "sampling": "shuffle", "augment": "none", "freeze_trunk": True, "dropout": 0.6}
AGE |= {"optimizer": "sgd", "batch_size": 256, "momentum": 0.9, "weight_decay": 1e-3, "lr": 0.1, "lr_decay": 0.1}
AGE |= {"schedule": "plateau", "select_by": "accuracy", "image_size": 224, "crop_fraction": 224 / 256}
AGE |= {"clip_norm": None, "warmup_steps": None}
VMER = {"optimizer": "adam", "lr": 5e-4, "lr_decay": 0.5, "lr_decay_epochs": 6, "weight_decay": 5e-5, "batch_size": 64}
VMER |= {"sampling": "prior", "augment": "vmer", "epochs": 20, "patience": 3, "image_size": 224, "schedule": "step"}
SMALL = ["--recipe", "adience", *TINY, "--backbone", "timm/test_resnet", "--label", "accessory", "--head", 24, 16]


def recipe(name, **flags):
    return resolve({"recipe": name, "data": "", "out": "", **flags})


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("adience", AGE | {"backbone": "vggface", "head": [4096, 5000, 5000]}),
        ("adience-googlenet", AGE | {"backbone": "googlenet", "head": [1024, 2048, 2048]}),
        ("vmer", VMER),
        ("vmer-96", VMER | {"image_size": 96}),
        ("vmer-balanced", VMER | {"sampling": "balanced-subset"}),
        ("cross-dataset", {"backbone": "resnet34", "optimizer": "adam", "lr": 1e-4, "lr_decay": 1, "epochs": 100}),
    ],
)
def test_a_paper_recipe_has_the_published_values(name, values):
    assert recipe(name).model_dump(include=set(values)) == values


@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        pytest.param("adience", [25088, 4096, 5000, 5000, 8], marks=pytest.mark.slow),
        ("adience-googlenet", [1024, 1024, 2048, 2048, 8]),
    ],
)
def test_the_new_head_is_the_papers(name, sizes):
    settings = recipe(name)
    network = backbones.create(settings.backbone, 8, 224, settings.dropout, head=settings.head_widths).network
    network.freeze_trunk()
    assert [type(layer) for layer in network.head] == [nn.Linear, nn.ReLU, nn.Dropout] * 3 + [nn.Linear]
    dense = list(network.head[::3])
    assert [dense[0].in_features, *(layer.out_features for layer in dense)] == sizes
    assert [layer.p for layer in network.head[2::3]] == [0.6] * 3
    for layer in dense:
        assert layer.weight.std().item() == pytest.approx(0.01, rel=0.03) and not layer.bias.any()
    assert [p for p in network.parameters() if p.requires_grad] == list(network.head.parameters())
    assert not any(layer.training for layer in network.train().trunk.modules()) and network.head.training
    assert network.forward_features(torch.zeros(1, 3, 32, 32)).grad_fn is None


def test_prediction_averages_the_softmax_of_the_centre_bottom_left_and_top_right_crops():
    model = backbones.create("test_resnet", 5, 224).eval()
    nn.init.normal_(model.network.fc.weight, std=10)
    model.crop, images = 224, torch.randint(256, (2, 3, 256, 256), dtype=torch.uint8)
    crops = [images[..., 16:240, 16:240], images[..., 32:, :224], images[..., :224, 32:]]
    assert all(map(torch.equal, model.views(images), crops)) and len(model.views(images)) == 3
    task = Task(model, [Head(name="age_group", classes=list("abcde"))])
    torch.testing.assert_close(task.outputs(images), sum(model(crop).softmax(1) for crop in crops) / 3)


@pytest.mark.parametrize("kind", ["cpu", "dali"])
def test_training_crops_224_of_256_anywhere_and_alike_on_any_number_of_ranks(shard_set, kind):
    how = {"batch_size": 16, "augment": "none", "device": "cpu", "loader": kind}
    whole = FaceLoader(shard_set, image_size=256, **how)
    cropped, second = (FaceLoader(shard_set, crop_fraction=0.875, rank=n - 1, world_size=n, **how) for n in (1, 2))
    large, small, half = (next(loader.steps(3, 4)).images for loader in (whole, cropped, second))

    def corners_at(step):
        request = cropped.request(step)
        return make_plan(np.full(16, 256, np.int32), 256, 1, request.augmentations, request.draws).crop_corner

    for image, crop, (top, left) in zip(large, small, corners_at(3), strict=True):
        assert torch.equal(crop, image[:, top : top + 224, left : left + 224])
    assert torch.equal(half, small[second.positions(3)])
    corners = np.concatenate([corners_at(step) for step in range(60)])
    assert set(corners[:, 0]) == set(corners[:, 1]) == set(range(33))


def test_the_rate_falls_tenfold_at_each_stall_and_stopping_waits_for_the_last_fall():
    settings = recipe("adience")
    schedule, position, rates = Schedule(settings, settings.lr, 10, 1), TrainerState(), []
    for score in [0.3, 0.4, 0.4, 0.39, 0.5, *[0.45] * 20]:
        if schedule.out_of_patience(position):
            break
        rates.append(schedule.lr(position.step, position.decays))
        position.step += 10
        schedule.note_validation(position, score)
    assert rates == pytest.approx([0.1] * 4 + [0.01] * 3 + [1e-3] * 2 + [1e-4] * 2)
    assert position.best_step == 50


def test_the_balanced_subset_is_fixed_and_as_large_as_the_smallest_class_allows(shard_set):
    def used(sampling, seed):
        loader = FaceLoader(shard_set, sampling=sampling, seed=seed, image_size=32, batch_size=16)
        return loader, np.unique([loader.request(step).rows for step in range(100)])

    (loader, rows), everything = used("balanced-subset", 0), used("balanced", 0)[1]
    assert loader.labels.first.counts(rows).tolist() == [loader.labels.first.counts(everything).min()] * 4
    assert rows.tolist() == used("balanced-subset", 1)[1].tolist() and set(rows) < set(everything)


@pytest.mark.parametrize("cached", [False, True], ids=["images", "cached features"])
def test_the_trunk_stays_frozen_and_a_resumed_run_keeps_its_rate(shard_set, tmp_path, cached):
    flags = ["--data", shard_set, *SMALL, "--lr-decay-epochs", 1, "--patience", 1]
    flags += ["--feature-cache", tmp_path / "features"] * cached
    cli("train", *flags, "--out", tmp_path / "parts", "--max-steps", 1)
    first = last_weights(tmp_path / "parts")
    cli("train", *flags, "--out", tmp_path / "parts", "--max-steps", 40)
    cli("train", *flags, "--out", tmp_path / "parts")
    said = cli("train", *flags, "--out", tmp_path / "whole")
    last = last_weights(tmp_path / "whole")
    assert "Stopping" in said and ("Features: 0 images" in said) == cached
    assert largest_gap(last, last_weights(tmp_path / "parts")) == 0
    assert all(torch.equal(first[name], last[name]) == name.startswith("trunk.") for name in last)
    assert [line["lr"] for line in metric_lines(tmp_path / "whole") if "lr" in line][-1] == pytest.approx(1e-4)
    metadata = StoredModel.open(tmp_path / "whole").metadata
    assert (metadata.preprocessing.image_size, metadata.preprocessing.crop_size, metadata.head) == (37, 32, [24, 16])


def test_cached_features_are_the_images_own_and_damage_is_noticed(shard_set, tmp_path):
    flags = ["--data", shard_set, *SMALL, "--crop-fraction", 1, "--max-steps", 20, "--log-steps", 1]
    cache = ["--feature-cache", tmp_path / "features"]
    cli("train", *flags, "--out", tmp_path / "plain")
    cli("train", *flags, *cache, "--out", tmp_path / "cached")
    assert dict(losses(tmp_path / "cached")) == pytest.approx(dict(losses(tmp_path / "plain")), abs=1e-3)
    assert "--feature-cache was" in cli("train", *flags, "--out", tmp_path / "cached", status=2)
    assert "--augment none" in cli("train", *flags, *cache, "--augment", "flip", "--out", tmp_path / "no", status=2)
    victim = next(tmp_path.glob("features/*/*.fp16"))
    victim.write_bytes(b"ab" + victim.read_bytes()[2:])
    assert f"{victim} is damaged" in cli("train", *flags, *cache, "--out", tmp_path / "again", status=1)
    assert "Features: 0 " not in cli("train", *flags, *cache, "--seed", 1, "--out", tmp_path / "other trunk")


def test_cached_features_cover_a_datasets_own_validation_split(tmp_path):
    for number, split in enumerate(["train"] * 32 + ["val"] * 8 + ["test"] * 6):
        picture(tmp_path / f"photos/{split}/{'ab'[number % 2]}/{number}.jpg", number)
    build(tmp_path / "photos", tmp_path / "set", "--format", "folder", "--detector", "none")
    flags = ["--data", tmp_path / "set", *TINY, "--freeze-trunk", "--augment", "none", "--max-steps", 4]
    said = cli("train", *flags, "--feature-cache", tmp_path / "features", "--out", tmp_path / "cached")
    assert "is validated on val" in said and "Features: 40 images" in said
    cli("train", *flags, "--out", tmp_path / "plain")
    cached, plain = (
        [line["val_accuracy"] for line in metric_lines(tmp_path / name) if "val_accuracy" in line]
        for name in ("cached", "plain")
    )
    assert cached and cached == plain
    assert read_json(tmp_path / "cached/test/metrics.json")["n"] == 6


@pytest.mark.slow
@pytest.mark.parametrize(("config_name", "cached"), [("cpu", True), ("zero3", False)])
def test_a_frozen_trunk_trains_alike_on_two_ranks(shard_set, tmp_path, config_name, cached):
    flags = ["--data", shard_set, *SMALL, "--dropout", 0, "--max-steps", 20]
    if cached:
        flags += ["--feature-cache", tmp_path / "features"]
    Program([*launcher(2, config_name), *flags, "--out", tmp_path / "two"]).finish()
    cli("train", *flags, "--out", tmp_path / "one")
    assert largest_gap(last_weights(tmp_path / "one"), last_weights(tmp_path / "two")) < 1e-5


def test_a_run_starts_from_an_earlier_one_with_its_backbone_and_outlives_it(run, shard_set, tmp_path):
    earlier = shutil.copytree(run, tmp_path / "earlier")
    flags = ["--data", shard_set, "--out", tmp_path / "new", *TINY_STEPS, "--weights", earlier, "--freeze-trunk"]
    assert "Leave --backbone out" in cli("train", *flags, "--backbone", "resnet34", status=2)
    cli("train", *flags, "--max-steps", 2)
    old, new = backbones.restore(StoredModel.open(run)).network.state_dict(), last_weights(tmp_path / "new")
    assert torch.equal(new["trunk.stem.0.weight"], old["stem.0.weight"])
    shutil.rmtree(earlier)
    assert "Resuming" in cli("train", *flags, "--max-steps", 4)
    assert "an earlier model of accessory, which started from random" in (tmp_path / "new/model/README.md").read_text()
