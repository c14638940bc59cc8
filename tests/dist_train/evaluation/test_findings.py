"""The sentences with which a report opens."""

import re

import numpy as np
import pytest

import facetrain
from dist_train.reporting.heat_map import heat_map
from dist_train.scores.assess import assess, assess_together
from dist_train.scores.findings import summary
from dist_train.scores.formatting import small_print
from dist_train.scores.outcomes import Amounts, Column, Outcomes
from dist_train.scores.parity import positive_class
from dist_train.scores.types import Account


def summary_of(cells):
    """`cells` has the count of images for each group, true class and predicted class."""
    rows = [
        dict(zip(("g", "label", "predicted"), cell, strict=True)) for cell, count in cells.items() for _ in range(count)
    ]
    return " ".join(summary(facetrain.evaluate(predictions=rows, by="g").scores))


def test_the_gap_that_may_have_gone_unseen_is_that_of_the_thinnest_cell():
    common = {("a", "no", "no"): 1900, ("a", "no", "yes"): 100, ("b", "no", "no"): 1880, ("b", "no", "yes"): 120}
    said = summary_of(common | {("a", "yes", "yes"): 500, ("b", "yes", "yes"): 3})
    assert "No gap between the groups of g" in said and "up to 71 points" in said
    assert "does not prove that there is none" in summary_of(common | {("a", "yes", "yes"): 500})


def test_a_gap_that_is_spread_over_the_classes_is_found():
    cells = {}
    for group, right in {"m": 135, "f": 120}.items():
        for name, other in zip("abcdefg", "bcdefga", strict=True):
            cells |= {(group, name, name): right, (group, name, other): 150 - right}
    assert re.search(r"It fails some groups more than others.* 10.0 points .* worst where g = f", summary_of(cells))


def test_one_group_is_no_comparison():
    assert "No groups of people were compared" in summary_of({("a", "x", "x"): 50, ("a", "y", "y"): 50})


def test_a_fair_model_is_rarely_said_to_fail_a_group():
    random = np.random.default_rng(0)
    account = Account(label="x", split="test", not_scored={}, notes=[])
    accused = 0
    for _ in range(100):
        truth = random.integers(3, size=1500)
        predicted = np.where(random.random(1500) < 0.7, truth, random.integers(3, size=1500))
        groups = {name: Column("abc", random.integers(3, size=1500)) for name in "gh"}
        scores = assess(Outcomes("xyz", None, truth, predicted, np.arange(1500), groups=groups), account)
        accused += "It fails some groups" in " ".join(summary(scores))
    assert accused <= 7


@pytest.mark.parametrize(
    ("classes", "positive"),
    [(["no", "yes"], "yes"), (["hat", "no_hat"], "hat"), (["blond", "Not blond"], "blond"), (["day", "noon"], "noon")],
)
def test_the_positive_class_is_not_the_absence(classes, positive):
    assert positive_class(classes) == positive


def ages_missed_among_the_old(*, has_identities=True):
    """200 images, in pairs of one identity. The young are off by 2, and twenty old ones by 20."""
    truth = np.array([15.0] * 90 + [45.0] * 90 + [75.0] * 20)
    predicted = truth - np.where(truth > 70, 20, 2)
    groups = {"g": Column(["a", "b"], np.arange(200) % 2)}
    outcomes = Outcomes.of_amounts(Amounts(truth, predicted), np.arange(200) // 2, groups)
    return outcomes, Account(label="age", split="test", not_scored={}, notes=[], has_identities=has_identities)


@pytest.mark.parametrize("has_identities", [True, False])
def test_people_are_counted_only_where_the_data_names_them(has_identities):
    scores = assess(*ages_missed_among_the_old(has_identities=has_identities))
    assert ("of 100 people" in summary(scores)[-1]) == has_identities
    assert ("the 100 identities" in small_print(scores)[0]) == has_identities


def test_a_number_among_several_labels_has_its_weakest_band_named():
    labels = {"age": ages_missed_among_the_old(), "other": ages_missed_among_the_old()}
    said = " ".join(summary(assess_together(labels, {})))
    assert re.search(r"It is weakest on age = 7\S+, where it is off by 20.00", said)


def test_a_small_error_is_pale_though_no_full_cell_has_a_larger_one():
    young, _, old = heat_map(assess(*ages_missed_among_the_old())).rows["everyone"]
    assert young.heat < 0.25 and old.heat == 1
