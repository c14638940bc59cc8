"""Error rates and gaps between groups: against Fairlearn and scikit-learn, and their intervals by simulation."""

import numpy as np
import pandas as pd
import pytest
from fairlearn import metrics as fair
from scipy import special
from sklearn import metrics

import facetrain
from dist_train.scores.assess import assess
from dist_train.scores.outcomes import Amounts, Column, Outcomes
from dist_train.scores.paired_audit import paired_audit
from dist_train.scores.types import Account
from tests.support import cli

ACCOUNT = Account(label="x", split="test", not_scored={}, notes=[])
TRIALS = 200  # A true 95% then shows as 91% or more.
PARITY = {
    "equalised_odds_gap": fair.equalized_odds_difference,
    "equalised_odds_ratio": fair.equalized_odds_ratio,
    "demographic_parity_gap": fair.demographic_parity_difference,
    "demographic_parity_ratio": fair.demographic_parity_ratio,
}


def generated(seed, classes, count=1500):
    random = np.random.default_rng(seed)
    truth, sex, band = (
        random.integers(len(classes), size=count),
        random.integers(2, size=count),
        random.integers(3, size=count),
    )
    logits = random.normal(size=(count, len(classes))) + np.eye(len(classes))[truth] * (1 + sex + band / 3)[:, None]
    chances = special.softmax(logits.round(1), axis=1).round(6)  # Rounding makes ties.
    table = {"label": np.take(classes, truth), "predicted": np.take(classes, chances.argmax(axis=1))}
    table |= {"sex": np.take(["f", "m"], sex), "band": np.take(["young", "mid", "old"], band)}
    return pd.DataFrame(table | {f"p_{name}": chances[:, code] for code, name in enumerate(classes)})


def assert_rates_match(found, rows, classes):
    for name in classes:
        truth, said = rows.label == name, rows.predicted == name
        expected = {
            "recall": metrics.recall_score(truth, said),
            "false_positive_rate": fair.false_positive_rate(truth, said),
            "precision": metrics.precision_score(truth, said),
            "selection_rate": fair.selection_rate(truth, said),
            "f1": metrics.f1_score(truth, said),
            "auc": metrics.roc_auc_score(truth, rows[f"p_{name}"]),
        }
        assert {key: found["rates"][name][key] for key in expected} == pytest.approx(expected, abs=2e-4)
    assert found["macro_f1"] == pytest.approx(metrics.f1_score(rows.label, rows.predicted, average="macro"))
    assert found["macro_auc"] == pytest.approx(np.mean([found["rates"][name]["auc"] for name in classes]))


@pytest.mark.parametrize(("seed", "classes"), [(0, ["no", "yes"]), (1, ["yes", "zero"]), (2, ["a", "b", "c", "d"])])
def test_the_measures_match_fairlearns_and_scikit_learns(seed, classes):
    rows = generated(seed, classes)
    found = facetrain.evaluate(predictions=rows, by=["sex", "band"]).metrics
    assert_rates_match(found, rows, classes)
    for title, breakdown in found["by"].items():
        groups = rows[title.split(" × ")].agg(" × ".join, axis=1)
        for group, own in rows.groupby(groups):
            assert_rates_match(breakdown["groups"][group], own, classes)
        for key, measure in PARITY.items():
            each = {
                name: measure(rows.label == name, rows.predicted == name, sensitive_features=groups) for name in classes
            }
            assert {name: breakdown["parity"][name][key] for name in classes} == pytest.approx(each)
            of_label = each["yes"] if "yes" in each else (max if key.endswith("gap") else min)(each.values())
            low, high = breakdown[f"{key}_interval"]
            assert low <= breakdown[key] == pytest.approx(of_label) and breakdown[key] <= high


