"""What a model has seen is not scored, and its folder tells nobody what that was."""

import json
import shutil

import numpy as np
import pytest

from facetrain import FaceLoader, load_model
from tests.support import TINY, blob, build, cli, csv_rows, index_of, picture, read_json, save

FOLDER = ["--format", "folder", "--detector", "none", "--face-ratio", 0.6]


def blobs(folder, split, seeds, side=64):
    for seed in seeds:
        save(blob(seed).resize((side, side)), folder / f"{split}/{'ab'[seed % 2]}/{seed}-{side}.jpg")


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """Ten of the 40 test images, and five of the 20 in val, are copies of training images."""
    folder = tmp_path_factory.mktemp("leaky")
    blobs(folder / "photos", "train", range(100))
    blobs(folder / "photos", "val", [*range(20, 25), *range(200, 215)], 56)
    blobs(folder / "photos", "test", range(90, 130), 48)
    build(folder / "photos", folder / "set", *FOLDER)
    said = cli("train", "--data", folder / "set", "--out", folder / "run", *TINY, "--max-steps", 3)
    return folder, said


def test_copies_in_a_given_test_split_are_left_out_and_the_whole_is_scored_too(trained, tmp_path):
    folder, said = trained
    found = read_json(folder / "run/test/metrics.json")
    assert (found["n"], found["not_scored"]["seen"], found["overlap_checked"]) == (30, 10, True)
    cli("evaluate", folder / "run", "--data", folder / "set", "--include-seen", "--out", tmp_path)
    whole = read_json(tmp_path / "metrics.json")
    assert found["with_seen"] == {key: whole[key] for key in found["with_seen"]} and "with_seen" not in whole
    assert found["with_seen"]["n"] == 40 and "as papers report it: 40 images" in said


def test_a_datasets_own_val_chooses_the_model(trained):
    folder, said = trained
    assert "is validated on val" in said

    def sizes(**how):
        splits = FaceLoader(folder / "set", image_size=32, batch_size=8, **how).splits
        return len(splits.train), len(splits.holdout), splits.names.test

    assert sizes() == (100, 15, "test")
    assert sizes(val_split="none") == sizes(val_fraction=0.1) == (90, 10, "test")
    assert sizes(val_split="test") == (100, 30, "val") and sizes(test_split="val") == (90, 10, "val")
    flags = ["train", "--data", folder / "set", "--out", folder / "other", *TINY, "--dry-run"]
    assert "val_split: none" in cli(*flags, "--val-fraction", 0.2)
    assert "cannot be the validation split" in cli(*flags, "--val-split", "train", status=2)


@pytest.fixture(scope="module")
def elsewhere(tmp_path_factory):
    """Half of its test images are copies of the other set's training images."""
    folder = tmp_path_factory.mktemp("elsewhere")
    blobs(folder / "photos", "train", range(300, 340))
    blobs(folder / "photos", "test", [*range(20), *range(400, 420)], 72)
    build(folder / "photos", folder / "set", *FOLDER)
    return folder / "set"


def test_copies_are_known_in_another_set_and_to_a_run_that_starts_from_the_model(trained, elsewhere, tmp_path):
    run = trained[0] / "run"
    cli("evaluate", run / "model", "--data", elsewhere, "--out", tmp_path / "scores")
    cli("train", "--data", elsewhere, "--out", tmp_path / "child", *TINY, "--weights", run, "--max-steps", 1)
    for scores in (tmp_path / "scores", tmp_path / "child/test"):
        assert {int(row["source"].split("/")[2].split("-")[0]) for row in csv_rows(scores / "predictions.csv")} == {
            *range(400, 420)
        }


@pytest.mark.usefixtures("shared")  # For the detector, which `load_model` loads.
def test_a_published_model_holds_no_record_works_everywhere_and_says_what_is_unchecked(trained, elsewhere, tmp_path):
    folder, _ = trained
    model = shutil.copytree(folder / "run/model", tmp_path / "published")
    assert sorted(path.name for path in model.iterdir()) == ["README.md", "model.json", "model.safetensors"]
    assert "could not be checked" in cli("evaluate", model, "--data", elsewhere, "--out", tmp_path / "scores")
    assert read_json(tmp_path / "scores/metrics.json")["overlap_checked"] is False
    assert "30 images" in cli("evaluate", model, "--data", folder / "set", "--out", tmp_path / "scores")
    flags = ["--data", elsewhere, *TINY, "--max-steps", 1]
    assert "could not be checked" in cli("train", *flags, "--weights", model, "--out", tmp_path / "child")
    assert "could not be checked" in cli("train", *flags, "--weights", tmp_path / "child", "--out", tmp_path / "next")
    cli("explain", model, "--data", elsewhere, "--steps", 0, "--out", tmp_path / "maps")
    assert load_model(model, "cpu").predict(blob(1))[0].status == "ok"


def test_a_lone_split_is_divided_alike_for_every_label_and_by_whole_photos(tmp_path):
    random, rows = np.random.default_rng(0), ["file,first,second"]
    for seed in range(150):
        for side in (64, 52):
            save(blob(seed).resize((side, side)), tmp_path / f"photos/{seed}-{side}.jpg")
            rows.append(f"{seed}-{side}.jpg,{random.choice(['a', 'b', ''])},{random.choice(['x', 'y', 'z'])}")
    (tmp_path / "photos/labels.csv").write_text("\n".join(rows))
    build(tmp_path / "photos", tmp_path / "set", "--format", "csv", "--detector", "none")
    one, other = (FaceLoader(tmp_path / "set", label=label, image_size=32).splits for label in ("first", "second"))
    assert one.rows("test").tolist() == other.rows("test").tolist() and set(one.holdout) < set(other.holdout)
    photos = np.array([row["source"].partition("-")[0] for row in index_of(tmp_path / "set")])
    parts = [set(photos[rows]) for rows in (other.train, other.holdout, other.rows("test"))]
    assert sum(map(len, parts)) == 150 and 12 <= len(parts[2]) <= 18


@pytest.mark.parametrize("column", ["person", "Subject ID", "PersonID", "user_id", "name"])
def test_a_column_that_says_who_is_shown_is_the_identity(tmp_path, column):
    rows = [f"{picture(tmp_path / f'photos/{n}.jpg', n).name},p{n // 3},{'ab'[n % 2]}" for n in range(9)]
    (tmp_path / "photos/labels.csv").write_text("\n".join([f"file,{column},kind", *rows]))
    build(tmp_path / "photos", tmp_path / "set", "--format", "csv", "--detector", "none")
    info = json.loads(cli("shards", "info", tmp_path / "set", "--json"))
    assert (list(info["labels"]), info["identities"]) == (["kind"], {"all": 3})


def test_people_who_were_trained_on_get_a_score_without_them(tmp_path):
    rows = ["file,split,person,kind"]
    for number in range(60):
        picture(tmp_path / f"photos/{number}.jpg", number)
        rows.append(f"{number}.jpg,{'test' if number >= 40 else 'train'},{number % 50},{'ab'[number % 2]}")
    (tmp_path / "photos/labels.csv").write_text("\n".join(rows))
    build(tmp_path / "photos", tmp_path / "set", "--format", "csv", "--detector", "none")
    cli("train", "--data", tmp_path / "set", "--out", tmp_path / "run", *TINY, "--max-steps", 1)
    found = read_json(tmp_path / "run/test/metrics.json")
    assert (found["n"], found["identity_overlap"]["images"], found["without_seen_identities"]["n"]) == (20, 10, 10)
