import csv
import shutil

import numpy as np
import pytest
from sklearn import metrics as reference

from dist_train.scores.assess import assess
from dist_train.scores.outcomes import Outcomes
from dist_train.scores.types import Account
from facetrain import FaceLoader
from tests.support import TINY, build, cli, csv_rows, read_json


@pytest.fixture
def evaluate(run, tmp_path):
    def call(data, *flags, status=0, model=run):
        said = cli("evaluate", model, "--data", data, "--out", tmp_path / "scores", *flags, status=status)
        return said if status else read_json(tmp_path / "scores/metrics.json")

    return call


@pytest.fixture
def rebuilt(drawn, tmp_path):
    """The drawn photos again, with their label rows passed through `change`."""

    def call(*flags, change=lambda row: row, name="rebuilt"):
        rows = [change(row) for row in csv_rows(drawn / "labels.csv")]
        with (tmp_path / "labels.csv").open("w", newline="") as file:
            writer = csv.DictWriter(file, rows[0])
            writer.writeheader()
            writer.writerows(rows)
        how = ["--format", "csv", "--labels", tmp_path / "labels.csv", "--detector", "boxes"]
        build(drawn, tmp_path / name, *how, *flags)
        return tmp_path / name

    return call


def probabilities(folder):
    return {row["source"]: float(row["p_none"]) for row in csv_rows(folder / "predictions.csv")}


def test_scores_match_scikit_learn():
    truth, predicted = np.random.default_rng(0).choice(3, (2, 500), p=[0.7, 0.2, 0.1])
    outcomes = Outcomes(list("abcd"), None, truth, predicted, np.arange(500), None, {})
    scores = assess(outcomes, Account(label="letter", split="test", not_scored={}, notes=[])).as_dict()
    errors = 1 - reference.recall_score(truth, predicted, average=None)
    assert scores["accuracy"] == pytest.approx(reference.accuracy_score(truth, predicted))
    assert scores["balanced_accuracy"] == pytest.approx(reference.balanced_accuracy_score(truth, predicted))
    assert scores["confusion"] == reference.confusion_matrix(truth, predicted, labels=range(4)).tolist()
    assert (scores["error_mean"], scores["error_std"]) == pytest.approx((errors.mean(), errors.std()))
    assert scores["per_class"]["d"] == {"n": 0, "identities": 0, "accuracy": None, "accuracy_interval": None}


def test_predictions_and_metrics_tell_the_same_story(evaluate, shard_set, run, tmp_path):
    scores = evaluate(shard_set, "--split", "test")
    rows = csv_rows(tmp_path / "scores/predictions.csv")
    assert scores == read_json(run / "test/metrics.json")
    assert len({row["key"] for row in rows}) == scores["n"]
    assert np.mean([row["label"] == row["predicted"] for row in rows]) == pytest.approx(scores["accuracy"])
    assert all(row["predicted"] == max(scores["classes"], key=lambda name: float(row[f"p_{name}"])) for row in rows)


def test_rows_that_the_model_has_seen_are_scored_only_on_request_even_in_another_set(evaluate, shard_set, rebuilt):
    unseen = evaluate(shard_set)["n"]
    for data in (shard_set, rebuilt("--quality", 80)):
        scores = evaluate(data, "--split", "all")
        assert (scores["n"], scores["not_scored"]["seen"]) == (unseen, 360 - unseen)
    assert evaluate(shard_set, "--split", "all", "--include-seen")["n"] == 360
    assert "--include-seen" in evaluate(shard_set, "--split", "holdout", status=2)


def test_classes_are_matched_by_name_not_position(evaluate, shard_set, rebuilt, tmp_path):
    whole = evaluate(shard_set, "--split", "all", "--include-seen")
    names = {"glasses": "", "hat": "HAT", "mask": "Mask", "none": "None"}
    data = rebuilt(change=lambda row: row | {"accessory": names[row["accessory"]], "other": "x"})
    scores = evaluate(data, "--include-seen")
    assert scores["confusion"] == [[0] * 4, *whole["confusion"][1:]]
    assert scores["not_scored"]["unlabelled"] == whole["per_class"]["glasses"]["n"]


def test_unknown_classes_need_a_class_map(evaluate, shard_set, rebuilt, tmp_path):
    whole = evaluate(shard_set, "--split", "all", "--include-seen")
    names = {"glasses": "yes", "hat": "hat", "mask": "scarf", "none": "no"}
    data = rebuilt(change=lambda row: row | {"accessory": names[row["accessory"]]})
    assert "no, scarf, yes" in evaluate(data, status=2)
    (tmp_path / "map.yaml").write_text("yes: glasses\nno: none\nscarf:\n")
    scores = evaluate(data, "--include-seen", "--class-map", tmp_path / "map.yaml")
    assert scores["confusion"] == [*whole["confusion"][:2], [0] * 4, whole["confusion"][3]]
    assert scores["not_scored"]["unmapped"] == whole["per_class"]["mask"]["n"]


