"""Runs of several real processes, through `accelerate launch`."""

import pytest

from tests.support import (
    TINY,
    Program,
    cli,
    contents,
    csv_rows,
    largest_gap,
    last_weights,
    launcher,
    metric_lines,
    read_json,
)

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("ranks", [2, 3])
@pytest.mark.parametrize("optimizer", [["adam"], ["sgd", "--lr", 0.02]], ids=["adam", "sgd"])
def test_ranks_reach_one_ranks_weights(shard_set, tmp_path, ranks, optimizer):
    flags = ["--data", shard_set, *TINY, "--optimizer", *optimizer]  # Three ranks share the 16 unevenly.
    cli("train", *flags, "--out", tmp_path / "one", "--max-steps", 1)
    start = {name: value.clone() for name, value in last_weights(tmp_path / "one").items()}
    cli("train", *flags, "--out", tmp_path / "one", "--max-steps", 20)
    said = Program([*launcher(ranks), *flags, "--out", tmp_path / "many", "--max-steps", 20]).finish()
    assert f"with {ranks} process(es)" in said
    assert largest_gap(last_weights(tmp_path / "one"), start) > 1e-3
    assert largest_gap(last_weights(tmp_path / "one"), last_weights(tmp_path / "many")) < 1e-5


@pytest.mark.parametrize("ranks", [1, 4])
def test_a_killed_run_ends_with_the_weights_of_an_unbroken_one(shard_set, tmp_path, ranks):
    flags = ["--data", shard_set, *TINY, "--backbone", "timm/test_resnet", "--dropout", 0.3, "--batch-size", 32]
    flags += ["--max-steps", 40, "--checkpoint-steps", 3, "--log-steps", 1]
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    Program([*launcher(ranks), *flags, "--out", whole]).finish()
    victim = Program([*launcher(ranks), *flags, "--out", broken])
    victim.until(lambda: "step 14/" in victim.output).kill()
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
