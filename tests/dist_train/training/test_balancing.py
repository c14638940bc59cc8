"""--balance-by, --select-by worst_group, and `refit`."""

import re

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from PIL import Image

import facetrain
from dist_train.data.index import FaceIndex
from dist_train.data.sampling.sampler import Sampler
from dist_train.data.strata import Strata
from dist_train.models.store import StoredModel
from dist_train.scores.held_out import HeldOutAccuracy
from dist_train.training.schedule import epochs_per_validation
from tests.support import (
    TINY,
    Program,
    blob,
    cli,
    contents,
    index_only,
    largest_gap,
    last_weights,
    launcher,
    metric_lines,
    read_json,
    save,
)

FIT = [*TINY, "--label", "tint", "--lr", 0.003, "--schedule", "cosine", "--sampling", "prior", "--augment", "none"]


def sampler_for(folder, counts, sampling="auto", batch_size=32, *, are_bands=False):
    """`counts` has a row for each class. Its last column is of the rows whose group is unknown."""
    counts = np.array(counts)
    classes, groups = np.divmod(np.repeat(np.arange(counts.size), counts.ravel()), counts.shape[1])
    names = list("abcd")[: len(counts)]
    index = FaceIndex(index_only(folder, classes, np.arange(len(classes)), names))
    groups = np.where(groups == counts.shape[1] - 1, -1, groups).astype(np.int16)
    strata = Strata.of_classes(names, classes.astype(np.int16), are_bands=are_bands)
    strata = strata.cut_by({"g": (list("xyz")[: counts.shape[1] - 1], groups)})
    return strata, Sampler(index, strata, np.arange(len(classes), dtype=np.int32), sampling, batch_size, 0, 4)


@settings(max_examples=25)
@given(
    st.lists(st.lists(st.sampled_from([0, 2, 40, 90, 300]), min_size=3, max_size=3), min_size=2, max_size=3),
    st.integers(8, 48),
)
def test_cells_get_equal_shares_and_no_row_repeats_until_its_cell_is_used_up(tmp_path_factory, counts, batch_size):
    counts = np.array(counts)
    assume(counts[:, :2].any(axis=1).all())
    strata, sampler = sampler_for(tmp_path_factory.mktemp("cells"), counts, batch_size=batch_size)
    batches = [sampler.batch(step) for step in range(150)]
    assert {len(batch) for batch in batches} == {batch_size}
    rows = np.concatenate(batches)
    drawn = strata.counts(rows).reshape(counts.shape)
    assert not drawn[counts == 0].any()
    assert drawn[:, 2].sum() / len(rows) == pytest.approx(counts[:, 2].sum() / counts.sum(), rel=0.11, abs=0.002)
    large = drawn[:, :2][counts[:, :2] >= 40]
    assert not len(large) or large.min() >= 0.8 * large.max()
    assert not len(large) or (drawn[:, :2][counts[:, :2] == 2] < 0.2 * large.min()).all()  # Two rows cannot rule.
    for code, size in enumerate(counts.ravel()):
        own = rows[strata.codes[rows] == code][:size]
        assert len(np.unique(own)) == len(own)


def test_a_run_is_as_short_as_its_smallest_cell_demands(tmp_path):
    strata, sampler = sampler_for(tmp_path, [[15_783, 16_419, 0], [4_979, 359, 0]])  # Blond men in a part of CelebA.
    assert strata.counts(sampler.batch(7)).tolist() == [8, 8, 0, 8, 8, 0]
    steps = 5 * epochs_per_validation(sampler, 32, 5) * sampler.steps_per_epoch
    assert 10 < steps * 8 / 359 <= 15


@pytest.mark.parametrize("how", [{"sampling": "prior"}, {"are_bands": True}])
def test_under_prior_and_for_a_number_only_the_groups_are_evened_out(tmp_path, how):
    _, sampler = sampler_for(tmp_path, [[500, 100, 0], [40, 160, 0]], **how)
    assert sampler.shares().tolist() == [12, 12, 0, 4, 4, 0]


