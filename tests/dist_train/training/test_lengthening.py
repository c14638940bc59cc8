"""The `cooldown` schedule, whose runs go back to the start of their cooldown when they are lengthened."""

import shutil

import pytest

from dist_train.training.publisher import Publisher
from tests.support import TINY, cli, contents, losses, metric_lines, read_json

FLAGS = [*TINY, "--schedule", "cooldown", "--lr", 0.003, "--warmup-steps", 2, "--log-steps", 1, "--sampling", "prior"]
FLAGS += ["--batch-size", 48]  # An epoch is 6 steps.


@pytest.fixture
def train(shard_set, tmp_path):
    def run(*flags, out="run", status=0):
        return cli("train", "--data", shard_set, "--out", tmp_path / out, *FLAGS, *flags, status=status)

    return run


@pytest.fixture(scope="module")
def unbroken(shard_set, tmp_path_factory):
    out = tmp_path_factory.mktemp("unbroken") / "run"
    cli("train", "--data", shard_set, "--out", out, *FLAGS, "--max-steps", 20)
    return out


def assert_same_run(run, unbroken):
    assert losses(run) == losses(unbroken)
    for part in ("checkpoints/step-000000020", "model"):
        assert contents(run / part) == contents(unbroken / part)
    assert read_json(run / "result.json") == read_json(unbroken / "result.json")


def test_the_rate_climbs_holds_and_falls_in_a_line(unbroken):
    rates = [line["lr"] / 0.003 for line in metric_lines(unbroken) if "lr" in line]
    assert rates == pytest.approx([0.5, *[1] * 11, *(step / 9 for step in range(8, 0, -1))])


def test_a_run_that_is_lengthened_again_and_again_ends_as_an_unbroken_one(train, unbroken, tmp_path):
    train("--max-steps", 4)
    for steps, goes_on_from in {5: 3, 19: 3, 20: 12}.items():  # A cooldown may begin where the last one did.
        assert f"Resuming after step {goes_on_from}." in train("--max-steps", steps, "--checkpoint-steps", 1)
    assert_same_run(tmp_path / "run", unbroken)
    assert "not shortened" in train("--max-steps", 19, status=2)


def test_the_shorter_runs_model_does_not_pass_for_the_longer_ones_of_the_same_step(train, tmp_path, monkeypatch):
    def killed(*_):
        raise KeyboardInterrupt

    flags = ["--epochs", 2, "--lr", 1e-6]  # The second validation will be no better than the first.
    train(*flags, out="whole")
    train(*flags, "--epochs", 1)
    with monkeypatch.context() as patch:
        patch.setattr(Publisher, "publish", killed)
        train(*flags, status=1)
    train(*flags)
    assert read_json(tmp_path / "run/result.json")["model_step"] == 6
    assert contents(tmp_path / "run/model") == contents(tmp_path / "whole/model")


def test_without_the_checkpoint_to_go_back_to_nothing_is_touched(train, tmp_path):
    train("--max-steps", 10)
    shutil.rmtree(tmp_path / "run/checkpoints/step-000000006")
    before = contents(tmp_path / "run")
    assert "step-000000006, which is missing or damaged" in train("--max-steps", 20, status=2)
    assert contents(tmp_path / "run") == before


def test_a_longer_experiment_goes_on_from_copies_of_its_runs(shard_set, unbroken, tmp_path, runs_in_this_process):
    (tmp_path / "e.yaml").write_text("title: Any")
    command = ["experiment", tmp_path / "e.yaml", "--data", shard_set, "--out", tmp_path / "out", *FLAGS]
    cli(*command, "--max-steps", 10)
    (shorter,) = (tmp_path / "out/runs").iterdir()
    before = contents(shorter)
    said = cli(*command, "--max-steps", 20)
    assert "Resuming after step 6." in said and "1 run(s) went on from shorter ones" in said
    (longer,) = set((tmp_path / "out/runs").iterdir()) - {shorter}
    assert_same_run(longer, unbroken)
    assert contents(shorter) == before
    assert "Resuming" not in cli(*command, "--max-steps", 21, "--dropout", 0.1)