def test_rejected_images_and_shared_identities_are_reported(evaluate, rebuilt, tmp_path):
    def change(row):
        held = row["file"].endswith("/0.jpg")
        return row | {"split": "test" if held else "train"} | ({"w": 0} if held and "person000" in row["file"] else {})

    data = rebuilt(change=change)
    cli("train", "--data", data, "--out", tmp_path / "run", *TINY, "--max-steps", 1)
    scores = evaluate(data, model=tmp_path / "run")
    assert (scores["n"], scores["not_scored"]["rejected"]) == (50, 10)
    assert scores["identity_overlap"] == {"identities": 50, "images": 50}


@pytest.mark.parametrize("loader", ["cpu", "dali"])
def test_looser_crops_are_reframed_to_the_models(evaluate, shard_set, rebuilt, tmp_path, loader):
    def gap(data, *flags, model):
        evaluate(data, "--split", "all", "--include-seen", "--loader", loader, *flags, model=model)
        found = probabilities(tmp_path / "scores")
        return np.mean([abs(found[source] - own[source]) for source in own])

    model = tmp_path / "run"
    how = ["--backbone", "timm/test_resnet", "--max-steps", 60, "--lr", 0.005, "--val-fraction", 0]
    cli("train", "--data", shard_set, "--out", model, *TINY, *how)
    evaluate(shard_set, "--split", "all", "--include-seen", model=model)
    own = probabilities(tmp_path / "scores")
    reframed = gap(rebuilt("--margin", 0.7), model=model)
    mislabelled = rebuilt("--detector", "none", "--face-ratio", 0.667, name="whole")
    assert reframed < gap(mislabelled, model=model) / 3


def test_framing_that_cannot_be_matched_is_refused_with_the_remedy(evaluate, rebuilt):
    assert "--margin 0.250" in evaluate(rebuilt("--margin", 0), status=2)
    whole = rebuilt("--detector", "none", name="whole")
    assert "--margin 0.250" in evaluate(whole, status=2)
    assert "and 0.50 of a crop" in evaluate(whole, "--face-ratio", 0.5, status=2)


def test_a_damaged_model_is_refused(evaluate, run, shard_set, tmp_path):
    copy = shutil.copytree(run / "model", tmp_path / "model")
    with (copy / "model.safetensors").open("r+b") as file:
        file.seek(-8, 2)
        file.write(b"changed!")
    assert "damaged" in evaluate(shard_set, model=copy, status=2)


def test_users_text_stays_text_in_the_report_and_the_predictions(rebuilt, tmp_path):
    names = {"glasses": "<script>x</script>", "hat": "=1+1"}
    data = rebuilt(change=lambda row: row | {"accessory": names.get(row["accessory"], "plain")})
    cli("train", "--data", data, "--out", tmp_path / "run", *TINY, "--max-steps", 1)
    page = (tmp_path / "run/report.html").read_text()
    assert "<script>" not in page and "&lt;script&gt;" in page
    assert "'=1+1" in {row["label"] for row in csv_rows(tmp_path / "run/test/predictions.csv")}


def test_a_run_from_anothers_weights_inherits_what_that_one_saw(evaluate, run, shard_set, tmp_path):
    how = ["--weights", run / "model/model.safetensors", "--test-fraction", 0.4, "--max-steps", 1]
    cli("train", "--data", shard_set, "--out", tmp_path / "next", *TINY, *how)
    scores = read_json(tmp_path / "next/test/metrics.json")
    assert scores["n"] <= evaluate(shard_set)["n"] < scores["not_scored"]["seen"]


def test_a_test_split_is_never_trained_on_or_resampled_by_default(evaluate, rebuilt, tmp_path):
    data = rebuilt(change=lambda row: row | {"split": ["all", "extra", "test"][int(row["identity"][-2:]) % 3]})
    assert "trains on all, and" in cli(
        "train", "--data", data, "--out", tmp_path / "run", *TINY, "--max-steps", 1, "--test-split", "extra"
    )
    assert evaluate(data, model=tmp_path / "run")["split"] == "extra"
    folds = rebuilt(change=lambda row: row | {"split": ["a", "b", "test"][int(row["identity"][-2:]) % 3]}, name="folds")
    assert FaceLoader(folds, test_split="b").splits.names.train == ["a"]
    lone = rebuilt(change=lambda row: row | {"split": "test"}, name="lone")
    assert sorted(int(row) for batch in FaceLoader(lone, "test", image_size=32) for row in batch.rows) == list(
        range(360)
    )
