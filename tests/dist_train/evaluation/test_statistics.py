"""Scores against scikit-learn and hand-worked cases, and intervals against simulated truths."""

import numpy as np
import pytest
from scipy import stats
from sklearn import calibration, metrics

from dist_train.scores.assess import assess
from dist_train.scores.audit import audit, worst_cells
from dist_train.scores.contrasts import gap_interval
from dist_train.scores.intervals import mean_interval
from dist_train.scores.outcomes import Column, Outcomes
from dist_train.scores.types import Account
from shards.errors import InputError
from shards.labels import ages

TRIALS = 400  # A true 95% then shows as 92% or more.


def test_scores_match_scikit_learn():
    random = np.random.default_rng(0)
    truth, group = random.choice(4, 900, p=[0.5, 0.3, 0.15, 0.05]), random.integers(-1, 2, 900)
    chances = random.dirichlet([1] * 4, 900) + np.eye(4)[truth] * random.random((900, 1))
    chances = (chances / chances.sum(axis=1, keepdims=True)).astype(np.float32)
    said, classes = chances.argmax(axis=1), ["25-32", "4-6", "60-100", "8-12"]
    places = ages.class_order(classes, ordinal=False)
    outcomes = Outcomes(classes, places, truth, said, np.arange(900), chances, {"g": Column(["a", "b"], group)})
    found = assess(outcomes, Account(label="age_group", split="test", not_scored={}, notes=[])).as_dict()

    assert places == [2, 0, 3, 1]
    assert found["accuracy"] == pytest.approx(metrics.accuracy_score(truth, said))
    assert found["balanced_accuracy"] == pytest.approx(metrics.balanced_accuracy_score(truth, said))
    assert found["confusion"] == metrics.confusion_matrix(truth, said).tolist()
    by_age = metrics.confusion_matrix(truth, said, labels=[1, 3, 0, 2])
    assert found["one_off_accuracy"] == pytest.approx(sum(by_age.trace(offset) for offset in (-1, 0, 1)) / 900)
    assert found["signed_error"] == pytest.approx(sum(n * by_age.trace(n) for n in range(-3, 4)) / 900)
    right, confidence = calibration.calibration_curve(truth == said, chances.max(axis=1), n_bins=15)
    sizes = np.histogram(chances.max(axis=1), 15, (0, 1))[0]
    assert found["calibration_error"] == pytest.approx(np.abs(right - confidence) @ sizes[sizes > 0] / 900)

    breakdown, mix = found["by"]["g"], np.bincount(truth) / 900
    for code, about in enumerate(breakdown["groups"].values()):
        own = truth[group == code], said[group == code]
        assert about["n"] == len(own[0]) and about["accuracy"] == pytest.approx(metrics.accuracy_score(*own))
        assert about["standardised_accuracy"] == pytest.approx(metrics.recall_score(*own, average=None) @ mix)
    a, b = (about["accuracy"] for about in breakdown["groups"].values())
    assert breakdown["worst_gap"]["gap"] == pytest.approx(abs(a - b)) and breakdown["unknown"] == (group < 0).sum()


def test_with_one_image_a_person_the_interval_is_clopper_pearsons():
    for hits, count in ((0, 1), (1, 3), (0, 10), (7, 20), (950, 1000)):
        found = mean_interval(np.arange(count) < hits, np.arange(count))
        assert found == pytest.approx(tuple(stats.binomtest(hits, count).proportion_ci()))


