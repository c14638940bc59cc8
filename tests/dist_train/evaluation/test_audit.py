"""`evaluate --by`, `evaluate --predictions` and `compare`."""

import csv
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dist_train.config.commands import PredictionsSettings
from dist_train.evaluation.predictions import PredictionsFile
from tests.support import TINY, build, cli, csv_rows, picture, read_json

ROWS = [("f", "3-9", "3-9"), ("f", "3-9", "20-29"), ("f", "10-19", "10-19"), ("m", "20-29", "10-19")]
ROWS += [("m", "3-9", "3-9"), ("m", "10-19", "3-9"), ("f", "20-29", "20-29"), ("", "3-9", "3-9"), ("m", "3-9", "")]


def table(path, header, rows, **how):
    with path.open("w", newline="", encoding=how.pop("encoding", "utf-8")) as file:
        csv.writer(file, **how).writerows([header, *rows])
    return path


def score(path, *flags, status=0):
    said = cli("evaluate", "--predictions", path, "--out", path.with_suffix(""), *flags, status=status)
    return said if status else read_json(path.with_suffix("") / "metrics.json")


def test_anyones_predictions_are_audited(tmp_path):
    found = score(table(tmp_path / "p.csv", ["gender", "label", "predicted"], ROWS), "--by", "gender")
    assert found["classes"] == ["3-9", "10-19", "20-29"] and found["not_scored"]["unpredicted"] == 1
    assert (found["n"], found["accuracy"], found["one_off_accuracy"]) == (8, 5 / 8, 7 / 8)
    audit = found["by"]["gender"]
    assert {name: (x["n"], x["accuracy"], x["signed_error"]) for name, x in audit["groups"].items()} == {
        "f": (4, 3 / 4, 2 / 4),
        "m": (3, 1 / 3, -2 / 3),
    }
    assert audit["groups"]["m"]["standardised_accuracy"] == 0.5 and audit["unknown"] == 1
    assert (audit["worst_gap"]["worst"], audit["worst_gap"]["interval"][0]) == ("m", 0)


@settings(max_examples=25)
@given(st.permutations(ROWS), st.sampled_from(",;\t"), st.sampled_from(["utf-8-sig", "utf-16"]), st.booleans())
def test_a_file_as_people_save_it_gives_the_same(tmp_path_factory, rows, delimiter, encoding, dated):
    folder, months = tmp_path_factory.mktemp("saved"), {"3-9": "9-Mar", "10-19": "Oct-19"} if dated else {}
    messy = [[f" {months.get(cell, cell)} " for cell in row] for row in rows]
    path = table(
        folder / "p.csv",
        ["Results"],
        [["Gender", "Y_True", "Prediction"], [], *messy],
        delimiter=delimiter,
        encoding=encoding,
    )
    read = PredictionsFile(PredictionsSettings(predictions=str(path), by=["GENDER"])).read(None).outcomes
    names, codes = read.groups["gender"]
    found = [
        ([*names, ""][g], read.classes[t], read.classes[p])
        for g, t, p in zip(codes, read.truth, read.predicted, strict=True)
    ]
    assert found == [row for row in rows if row[2]] and read.order == [0, 1, 2]


@pytest.mark.parametrize(
    ("header", "rows", "message"),
    [
        (["label", "predicted"], [["male", "H"], ["female", "D"]], "female, male is never predicted"),
        (["key", "label", "predicted"], [["k", "a", "a"], ["k", "b", "b"]], "line 3: 'k' is there twice"),
        (["file", "label", "predicted"], [["k", "a", "a"], ["k", "a", "a"]], "'k' is there twice"),
        (["label", "predicted"], [[1, 0], [2, 1]], "2 is never predicted, and 0 is never true"),
        (["label", "predicted"], [[1, 0.97], [0, 0.03]], "never predicted"),
        (["label", "predicted", "p_a", "p_b"], [["a", "a", "3.2", "-1"]], "not probabilities"),
        (["label", "predicted", "p_a", "p_b"], [["a", "a", "high", "0"]], "line 2: p_a is 'high'"),
        (["label", "score"], [["a", "1"]], "Its columns are: label, score"),
        (["label", "predicted"], [["a", ""]], "No row"),
    ],
)
def test_an_ambiguous_file_is_refused_by_its_cause(tmp_path, header, rows, message):
    assert message in score(table(tmp_path / "p.csv", header, rows), status=2)
    assert not (tmp_path / "p").exists()


