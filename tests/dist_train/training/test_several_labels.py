"""One run for several labels, of which each row may lack any."""

import numpy as np
import pytest
import torch

import facetrain
from facetrain import FaceLoader
from tests.support import (
    TINY,
    Program,
    cli,
    contents,
    in_turn,
    index_of,
    largest_gap,
    last_weights,
    launcher,
    losses,
    metric_lines,
    picture,
    read_json,
)

LABELS = ["tint", "age", "side"]
SEVERAL = [*TINY, "--label", *LABELS, "--log-steps", 1]


def loader_of(data, *arguments, **settings):
    return FaceLoader(data, *arguments, **{"label": LABELS, "image_size": 32, "batch_size": 24, **settings})


def test_every_label_is_learned_and_calibrated(patchy_run):
    scores = read_json(patchy_run / "test/metrics.json")
    tint, age, side = (scores["labels"][name] for name in LABELS)
    assert tint["accuracy"] > 0.9 and side["accuracy"] > 0.95 and age["mae"] < 0.4 * age["constant_mae"]
    assert {name: scores[name] for name in tint} == tint
    assert scores["mean_accuracy"] == pytest.approx((tint["accuracy"] + side["accuracy"]) / 2)
    assert "side" in tint["by"] and not any("tint" in title for title in tint["by"])
    assert all(
        own["n"] + own["not_scored"]["unlabelled"] + own["not_scored"]["seen"] == 300 for own in (tint, age, side)
    )
    heads = read_json(patchy_run / "model/model.json")["labels"]
    assert all(head["calibration"]["images"] > 20 and head["calibration"]["temperature"] != 1 for head in heads)


def test_validation_chooses_by_all_the_labels(patchy_run):
    lines = [line for line in metric_lines(patchy_run) if "val_score" in line]
    best = max(lines, key=lambda line: line["val_score"])
    assert read_json(patchy_run / "result.json")["model_step"] == best["step"]
    of_age = 3 * best["val_score"] - best["val_balanced_accuracy/tint"] - best["val_balanced_accuracy/side"]
    assert best["val_mae/age"] / (1 - of_age) == pytest.approx(17, abs=4)  # The error of a constant guess.
    assert best["val_accuracy"] == best["val_accuracy/tint"]


def test_validation_scores_the_model_as_it_is_stored(patchy_run, patchy_set):
    step = read_json(patchy_run / "result.json")["model_step"]
    (line,) = (line for line in metric_lines(patchy_run) if line["step"] == step and "val_score" in line)
    scores = facetrain.evaluate(patchy_run, data=patchy_set, split="holdout", include_seen=True).scores
    assert line["val_mae/age"] == pytest.approx(scores.labels["age"].mae)


def test_labels_that_would_share_a_column_are_refused(tmp_path):
    rows = [f"{number}.jpg,{['color_red', 'x'][number % 2]},{['red', 'y'][number // 10]}" for number in range(20)]
    for number in range(20):
        picture(tmp_path / f"photos/{number}.jpg", number)
    (tmp_path / "photos/labels.csv").write_text("\n".join(["file,hair,hair_color", *rows]))
    data = facetrain.build(tmp_path / "photos", format="csv", detector="none", out=tmp_path / "set")
    said = cli("train", "--data", data.path, "--out", tmp_path / "run", *TINY, "--label", "all", status=2)
    assert "both write the column p_hair_color_red" in said


def test_batches_have_each_label_by_name_and_still_unpack_as_three(patchy_set):
    rows, loader = index_of(patchy_set), loader_of(patchy_set)
    batch = next(iter(loader))
    _, labels, numbers = batch
    assert batch._replace(images=None).targets.keys() == batch.targets.keys()
    assert list(batch.targets) == LABELS and torch.equal(labels, batch.targets["tint"])
    for position, row in enumerate(map(rows.__getitem__, numbers)):
        assert [*loader.classes_by_label["side"], None][batch.targets["side"][position]] == row["side"]
        assert batch.targets["age"][position].item() == pytest.approx(row["age"] or np.nan, nan_ok=True)


def test_the_first_label_sets_the_quotas_and_rows_without_it_keep_their_share(patchy_set):
    loader = loader_of(patchy_set, sampling="balanced")
    rows = index_of(patchy_set)
    assert all(any(rows[row][name] is not None for name in LABELS) for row in loader.rows)
    lacking = np.mean([rows[row]["tint"] is None for row in loader.rows])
    shares = np.bincount(torch.cat([batch.labels for batch in loader.steps(0, 20)]) + 1) / (20 * 24)
    assert shares == pytest.approx([lacking, *[(1 - lacking) / 3] * 3], abs=0.03)
    assert set(loader_of(patchy_set, label="side").splits.holdout) < set(loader.splits.holdout)