def people(random, count, a, b, most):
    """Identities whose own accuracies follow Beta(a, b): the number of each image's, and that one's accuracy."""
    identities = np.repeat(np.arange(count), random.integers(1 + most // 8, most + 1, count))
    return identities, random.beta(a, b, count)[identities]


def coverage(trial):
    random = np.random.default_rng(0)
    return np.mean([low <= truth <= high for truth, (low, high) in (trial(random) for _ in range(TRIALS))])


@pytest.mark.parametrize(
    ("count", "a", "b", "most"), [(24, 8, 2, 200), (24, 2, 0.3, 200), (100, 1, 1, 20), (80, 4, 1, 1)]
)
def test_accuracy_intervals_cover_the_truth(count, a, b, most):
    def trial(random):
        identities, chance = people(random, count, a, b, most)
        return a / (a + b), mean_interval(random.random(len(chance)) < chance, identities)

    assert coverage(trial) >= 0.92


def test_resampling_images_instead_would_not():
    def trial(random):
        _, chance = people(random, 24, 2, 0.3, 200)
        return 2 / 2.3, mean_interval(random.random(len(chance)) < chance, np.arange(len(chance)))

    assert coverage(trial) < 0.4


def test_balanced_accuracy_intervals_cover_the_truth():
    def trial(random):
        parts = [people(random, count, a, 0.4, 40) for count, a in ((24, 1.6), (34, 3.6), (62, 3.6))]
        identities = np.concatenate([1000 * code + part[0] for code, part in enumerate(parts)])
        right = random.random(len(identities)) < np.concatenate([part[1] for part in parts])
        return (0.8 + 0.9 + 0.9) / 3, mean_interval(right, identities, identities // 1000)

    assert coverage(trial) >= 0.92


def test_paired_intervals_cover_the_truth():
    def trial(random):
        identities, chance = people(random, 40, 4, 1, 60)
        luck, loss = random.random(len(chance)), random.beta(1, 9, 40)[identities]
        return 0.8 * 0.1, mean_interval((luck < chance).astype(int) - (luck < chance * (1 - loss)), identities)

    assert coverage(trial) >= 0.92


@pytest.mark.parametrize("truths", [[0.8] * 4, [0.7, 0.85]], ids=["no gap", "a gap"])
def test_the_worst_gaps_interval_covers_the_truth(truths):
    def trial(random):
        groups = [random.random(150) < truth for truth in truths]
        intervals = [mean_interval(right, np.arange(150)) for right in groups]
        return np.ptp(truths), gap_interval([right.mean() for right in groups], intervals)

    assert coverage(trial) >= 0.92


GRID = [
    [30] * 4,
    [3] * 10,
    [3] * 100,
    [1] * 300,
    [500, 50, 50, 3],
    [1000, 1],
    [max(1, 500 // n**2) for n in range(1, 40)],
]


@pytest.mark.parametrize("sizes", GRID, ids=lambda sizes: f"{len(sizes)} from {sizes[0]} to {sizes[-1]}")
@pytest.mark.parametrize(("of_large", "of_tiny"), [(0.6, 0.6), (0.9, 0.9), (0.99, 0.99), (0.95, 0.15)])
def test_balanced_intervals_cover_the_truth_with_tiny_classes_and_long_tails(sizes, of_large, of_tiny):
    classes, chances = np.repeat(np.arange(len(sizes)), sizes), np.where(np.array(sizes) > 10, of_large, of_tiny)

    def trial(random):
        right = random.random(len(classes)) < chances[classes]
        return chances.mean(), mean_interval(right, np.arange(len(classes)), classes)

    assert coverage(trial) >= 0.92


@pytest.mark.parametrize("count", [5, 12, 40])
@pytest.mark.parametrize("chances", [[0.1, 0.8, 0.1, 0], [0, 0.92, 0, 0.08], [0.3, 0.3, 0.3, 0.1]])
def test_signed_error_intervals_cover_the_truth_when_large_errors_are_rare(count, chances):
    def trial(random):
        errors = random.choice([-1, 0, 1, 4], count, p=chances)
        return np.dot([-1, 0, 1, 4], chances), mean_interval(errors, np.arange(count), reach=4)

    assert coverage(trial) >= 0.92


def test_intervals_are_no_wider_than_they_need_be_on_large_classes():
    right, classes = np.arange(4000) % 5 > 0, np.arange(4000) // 1000
    low, high = mean_interval(right, np.arange(4000), classes)
    assert high - low == pytest.approx(2 * 1.96 * np.sqrt(0.8 * 0.2 / 4000), rel=0.04)


@pytest.mark.parametrize(("groups", "classes", "each"), [(6, 8, 2), (4, 3, 25)])
def test_groups_that_are_alike_rarely_show_a_gap_and_their_worst_cell_covers_the_truth(groups, classes, each):
    random, truth = np.random.default_rng(0), np.tile(np.repeat(np.arange(classes), each), groups)
    column = Column(list(map(str, range(groups))), np.repeat(np.arange(groups), classes * each))
    false_gaps, misses, trials = np.zeros(3), 0, 100
    for _ in range(trials):
        said = np.where(random.random(len(truth)) < 0.7, truth, (truth + 1) % classes)
        outcomes = Outcomes(
            list(map(str, range(classes))), None, truth, said, np.arange(len(truth)), None, {"g": column}
        )
        found = audit(outcomes)["g"]
        gaps = found.worst_gap, found.worst_standardised_gap, found.worst_class_gap
        false_gaps += [gap.interval[0] > 0 for gap in gaps]
        worst, _ = worst_cells(outcomes, {"g": found.groups})
        low, high = worst.interval
        misses += not low <= 0.7 <= high
    assert max(*false_gaps, misses) < 0.08 * trials


def test_ages_fall_into_ranges_or_between_them():
    adience, fairface = ["0-2", "(4, 6)", "60-100"], ["60-69", "more than 70", "<3"]
    assert [ages.range_holding(age, adience) for age in ("2", "3", "4", "100", "101")] == [0, None, 1, 2, None]
    assert [ages.range_holding(age, fairface) for age in ("69", "70", "116", "2", "3")] == [0, 1, 1, 2, None]
    with pytest.raises(InputError, match="both 0-10 and 10-20"):
        ages.range_holding("10", ["0-10", "10-20"])