def test_a_group_without_a_class_has_no_recall_of_it_and_so_no_gap():
    rows = [("a", "no", "no"), ("a", "yes", "yes"), ("b", "no", "no")] * 20
    found = facetrain.evaluate(predictions=pd.DataFrame(rows, columns=["g", "label", "predicted"]), by="g").scores.by[
        "g"
    ]
    assert found.groups["b"].rates["yes"].recall is None and found.groups["b"].rates["yes"].false_positive_rate == 0
    assert (found.equalised_odds_gap, found.demographic_parity_gap, found.demographic_parity_ratio) == (0, 0.5, 0)


def population(random, people, photos, skills, class_count=2):
    """A person's photos are hard or easy together. `skills` has the strength of the signal in each group."""
    identities = np.repeat(np.arange(people), random.integers(1, photos + 1, people))
    groups = (np.arange(people) % len(skills))[identities]
    truth = random.choice(class_count, people, p=special.softmax(-0.7 * np.arange(class_count)))[identities]
    noise = random.normal(size=(people, class_count))[identities] + random.normal(size=(len(identities), class_count))
    chances = special.softmax(0.7 * noise + np.eye(class_count)[truth] * np.take(skills, groups)[:, None], axis=1)
    column = Column(list("abcdef"), groups)
    return Outcomes(list("xyz")[:class_count], None, truth, chances.argmax(axis=1), identities, chances, {"g": column})


def estimates_of(scores):
    breakdown = scores.by["g"]
    group = breakdown.groups["a"]
    rates = ("recall", "false_positive_rate", "precision", "selection_rate", "f1", "auc")
    found = {name: group.rates["y"].estimate(name) for name in rates}
    return (
        found
        | {name: group.estimate(name) for name in ("macro_f1", "macro_auc")}
        | {name: breakdown.estimate(name) for name in PARITY}
    )


@pytest.mark.parametrize(
    ("people", "photos", "skills", "class_count"),
    [(120, 20, [1.5, 3], 2), (600, 1, [1, 2.5, 2], 3), (300, 5, [2, 2, 2], 2)],
)
def test_the_intervals_cover_the_truth_and_are_not_much_too_wide(people, photos, skills, class_count):
    random = np.random.default_rng(0)
    truths = {
        name: found.value
        for name, found in estimates_of(assess(population(random, 240_000, 1, skills, class_count), ACCOUNT)).items()
    }
    if len(set(skills)) == 1:
        truths |= {name: 0 if name.endswith("gap") else 1 for name in PARITY}
    trials = [
        estimates_of(assess(population(random, people, photos, skills, class_count), ACCOUNT)) for _ in range(TRIALS)
    ]
    for name, truth in truths.items():
        values, intervals = map(np.array, zip(*filter(None, (trial[name] for trial in trials)), strict=True))
        assert np.mean((intervals[:, 0] <= truth) & (truth <= intervals[:, 1])) >= 0.91, name
        if name not in PARITY and (people > 500 or "auc" not in name):  # Among few, a high AUC rightly stays in doubt.
            assert np.median(np.ptp(intervals, axis=1)) < 2 * 3.92 * values.std(), name


def two_models(seed, people, first_skills, second_skills):
    """They see the same photos, and err on some of the same."""
    first, second = (
        population(np.random.default_rng(seed), people, 3, skills) for skills in (first_skills, second_skills)
    )
    random = np.random.default_rng(seed + 10**6)
    for outcomes in (first, second):
        outcomes.predicted = (outcomes.probabilities + random.normal(0, 0.15, outcomes.probabilities.shape)).argmax(
            axis=1
        )
    return paired_audit(first, second)["g"]