def test_each_labels_weights_add_up_to_one_over_the_ranks(patchy_set):
    batches = [next(iter(loader_of(patchy_set, rank=rank, world_size=5))) for rank in range(5)]
    torch.testing.assert_close(sum(batch.weights.sum(dim=0) for batch in batches), torch.ones(3))


def test_all_means_every_label_with_the_main_one_first(patchy_set, tmp_path):
    run = facetrain.train(
        patchy_set, out=tmp_path, label="all", weights="none", backbone="timm/test_convnext", dry_run=True
    )
    assert run.settings.label[0] == "tint" and set(run.settings.label) == {*LABELS, "age_group"}
    assert "a number from 3 to 69" in run.outline and "3 ordered classes" in run.outline
    flags = ["train", "--data", patchy_set, "--out", tmp_path, *TINY, "--label"]
    assert "names side twice" in cli(*flags, "side", "Side", status=2)
    assert "Choose from" in cli(*flags, "side", "sied", status=2)


def test_other_labels_are_another_run_and_a_lost_model_comes_back_calibrated(patchy_set, tmp_path):
    flags = ["train", "--data", patchy_set, "--out", tmp_path / "run", *SEVERAL, "--max-steps", 20]
    cli(*flags)
    assert "--label was" in cli(*flags, "--label", "tint", "side", status=2)
    before = contents(tmp_path / "run/model")
    (tmp_path / "run/model/model.safetensors").unlink()
    cli(*flags)
    assert contents(tmp_path / "run/model") == before


def test_accumulation_and_the_feature_cache_leave_the_step_as_it_is(patchy_set, tmp_path):
    flags = ["train", "--data", patchy_set, *SEVERAL, "--freeze-trunk", "--augment", "none", "--max-steps", 8]
    ways = {"plain": [], "passes": ["--accumulation", 3], "cached": ["--feature-cache", tmp_path / "features"]}
    for name, more in ways.items():
        cli(*flags, *more, "--out", tmp_path / name)
        assert dict(losses(tmp_path / name)) == pytest.approx(dict(losses(tmp_path / "plain")), abs=1e-3)


def test_calibration_can_be_turned_off(patchy_set, tmp_path):
    cli("train", "--data", patchy_set, "--out", tmp_path, *TINY, "--max-steps", 2, "--no-calibrate")
    assert read_json(tmp_path / "model/model.json")["labels"][0]["calibration"]["temperature"] == 1
    assert "Not calibrated: tint" in (tmp_path / "model/README.md").read_text()


@pytest.mark.slow
@pytest.mark.parametrize(("ranks", "config"), [(2, "cpu"), (3, "cpu"), (2, "zero3")])
def test_ranks_and_zero_reach_one_ranks_weights(patchy_set, tmp_path, ranks, config):
    """With two samples a rank, a rank often has none with some label."""
    flags = ["train", "--data", patchy_set, *SEVERAL, "--batch-size", 6, "--optimizer", "sgd", "--lr", 0.02]
    flags += ["--max-steps", 12]
    job = in_turn([[*flags, "--out", tmp_path / "many"]], ranks, config)
    cli(*flags, "--out", tmp_path / "one")
    job.finish()
    assert largest_gap(last_weights(tmp_path / "one"), last_weights(tmp_path / "many")) < 1e-5
    assert dict(losses(tmp_path / "many")) == pytest.approx(dict(losses(tmp_path / "one")), abs=1e-4)
    one, many = (read_json(tmp_path / name / "model/model.json")["labels"] for name in ("one", "many"))
    assert [head["calibration"] for head in many] == [pytest.approx(head["calibration"], rel=0.01) for head in one]


@pytest.mark.slow
def test_a_killed_run_ends_with_the_model_of_an_unbroken_one(patchy_set, tmp_path):
    flags = ["--data", patchy_set, *SEVERAL, "--max-steps", 70, "--checkpoint-steps", 4]
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    victim = in_turn([["train", *flags, "--out", out] for out in (whole, broken)], 1)
    victim.until(lambda: victim.output.count("step 40/") == 2).kill()
    assert "Resuming after step" in Program([*launcher(1), *flags, "--out", broken]).finish()
    for part in ("checkpoints/step-000000070", "model", "test"):
        assert contents(broken / part) == contents(whole / part)
