"""Compiled and graphed steps against the plain one, and the check that guards them."""

import pytest
import torch

from dist_train import config
from dist_train.ranks import Ranks
from dist_train.training import saver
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


@pytest.mark.slow
@pytest.mark.parametrize("optimizer", ["sgd", pytest.param("adam", marks=pytest.mark.gpu)])
@pytest.mark.parametrize(
    "faster",
    [
        ["--compile"],
        pytest.param(["--cuda-graph"], marks=pytest.mark.gpu),
        pytest.param(["--compile", "--cuda-graph"], marks=pytest.mark.gpu),
    ],
    ids=" ".join,
)
def test_a_faster_step_trains_and_resumes_as_the_plain_one_does(shard_set, tmp_path, faster, optimizer):
    flags = ["--data", shard_set, *RUN, "--optimizer", optimizer]
    on = [word for flag in faster for word in (flag, "on")]
    cli("train", *flags, "--out", tmp_path / "plain", "--max-steps", 12)
    for steps in (5, 12):
        said = cli("train", *flags, *on, "--out", tmp_path / "fast", "--max-steps", steps)
        assert said.count("matches the plain step") == len(faster)
    assert dict(losses(tmp_path / "fast")) == pytest.approx(dict(losses(tmp_path / "plain")), abs=0.03)
    assert largest_gap(last_weights(tmp_path / "fast"), last_weights(tmp_path / "plain")) < 0.05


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