def test_other_names_years_and_an_order_can_be_given(tmp_path):
    (tmp_path / "map.yaml").write_text("male: M\nfemale: F\nother:\n")
    path = table(tmp_path / "p.csv", ["sex", "pred"], [["male", "M"], ["female", "F"], ["female", "M"], ["other", "F"]])
    found = score(path, "--label", "sex", "--class-map", tmp_path / "map.yaml")
    assert (found["accuracy"], found["not_scored"]["unmapped"]) == (2 / 3, 1) and "one_off_accuracy" not in found
    found = score(table(path, ["label", "pred"], [[1, "0-2"], [3, "4-6"], [6, "0-2"]]))
    assert (found["confusion"], found["not_scored"]["between_ranges"]) == ([[1, 0], [1, 0]], 1)
    found = score(
        table(path, ["label", "pred"], [["young", "old"], ["old", "mid"]]), "--classes", "young", "mid", "old"
    )
    assert (found["one_off_accuracy"], found["signed_error"]) == (0.5, 0.5)


def test_a_stray_full_stop_or_wide_letters_make_no_group_of_their_own(tmp_path):
    rows = [[group, "a", "a"] for group in ("male", "male.", "ｍａｌｅ", "etc.")]
    groups = score(table(tmp_path / "p.csv", ["g", "label", "predicted"], rows), "--by", "g")["by"]["g"]["groups"]
    assert {name: about["n"] for name, about in groups.items()} == {"etc.": 1, "male": 3}


def test_users_text_stays_text_in_the_page(tmp_path):
    name = "<script>alert(1)</script>"
    score(table(tmp_path / "p.csv", ["g", "label", "predicted"], [[name, name, name], ["x", "b", "b"]]), "--by", "g")
    page = (tmp_path / "p/scores.html").read_text()
    assert "<script" not in page and "&lt;script&gt;" in page


def test_our_own_predictions_give_the_same_scores_again(run, tmp_path):
    cli("evaluate", "--predictions", run / "test/predictions.csv", "--out", tmp_path)
    ours, again = read_json(run / "test/metrics.json"), read_json(tmp_path / "metrics.json")
    assert ours["identities"] == 6 and again["calibration_error"] == pytest.approx(ours["calibration_error"], abs=1e-5)
    for key in ("n", "identities", "accuracy_interval", "balanced_accuracy_interval", "per_class", "confusion"):
        assert again[key] == ours[key]


def test_an_age_model_is_scored_on_years_by_group(tmp_path):
    for number in range(60):
        picture(tmp_path / f"ranges/{['0-2', '4-6', '15-20'][number % 3]}/{number}.jpg", number)
        picture(
            tmp_path / f"years/{[1, 3, 5, 16, 40][number % 5]}_{number % 2}_{number % 3}_20170101000000{number:03}.jpg",
            100 + number,
        )
    build(tmp_path / "ranges", tmp_path / "a", "--format", "folder", "--detector", "none")
    build(tmp_path / "years", tmp_path / "b", "--format", "utkface", "--detector", "none")
    cli("train", "--data", tmp_path / "a", "--out", tmp_path / "run", *TINY, "--max-steps", 1)
    flags = [tmp_path / "run", "--data", tmp_path / "b", "--out", tmp_path / "scores"]
    assert "framing of the model's training crops is unknown" in cli("evaluate", *flags, status=2)
    flags += ["--face-ratio", 1, "--by"]
    assert "There is no label" in cli("evaluate", *flags, "sex", status=2)
    assert "24 with an age that is in none" in cli("evaluate", *flags, "gender", "ethnicity")
    found = read_json(tmp_path / "scores/metrics.json")
    assert [about["n"] for about in found["per_class"].values()] == [12] * 3 and "one_off_accuracy" in found
    assert {name: len(by["groups"]) for name, by in found["by"].items()} == {
        "gender": 2,
        "ethnicity": 3,
        "gender × ethnicity": 6,
    }
    assert {row["gender"] for row in csv_rows(tmp_path / "scores/predictions.csv")} == {"female", "male"}


