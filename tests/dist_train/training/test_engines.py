"""DeepSpeed against DDP, and runs that change engine or size on the way."""

import json

import pytest
import torch

from dist_train.config.recipes import resolve
from dist_train.models import backbones
from dist_train.training.engines import factory, plan
from dist_train.training.engines.plan import needs_sync_batchnorm
from shards.errors import InputError
from tests.support import (
    TINY,
    Program,
    cli,
    contents,
    in_turn,
    largest_gap,
    last_weights,
    launcher,
    losses,
    metric_lines,
    patched,
    read_json,
)

# SGD shows a wrong gradient scale, which Adam hides. Its gradients here are longer than DeepSpeed's default clip.
RECIPES = {
    "adam": ["--optimizer", "adam", "--weight-decay", 0.01],
    "sgd": ["--optimizer", "sgd", "--lr", 0.02, "--weight-decay", 0.01, "--warmup-steps", 12],
    "clipped": ["--optimizer", "sgd", "--lr", 0.05, "--clip-norm", 0.2, "--accumulation", 3],
}


@pytest.fixture(scope="module")
def ddp(shard_set, tmp_path_factory):
    """Twenty steps in one process, which test_ranks.py shows to match DDP on several."""
    folder = tmp_path_factory.mktemp("ddp")
    for name, flags in RECIPES.items():
        how = [*TINY, *flags, "--accumulation", 1, "--max-steps", 20, "--log-steps", 1]
        cli("train", "--data", shard_set, "--out", folder / name, *how)
    return folder


@pytest.mark.slow
@pytest.mark.parametrize(
    ("config", "recipes"),
    [
        ("cpu", "clipped"),
        ("zero1", "adam sgd"),
        ("zero2", "adam sgd"),
        ("zero2_offload", "adam clipped"),
        ("zero3", "adam sgd clipped"),
    ],
)
def test_each_engine_on_two_ranks_reaches_the_same_weights(shard_set, ddp, tmp_path, config, recipes):
    flags = ["train", "--data", shard_set, *TINY, "--max-steps", 20]
    job = in_turn([[*flags, *RECIPES[name], "--out", tmp_path / name] for name in recipes.split()], 2, config)
    engine = "DDP." if config == "cpu" else f"DeepSpeed ZeRO-{config[4]}{' with offload' * ('offload' in config)}."
    for name, said in zip(recipes.split(), job.finish_each(), strict=True):
        found, expected = tmp_path / name, ddp / name
        assert f"under {engine}" in said
        assert largest_gap(last_weights(found), last_weights(expected)) < 1e-5, name
        assert largest_gap(last_weights(found, "optimizer"), last_weights(expected, "optimizer")) < 1e-4, name


@pytest.mark.slow
@pytest.mark.parametrize(
    ("recipe", "legs"),
    [
        ("adam", [(2, "cpu"), (1, "cpu"), (4, "cpu")]),
        ("adam", [(2, "zero2"), (1, "cpu"), (2, "zero3")]),
        ("sgd", [(1, "cpu"), (2, "zero1"), (1, "cpu")]),
    ],
    ids=["2-1-4 ranks", "zero2-ddp-zero3", "ddp-zero1-ddp"],
)
def test_a_run_carries_on_with_other_ranks_and_engines(shard_set, ddp, tmp_path, recipe, legs):
    flags = ["--data", shard_set, "--out", tmp_path, *TINY, *RECIPES[recipe], "--log-steps", 1]
    for (ranks, config), steps in zip(legs, (7, 13, 20), strict=True):
        if ranks == 1:
            cli("train", *flags, "--max-steps", steps)
        else:
            Program([*launcher(ranks, config), *flags, "--max-steps", steps]).finish()
    steps, found = zip(*losses(tmp_path), strict=True)
    assert steps == tuple(range(1, 21))
    # Any other sample, augmentation or optimizer state would move a step's loss by far more than this.
    assert found == pytest.approx([loss for _, loss in losses(ddp / recipe)], abs=1e-5)
    assert largest_gap(last_weights(tmp_path), last_weights(ddp / recipe)) < 1e-5


