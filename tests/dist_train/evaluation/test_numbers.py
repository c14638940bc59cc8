"""Scores of numbers and of several labels: against scikit-learn, from files, and between two models."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import accuracy_score, balanced_accuracy_score, mean_absolute_error

import facetrain
from dist_train.scores.assess import assess
from dist_train.scores.metrics import estimate
from dist_train.scores.outcomes import Amounts, Column, Outcomes
from dist_train.scores.types import Account
from tests.support import TINY, blob, cli, csv_rows, read_json, save


@pytest.fixture(scope="module")
def age_run(patchy_set, tmp_path_factory):
    out = tmp_path_factory.mktemp("years") / "run"
    cli("train", "--data", patchy_set, "--out", out, *TINY, "--label", "age", "--max-steps", 60, "--lr", 0.003)
    return out


def without_accounts(scores):
    return {
        name: value for name, value in scores.items() if name.startswith(("mae", "acc", "per_", "by", "range", "conf"))
    }


def test_scores_match_scikit_learns(patchy_run):
    table = pd.read_csv(patchy_run / "test/predictions.csv")
    scores = read_json(patchy_run / "test/metrics.json")["labels"]
    known = table.dropna(subset="label_tint")
    assert scores["tint"]["accuracy"] == pytest.approx(accuracy_score(known.label_tint, known.predicted_tint))
    assert scores["tint"]["balanced_accuracy"] == pytest.approx(
        balanced_accuracy_score(known.label_tint, known.predicted_tint)
    )

    known, age = table.dropna(subset="label_age"), scores["age"]
    parts = [
        (known, age),
        (known[known.side == "left"], age["by"]["side"]["groups"]["left"]),
        (known[known.label_age // 10 == 2], age["per_class"]["20-29"]),
    ]
    for rows, found in parts:
        error = rows.predicted_age - rows.label_age
        assert found["mae"] == pytest.approx(mean_absolute_error(rows.label_age, rows.predicted_age))
        assert [found["within_5"], found["signed_error"]] == pytest.approx([(error.abs() <= 5).mean(), error.mean()])
        assert found["range_coverage"] == pytest.approx(rows.label_age.between(rows.low_age, rows.high_age).mean())
        assert found["constant_mae"] == pytest.approx((rows.label_age - known.label_age.median()).abs().mean())
    assert age["beats_guessing"] and "accuracy" not in age


def test_scoring_the_predictions_again_gives_the_same(patchy_run, age_run):
    for run in (patchy_run, age_run):
        first = read_json(run / "test/metrics.json")
        by = facetrain.evaluate(
            predictions=run / "test/predictions.csv", by=["side", "tint"], thresholds=[18, "18:25"]
        ).metrics
        for name, own in first.get("labels", {"age": first}).items():
            again = by.get("labels", {"age": by})[name]
            assert without_accounts(again) | {"by": 0} == without_accounts(own) | {"by": 0}
            assert name == "side" or again["by"]["side"] == own["by"]["side"]
    assert list(csv_rows(age_run / "test/predictions.csv")[0])[:6] == [
        "key",
        "source",
        "label",
        "predicted",
        "low",
        "high",
    ]


def test_a_model_of_years_is_scored_on_age_groups(patchy_run, patchy_set, tmp_path):
    scores = facetrain.evaluate(patchy_run, data=patchy_set, label="age_group", out=tmp_path).scores
    years = pd.read_csv(patchy_run / "test/predictions.csv").set_index("key").predicted_age
    groups = pd.read_csv(tmp_path / "predictions.csv").set_index("key")
    assert (pd.cut(years, [0, 19, 39, 99], labels=scores.classes) == groups.predicted[years.index]).all()
    assert scores.accuracy > 0.75 and scores.one_off_accuracy == 1 and not scores.labels
    np.testing.assert_allclose(groups.filter(like="p_").sum(axis=1), 1, atol=1e-5)


@pytest.mark.parametrize(
    ("column", "values"), [("age", [1, 30, 45, 90, 95]), ("age_group", ["0-2", "3-39", "40-79", "80-89", "90+"])]
)
def test_truths_that_a_model_of_years_cannot_reach_are_counted(age_run, tmp_path, column, values):
    """It has seen ages from 3 to 69."""
    lines = [f"file,{column}"]
    for number in range(40):
        save(blob(5000 + number), tmp_path / f"photos/{number}.jpg")
        lines.append(f"{number}.jpg,{values[number % 5]}")
    (tmp_path / "photos/labels.csv").write_text("\n".join(lines))
    data = facetrain.build(tmp_path / "photos", format="csv", detector="none", out=tmp_path / "shards")
    said = str(facetrain.evaluate(age_run, data=data, face_ratio=1))
    assert "predicts only from 3 to 69" in said and "truth of 24 image(s)" in said
    assert "predicts only" not in (age_run / "test/metrics.json").read_text()


def test_one_of_several_labels_is_chosen_by_name(patchy_run, patchy_set, tmp_path):
    flags = ["evaluate", patchy_run, "--data", patchy_set, "--out", tmp_path, "--label"]
    assert "side on test" in cli(*flags, "Side") and "p_left" in csv_rows(tmp_path / "predictions.csv")[0]
    assert "as a number, but the data's side has the classes" in cli(*flags, "age=side", status=2)


def test_years_are_grouped_by_bands(patchy_run, patchy_set, tmp_path):
    of_model = facetrain.evaluate(patchy_run, data=patchy_set, label="side", by="age", out=tmp_path).metrics["by"]
    assert list(of_model["age"]["groups"])[:2] == ["0-9", "10-19"]
    assert facetrain.evaluate(predictions=tmp_path / "predictions.csv", by="age").metrics["by"] == of_model


def test_small_numbers_are_not_shown_as_zeros_and_strays_are_named():
    truth = [0.001 * number for number in range(1, 21)]
    table = {"label": truth, "pred": [value + 0.0004 for value in truth], "low": [0] * 20, "high": [0.0105] * 20}
    scored = facetrain.evaluate(predictions=table)
    assert "MAE 0.0004" in str(scored) and scored.scores.range_coverage == 0.5
    assert "such as 999, lie far" in str(facetrain.evaluate(predictions=table | {"label": [*truth[1:], 999]}))
    with pytest.raises(facetrain.InputError, match="must not be above high"):
        facetrain.evaluate(predictions=table | {"low": [1] * 20})


def test_models_are_compared_on_the_labels_that_both_have(patchy_run, age_run):
    scores = facetrain.compare(age_run, patchy_run).scores
    maes = (
        read_json(age_run / "test/metrics.json")["mae"],
        read_json(patchy_run / "test/metrics.json")["labels"]["age"]["mae"],
    )
    assert (scores.mae.first, scores.mae.second) == pytest.approx(maes)
    assert scores.mae.interval[0] < maes[1] - maes[0] < scores.mae.interval[1]
    assert "Choose from: age" in cli("compare", age_run, age_run, "--label", "side", status=2)
    with_itself = facetrain.compare(patchy_run, patchy_run)
    assert (
        list(with_itself.scores.labels) == ["tint", "age", "side"] and with_itself.scores.mean_accuracy.difference == 0
    )
    assert "age: MAE" in str(with_itself) and "Only one of" in cli(
        "compare", age_run, patchy_run, "--label", "side", status=2
    )


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("true_age,predicted_age\n30,32.5\n41,40\n-1,20\n25,", (2, 1.75)),
        ("label;predicted\n30;32,5\n41;40\nNA;20", (2, 1.75)),
        ("label,predicted\n-1,-2.5\n-12,-10", (2, 1.75)),
        ("label,predicted\n1,1.5\n4,1", (2, 1.75)),
    ],
)
def test_anyones_numbers_are_scored_unrounded(tmp_path, text, expected):
    (tmp_path / "p.csv").write_text(text)
    scores = facetrain.evaluate(predictions=tmp_path / "p.csv").scores
    assert (scores.n, scores.mae) == expected and scores.range_coverage is None


@pytest.mark.parametrize(
    ("last", "message"), [("d.jpg,60+,55", "is '60+'"), (",91,90", "line 5: this row sums"), ("Mean,30,30", "row sums")]
)
def test_a_row_that_is_no_prediction_of_a_number_is_named(tmp_path, last, message):
    (tmp_path / "p.csv").write_text(f"file,true_age,predicted_age\na.jpg,30,32\nb.jpg,41,40\nc.jpg,20,18\n{last}")
    assert message in cli("evaluate", "--predictions", tmp_path / "p.csv", "--out", tmp_path / "out", status=2)


def people(random, count, photos_each, spread=4.0):
    """Each person has an error of their own, which all their photos share in part."""
    identities = np.repeat(np.arange(count), photos_each)
    truth = random.integers(20, 70, count)[identities].astype(float)
    errors = random.laplace(1, spread, count)[identities] + random.normal(0, 2, len(identities))
    return Amounts(truth, truth + errors), identities


@pytest.mark.parametrize(("count", "photos_each"), [(10, 1), (25, 8), (300, 1)])
def test_intervals_of_errors_cover_the_truth(count, photos_each):
    random = np.random.default_rng(0)
    many, _ = people(random, 1_000_000, 1)
    truths = {"mae": np.abs(many.predicted - many.truth).mean(), "signed_error": 1.0}
    hits = []
    for _ in range(300):
        outcomes = Outcomes.of_amounts(*people(random, count, photos_each), {})
        intervals = {name: estimate(name, outcomes, np.arange(count * photos_each)).interval for name in truths}
        hits.append([low <= truths[name] <= high for name, (low, high) in intervals.items()])
    assert np.mean(hits, axis=0).min() >= 0.93


@pytest.mark.parametrize("spread", [4.0, 9.0])
def test_a_gap_in_errors_is_shown_only_where_there_is_one(spread):
    random = np.random.default_rng(0)
    (good, _), (other, _) = people(random, 600, 1), people(random, 600, 1, spread)
    amounts = Amounts(np.append(good.truth, other.truth), np.append(good.predicted, other.predicted))
    outcomes = Outcomes.of_amounts(amounts, np.arange(1200), {"g": Column(["good", "other"], np.arange(1200) // 600)})
    scores = assess(outcomes, Account(label="age", split="test", not_scored={}, notes=[]))
    gap = scores.by["g"].worst_standardised_gap
    assert (gap.interval[0] > 2) == (gap.interval[0] > 0) == (spread > 4)
    assert spread == 4 or (gap.worst, scores.worst_group.group) == ("other", "other")


def test_the_report_the_card_and_the_explanations_have_every_label(patchy_run, tmp_path):
    for page in ("report.html", "model/README.md"):
        text = (patchy_run / page).read_text()
        assert all(words in text for words in ("MAE of a constant guess", "commonest class", "side", "20-29"))
    explained = read_json(patchy_run / "explanations/explanations.json")
    assert {"tint: pale", "age: 20-29", "side: left"} <= set(explained["classes"]) and all(explained["averaged"])
    cli("explain", patchy_run, "--label", "age", "--steps", 2, "--examples", 1, "--per-class", 2, "--out", tmp_path)
    assert read_json(tmp_path / "explanations.json")["classes"][0] == "age: 0-9"


def test_an_experiment_tabulates_each_label(patchy_set, tmp_path, runs_in_this_process):
    (tmp_path / "e.yaml").write_text("settings: {label: [age, side]}\ngrid: {seed: [0, 1]}\nmean_over: seed")
    cli("experiment", tmp_path / "e.yaml", "--data", patchy_set, "--out", tmp_path / "e", *TINY, "--max-steps", 3)
    *runs, mean = csv_rows(tmp_path / "e/tables/results.csv")
    maes = [read_json(tmp_path / "e/runs" / run["folder"] / "test/metrics.json")["mae"] for run in runs]
    assert float(mean["age: MAE"]) == pytest.approx(np.mean(maes)) and "side: balanced accuracy" in mean
    assert mean["images"] == runs[0]["images"]