def test_two_models_are_compared_on_the_images_that_they_share(tmp_path):
    header = ["key", "label", "predicted"]
    one = table(tmp_path / "one.csv", header, [[n, "ab"[n % 2], "a" if n < 40 else "ab"[n % 2]] for n in range(101)])
    two = table(tmp_path / "two.csv", header, [[n, "ab"[n % 2], "ab"[n % 2]] for n in reversed(range(100))])
    found = json.loads(cli("compare", one, two, "--json"))
    assert (found["n"], found["unpaired"], found["only_first_right"], found["only_second_right"]) == (
        100,
        [1, 0],
        0,
        20,
    )
    assert found["accuracy"]["interval"] == pytest.approx([0.2 - 0.078, 0.2 + 0.078], abs=0.02)
    assert "+20.0 (+" in cli("compare", one, two)
    assert "disagree on the true class" in cli("compare", one, table(two, header, [[0, "b", "b"]]), status=2)


def test_what_could_hide_a_gap_or_skew_a_mean_is_named(tmp_path):
    rows = [["dark", "4-Jun", ""]] * 3 + [["dark", "Aug-13", "8-13"], ["light", "4-6", "4-6"], ["NA", "25-23", "4-6"]]
    found = score(table(tmp_path / "p.csv", ["g", "label", "predicted"], rows), "--by", "g")
    said = " ".join(found["notes"])
    assert found["classes"] == ["4-6", "8-13", "25-23"] and "by g: dark 75.0%, light 0.0%" in said
    assert "In g, NA was taken" in said and "never predicted: 25-23" in said


@pytest.mark.parametrize("name", ["metrics.json", "predictions.csv"])
def test_a_users_file_is_not_written_over(run, shard_set, tmp_path, name):
    (tmp_path / name).write_text("mine")
    for source in ([run, "--data", shard_set], ["--predictions", run / "test/predictions.csv"]):
        assert "Choose another --out" in cli("evaluate", *source, "--out", tmp_path, status=2)
    assert (tmp_path / name).read_text() == "mine"


def test_a_run_is_paired_with_an_outside_file_by_source(run, tmp_path):
    rows = [[row["source"], row["label"], row["label"]] for row in csv_rows(run / "test/predictions.csv")]
    found = json.loads(cli("compare", run, table(tmp_path / "p.csv", ["file", "label", "predicted"], rows), "--json"))
    assert (found["n"], found["identities"], found["accuracy"]["second"]) == (36, 6, 1)


def test_a_rare_class_that_one_group_lacks_does_not_keep_that_group_out_of_the_standardised_gap(tmp_path):
    rows = [["x", "a", "a"], ["x", "b", "b"], ["y", "a", "a"], ["y", "b", "a"]] * 3 + [["x", "c", "c"]]
    audit = score(table(tmp_path / "p.csv", ["g", "label", "predicted"], rows), "--by", "g")["by"]["g"]
    assert (audit["class_mix"], audit["classes_left_out"]) == ({"a": 0.5, "b": 0.5}, ["c"])
    assert audit["worst_standardised_gap"]["gap"] == 0.5


