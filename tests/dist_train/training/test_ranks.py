"""Runs of several real processes, through `accelerate launch`."""

import pytest
import torch

from tests.support import (
    TINY,
    Program,
    cli,
    contents,
    csv_rows,
    in_turn,
    largest_gap,
    last_weights,
    launcher,
    metric_lines,
    read_json,
)

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("ranks", [2, 3])
def test_ranks_reach_one_ranks_weights(shard_set, tmp_path, ranks):
    flags = ["train", "--data", shard_set, *TINY, "--optimizer"]  # Three ranks share the 16 unevenly.
    commands = {"adam": [*flags, "adam"], "sgd": [*flags, "sgd", "--lr", 0.02]}
    job = in_turn([[*words, "--out", tmp_path / name, "--max-steps", 20] for name, words in commands.items()], ranks)
    for (name, words), said in zip(commands.items(), job.finish_each(), strict=True):
        one = tmp_path / f"{name} on one"
        cli(*words, "--out", one, "--max-steps", 1)
        start = last_weights(one)
        cli(*words, "--out", one, "--max-steps", 20)
        assert f"with {ranks} process(es)" in said
        assert largest_gap(last_weights(one), start) > 1e-3, name
        assert largest_gap(last_weights(one), last_weights(tmp_path / name)) < 1e-5, name


@pytest.mark.parametrize("ranks", [1, 4])
def test_a_killed_run_ends_with_the_weights_of_an_unbroken_one(shard_set, tmp_path, ranks):
    flags = ["--data", shard_set, *TINY, "--backbone", "timm/test_resnet", "--dropout", 0.3, "--batch-size", 32]
    flags += ["--max-steps", 40, "--checkpoint-steps", 3, "--log-steps", 1]
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    victim = in_turn([["train", *flags, "--out", out] for out in (whole, broken)], ranks)
    victim.until(lambda: victim.output.count("step 14/") == 2).kill()
    assert not (broken / "result.json").exists()
    assert "Resuming after step" in Program([*launcher(ranks), *flags, "--out", broken]).finish()
    for part in ("checkpoints/step-000000040", "model"):
        assert contents(broken / part) == contents(whole / part)
    assert [line["step"] for line in metric_lines(broken) if "loss" in line] == list(range(1, 41))


def test_a_loss_that_is_not_finite_stops_every_rank_with_one_message(shard_set, tmp_path):
    flags = ["--data", shard_set, "--out", tmp_path / "run", *TINY, "--optimizer", "sgd", "--lr", 1e6]
    assert Program([*launcher(2), *flags]).finish(status=1).count("stopped being finite") == 1


def test_evaluation_counts_each_image_once_at_any_number_of_ranks(run, shard_set, tmp_path):
    flags = ["evaluate", run, "--data", shard_set, "--split", "test", "--batch-size", 20]  # One rank gets no batch.
    cli(*flags, "--out", tmp_path / "one")
    Program([*launcher(3, program=["-m", "dist_train"]), *flags, "--out", tmp_path / "three"]).finish()
    assert read_json(tmp_path / "one/metrics.json") == read_json(tmp_path / "three/metrics.json")
    one, three = (csv_rows(tmp_path / name / "predictions.csv") for name in ("one", "three"))
    assert [row["key"] for row in one] == [row["key"] for row in three]
    assert [float(row["p_hat"]) for row in one] == pytest.approx([float(row["p_hat"]) for row in three], abs=1e-5)


@pytest.mark.parametrize(("ranks", "config"), [(3, "cpu"), (2, "zero2")])
def test_the_saved_batchnorm_statistics_are_those_of_all_ranks(shard_set, tmp_path, ranks, config):
    """The weights stand still, so the first layer sees the same values however the batch is dealt."""
    flags = ["--data", shard_set, *TINY, "--backbone", "timm/test_resnet", "--optimizer", "sgd", "--lr", 1e-12]
    flags += ["--sampling", "prior", "--max-steps", 30]
    cli("train", *flags, "--out", tmp_path / "one")
    Program([*launcher(ranks, config), *flags, "--out", tmp_path / "many"]).finish()
    one, many = (last_weights(tmp_path / name) for name in ("one", "many"))
    assert one["conv1.1.running_mean"].abs().max() > 0.05
    torch.testing.assert_close(many["conv1.1.running_mean"], one["conv1.1.running_mean"], atol=1e-5, rtol=0)
    torch.testing.assert_close(many["conv1.1.running_var"], one["conv1.1.running_var"], atol=0, rtol=0.05)


def test_with_batchnorm_two_ranks_reach_the_weights_of_one_that_makes_two_passes(shard_set, tmp_path):
    """Both normalise over the same halves of each batch."""
    flags = ["--data", shard_set, *TINY, "--backbone", "timm/test_resnet", "--optimizer", "sgd", "--lr", 0.01]
    flags += ["--max-steps", 6, "--bucket-mb", 1]
    cli("train", *flags, "--accumulation", 2, "--out", tmp_path / "one")
    cli("train", *flags, "--out", tmp_path / "whole")
    said = Program(
        [
            "accelerate",
            "launch",
            "--cpu",
            "--num_processes",
            2,
            "-m",
            "dist_train.main",
            *flags,
            "--out",
            tmp_path / "two",
        ]
    ).finish()
    assert "with 2 process(es)" in said
    one, two, whole = (
        {key: value for key, value in last_weights(tmp_path / name).items() if key.endswith(("weight", "bias"))}
        for name in ("one", "two", "whole")
    )
    assert largest_gap(one, two) < 1e-5 and largest_gap(one, whole) > 1e-3