@pytest.fixture(scope="module")
def skewed_set(tmp_path_factory):
    """The `tint` shows faintly, and the `side` plainly. In training, the side gives the tint away 95% of the time."""
    folder = tmp_path_factory.mktemp("skewed")
    random = np.random.default_rng(0)
    lines = ["file,split,tint,side"]
    for number in range(1600):
        split = "train" if number < 1000 else "val" if number < 1300 else "test"
        tint = int(random.integers(2))
        side = tint if random.random() < (0.95 if split == "train" else 0.5) else 1 - tint
        colour = [120, 120 + 24 * tint + random.normal(0, 9), 50 + 150 * side]
        pixels = np.array(colour) + 0.15 * (np.asarray(blob(number, 32)) - 128.0)
        save(Image.fromarray(pixels.clip(0, 255).astype(np.uint8)), folder / f"photos/{number}.jpg")
        lines.append(f"{number}.jpg,{split},{['pale', 'deep'][tint]},{['left', 'right'][side] if number % 50 else ''}")
    (folder / "photos/labels.csv").write_text("\n".join(lines))
    return facetrain.build(folder / "photos", format="csv", detector="none", out=folder / "shards").path


@pytest.fixture(scope="module")
def plain_run(skewed_set):
    cli("train", "--data", skewed_set, "--out", skewed_set.parent / "plain", *FIT, "--max-steps", 60)
    return skewed_set.parent / "plain"


def worst_group(run):
    return read_json(run / "test/metrics.json")["worst_group"]["accuracy"]


def test_balancing_mends_the_worst_group_and_compare_shows_it(skewed_set, plain_run, tmp_path):
    flags = ["--data", skewed_set, "--out", tmp_path, *TINY, "--recipe", "fast", "--label", "tint"]
    said = cli("train", *flags, "--balance-by", "Side")
    assert "deep, side = left" in said and "2% of the rows have no group" in said
    assert worst_group(plain_run) < 0.5 < 0.7 < worst_group(tmp_path)
    validations = {
        line["step"]: line["val_worst_group"] for line in metric_lines(tmp_path) if "val_worst_group" in line
    }
    assert validations[read_json(tmp_path / "result.json")["model_step"]] == max(validations.values())
    assert sum(StoredModel.open(tmp_path).metadata.labels[0].counts.values()) == 1000
    assert "By side, the equalised-odds gap has shrunk" in cli("compare", plain_run, tmp_path)
    assert "is another run: --balance-by" in cli("train", *flags, status=2)


@pytest.mark.slow
def test_a_balanced_run_is_the_same_on_two_ranks_and_after_a_stop(skewed_set, tmp_path):
    flags = ["--data", skewed_set, *TINY, "--label", "tint", "--balance-by", "side", "--optimizer", "sgd"]
    Program([*launcher(2), *flags, "--max-steps", 12, "--out", tmp_path / "two"]).finish()
    for steps in (5, 12):
        cli("train", *flags, "--max-steps", steps, "--out", tmp_path / "one")
    assert largest_gap(last_weights(tmp_path / "two"), last_weights(tmp_path / "one")) < 1e-4


def test_a_plain_run_can_be_chosen_by_its_worst_group_and_keeps_those_groups(patchy_set, tmp_path):
    flags = ["--data", patchy_set, "--out", tmp_path, *TINY, "--label", "age", "tint", "--select-by", "worst_group"]
    cli("train", *flags, "--by", "side", "--max-steps", 5)
    last = metric_lines(tmp_path)[-1]
    assert last["val_worst_group_mae"] >= last["val_mae"]
    assert last["val_worst_group/tint"] <= last["val_accuracy/tint"]
    assert "is another run: --by" in cli("train", *flags, "--by", "age_group", "--max-steps", 9, status=2)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--balance-by", "tint"], "tint sets the classes"),
        (["--balance-by", "sied"], "side"),
        (["--balance-by", "side", "--sampling", "shuffle"], "sets no quotas"),
        (["--select-by", "worst_group"], "needs groups"),
    ],
)
def test_what_cannot_be_balanced_is_refused(skewed_set, tmp_path, flags, message):
    assert message in cli("train", "--data", skewed_set, "--out", tmp_path, *TINY, "--label", "tint", *flags, status=2)