@pytest.mark.slow
def test_zero_resumes_bit_for_bit_and_treats_batchnorm_and_bf16_as_ddp_does(shard_set, tmp_path):
    flags = ["--data", shard_set, *TINY, "--backbone", "timm/test_resnet", "--dropout", 0.2]
    flags += ["--optimizer", "sgd", "--lr", 0.01, "--log-steps", 1]

    def train(name, steps, *more):
        return ["train", *flags, "--out", tmp_path / name, "--max-steps", steps, *more]

    in_turn([train("whole", 6), train("broken", 3), train("mixed", 6, "--precision", "bf16")], 2, "zero2").finish()
    in_turn([train("broken", 6)], 2, "zero2").finish()
    in_turn([train("ddp", 6)], 2).finish()
    whole, mixed = last_weights(tmp_path / "whole"), last_weights(tmp_path / "mixed")
    assert largest_gap(whole, last_weights(tmp_path / "ddp")) < 1e-4
    assert contents(tmp_path / "broken/checkpoints/step-000000006") == contents(
        tmp_path / "whole/checkpoints/step-000000006"
    )
    assert 1e-4 < largest_gap(mixed, whole) < 0.05
    assert any((value != value.bfloat16()).any() for name, value in mixed.items() if name.endswith("weight"))


@pytest.mark.slow
def test_a_deepspeed_file_cannot_overrule_the_recipe(shard_set, tmp_path):
    (tmp_path / "ds.json").write_text(json.dumps({"zero_optimization": {"stage": 2}, "gradient_clipping": 1.0}))
    how = ["--use_deepspeed", "--deepspeed_config_file", tmp_path / "ds.json", "--num_processes", 1]
    command = [
        "accelerate",
        "launch",
        *how,
        "dist_train/main.py",
        "--data",
        shard_set,
        "--out",
        tmp_path / "run",
        *TINY,
    ]
    assert "sets gradient_clipping" in Program(command).finish(status=1)


def test_accumulation_leaves_the_step_as_it_is(shard_set, ddp, tmp_path):
    cli("train", "--data", shard_set, "--out", tmp_path, *TINY, *RECIPES["clipped"], "--max-steps", 20)
    assert largest_gap(last_weights(tmp_path), last_weights(ddp / "clipped")) < 1e-5


def test_the_rate_warms_up_linearly(ddp):
    rates = [line["lr"] for line in metric_lines(ddp / "sgd") if "lr" in line]
    length = rates.index(0.02) + 1
    assert length == 12 and rates[:length] == pytest.approx([0.02 * step / length for step in range(1, length + 1)])


def test_small_shares_pool_batchnorm_on_cuda_and_are_refused_on_the_cpu():
    def needs(ranks, device, **flags):
        return needs_sync_batchnorm(resolve({"data": "", "out": "", **flags}), ranks, device, has_batchnorm=True)

    assert [needs(ranks, "cuda") for ranks in (1, 8, 16, 64)] == [False, False, True, True]
    assert not needs(16, "cpu") and not needs(64, "cuda", recipe="large-batch")
    with pytest.raises(InputError, match=r"--batch-size 128 or more, or keep ranks × --accumulation at 16 or less"):
        needs(32, "cpu")
    with pytest.raises(InputError, match="cannot be cut"):
        needs(2, "cuda", accumulation=33)


def test_synchronising_batchnorm_keeps_the_function_and_the_names():
    model, images = backbones.create("mobilenetv2_100", 4, 32).eval(), torch.randint(256, (2, 3, 32, 32))
    names, before = list(model.state_dict()), model(images)
    model.synchronise_batchnorm()
    assert sum(isinstance(layer, torch.nn.SyncBatchNorm) for layer in model.modules()) == 52
    assert list(model.state_dict()) == names and torch.equal(model.eval()(images), before)


def test_fp16_scales_the_loss_and_resumes_with_its_scale(shard_set, ddp, tmp_path, monkeypatch):
    """A CPU can run fp16 too. It is refused there only because it is slow."""
    for module in (plan, factory):
        monkeypatch.setattr(module, "precision_for", lambda *_: "fp16")
    flags = ["--data", shard_set, "--out", tmp_path, *TINY, *RECIPES["clipped"], "--log-steps", 1, "--max-steps"]
    for steps in (1, 3):
        assert "in fp16" in cli("train", *flags, steps)
    scale = read_json(tmp_path / "checkpoints/step-000000003/state.json")["loss_scale"]
    assert (scale["scale"], scale["_growth_tracker"]) == (2**16, 3)
    assert dict(losses(tmp_path)) == pytest.approx(dict(losses(ddp / "clipped")[:3]), abs=2e-3)


@pytest.mark.slow
def test_compressed_gradients_differ_only_by_their_rounding(shard_set, ddp, tmp_path):
    """gloo sends bf16 too. The flag is refused on a CPU only because it gains nothing there."""
    lifted = patched(tmp_path, "from dist_train.training.engines import plan\nplan._zero_settings = lambda *_: None")
    flags = ["--data", shard_set, "--out", tmp_path / "run", *TINY, *RECIPES["sgd"], "--max-steps", 20]
    Program([*lifted, *flags, "--compress-gradients"]).finish()
    assert 1e-5 < largest_gap(last_weights(tmp_path / "run"), last_weights(ddp / "sgd")) < 5e-3
