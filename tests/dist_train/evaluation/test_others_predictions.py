"""Scoring what other programs write, with the truth in the same table or in another."""

import json

import pandas as pd
import pytest

import facetrain
from facetrain import InputError
from tests.support import cli, csv_rows, index_of

TRUTH = """file,age,gender,race
train/7.jpg,20-29,Male,White
val/1.jpg,more than 70,Male,East Asian
val/2.jpg,3-9,Female,Latino_Hispanic
val/3.jpg,20-29,Female,Southeast Asian
val/4.jpg,20-29,Male,Black
"""
FAIRFACE = """face_name_align,race,race4,gender,age,race_scores_fair,gender_scores_fair
detected_faces/1_face1.jpg,White,White,Female,3-9,[1. 0. 0. 0. 0. 0. 0.],[0.1 0.9]
detected_faces/1_face0.jpg,East Asian,Asian,Male,70+,"[1.0e-01 0. 0. 9.0e-01 0.
 0. 0.]",[0.8 0.2]
detected_faces/2_face0.jpg,White,White,Male,3-9,[0.6 0.  0.4 0. 0. 0. 0.],[0.6 0.4]
detected_faces/3_face0.jpg,East Asian,Asian,Male,30-39,[0. 0. 0. 1. 0. 0. 0.],[1. 0.]
"""
RACES = ["asian", "indian", "black", "white", "middle eastern", "latino hispanic"]


def deepface(path, age, gender, race, side=50):
    return {
        "img_path": path,
        "age": age,
        "region": {"x": 1, "y": 2, "w": side, "h": side, "left_eye": None},
        "gender": {name: 75.0 if name == gender else 25.0 for name in ("Woman", "Man")},
        "dominant_gender": gender,
        "race": {name: 100.0 * (name == race) for name in RACES},
        "dominant_race": race,
    }


DEEPFACE = [
    deepface("/content/ff/val/1.jpg", 5, "Woman", "white", side=10),
    deepface("/content/ff/val/1.jpg", 74, "Man", "asian"),
    deepface("/content/ff/val/2.jpg", 12.4, "Woman", "latino hispanic"),
    deepface("/content/ff/val/3.jpg", 29, "Man", "asian"),
]


@pytest.fixture
def score(tmp_path):
    """Call it with the text of a table of predictions."""
    (tmp_path / "truth.csv").write_text(TRUTH)

    def scores(text, name="p.csv", **settings):
        (tmp_path / name).write_text(text)
        settings = {"labels": [tmp_path / "truth.csv"], **settings}
        return facetrain.evaluate(predictions=tmp_path / name, **settings).scores

    return scores


def test_fairfaces_script(score):
    race = score(FAIRFACE, label="race", by=["gender"])
    assert (race.n, race.accuracy, race.not_scored["unpredicted"]) == (3, 1 / 3, 1)
    assert race.calibration_error == pytest.approx((0.1 + 0.6 + 1) / 3)
    assert race.by["gender"].groups["Female"].n == 2  # The true gender, and not the predicted one.
    with pytest.raises(InputError, match="the data also has Latino_Hispanic"):
        score(FAIRFACE, label="race", columns=["predicted=race4"])
    assert score(FAIRFACE, label="age").accuracy == 2 / 3
    assert score(FAIRFACE, label="gender").per_class["Female"].accuracy == 0
    with pytest.raises(InputError, match=r"--label which of these .*: age, gender, race"):
        score(FAIRFACE)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("p.json", json.dumps(DEEPFACE)),
        ("p.csv", pd.DataFrame(DEEPFACE).to_csv()),
        ("flat.csv", pd.json_normalize(DEEPFACE).to_csv(index=False)),
    ],
    ids=["json", "frame", "flattened"],
)
def test_deepfaces_results(score, name, text):
    gender = score(text, name, label="gender")
    assert (gender.n, gender.accuracy, gender.calibration_error) == (3, 2 / 3, pytest.approx(0.75 - 2 / 3))
    assert score(text, name, label="race").accuracy == 1
    age = score(text, name, label="age")
    assert (age.accuracy, age.one_off_accuracy) == (2 / 3, 1)


def test_a_prediction_that_fits_two_true_rows_or_none_is_refused(score, tmp_path):
    with pytest.raises(
        InputError, match=r"no prediction for train/7\.jpg, nor for any other row; the nearest is x\.jpg"
    ):
        score("file,predicted\nx.jpg,Male", label="gender")
    (tmp_path / "truth.csv").write_text(TRUTH + "train/2.jpg,3-9,Male,Black\n")
    with pytest.raises(InputError, match=r"fits both val/2 \(.*line 4\) and train/2 "):
        score(FAIRFACE, label="gender")


