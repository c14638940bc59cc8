"""Our own recipes use the data, and suit the backbone."""

import re

import numpy as np
import pytest
import yaml

from dist_train.config.recipes import resolve
from dist_train.data.index import FaceIndex
from dist_train.data.labels import LabelColumn, Labels
from dist_train.data.sampling.sampler import Sampler
from dist_train.models import backbones, tensors
from dist_train.training.schedule import epochs_per_validation
from shards.errors import without_secrets
from tests.support import TINY, build, cli, index_only, largest_gap, last_weights, picture


def sampler_for(folder, sizes, sampling):
    codes = np.repeat(np.arange(len(sizes)), sizes)
    index = FaceIndex(index_only(folder, codes, np.arange(len(codes)), list("abcd")[: len(sizes)]))
    return Sampler(
        index, Labels([LabelColumn(index)]).strata, np.arange(len(codes), dtype=np.int32), sampling, 64, 0, 16
    )


@pytest.mark.parametrize("sampling", ["auto", "balanced"])
@pytest.mark.parametrize("sizes", [[200_000, 10_000, 10_000, 100], [20_000, 20_000, 1], [3_000, 300, 5]])
def test_twenty_epochs_draw_nine_tenths_of_every_class(tmp_path, sizes, sampling):
    sampler = sampler_for(tmp_path, sizes, sampling)
    steps = 20 * epochs_per_validation(sampler, 64) * sampler.steps_per_epoch
    drawn = np.concatenate([sampler.batch(step) for step in range(steps)])
    bounds = np.cumsum([0, *sizes])
    assert (np.histogram(np.unique(drawn), bounds)[0] >= 0.9 * np.array(sizes)).all()
    smallest_share = np.histogram(drawn, bounds)[0][-1] / len(drawn)
    if sampling == "auto":
        assert smallest_share < 0.02
    else:
        assert smallest_share == pytest.approx(1 / len(sizes), abs=0.01)


def test_vmers_classes_get_equal_shares_and_the_papers_epochs(tmp_path):
    sampler = sampler_for(tmp_path, [24_278, 18_789, 250_783, 20_220], "auto")
    assert (sampler.sampling, sampler.shares().tolist(), epochs_per_validation(sampler, 64)) == (
        "balanced",
        [16] * 4,
        1,
    )


def planned(data, out, *flags):
    said = cli("train", "--data", data, "--out", out, "--dry-run", *flags)
    settings, _, outline = said[said.index("data: ") :].partition("\n\n")
    return yaml.safe_load(settings), outline


def test_a_mistyped_label_gets_a_small_share_and_the_outline_says_how_often_rows_are_seen(tmp_path):
    for number, name in enumerate(["female"] * 100 + ["male"] * 100 + ["mael"]):
        picture(tmp_path / f"photos/{name}/{number}.jpg", number)
    build(tmp_path / "photos", tmp_path / "set", "--format", "folder", "--detector", "none")
    settings, outline = planned(tmp_path / "set", tmp_path / "run", *TINY)
    assert (settings["sampling"], settings["select_by"]) == ("capped", "balanced_accuracy")
    assert "times each row is seen" in outline and "equal share of each batch: mael" in outline
    share, times = map(float, re.search(r"mael +1 +0 +(\S+) +(\S+)", outline).groups())
    assert share < 0.2 and times == pytest.approx(20, rel=0.05)
    settings, _ = planned(tmp_path / "set", tmp_path / "run", *TINY, "--sampling", "prior")
    assert settings["select_by"] == "accuracy"


VIT = ["--backbone", "timm/test_vit"]


@pytest.mark.parametrize(
    ("flags", "lr", "layer_decay", "warms_up"),
    [
        (["--backbone", "timm/test_resnet"], 5e-4, 1, False),
        (VIT, 3.5e-5, 0.8, True),
        (["--backbone", "timm/test_convnext"], 3.5e-5, 0.8, True),
        (["--backbone", "vgg16"], 5e-5, 1, True),
        ([*VIT, "--recipe", "fast"], 2.1e-4, 0.8, True),
        ([*VIT, "--lr", 1e-5], 1e-5, 1, False),
        ([*VIT, "--weights", "none"], 5e-4, 1, False),
        ([*VIT, "--recipe", "vmer"], 5e-4, 1, False),
    ],
)
def test_our_recipes_suit_the_backbone_and_the_papers_and_typed_rates_stay(
    shard_set, tmp_path, flags, lr, layer_decay, warms_up
):
    settings, _ = planned(shard_set, tmp_path, "--image-size", 32, *flags)
    assert (settings["lr"], settings["layer_decay"], settings["warmup_steps"] > 0) == (lr, layer_decay, warms_up)


