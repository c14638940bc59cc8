"""Compiled and graphed steps against the plain one, and the check that guards them."""

import os
import sys

import pytest
import torch

from dist_train import config
from dist_train.ranks import Ranks
from dist_train.training import saver, speedups
from dist_train.training.ddp import DdpEngine
from dist_train.training.setup import make_model, prepare
from dist_train.training.trial import Trial
from tests.support import TINY, Program, cli, contents, largest_gap, last_weights, launcher, losses

RUN = [*TINY, "--backbone", "timm/test_resnet", "--dropout", 0.3, "--log-steps", 1, "--loader", "cpu"]
RUN += ["--compile", "off", "--cuda-graph", "off", "--lr-decay-epochs", 1]


@pytest.fixture
def engine_and_batches(shard_set):
    flags = {"data": str(shard_set), "out": "", "backbone": "timm/test_resnet", "weights": "none", "image_size": 32}
    ranks = Ranks()
    job = prepare(config.resolve(flags | {"precision": "fp32"}), flags, ranks)
    yield DdpEngine(make_model(job, ranks, load_weights=True), job.settings, ranks, None), list(job.loader.steps(0, 2))
    ranks.close(together=True)


def test_a_trial_leaves_no_trace_and_catches_each_kind_of_wrong_step(engine_and_batches):
    engine, (stale, batch) = engine_and_batches
    trial, plain = Trial(engine, batch), engine.plain_update
    right = trial.step()
    trial.seconds()
    assert largest_gap(trial.step().after, right.after) < 1e-5 and trial.fault(right, trial.step()) is None

    def without_rate(images, labels):
        engine.optimizer.param_groups[0]["lr"] = 0.0
        return plain(images, labels)

    def twice(images, labels):
        return (plain(images, labels), plain(images, labels))[0]

    for wrong in (lambda *_: plain(stale.images, stale.labels), engine.plain_forward, without_rate, twice):
        engine.update = wrong
        assert trial.fault(right, trial.step())


def on_gpu(*values):
    return pytest.param(*values, marks=pytest.mark.gpu)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("faster", "how"),
    [
        ("--compile", "--optimizer sgd --lr 0.05"),
        on_gpu("--compile", "--lr 0.003 --precision bf16"),
        on_gpu("--cuda-graph", "--optimizer sgd --lr 0.05"),
        on_gpu("--cuda-graph", "--lr 0.003 --precision bf16"),
        on_gpu("--cuda-graph", "--optimizer adamw --lr 0.003 --clip-norm 0.5 --accumulation 2"),
        on_gpu("--cuda-graph --compile", "--lr 0.003 --precision bf16"),
    ],
)
def test_a_faster_step_trains_and_resumes_as_the_plain_one_does(shard_set, tmp_path, faster, how):
    """The rate changes at every step and dropout is on, so a step that had either fixed would drift."""
    flags, on = (
        ["--data", shard_set, *RUN, *how.split(), "--warmup-steps", 12],
        f"{faster} ".replace(" ", " on ").split(),
    )
    cli("train", *flags, "--out", tmp_path / "plain", "--max-steps", 1)
    start = last_weights(tmp_path / "plain")
    cli("train", *flags, "--out", tmp_path / "plain", "--max-steps", 12)
    for steps in (5, 12):
        said = cli("train", *flags, *on, "--out", tmp_path / "fast", "--max-steps", steps)
        assert said.count("matches the plain step") == len(faster.split())
    plain, fast = (last_weights(tmp_path / name) for name in ("plain", "fast"))

    def distance(one, other):
        return torch.cat([(one[key] - other[key]).flatten() for key in one if key.endswith("weight")]).norm()

    assert distance(fast, plain) < (0.5 if "bf16" in how else 0.1) * distance(plain, start)
    assert dict(losses(tmp_path / "fast")) == pytest.approx(dict(losses(tmp_path / "plain")), abs=0.03)


@pytest.mark.gpu
def test_a_step_that_cannot_be_captured_falls_back_to_the_plain_one(shard_set, tmp_path, monkeypatch):
    loss = DdpEngine.loss
    monkeypatch.setattr(DdpEngine, "loss", lambda *given: (value := loss(*given)) + 0 * value.item())
    monkeypatch.setattr(speedups, "GRAPH_FROM", 1)
    said = cli("train", "--data", shard_set, "--out", tmp_path, *RUN, "--cuda-graph", "auto", "--max-steps", 5)
    assert "Not using --cuda-graph" in said and len(losses(tmp_path)) == 5


@pytest.mark.gpu
def test_a_lone_rank_under_a_launcher_is_captured(shard_set, tmp_path):
    command = [sys.executable, "-m", "torch.distributed.run", "--standalone", "-m", "dist_train.main", *RUN]
    flags = ["--data", shard_set, "--out", tmp_path, "--cuda-graph", "on", "--max-steps", 5]
    gpu = {"CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES", "0")}
    assert "matches the plain step" in Program([*command, *flags], gpu).finish()


@pytest.mark.slow
def test_two_ranks_compile_too(shard_set, tmp_path):
    flags = ["--data", shard_set, *TINY, "--max-steps", 4, "--optimizer", "sgd", "--log-steps", 1]
    assert "matches the plain" in Program([*launcher(2), *flags, "--compile", "on", "--out", tmp_path / "two"]).finish()
    cli("train", *flags, "--out", tmp_path / "one")
    assert largest_gap(last_weights(tmp_path / "two"), last_weights(tmp_path / "one")) < 1e-4


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no GPU")
def test_what_needs_a_gpu_is_refused_without_one(shard_set, tmp_path):
    for flags in (["--cuda-graph", "on"], ["--compress-gradients"]):
        assert flags[0] in cli("train", "--data", shard_set, "--out", tmp_path, *TINY, *flags, status=2)


def test_checkpoints_written_in_the_background_are_the_same_and_their_failure_is_reported(
    shard_set, tmp_path, monkeypatch
):
    flags = ["train", "--data", shard_set, *RUN, "--max-steps", 12, "--checkpoint-steps", 1, "--out"]
    cli(*flags, tmp_path / "at once")
    monkeypatch.setattr(saver, "BACKGROUND_FROM", 0)
    cli(*flags, tmp_path / "behind")
    if not torch.cuda.is_available():
        for part in ("checkpoints", "model"):
            assert contents(tmp_path / "behind" / part) == contents(tmp_path / "at once" / part)
    (tmp_path / "behind/checkpoints/.step-000000013.new.partial").write_text("in the way")
    assert "File exists" in cli(*flags, tmp_path / "behind", "--max-steps", 13, status=2)
    assert not (tmp_path / "behind/result.json").exists()