def test_the_worst_cell_leads_where_the_groups_own_accuracies_point_the_other_way(tmp_path):
    counts = {
        ("man", "yes"): (10, 40),
        ("man", "no"): (1990, 2000),
        ("woman", "yes"): (410, 500),
        ("woman", "no"): (1450, 1500),
    }
    rows = [
        [group, truth, truth if number < right else {"yes": "no", "no": "yes"}[truth]]
        for (group, truth), (right, count) in counts.items()
        for number in range(count)
    ]
    path = table(tmp_path / "p.csv", ["sex", "label", "predicted"], [*rows, ["other", "yes", "no"]])
    said = cli("evaluate", "--predictions", path, "--by", "sex", "--out", tmp_path / "p")
    found = read_json(tmp_path / "p/metrics.json")
    assert {key: found["worst_group"][key] for key in ("class", "group", "n", "accuracy")} == {
        "class": "yes",
        "group": "other",
        "n": 1,
        "accuracy": 0,
    }
    *_, how_good, whom_it_fails, limits = said.splitlines()
    assert "Always answering “no” would get 86.6%" in how_good
    assert "For class yes, it is right for 25.0%" in whom_it_fails and "sex = man, against 82.0%" in whom_it_fails
    assert "too small to judge: the lowest score is on class yes where sex = other" in limits
    audit = found["by"]["sex"]
    assert audit["groups"]["woman"]["per_class"]["yes"]["accuracy"] == 0.82
    gap = audit["worst_class_gap"]
    assert (gap["class"], gap["best"]) == ("yes", "woman") and gap["interval"][0] > 0.25
    assert whom_it_fails in (tmp_path / "p/scores.html").read_text().partition("<table")[0]


def test_classes_and_groups_that_look_like_other_things_survive_reading_back(tmp_path):
    names = ["NA", "null", "-1", "1.0", "1", "=x", "_a", "9-Mar"]
    for number in range(240):
        picture(tmp_path / f"photos/{['train', 'test'][number % 5 == 0]}/{names[number % 8]}/{number}.jpg", number)
    build(tmp_path / "photos", tmp_path / "set", "--format", "folder", "--detector", "none")
    cli("train", "--data", tmp_path / "set", "--out", tmp_path / "run", *TINY, "--max-steps", 20, "--by", "class")
    path = tmp_path / "run/test/predictions.csv"
    assert {row["label"] for row in csv_rows(path)} == {*names, "'=x"} - {"=x"}
    cli("evaluate", "--predictions", path, "--by", "class", "--out", tmp_path / "again")
    ours, again = read_json(tmp_path / "run/test/metrics.json"), read_json(tmp_path / "again/metrics.json")
    assert (again["n"], again["classes"], again["confusion"]) == (48, ours["classes"], ours["confusion"])
    assert again["by"]["class"]["groups"] == ours["by"]["class"]["groups"]


@pytest.mark.parametrize("extra", ["", "Unnamed: 0", "index", "seed"])
def test_a_repeated_image_is_refused_whatever_else_differs_unless_it_is_another_face(tmp_path, extra):
    rows = [[number, f"{number % 2}.jpg", "a", "ab"[number // 2]] for number in range(4)]
    assert "'0.jpg' is there twice" in score(
        table(tmp_path / "p.csv", [extra, "image", "label", "pred"], rows), status=2
    )
    assert score(table(tmp_path / "p.csv", ["face_id", "image", "label", "pred"], rows))["n"] == 4


def test_classes_have_an_order_only_if_it_is_said_or_plain(tmp_path):
    path = table(tmp_path / "p.csv", ["label", "pred"], [["female", "male"], ["male", "unsure"]])
    flags = ["--classes", "female", "male", "unsure"]
    assert "one_off_accuracy" not in score(path, *flags)
    assert score(path, *flags, "--ordered")["signed_error"] == 1


def test_a_subject_column_is_the_identity(tmp_path):
    rows = [[number // 5, "a", "a"] for number in range(20)]
    assert score(table(tmp_path / "p.csv", ["Subject ID", "label", "pred"], rows))["identities"] == 4


def test_a_model_that_gives_one_answer_is_said_to_have_learned_nothing(tmp_path):
    rows = [["ab"[number % 10 == 0], "a"] for number in range(500)]
    said = cli("evaluate", "--predictions", table(tmp_path / "p.csv", ["label", "pred"], rows), "--out", tmp_path / "p")
    assert "learned nothing beyond the class shares" in said
    assert score(table(tmp_path / "p.csv", ["label", "pred"], [[truth, truth] for truth, _ in rows]))["beats_guessing"]


def test_a_source_that_names_a_collection_is_no_repeat(tmp_path):
    rows = [[number, "web", "a", "a"] for number in range(5)]
    assert score(table(tmp_path / "p.csv", ["id", "source", "label", "pred"], rows))["n"] == 5