def test_a_file_of_another_folder_or_split_lends_no_truth(score, tmp_path, monkeypatch):
    (tmp_path / "truth.csv").write_text("file,k\nann/1.jpg,a\nbob/3.jpg,a")
    assert score("file,predicted\nann/1.jpg,a\ncy/3.jpg,a").n == 1
    monkeypatch.chdir(tmp_path)
    for split, name in {"train": "a", "test": "b"}.items():
        (tmp_path / split).mkdir()
        (tmp_path / split / "metadata.csv").write_text(f"file_name,k\n1.jpg,{name}")
    text = "file,predicted\ntest/1.jpg,b"
    assert score(text, labels=["train/metadata.csv", "test/metadata.csv"]).accuracy == 1
    with pytest.raises(InputError, match="no prediction for"):
        score(text, labels=["train/metadata.csv"])


def test_our_own_predict_with_the_truth_in_a_table_or_a_shard_set(run, drawn, shard_set, tmp_path):
    boxes = ["--boxes", drawn / "labels.csv"]
    cli("predict", run, drawn, *boxes, "--out", tmp_path / "p.csv")
    truth = {row["source"]: row["accessory"] for row in index_of(shard_set)}
    rows = [row for row in csv_rows(tmp_path / "p.csv") if row["predicted"]]
    right = sum(row["predicted"] == truth[row["source"].removeprefix(f"{drawn}/")] for row in rows)
    for labels in (drawn / "labels.csv", shard_set):
        scores = facetrain.evaluate(predictions=tmp_path / "p.csv", labels=[labels]).scores
        assert (scores.label, scores.n, scores.identities, scores.accuracy) == ("accessory", 360, 60, right / 360)


def test_faces_of_one_photo_are_paired_by_their_boxes(score, tmp_path):
    (tmp_path / "truth.csv").write_text("file,k,x1,y1,x2,y2\na.jpg,p,0,0,10,10\na.jpg,q,50,0,60,10\na.jpg,q,90,0,99,10")
    scores = score("source,x,y,w,h,predicted\na.jpg,51,1,10,10,q\na.jpg,1,0,9,9,p\na.jpg,25,25,9,9,p")
    assert (scores.n, scores.accuracy, scores.not_scored["unpredicted"]) == (2, 1, 1)
    with pytest.raises(InputError, match=r"several faces in a\.jpg"):
        score("file,predicted\na.jpg,p")


@pytest.mark.parametrize(
    ("text", "settings", "expected"),
    [
        ("image_path,race,predicted_race\n0.jpg,Black,black\n1.jpg,White,black", {"label": "race"}, (2, 0.5)),
        ("true_age,age\n20-29,25\n30-39,41", {}, (2, 0.5)),
        ("label,predicted\n60-69,60-69\nmore than 70,70+", {}, (2, 1)),
        ("label,predicted\n25,20-29\n35,30-39\n75,30-39\n5,20-29", {}, (4, 0.5)),  # Ranges that were never predicted.
        ("label,predicted\n25-32,34\n38-43,36\n25-32,37", {}, (3, 2 / 3)),  # Years between Adience's ranges.
        ("label,predicted\nM,Man\nF,Man\n-1,Man\nF,Woman", {}, (3, 2 / 3)),
        ("```\nlabel,predicted,p_a,p_b,p_value\na,a,0.9,0.1,0.04\nb,a,0.6,0.4,0.7\n```", {}, (2, 0.5)),
        ("label,predicted\n1,1\n-1,0\n1,1\n-1,1\n-1,1", {}, (5, 0.6)),
        ("label,predicted\n1,1\n0,-1\n0,1", {}, (3, 2 / 3)),
        ("said,is\na,a\nb,a", {"columns": ["truth=is", "predicted=said"]}, (2, 0.5)),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_one_table_in_other_words(score, text, settings, expected):
    scores = score(text, labels=[], **settings)
    assert (scores.n, scores.accuracy) == expected
    assert "value" not in scores.classes and not scores.not_scored["between_ranges"]


def test_a_class_that_was_never_predicted_scores_nothing(score, tmp_path):
    (tmp_path / "map.yaml").write_text("Male: Herr\nFemale: Dame\n")
    scores = score("label,predicted\nMale,Herr\nFemale,Herr", labels=[], class_map=tmp_path / "map.yaml")
    assert {name: part.accuracy for name, part in scores.per_class.items()} == {"Dame": 0, "Herr": 1}


def test_the_numbers_of_ranges_are_not_taken_for_years(score):
    with pytest.raises(InputError, match="never predicted"):
        score("label,predicted\n3-9,1\n20-29,3", labels=[])


def test_groups_that_only_the_predictions_have_are_pointed_out(score):
    scores = score(FAIRFACE, label="gender", by=["race4"])
    assert any("may be predicted ones" in note for note in scores.notes)


def test_years_against_years_give_their_mean_error(score):
    scores = score("age,predicted_age\n20,22.6\n41,40", labels=[])
    assert scores.mae == pytest.approx(1.8) and scores.accuracy is None
    assert score("label,predicted\n30,31\n40,38\n20,20", labels=[], label="age").mae == 1
