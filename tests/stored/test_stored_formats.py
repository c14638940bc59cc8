"""Files that a released version wrote must open, whole, in every later one.

format-1.tar.xz was written by commit 35fc435: 90 drawn faces, a finished run of four steps on them, and the log of
that run when the same commit lengthened it to ten.

format-2.tar.xz was written by commit 62d6829: 150 drawn faces, a `fast` run on them that was killed in its second
epoch, the log of the same run left alone, and a finished experiment (format 1) of one such run.

format-1-copies.tar.xz was written by commit 62d6829 too: a shard set in which each of 60 pictures has a re-saved copy,
and whose column `person` became a label.

format-1-years.tar.xz was written by commit 35fc435, and format-2-years.tar.xz by commit a37e4ca: the same twelve
pictures under UTKFace's names, with a shard set of format 1 and of format 2.

format-3.tar.xz was written by commit 5610272: a shard set of format 3, finished runs of three steps on its years (as
classes) and on its ordered classes, and the logs and predictions of those runs when it lengthened them to twelve.

Never write these again; add a file for each released format.
"""

import json
import re
import tarfile
from pathlib import Path

import numpy as np
import pytest

from dist_train.data.index import FaceIndex
from dist_train.data.labels import LabelColumn
from facetrain import FaceLoader, load_model
from shards.format import ShardSet
from tests.support import TINY, build, cli, contents, crop_of, csv_rows, index_of, losses

FAST = ["--recipe", "fast", "--backbone", "timm/test_efficientnet", "--weights", "none", "--image-size", 32]
FAST += ["--precision", "fp32", "--log-steps", 1]


