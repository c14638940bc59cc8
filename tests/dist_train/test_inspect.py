"""`facetrain inspect`, and audits by what is measured from the images."""

import numpy as np
import pytest
from PIL import Image, ImageEnhance, ImageFilter

import facetrain
from dist_train.data.faces import FaceSet
from dist_train.data.qualities import Qualities
from dist_train.inspecting.suspects import mistakes_of, suspects_of
from dist_train.scores.outcomes import Amounts, Outcomes
from dist_train.training.cross_fitting import CrossFitting
from tests.support import TINY, Program, blob, cli, contents, csv_rows, index_of, launcher, read_json, save

WRONG_PEOPLE = {3, 50, 88}
WRONG_PHOTOS = {f"{person}_1.jpg" for person in (7, 20, 41, 95)}


@pytest.fixture(scope="module")
def flawed(tmp_path_factory):
    """100 people of five photos. `tint` is by person, `side` by photo, and `<b>band` nearly follows `tint`."""
    folder = tmp_path_factory.mktemp("flawed")
    lines = ["file,person,split,tint,side,<b>band"]
    for person in range(100):
        for photo in range(5):
            name, tint, side = f"{person}_{photo}.jpg", person % 2, (person // 2 + photo) % 2
            pixels = np.array([120, 70 + 110 * tint, 70 + 110 * side]) + 0.4 * (
                np.asarray(blob(5 * person + photo)) - 128.0
            )
            save(Image.fromarray(pixels.clip(0, 255).astype(np.uint8)), folder / "photos" / name)
            band = "xy"[tint ^ (person % 25 == 0)]
            said = ["pale", "deep"][tint ^ (person in WRONG_PEOPLE)], ["left", "right"][side ^ (name in WRONG_PHOTOS)]
            lines.append(f"{name},p{person},{'train' if person < 80 else 'test'},{said[0]},{said[1]},{band}")
    save(Image.open(folder / "photos/90_0.jpg"), folder / "photos/=copy.jpg", quality=70)
    save(Image.new("RGB", (64, 64), (4, 9, 4)), folder / "photos/night.jpg")
    lines += ["=copy.jpg,someone,train,pale,left,x", "night.jpg,nobody,train,,,x"]
    (folder / "photos/labels.csv").write_text("\n".join(lines))
    return facetrain.build(
        folder / "photos", format="csv", detector="none", main_label="tint", out=folder / "shards"
    ).path


def test_the_data_alone_shows_copies_thin_cells_dependence_and_poor_crops(flawed, tmp_path):
    found = facetrain.inspect(flawed, out=tmp_path / "found")
    (copy,) = csv_rows(found.tables["copies"])
    assert (copy["source"], copy["copy_of"], copy["conflicting_labels"]) == ("'=copy.jpg", "90_0.jpg", "side")
    assert [(row["source"], row["fault"]) for row in csv_rows(found.tables["poor_crops"])] == [
        ("night.jpg", "nearly black")
    ]
    (dependence,) = csv_rows(found.tables["dependent_labels"])
    assert {dependence["predictor"], dependence["predicted"]} == {"tint", "<b>band"}
    thinnest = csv_rows(found.tables["thin_cells"])[0]
    assert (thinnest["cell"], thinnest["train"], thinnest["test"]) == ("tint = pale, <b>band = y", "10", "0")
    page = found.page.read_text()
    assert "shows people's faces" in page and "data:image/jpeg" in page and "<b>band" not in page
    assert "suspects" not in found.tables and "test and train share 0 identities and 1 photos" in str(found)

    mended = facetrain.combine(
        flawed, drop=[found.tables["copies"], found.tables["poor_crops"]], out=tmp_path / "mended"
    )
    assert len(index_of(mended.path)) == 500
    found.tables["copies"].write_text("my own notes")
    assert "was edited" in cli("inspect", flawed, "--out", found.path, status=2)


def test_wrong_labels_are_found_in_training_rows_too_and_by_person_and_combine_takes_them(flawed, tmp_path):
    run = tmp_path / "run"
    cli("train", "--data", flawed, "--out", run, *TINY, "--label", "tint", "side", "--max-steps", 60, "--lr", 0.002)
    before = contents(run)
    said = cli("inspect", flawed, "--run", run, "--out", tmp_path / "found")
    assert contents(run) == before and "Model 5 of 5" not in cli(
        "inspect", flawed, "--run", run, "--out", tmp_path / "found"
    )
    assert "5 models are trained" in said

    suspects = csv_rows(tmp_path / "found/suspects.csv")
    of_people = {(f"{person}_{photo}.jpg", "tint") for person in WRONG_PEOPLE for photo in range(5)}
    expected = of_people | {(name, "side") for name in WRONG_PHOTOS} | {("'=copy.jpg", "side")}
    assert {(row["source"], row["label"]) for row in suspects} == expected
    assert {row["photos"] for row in suspects if row["label"] == "tint"} == {"5"}
    page = (tmp_path / "found/inspect.html").read_text()
    assert "a model's suggestions" in page and "5 photos of one person" in page
    assert "data:image/jpeg" not in (run / "report.html").read_text().partition("What the model looks at")[0]

    mended = facetrain.combine(flawed, labels=tmp_path / "found/suspects.csv", out=tmp_path / "mended")
    assert all(
        row["tint"] == ["pale", "deep"][int(row["identity"][1:]) % 2]
        for row in index_of(mended.path)
        if row["identity"][0] == "p"
    )

    cli("inspect", flawed, "--run", run, "--folds", 0, "--label", "side", "--out", tmp_path / "found")
    assert "95_1.jpg" in {row["source"] for row in csv_rows(tmp_path / "found/suspects.csv")} <= WRONG_PHOTOS
    assert "were not judged" in (tmp_path / "found/inspect.html").read_text()


def test_a_number_is_doubted_only_far_beyond_its_range():
    predicted = np.full(50, 30.0)
    truth = np.concatenate([[3, 999, 38], 30 + np.arange(47) % 5])
    outcomes = Outcomes.of_amounts(Amounts(truth, predicted, predicted - 6, predicted + 6), np.arange(50), {})
    assert [one.given for one in suspects_of("age", np.arange(50), outcomes, by_person=False)] == ["3", "999"]
    assert [one.given for one in mistakes_of("age", np.arange(50), outcomes)] == ["3", "999", "38"]


def test_a_neighbouring_class_is_a_mistake_but_no_suspect():
    predicted = np.array([0, 1, 2])
    outcomes = Outcomes(list("abc"), [0, 1, 2], np.zeros(3, int), predicted, predicted, np.eye(3)[predicted])
    assert [one.likely for one in mistakes_of("x", predicted, outcomes)] == ["b", "c"]
    assert [one.likely for one in suspects_of("x", predicted, outcomes, by_person=False)] == ["c"]


def test_dropping_copies_leaves_the_test_whole_and_an_empty_table_changes_nothing(tmp_path):
    for number in range(30):
        for split in ("train", "dev", "test")[number % 3 :]:
            save(blob(number), tmp_path / f"photos/{split}/{'ab'[number % 2]}/{number}.jpg")
    data = facetrain.build(tmp_path / "photos", format="folder", detector="none", out=tmp_path / "shards")
    tables = facetrain.inspect(data, out=tmp_path / "found").tables
    assert not csv_rows(tables["poor_crops"])
    mended = facetrain.combine(data, drop=[tables["copies"], tables["poor_crops"]], out=tmp_path / "mended")
    assert [row["split"] for row in index_of(mended.path)] == ["test"] * 30


def test_blur_and_exposure_are_measured_whatever_the_padding_and_so_is_the_head_turn(shared, tmp_path):
    changes = {
        "plain": lambda image: image,
        "blurred": lambda image: image.filter(ImageFilter.GaussianBlur(5)),
        "dark": lambda image: ImageEnhance.Brightness(image).enhance(0.3),
        "small": lambda image: image.resize((40, 40)),
        "padded": lambda image: image.crop((30, 0, 194, 224)),
    }
    for path in sorted((shared / "fairface/val").iterdir())[:30]:
        for name, change in changes.items():
            save(change(Image.open(path)), tmp_path / "photos" / name / path.name)
    faces = FaceSet.at(
        facetrain.build(tmp_path / "photos", format="folder", detector="none", out=tmp_path / "shards").path
    )
    qualities, label = Qualities(faces, np.arange(150, dtype=np.int32)), faces.label()

    def median(values, name):
        return np.nanmedian(values[label.codes == label.classes.index(name)])

    assert median(qualities.sharpness, "blurred") < 0.5 * median(qualities.sharpness, "plain")
    assert median(qualities.brightness, "dark") < 0.4 * median(qualities.brightness, "plain")
    assert median(qualities.brightness, "padded") == pytest.approx(median(qualities.brightness, "plain"), rel=0.1)
    assert median(qualities.groups("face_size")[1], "small") == 0 < median(qualities.groups("face_size")[1], "plain")
    assert np.bincount(qualities.groups("blur")[1]).tolist() == [50] * 3
    assert 0 < median(qualities.turn, "plain") < 0.3 < np.nanmax(qualities.turn)


def test_any_audit_can_be_cut_by_what_is_measured(run, shard_set, tmp_path):
    ours = facetrain.evaluate(run, data=shard_set, by=["Exposure", "face_size"], out=tmp_path / "ours").metrics
    groups = ours["by"]["exposure"]["groups"]
    assert [group["n"] for group in groups.values()] == [12] * 3 and "exposure × face_size" in ours["by"]
    assert {row["exposure"] for row in csv_rows(tmp_path / "ours/predictions.csv")} == set(groups)

    table = [
        {"file": row["source"], "predicted": row["predicted"]} for row in csv_rows(tmp_path / "ours/predictions.csv")
    ]
    theirs = facetrain.evaluate(
        predictions=table, labels=shard_set, label=ours["label"], by="exposure", out=tmp_path / "theirs"
    )
    assert (
        read_json(theirs.path / "metrics.json")["by"]["exposure"]["groups"]["darkest third"]["accuracy"]
        == groups["darkest third"]["accuracy"]
    )


@pytest.mark.slow
def test_two_ranks_and_an_interrupted_search_find_the_same_suspects(flawed, tmp_path, monkeypatch):
    run = tmp_path / "run"
    cli("train", "--data", flawed, "--out", run, *TINY, "--label", "side", "--max-steps", 60, "--lr", 0.002)
    flags = ["inspect", flawed, "--run", run, "--folds", 3, "--out"]
    Program([*launcher(2, program=["-m", "dist_train"]), *flags, tmp_path / "two"]).finish()

    def stopping_at_the_last(fitting, fold, original=CrossFitting.trained_without):
        if fold == fitting.folds[-1]:
            raise KeyboardInterrupt
        return original(fitting, fold)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(CrossFitting, "trained_without", stopping_at_the_last)
        facetrain.inspect(flawed, run=run, folds=3, out=tmp_path / "resumed")
    assert len(list((tmp_path / "resumed/.folds").iterdir())) == 2
    cli(*flags, tmp_path / "resumed")
    for out in ("two", "resumed"):
        assert {row["source"] for row in csv_rows(tmp_path / out / "suspects.csv")} == WRONG_PHOTOS | {"'=copy.jpg"}