def test_each_earlier_block_moves_less_and_the_run_resumes_exactly(shard_set, tmp_path):
    first = backbones.create("test_vit", 1000, 32).network.state_dict()
    tensors.save(first, tmp_path / "first.safetensors")
    flags = [
        "train",
        "--data",
        shard_set,
        *TINY,
        *VIT,
        "--weights",
        tmp_path / "first.safetensors",
        "--warmup-steps",
        0,
    ]
    cli(*flags, "--out", tmp_path / "run", "--max-steps", 1)
    now = last_weights(tmp_path / "run")
    moves = [
        float((now[name] - first[name]).abs().max()) for name in ("blocks.0.mlp.fc1.weight", "blocks.3.mlp.fc1.weight")
    ]
    assert moves[0] / moves[1] == pytest.approx(0.8**3, rel=0.02)
    for out in ("run", "whole"):
        cli(*flags, "--out", tmp_path / out, "--max-steps", 3)
    assert largest_gap(last_weights(tmp_path / "run"), last_weights(tmp_path / "whole")) == 0


def test_a_run_with_no_test_that_learned_nothing_says_so(shard_set, tmp_path):
    for number in range(120):
        picture(tmp_path / f"photos/train/{number % 2}/{number}.jpg", number)
    build(tmp_path / "photos", tmp_path / "set", "--format", "folder", "--detector", "none")
    said = cli("train", "--data", tmp_path / "set", "--out", tmp_path / "run", *TINY, "--max-steps", 2)
    assert "learned nothing" in said and "learned nothing" in (tmp_path / "run/report.html").read_text()


def test_edits_to_the_recipes_that_init_copied_count(shard_set, tmp_path, monkeypatch):
    cli("init", tmp_path / "work")
    vmer = tmp_path / "work/launch/recipes/vmer.yaml"
    vmer.write_text(vmer.read_text().replace("lr: 0.0005", "lr: 0.25"))
    places = {"data": "d", "out": "o"}
    assert resolve(places | {"recipe": str(vmer.with_name("vmer-96.yaml"))}).lr == 0.25
    monkeypatch.chdir(tmp_path / "work")
    assert resolve(places).lr == 0.25 and resolve(places | {"recipe": "fast"}).lr == "auto"
    assert planned(shard_set, tmp_path / "run", "--image-size", 32, *VIT)[0]["lr"] == 0.25


def test_a_recipe_of_ones_own_starts_from_the_default(tmp_path):
    (tmp_path / "mine.yaml").write_text("image_size: 224")
    own, default = (
        resolve({"data": "d", "out": "o", **flags}) for flags in ({"recipe": str(tmp_path / "mine.yaml")}, {})
    )
    assert own.model_dump(exclude={"recipe"}) == default.model_dump(exclude={"recipe"})


@pytest.mark.parametrize(
    "secret", ["me:p@ssword", "me:pa/ss", "me@x.org:a/b@c", "me:two words", "token", "me:12/x?y=z"]
)
def test_no_part_of_a_password_survives(secret):
    assert without_secrets(f"sftp://{secret}@host:22/data") == "sftp://host:22/data"


def test_a_signed_query_goes_and_a_revision_stays():
    assert (
        without_secrets("read https://host/set?sig=abc&x=1 and hf://datasets/a@main/b")
        == "read https://host/set and hf://datasets/a@main/b"
    )


def test_a_deleted_line_counts_and_an_unedited_copy_or_a_namesake_does_not(tmp_path, later_release, monkeypatch):
    cli("init", tmp_path)
    later_release()
    monkeypatch.chdir(tmp_path)
    fast, flags = tmp_path / "launch/recipes/fast.yaml", {"data": "d", "out": "o", "recipe": "fast"}
    assert resolve(flags).weight_decay == 0.01
    (tmp_path / "fast.yaml").write_text("base: fast\nweight_decay: 1")
    (tmp_path / "mine.yaml").write_text("base: fast")
    assert resolve(flags | {"recipe": "mine.yaml"}).weight_decay == 0.01
    fast.write_text(fast.read_text().replace("freeze_stride: 8", ""))
    assert resolve(flags).freeze_stride == 0