def unpacked(version, folder):
    with tarfile.open(Path(__file__).parent / f"format-{version}.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


def logged(path, name):
    lines = map(json.loads, path.read_text().splitlines())
    return {line["step"]: line[name] for line in lines if name in line}


@pytest.fixture
def stored(tmp_path):
    return unpacked(1, tmp_path)


@pytest.fixture
def second(tmp_path):
    return unpacked(2, tmp_path)


def test_the_shard_set_is_whole_and_loads(stored):
    assert "90 samples" in cli("shards", "verify", stored / "shards")
    assert sum(len(batch.rows) for batch in FaceLoader(stored / "shards", "all", sampling="once", image_size=32)) == 69


def test_the_model_gives_its_old_probabilities(stored):
    cli("evaluate", stored / "run", "--data", stored / "shards", "--out", stored / "scores")
    old, new = (csv_rows(stored / folder / "predictions.csv") for folder in ("run/test", "scores"))
    assert [row["key"] for row in old] == [row["key"] for row in new]
    for before, now in zip(old, new, strict=True):
        assert [float(now[key]) for key in before if key.startswith("p_")] == pytest.approx(
            [float(before[key]) for key in before if key.startswith("p_")], abs=1e-5
        )
    row = next(row for row in index_of(stored / "shards") if row["key"] == old[0]["key"])
    (face,) = load_model(stored / "run", "cpu", "none").predict(crop_of(stored / "shards", row))
    assert face.probabilities["hat"] == pytest.approx(float(old[0]["p_hat"]), abs=1e-3)


def test_the_run_is_reported_and_its_checkpoint_carries_on_as_it_did(stored):
    flags = ["--data", stored / "shards", "--out", stored / "run", *TINY, "--sampling", "prior", "--log-steps", 1]
    assert "already finished" in cli("train", *flags, "--max-steps", 4)
    cli("report", stored / "run")
    assert "55.6%" in (stored / "run/report.html").read_text()
    assert "Resuming after step 4" in cli("train", *flags, "--max-steps", 10)
    assert dict(losses(stored / "run")) == pytest.approx(logged(stored / "metrics-of-10-steps.jsonl", "loss"), abs=1e-4)


def test_a_killed_fast_run_ends_as_it_would_have_whatever_the_recipe_has_become(second, later_release):
    later_release()
    flags = ["train", "--data", second / "shards", "--out", second / "run", *FAST]
    assert "--seed was 0, is now 1" in cli(*flags, "--seed", 1, status=2)
    said = cli(*flags)
    assert "Resuming after step 3" in said and "--weight-decay 0.2" in said
    for name, within in {"lr": 1e-12, "loss": 1e-3, "val_accuracy": 1e-12}.items():
        then = logged(second / "metrics-of-the-whole-run.jsonl", name)
        assert logged(second / "run/metrics.jsonl", name) == pytest.approx(then, abs=within)
    assert "already finished" in cli(*flags)


def test_an_experiment_keeps_its_runs_and_its_model_gives_its_old_probabilities(second, later_release):
    later_release()
    (run,) = (second / "experiment/runs").iterdir()
    flags = ["experiment", second / "grid.yaml", "--data", second / "shards", "--out", second / "experiment", *FAST]
    assert "1 of 1 runs are still to do" in cli(*flags, "--max-steps", 2, "--lr", 0.1, "--dry-run")
    said = cli(*flags, "--max-steps", 2)
    assert "0 of 1 runs are still to do" in said and "60.0% (27.5% to 82.0%)" in said
    cli("evaluate", run, "--data", second / "shards", "--out", second / "scores")
    old, new = (
        [float(row["p_hat"]) for row in csv_rows(at / "predictions.csv")] for at in (run / "test", second / "scores")
    )
    assert new == pytest.approx(old, abs=1e-5)


@pytest.mark.parametrize("label", ["age", "stage"])
def test_a_run_from_before_numbers_and_calibration_carries_on_as_it_began(tmp_path, label, empty_cache):
    stored = unpacked(3, tmp_path)
    run = stored / label

    def chances(rows):
        return [float(value) for row in rows for key, value in row.items() if key.startswith("p_")]

    old = csv_rows(run / "test/predictions.csv")
    row = next(row for row in index_of(stored / "shards") if row["key"] == old[0]["key"])
    (face,) = load_model(run, "cpu", "none").predict(crop_of(stored / "shards", row))
    assert list(face.probabilities.values()) == pytest.approx(chances(old[:1]), abs=1e-3)

    flags = ["train", "--data", stored / "shards", "--out", run, *TINY, "--backbone", "timm/test_efficientnet"]
    flags += ["--log-steps", 1, "--freeze-trunk", "--head", 8, "--lr", 0.01, "--label", label]
    assert "already finished" in cli(*flags, "--max-steps", 3)
    assert "--calibrate was False" in cli(*flags, "--max-steps", 12, "--calibrate", status=2)
    for steps in (6, 12):
        assert "Resuming after step" in cli(*flags, "--max-steps", steps)
    assert dict(losses(run)) == pytest.approx(logged(stored / f"{label}-metrics-of-12-steps.jsonl", "loss"), abs=1e-4)
    then = chances(csv_rows(stored / f"{label}-predictions-of-12-steps.csv"))
    assert chances(csv_rows(run / "test/predictions.csv")) == pytest.approx(then, abs=1e-4)


def test_an_early_set_keeps_copies_and_people_on_one_side_without_being_changed(tmp_path, empty_cache):
    data = unpacked("1-copies", tmp_path) / "shards"
    before, rows = contents(data), index_of(data)
    flags = ["train", "--data", data, "--out", tmp_path / "run", *TINY, "--max-steps", 2]
    assert "'person' says who is shown" in cli(*flags, status=2)
    cli(*flags, "--label", "side")
    loader = FaceLoader(data, label="side", image_size=32, batch_size=16)
    parts = np.zeros(len(rows), int)
    parts[loader.splits.holdout], parts[loader.splits.rows("test")] = 1, 2
    for group in (lambda row: row["source"].partition("-")[0], lambda row: row["person"]):
        known = [(group(row), part) for row, part in zip(rows, parts, strict=True) if group(row)]
        assert len(set(known)) == len(dict(known)) and set(dict(known).values()) >= {0, 2}
    assert {row["key"] for row in csv_rows(tmp_path / "run/test/predictions.csv")} == {
        row["key"] for row, part in zip(rows, parts, strict=True) if part == 2
    }
    assert contents(data) == before and (tmp_path / "run/copies.safetensors").exists()


@pytest.mark.parametrize("version", [1, 2])
def test_an_early_sets_years_serve_as_numbers_and_as_classes(tmp_path, version):
    data = unpacked(f"{version}-years", tmp_path) / "shards"
    years = [int(row["source"].partition("_")[0]) for row in index_of(data)]
    age = LabelColumn(FaceIndex(ShardSet(data)), "age")
    assert age.numeric and age.numbers.tolist() == years == [int(age.classes[code]) for code in age.codes]
    assert "12 samples" in cli("shards", "verify", data)
    assert "already built" in build(tmp_path / "photos", data, "--format", "utkface", "--detector", "none")

    cli("shards", "combine", data, "--out", tmp_path / "new")
    build(tmp_path / "photos", tmp_path / "again", "--format", "utkface", "--detector", "none")
    assert [row["age"] for row in index_of(tmp_path / "new")] == years
    assert index_of(tmp_path / "new") == index_of(tmp_path / "again")


def test_combining_an_early_set_finds_its_copies_and_takes_its_people_for_identities(tmp_path):
    data = unpacked("1-copies", tmp_path) / "shards"
    cli("shards", "combine", data, "--out", tmp_path / "new")
    people = {row["key"]: row["person"] for row in index_of(data)}
    rows = index_of(tmp_path / "new")
    assert {row["key"]: row["identity"] for row in rows} == people and "person" not in rows[0]
    assert len({row["copy_group"] for row in rows} - {0}) == 60


def test_an_early_runs_record_leaves_its_model_folder_and_still_guards(second):
    (run,) = (second / "experiment/runs").iterdir()
    with (run / "model/README.md").open("a") as card:
        card.write("MINE")
    cli("report", run)
    assert not (run / "model/seen.safetensors").exists() and "MINE" in (run / "model/README.kept-1.md").read_text()
    said = cli("evaluate", run, "--data", second / "shards", "--split", "all", "--out", second / "scores")
    assert "that the model trained or validated on" in said and "could not be checked" not in said


def test_an_early_run_goes_on_passing_over_the_edits_that_it_began_without(second, monkeypatch):
    cli("init", second)
    monkeypatch.chdir(second)
    fast = second / "launch/recipes/fast.yaml"
    fast.write_text(fast.read_text().replace("weight_decay: 0.2", "weight_decay: 0.5"))
    flags = ["train", "--data", second / "shards", "--out", second / "run", *FAST]
    assert "--weight-decay 0.2" in cli(*flags) and "already finished" in cli(*flags)


def test_the_papers_recipe_names_its_runs_as_it_did(second):
    name = "timm_test_convnext-32-55018479"
    (second / "e.yaml").write_text("grid: {recipe: [vmer, balanced]}")
    said = cli("experiment", second / "e.yaml", "--data", second / "shards", "--out", second / "e", *TINY, "--dry-run")
    assert re.findall(r"vmer +(\S+)", said) == [name] and said.count(name) == 1
