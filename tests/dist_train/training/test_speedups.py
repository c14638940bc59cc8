"""Compiled and graphed steps against the plain one, with the real compiler and, where there is one, a real GPU."""

import os
import sys

import pytest
import torch

from dist_train.tasks.task import TrainingTask
from dist_train.training.engines import speedups
from tests.support import TINY, Program, cli, largest_gap, last_weights, launcher, losses

RUN = [*TINY, "--backbone", "timm/test_resnet", "--dropout", 0.3, "--log-steps", 1, "--loader", "cpu"]
RUN += ["--compile", "off", "--cuda-graph", "off", "--lr-decay-epochs", 1]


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
        on_gpu("--cuda-graph", "--lr 0.003 --label tint age age_group"),
        on_gpu("--compile", "--lr 0.003 --label tint age age_group"),
    ],
)
def test_a_faster_step_trains_and_resumes_as_the_plain_one_does(request, tmp_path, faster, how):
    """The rate changes at every step and dropout is on, so a step that had either fixed would drift."""
    shard_set = request.getfixturevalue("patchy_set" if "--label" in how else "shard_set")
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

    allowed = 0.02 * distance(plain, start)
    if "bf16" in how:  # Two ways of rounding should each lie about as far from fp32 as the other.
        cli("train", *flags, "--precision", "fp32", "--out", tmp_path / "exact", "--max-steps", 12)
        rounding = distance(plain, last_weights(tmp_path / "exact"))
        allowed = min(2 * rounding, 0.2 * distance(plain, start))
    assert distance(fast, plain) < allowed
    assert dict(losses(tmp_path / "fast")) == pytest.approx(dict(losses(tmp_path / "plain")), abs=0.03)


@pytest.mark.gpu
def test_a_step_that_cannot_be_captured_falls_back_to_the_plain_one(shard_set, tmp_path, monkeypatch):
    loss = TrainingTask.forward
    monkeypatch.setattr(TrainingTask, "forward", lambda *given: (value := loss(*given)) + 0 * value.item())
    monkeypatch.setattr(speedups, "GRAPH_FROM", 1)
    said = cli("train", "--data", shard_set, "--out", tmp_path, *RUN, "--cuda-graph", "auto", "--max-steps", 5)
    assert "Not using --cuda-graph" in said and len(losses(tmp_path)) == 5


@pytest.mark.gpu
def test_a_lone_rank_under_a_launcher_is_captured(shard_set, tmp_path):
    command = [sys.executable, "-m", "torch.distributed.run", "--standalone", "-m", "dist_train.main", *RUN]
    flags = ["--data", shard_set, "--out", tmp_path, "--cuda-graph", "on", "--max-steps", 5]
    gpu = {"CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES", "0")}
    assert "matches the plain step" in Program([*command, *flags], gpu).finish()


@pytest.mark.gpu
def test_two_gpus_are_captured_and_reach_the_plain_steps_weights(shard_set, tmp_path):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two CUDA devices")
    command = [*launcher(2, "multi_gpu"), "--data", shard_set, *RUN, "--optimizer", "sgd", "--max-steps", 12]
    gpus = {"CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES", "0,1")}
    for graph in ("off", "on"):
        Program([*command, "--cuda-graph", graph, "--out", tmp_path / graph], gpus).finish()
    assert largest_gap(last_weights(tmp_path / "on"), last_weights(tmp_path / "off")) < 1e-3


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