@pytest.mark.parametrize(
    ("first", "second"), [([1, 3], [1, 3]), ([2, 2], [2, 2]), ([0.5, 3], [2, 2]), ([5, 5], [3, 5])]
)
def test_the_intervals_of_a_change_in_a_gap_cover_the_truth(first, second):
    large = two_models(0, 400_000, first, second)
    trials = [two_models(seed, 300, first, second) for seed in range(1, 1 + TRIALS // 2)]
    for name in ("worst_group_accuracy", "equalised_odds_gap", "demographic_parity_gap"):
        truth = getattr(large, name).difference
        intervals = np.array([getattr(trial, name).interval for trial in trials])
        assert np.mean((intervals[:, 0] <= truth) & (truth <= intervals[:, 1])) >= 0.9, name


def test_compare_says_whether_a_gap_has_shrunk(tmp_path):
    """Only one file has the groups, and they list their classes in other orders."""
    biased = generated(0, ["no", "yes"], 3000).drop(columns=["p_no", "p_yes"]).assign(key=range(3000))
    mended = biased.assign(predicted=np.where(np.arange(3000) % 20, biased.label, biased.predicted))
    biased.to_csv(tmp_path / "biased.csv", index=False)
    mended.drop(columns="sex").sort_values("label", ascending=False).to_csv(tmp_path / "mended.csv", index=False)
    found = facetrain.compare(tmp_path / "biased.csv", tmp_path / "mended.csv", by="sex")
    gaps = [
        fair.equalized_odds_difference(rows.label == "yes", rows.predicted == "yes", sensitive_features=rows.sex)
        for rows in (biased, mended)
    ]
    change = found.scores.by["sex"]
    assert [change.equalised_odds_gap.first, change.equalised_odds_gap.second] == pytest.approx(gaps)
    worst = (biased.label == biased.predicted).groupby([biased.label, biased.sex]).mean().min()
    assert change.worst_group_accuracy.first == pytest.approx(worst) and change.worst_group_accuracy.interval[0] > 0
    assert "By sex, the equalised-odds gap has shrunk." in str(found)
    assert "has grown" in cli("compare", tmp_path / "mended.csv", tmp_path / "biased.csv", "--by", "Sex")
    assert "not been shown to change" in cli("compare", tmp_path / "biased.csv", tmp_path / "biased.csv", "--by", "sex")
    assert "has a column skin" in cli(
        "compare", tmp_path / "biased.csv", tmp_path / "mended.csv", "--by", "skin", status=2
    )


def test_the_change_in_a_gap_in_errors_is_found():
    random = np.random.default_rng(0)
    truth, groups = random.integers(10, 70, 2000).astype(float), random.integers(2, size=2000)
    first, second = (
        Outcomes.of_amounts(
            Amounts(truth, truth + random.normal(0, 3 + extra * groups)), np.arange(2000), {"g": Column("ab", groups)}
        )
        for extra in (3, 0)
    )
    gap = paired_audit(first, second)["g"].mae_gap
    errors = pd.Series(abs(first.error)).groupby(groups).mean()
    assert gap.first == pytest.approx(errors[1] - errors[0])
    assert gap.interval[0] < -3 * np.sqrt(2 / np.pi) < gap.interval[1] < 0


def test_minors_who_are_taken_for_adults_are_counted_by_group():
    rows = [("f", 15, 26), ("f", 17, 18), ("f", 12, 12), ("f", 30, 24), ("m", 17.5, 25), ("m", 18, 17), ("n", 40, 40)]
    table = pd.DataFrame(rows, columns=["sex", "true_age", "predicted_age"])
    result = facetrain.evaluate(predictions=table, by="sex")
    overall, groups = result.scores.thresholds, result.scores.by["sex"].groups
    assert [(own.under_taken_for_over, own.over_taken_for_under) for own in overall.values()] == [
        (3 / 4, 1 / 3),
        (2 / 4, 2 / 3),
    ]
    assert [own.thresholds["18:25"].under_taken_for_over for own in groups.values()] == [1 / 3, 1, None]
    assert "taken for 25 or over" in str(result)
    assert facetrain.evaluate(predictions=table, thresholds=16).scores.thresholds["16"].n_under == 2
    assert not facetrain.evaluate(predictions=table[table.true_age >= 18]).scores.thresholds
    with pytest.raises(facetrain.InputError, match="such as 18:25"):
        facetrain.evaluate(predictions=table, thresholds="18-25")
    with pytest.raises(facetrain.InputError, match="is for a number"):
        facetrain.evaluate(predictions=generated(0, ["no", "yes"]), thresholds=18)