def test_refitting_mends_a_finished_run_and_leaves_it_alone(skewed_set, plain_run, tmp_path):
    before = contents(plain_run)
    mended = facetrain.refit(plain_run, balance_by="side", out=tmp_path / "mended")
    assert contents(plain_run) == before
    assert mended.scores.worst_group.accuracy > worst_group(plain_run) + 0.3 and mended.scores.calibration_error < 0.1
    assert "refitted" in mended.report.read_text() and "fitted again" in (mended.path / "model/README.md").read_text()

    again = facetrain.evaluate(mended, data=skewed_set, by="side").scores
    assert again.confusion == mended.scores.confusion and again.overlap_checked
    assert "--include-seen" in cli(
        "evaluate", mended.path, "--data", skewed_set, "--split", "val", "--out", tmp_path / "v", status=2
    )
    assert facetrain.refit(plain_run, balance_by="side", out=mended.path).metrics == mended.metrics
    assert "refitted from" in cli("inspect", skewed_set, "--run", mended.path, "--out", tmp_path / "i", status=2)
    assert "would be lost" in cli("refit", mended.path, "--balance-by", "side", "--out", plain_run, status=2)
    assert "cannot be trained on" in cli(
        "train", "--data", skewed_set, "--out", mended.path, *FIT, "--max-steps", 60, status=2
    )


def test_refitting_leaves_numbers_as_they_were_and_refuses_other_data(patchy_run, skewed_set, tmp_path):
    scores = facetrain.refit(patchy_run, balance_by="side", out=tmp_path / "mended").metrics["labels"]
    before = read_json(patchy_run / "test/metrics.json")["labels"]
    assert [scores[name][key] == before[name][key] for name, key in (("age", "mae"), ("side", "confusion"))] == [
        True
    ] * 2
    flags = ["--balance-by", "side", "--out", tmp_path / "other", "--data", skewed_set]
    assert "not the shard set" in cli("refit", patchy_run, *flags, status=2)


def test_an_experiment_shows_plain_balanced_and_refitted_side_by_side(skewed_set, tmp_path, runs_in_this_process):
    columns = "columns: [accuracy, worst_group, equalised_odds_gap, macro_auc]"
    (tmp_path / "study.yaml").write_text(f"grid: {{balance_by: [none, side]}}\nrefit_by: side\n{columns}")
    cli("experiment", tmp_path / "study.yaml", "--data", skewed_set, "--out", tmp_path / "out", *FIT, "--max-steps", 60)
    table = (tmp_path / "out/tables/results.csv").read_text().splitlines()
    assert [line.split(",")[:2] for line in table[1:]] == [
        [by, layer] for by in ("none", "side") for layer in ("as trained", "refitted")
    ]
    assert all(title in table[0] for title in ("worst group, by side", "equalised-odds gap, by side", "macro AUC"))
    opening = (tmp_path / "out/report.html").read_text().partition("<table")[0]
    plain = "with balance by = none, last layer = as trained"
    assert re.search(f"“worst group, by side” ranges from [^<]*? {plain} to ", opening)
    assert re.search(f"clearest weakness is that of the model {plain}: for [^<]* where side = ", opening)


@pytest.mark.slow
def test_refitting_on_two_ranks_gives_the_same_model(plain_run, tmp_path):
    alone = facetrain.refit(plain_run, balance_by="side", out=tmp_path / "alone")
    command = [*launcher(2, program=["-m", "dist_train"]), "refit", plain_run, "--balance-by", "side"]
    Program([*command, "--out", tmp_path / "two"]).finish()
    assert read_json(tmp_path / "two/test/metrics.json")["confusion"] == alone.scores.confusion


def test_a_cell_that_is_never_learned_does_not_make_all_models_tie():
    truth = np.repeat([0, 1, 2], [40, 40, 6])
    metric = HeldOutAccuracy(truth, np.ones(86), np.bincount(truth), np.zeros(86, int), ignore_tiny=True)
    poor, good = (metric.scores(predicted) for predicted in (np.zeros(86, int), truth % 2))
    assert poor["worst_group"] == good["worst_group"] == 0
    assert metric.merit(poor, "worst_group") < metric.merit(good, "worst_group")
